"""Split text into sentences, and a pair into sentence pairs where they align reliably."""

import re
from collections.abc import Sequence
from itertools import pairwise

import sentencex

from pipeline.storage.columns import Column, Mask, match_regex

# Limit on a part's length ratio relative to its pair's, after adding the smoothing to both lengths.
_MAX_RELATIVE_RATIO, _LENGTH_SMOOTHING = 1.35, 6
_NUMBER = re.compile(r"\d+")
_LONG_WORD = re.compile(r"[^\W\d_]{4,}")
_QUESTION = re.compile("[?？؟]")
# A part that ends on a title or an initial, or that starts mid-sentence, was split wrongly.
_ABBREVIATION = re.compile(r"(?:^|[\s.(])[A-Z][a-z]{0,2}\.$")
_CONTINUATION = re.compile(r"[,;:)\]、」』），との]")
_BRACKETS = {"(": ")", "[": "]", "（": "）", "「": "」", "『": "』"}


def split_sentences(text: str, language: str) -> list[str]:
    """Split `text`. `language` is a base code; an unsupported one gets the English rules."""
    return [stripped for part in sentencex.segment(language, text) if (stripped := part.strip())]


def may_have_multiple_sentences(texts: Column) -> Mask:
    """Return a mask of the `texts` with text after a sentence end: the splitter's prefilter."""
    sentence_end = (
        r"[.!?\x{61f}\x{6d4}\x{589}\x{964}\x{1362}\x{2026}]\S* |[\x{3002}\x{ff01}\x{ff1f}]"
    )
    return match_regex(texts, f"(?:{sentence_end}).*[\\pL\\pN]")


def pair_sentences(
    src: str, tgt: str, languages: Sequence[str]
) -> tuple[list[str], list[str]] | None:
    """Split `src` and `tgt` into one-to-one sentences, or return None if they may not align.

    `languages` has the base codes of the source and the target.
    """
    sources, targets = split_sentences(src, languages[0]), split_sentences(tgt, languages[1])
    if len(sources) != len(targets) or len(sources) < 2:
        return None
    if not (_has_valid_boundaries(sources) and _has_valid_boundaries(targets)):
        return None
    ratio = len(tgt) / len(src)
    shared_words = _find_long_words(src) & _find_long_words(tgt)  # names, mostly
    for source, target in zip(sources, targets, strict=True):
        relative_ratio = (len(target) / ratio + _LENGTH_SMOOTHING) / (
            len(source) + _LENGTH_SMOOTHING
        )
        if not 1 / _MAX_RELATIVE_RATIO <= relative_ratio <= _MAX_RELATIVE_RATIO:
            return None
        if _extract_invariants(source, shared_words) != _extract_invariants(target, shared_words):
            return None
    return sources, targets


def _has_valid_boundaries(parts: list[str]) -> bool:
    for previous, following in pairwise(parts):
        if (
            _ABBREVIATION.search(previous[-6:])
            or _CONTINUATION.match(following)
            or following[0].islower() != parts[0][0].islower()
        ):
            return False
        if any(
            previous.count(opening) != previous.count(closing)
            for opening, closing in _BRACKETS.items()
        ):
            return False
    return True


def _find_long_words(text: str) -> set[str]:
    return set(_LONG_WORD.findall(text.lower()))


def _extract_invariants(sentence: str, shared_words: set[str]) -> tuple[object, ...]:
    """Return what translation preserves: digits, `shared_words`, and whether it is a question."""
    digits = sorted(map(int, "".join(_NUMBER.findall(sentence))))
    return (
        digits,
        shared_words and _find_long_words(sentence) & shared_words,
        bool(_QUESTION.search(sentence)),
    )
