"""Vectorized filters on normalized text. Each takes a (src, tgt) table and returns a row mask.

A regex over whole columns selects candidates, and only those are examined in Python. What both
sides contain, such as a number, a tag or a checksum, was copied by the translator and is not noise.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from pipeline.storage.columns import (
    Column,
    Integers,
    Mask,
    count_spaces,
    match_regex,
    to_mask,
    zip_rows,
)

_MIN_NON_LETTERS = 10
# Without BEL and backspace, which the messages of terminal programs contain.
_CONTROL = r"[\x00-\x06\x0e-\x1b\x80-\x9f]"
# A UTF-8 continuation byte, decoded as Windows-1252 and as Windows-1251.
_TRAIL_1252 = r"[\x80-\xbf€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]"
_TRAIL_1251 = r"[\x80-\xbfЁ-Џё-џҐґ€‚„…†‡‰‹‘’“”•–—™›№]"
_MOJIBAKE_CANDIDATE = rf"[Â-ð]{_TRAIL_1252}|Ã |[РС]{_TRAIL_1251}[РС]|вЂ|√[^\x00-\x7f]|‚Ä|{_CONTROL}"
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_SPACED_SCRIPTS = r"\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}\p{Hebrew}"
_NON_LETTER = r"[^\pL\pM\p{Cf} ]"

_MIN_COPY_BYTES = 10
_OVERLAP_SAMPLE_PAIRS = 500
_COMMON_WORD = regex.compile(r"(?<!\S)\p{Ll}[\pL\pM]*(?=[.,;:!?]?(?!\S))")
# The share of words that a translation leaves unchanged: the minimum at which two languages count
# as close, and the value assumed for languages that are known to be related.
_MIN_CLOSE_OVERLAP, _RELATED_OVERLAP = 0.25, 0.5
_MAX_OVERLAP, _PRIOR_WORD_COUNT = 0.9, 5
_MIN_COINCIDENCE_PROBABILITY = 0.001


def get_byte_lengths(texts: Column) -> Integers:
    return np.asarray(pc.binary_length(texts))


def find_broken_encoding(text: pa.Table) -> Mask:
    """Flag rows with mojibake, or with a control character that the other side lacks."""
    return _confirm_candidates(
        text, lambda side: match_regex(side, _MOJIBAKE_CANDIDATE), _has_broken_encoding
    )


def _has_broken_encoding(text: str, other_side: str) -> bool:
    from ftfy import fix_encoding  # slow, and unneeded for most corpora

    controls = set(regex.findall(_CONTROL, text))
    return not controls.issubset(other_side) or fix_encoding(text) != text


def find_non_letters(text: pa.Table, min_letter_share: float) -> Mask:
    """Flag rows whose unshared digits and symbols leave under `min_letter_share` for letters."""

    def find_candidates(side: Column) -> Mask:
        # An upper bound on the number of non-letters, in bytes.
        counts = get_byte_lengths(pc.replace_substring_regex(side, r"[\pL\pM ]+", ""))
        lengths = np.asarray(pc.utf8_length(side)) - count_spaces(side)
        candidate_mask: Mask = counts > (1 - min_letter_share) * lengths
        return candidate_mask & (counts >= _MIN_NON_LETTERS)

    return _confirm_candidates(text, find_candidates, partial(_has_few_letters, min_letter_share))


def _has_few_letters(min_letter_share: float, text: str, other_side: str) -> bool:
    unshared_count = (_count_non_letters(text) - _count_non_letters(other_side)).total()
    max_count = (1 - min_letter_share) * (len(text) - text.count(" "))
    return unshared_count >= _MIN_NON_LETTERS and unshared_count > max_count


def _count_non_letters(text: str) -> Counter[str]:
    """Full-width forms and the digits of every script count as their ASCII equivalents."""
    characters = regex.findall(_NON_LETTER, unicodedata.normalize("NFKC", text))
    return Counter(str(unicodedata.digit(character, character)) for character in characters)


def find_long_words(text: pa.Table, max_length: int) -> Mask:
    """Flag rows with an unshared word of more than `max_length` characters.

    A word is a run of letters and digits, so a URL or a file path is several words.
    """
    long_word = regex.compile(f"[{_SPACED_SCRIPTS}0-9]{{{max_length + 1},}}")
    return _confirm_candidates(
        text,
        lambda side: match_regex(side, f"[!-~\\x{{a1}}-\\x{{1fff}}]{{{max_length + 1}}}"),
        lambda side, other_side: (
            not set(long_word.findall(side)) <= set(long_word.findall(other_side))
        ),
    )


def _confirm_candidates(
    text: pa.Table, find_candidates: Callable[[Column], Mask], is_noise: Callable[[str, str], bool]
) -> Mask:
    """The rows in which either side is a candidate and `is_noise(side, other_side)` holds."""
    noise_mask = np.zeros(len(text), bool)
    for sides in (text.columns, text.columns[::-1]):
        indices = np.flatnonzero(find_candidates(sides[0]) & ~noise_mask)
        noise_mask[indices] = [is_noise(*pair) for pair in zip_rows(indices, *sides)]
    return noise_mask


def find_copies(text: pa.Table, folded_sides: list[Column], is_related: bool) -> Mask:
    """Flag phrases that are equal in `folded_sides`, and too long to be equal by coincidence.

    If translation leaves a share p of words unchanged, it leaves n words so with probability p**n.
    """
    equal_mask = to_mask(pc.equal(*folded_sides))
    copy_mask = equal_mask & (get_byte_lengths(folded_sides[0]) >= _MIN_COPY_BYTES)
    sources = pc.filter(text.column(0), copy_mask)
    if not len(sources):
        return copy_mask
    overlap = max(_measure_word_overlap(text, ~equal_mask), _RELATED_OVERLAP * is_related)
    phrase_mask = match_regex(sources, r"\pL\PL* \PL*\pL")
    if overlap >= _MIN_CLOSE_OVERLAP:
        phrase_mask = phrase_mask & (
            overlap ** (count_spaces(sources) + 1.0) < _MIN_COINCIDENCE_PROBABILITY
        )
    copy_mask[copy_mask] = phrase_mask | match_regex(sources, f"[{UNSPACED_SCRIPTS}]")
    return copy_mask


def _measure_word_overlap(text: pa.Table, selected_mask: Mask) -> float:
    """The share of lower-case source words that recur in the target, in a sample of the rows."""
    indices = np.flatnonzero(selected_mask)
    shared_count, word_count = 0, _PRIOR_WORD_COUNT
    for source, target in zip_rows(
        indices[:: len(indices) // _OVERLAP_SAMPLE_PAIRS + 1], *text.columns
    ):
        source_words = set(_COMMON_WORD.findall(source))
        shared_count += len(source_words.intersection(_COMMON_WORD.findall(target)))
        word_count += len(source_words)
    return min(_MAX_OVERLAP, shared_count / word_count)
