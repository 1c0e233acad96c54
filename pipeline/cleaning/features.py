"""The features of a partition's rows that do not depend on other partitions."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.cleaning import rules
from pipeline.cleaning.evidence import EvidenceLevels
from pipeline.cleaning.language import LABEL_TYPE, Labels, are_related, classify_languages
from pipeline.cleaning.script import classify_scripts
from pipeline.cleaning.settings import CleanSettings
from pipeline.config.languages import Languages, get_base_language
from pipeline.corpus.reasons import Reason
from pipeline.storage.columns import (
    Column,
    Hashes,
    Integers,
    Mask,
    contains_characters,
    hash_texts,
    remove_spaces,
    replace_rows,
)
from pipeline.text.normalization import has_dotless_i
from pipeline.text.sentence_keys import has_text

# Reasons are stored as int8 codes, to bound memory on large corpora. KEPT has no reason.
KEPT, NOT_TRAINING = 0, -1
REASON_CODES = {reason: code for code, reason in enumerate(Reason, 1)}

# Bidi controls, the zero-width space and the word joiner.
_INVISIBLE_CHARACTERS = (
    "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069\u200b\u2060"
)
_EMAIL_ADDRESS = r"[\w.+-]+@[\w.-]+"


@dataclass(frozen=True)
class RowFeatures:
    """Per-row arrays: `codes` and `pair_hashes` have shape (rows,), and the others (rows, 2)."""

    codes: NDArray[np.int8]
    byte_lengths: Integers
    character_lengths: Integers
    scripts: EvidenceLevels
    languages: EvidenceLevels
    language_labels: Labels
    pair_hashes: Hashes

    @classmethod
    def from_text(
        cls, text: pa.Table, training_mask: Mask, settings: CleanSettings, languages: Languages
    ) -> Self:
        """Compute the features of `text` (src, tgt), and apply the row rules to `training_mask`."""
        sides = [
            _replace_matches(side, _INVISIBLE_CHARACTERS, f"[{_INVISIBLE_CHARACTERS}]+", "")
            for side in text.columns
        ]
        language_codes = languages.source, languages.target
        is_turkic = any(map(has_dotless_i, language_codes))
        folded_sides = [_remove_case_and_spaces(side, is_turkic) for side in sides]
        codes = np.where(training_mask, KEPT, NOT_TRAINING).astype(np.int8)
        _apply_rules(codes, pa.table(sides, text.column_names), folded_sides, settings, languages)

        script_levels, language_levels = np.zeros((2, len(text), 2), np.int8)
        labels = np.zeros((len(text), 2), LABEL_TYPE)
        for index, code in enumerate(language_codes):
            side, other_side = sides[index], sides[1 - index]
            if settings.wrong_script:
                script_levels[:, index] = classify_scripts(side, other_side, code)
            if settings.wrong_language:
                language_levels[:, index], labels[:, index] = classify_languages(
                    side, other_side, code, codes == KEPT
                )
        pairs = pc.binary_join_element_wise(*folded_sides, "\t").cast(pa.binary())
        # An email address counts as one character, since translators add theirs to messages.
        masked_sides = [_replace_matches(side, "@", _EMAIL_ADDRESS, "@") for side in sides]
        return cls(
            codes,
            np.column_stack([rules.get_byte_lengths(side) for side in masked_sides]),
            np.column_stack([np.asarray(pc.utf8_length(side)) for side in masked_sides]),
            script_levels,
            language_levels,
            labels,
            hash_texts(np.asarray(pairs)),
        )

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(
            *(
                np.concatenate([getattr(part, field.name) for part in parts])
                for field in fields(cls)
            )
        )

    def slice_rows(self, rows: slice) -> Self:
        """Return a view of `rows`: a reason assigned in it is assigned in `self`."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))


def assign_reason(codes: NDArray[np.int8], row_mask: Mask, reason: Reason) -> None:
    """Set `codes` in place to the code of `reason`, for the kept rows in `row_mask`."""
    codes[row_mask & (codes == KEPT)] = REASON_CODES[reason]


def _apply_rules(
    codes: NDArray[np.int8],
    text: pa.Table,
    folded_sides: list[Column],
    settings: CleanSettings,
    languages: Languages,
) -> None:
    if settings.broken_encoding:
        assign_reason(codes, rules.find_broken_encoding(text), Reason.BAD_ENCODING)
    assign_reason(codes, ~(has_text(text["src"]) & has_text(text["tgt"])), Reason.EMPTY)
    if settings.copies and get_base_language(languages.source) != get_base_language(
        languages.target
    ):
        is_related = are_related(languages.source, languages.target)
        assign_reason(codes, rules.find_copies(text, folded_sides, is_related), Reason.COPY)
    if min_share := settings.min_letter_share:
        assign_reason(codes, rules.find_non_letters(text, min_share), Reason.NON_LETTERS)
    if max_length := settings.max_word_length:
        assign_reason(codes, rules.find_long_words(text, max_length), Reason.LONG_WORD)


def _replace_matches(texts: Column, characters: str, pattern: str, replacement: str) -> Column:
    """Replace `pattern` in `texts`. Each match must contain one of `characters`."""
    row_mask = contains_characters(texts, characters)
    if not row_mask.any():
        return texts
    replaced = pc.replace_substring_regex(pc.filter(texts, row_mask), pattern, replacement)
    return replace_rows(texts, row_mask, replaced)


def _remove_case_and_spaces(texts: Column, is_turkic: bool) -> Column:
    """If `is_turkic`, dotless i becomes i: either can have the capital I, depending on the side."""
    folded = pc.utf8_lower(remove_spaces(texts))
    return pc.replace_substring(folded, "ı", "i") if is_turkic else folded
