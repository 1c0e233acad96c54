"""Detect corpus-level errors, which dropping rows cannot correct: swapped or shifted sides.

A translation preserves its source's length, commas, digits and question mark, so these features
should correlate better on the same row than at any row offset.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.cleaning.language import MIN_ROWS_FOR_SIDE, are_related, identify_main_language
from pipeline.cleaning.rules import get_byte_lengths
from pipeline.cleaning.script import get_script_class
from pipeline.config.languages import Languages
from pipeline.corpus.reasons import Reason
from pipeline.errors import UserError
from pipeline.storage.columns import Column, Integers, match_regex, to_mask
from pipeline.storage.notes import add_note
from pipeline.storage.partitions import has_fate

_WINDOW_ROWS, _MIN_ROWS = 200, 36
_MIN_CONSECUTIVE_WINDOWS = 3  # a shorter shifted range is left to the `misaligned` filter
_MAX_ROW_OFFSET = 10
# For each feature, the sum of squared deviations that a window needs for its correlation to count.
_MIN_SQUARED_DEVIATIONS = np.array([0.5, 8, 8, 8])
_SAMPLE_ROWS = 500
_DISABLE_HINT = "If the corpus is correct, set `clean.check_corpora` to false."

_Features = NDArray[np.float64]


class _Shift(NamedTuple):
    first_row: int
    row_offset: int  # the row of a source's translation minus the row of the source


def _find_shift(text: pa.Table) -> _Shift | None:
    """Return the first range of `text` (src, tgt) whose sides are offset, or None."""
    if len(text) < _MIN_ROWS:
        return None
    src, tgt = map(_compute_shift_features, text.columns)
    windows = np.array_split(np.arange(len(text)), max(1, len(text) // _WINDOW_ROWS))
    offsets = [_find_window_offset(src, tgt, row_indices) for row_indices in windows]
    for is_shifted, run in groupby(range(len(windows)), lambda window: bool(offsets[window])):
        window_indices = list(run)
        if is_shifted and len(window_indices) >= min(
            _MIN_CONSECUTIVE_WINDOWS, (len(windows) + 1) // 2
        ):
            return _Shift(int(windows[window_indices[0]][0]), offsets[window_indices[0]])
    return None


def _find_window_offset(src: _Features, tgt: _Features, row_indices: Integers) -> int:
    """The row offset that correlates significantly better than 0 on `row_indices`, or else 0."""

    def correlate_at(offset: int) -> float:
        return _compute_max_correlation(
            src[row_indices], tgt.take(row_indices + offset, axis=0, mode="wrap")
        )

    if (unshifted_correlation := correlate_at(0)) > 0.8:
        return 0
    best_offset = max(range(-_MAX_ROW_OFFSET, _MAX_ROW_OFFSET + 1), key=correlate_at)
    # The difference between the Fisher-transformed correlations, in standard errors.
    z_score = (np.arctanh(correlate_at(best_offset)) - np.arctanh(unshifted_correlation)) * np.sqrt(
        len(row_indices) / 2
    )
    return best_offset if correlate_at(best_offset) > 0.5 and z_score > 4 else 0


def _compute_shift_features(texts: Column) -> _Features:
    lengths = np.log1p(get_byte_lengths(texts))
    comma_counts = np.asarray(pc.count_substring(texts, ","))
    # Winsorized, so that a few outliers do not determine the correlation.
    clipped_features = [
        values.clip(*np.quantile(values, [0.1, 0.9])) for values in (lengths, comma_counts)
    ]
    return np.column_stack(
        [*clipped_features, match_regex(texts, "[0-9]"), match_regex(texts, "[?？؟]")]
    )


def _compute_max_correlation(src: _Features, tgt: _Features) -> float:
    """The maximum correlation over the features that vary enough on both sides."""
    src, tgt = src - src.mean(0), tgt - tgt.mean(0)
    squared_deviations = (src**2).sum(0), (tgt**2).sum(0)
    usable_mask = np.minimum(*squared_deviations) > _MIN_SQUARED_DEVIATIONS
    correlations = (src * tgt).sum(0)[usable_mask] / np.sqrt(
        squared_deviations[0] * squared_deviations[1]
    )[usable_mask]
    return min(0.99, float(correlations.max(initial=0)))


def check_corpus(records: pa.Table, text: pa.Table, languages: Languages) -> None:
    """Raise UserError if the sides of a partition are swapped or shifted.

    `text` is the normalized text of `records`, row for row.
    """
    readable_mask = ~has_fate(records, "dropped") | to_mask(
        pc.equal(records["reason"], Reason.LEAK.value)
    )
    locations, text = (
        records.select(["file", "file_line"]).filter(readable_mask),
        text.filter(readable_mask),
    )
    if not len(text):
        return
    corpus = f"`corpora.{records['corpus'][0]}`"
    _check_languages(
        corpus, text.take(np.arange(0, len(text), -(-len(text) // _SAMPLE_ROWS))), languages
    )
    if shift := _find_shift(text):
        location = ":".join(str(column[shift.first_row]) for column in locations.columns)
        offset = f"{abs(shift.row_offset)} line(s) {'below' if shift.row_offset > 0 else 'above'}"
        raise UserError(
            f"{corpus} looks shifted from about {location} on: each translation appears to be "
            f"{offset} its source. Check there for a missing or extra line. {_DISABLE_HINT}"
        )


def _check_languages(corpus: str, sample: pa.Table, languages: Languages) -> None:
    codes = languages.source, languages.target
    identified = [identify_main_language(side) for side in sample.columns]

    def is_in_language(side: int, code: str, other_code: str) -> bool:
        is_identified = (
            identified[side]
            and are_related(identified[side], code)
            and not are_related(identified[side], other_code)
        )
        return bool(is_identified) or _is_in_script(sample, side, code, other_code)

    swapped_matches = [is_in_language(side, codes[1 - side], codes[side]) for side in (0, 1)]
    declared_matches = [is_in_language(side, codes[side], codes[1 - side]) for side in (0, 1)]
    if any(swapped_matches) and not any(declared_matches):
        raise UserError(
            f"The sides of {corpus} look swapped: they are identified as {codes[1]} then "
            f"{codes[0]}. Correct `languages`, or reverse its `columns`, as in `columns: [2, 1]`. "
            f"{_DISABLE_HINT}"
        )
    for side, language, code in zip(("source", "target"), identified, codes, strict=True):
        if language and not are_related(language, code):
            add_note(
                f"The {side} side of {corpus} is identified as {language}, not {code}. "
                "Check `languages`."
            )


def _is_in_script(sample: pa.Table, side: int, code: str, other_code: str) -> bool:
    """Whether most rows of `side` are in the script of `code`, and not that of `other_code`."""
    scripts = [get_script_class(code), get_script_class(other_code)]
    if None in scripts:
        return False
    code_mask, other_mask = (match_regex(sample.column(side), f"[{script}]") for script in scripts)
    return bool(np.sum(code_mask & ~other_mask) >= max(MIN_ROWS_FOR_SIDE, len(sample) / 2))


def create_unaligned_error(corpus: str) -> UserError:
    return UserError(
        f"Most pairs of `corpora.{corpus}` score no better than randomly paired sentences. Check "
        f"that its two sides are the same text, in the same order. {_DISABLE_HINT}"
    )
