"""Check that text is in the script of its declared language."""

import numpy as np
import pyarrow.compute as pc
import regex
from babel.core import get_global

from pipeline.cleaning.evidence import (
    CONFIRMED,
    MATCH,
    SUSPECT,
    UNKNOWN,
    EvidenceLevels,
    count_common_words,
    find_unshared_words,
    select_noise,
)
from pipeline.cleaning.rules import UNSPACED_SCRIPTS, get_byte_lengths
from pipeline.config.languages import get_base_language
from pipeline.storage.columns import Column, Mask, match_regex, to_mask, zip_rows

_SCRIPTS = {
    "Latn": "Latin", "Cyrl": "Cyrillic", "Grek": "Greek", "Arab": "Arabic", "Hebr": "Hebrew",
    "Hans": "Han", "Hant": "Han", "Jpan": "Han Hiragana Katakana", "Kore": "Hangul Han",
    "Deva": "Devanagari", "Beng": "Bengali", "Guru": "Gurmukhi", "Gujr": "Gujarati",
    "Orya": "Oriya", "Taml": "Tamil", "Telu": "Telugu", "Knda": "Kannada", "Mlym": "Malayalam",
    "Sinh": "Sinhala", "Thai": "Thai", "Laoo": "Lao", "Khmr": "Khmer", "Mymr": "Myanmar",
    "Tibt": "Tibetan", "Geor": "Georgian", "Armn": "Armenian", "Ethi": "Ethiopic",
}  # fmt: skip
_MULTISCRIPT_LANGUAGES = {"az", "bs", "crh", "kk", "ks", "ku", "mn", "pa", "sd", "sr", "tt", "uz"}
_MIN_FOREIGN_BYTES, _MAX_NATIVE_SHARE = 10, 0.1
# Names and code are in Latin letters in every language, so Latin text is confirmed by its words.
_MIN_CONFIRMED_LATIN_WORDS, _MIN_CONFIRMED_OTHER_BYTES = 3, 18
_LATIN_LETTER = regex.compile(r"\p{Latin}")
_UNSPACED_LETTER = regex.compile(f"[{UNSPACED_SCRIPTS}]")


def get_script_class(code: str) -> str | None:
    """Return the body of a regex class for the script of `code`, or None if it is not unique."""
    language = get_base_language(code)
    declared_tags = code.title().replace("-", "_").split("_")[1:]
    likely_tags = get_global("likely_subtags").get(language, "").split("_")
    script = next((_SCRIPTS[tag] for tag in declared_tags + likely_tags if tag in _SCRIPTS), None)
    if script is None or language in _MULTISCRIPT_LANGUAGES:
        return None
    return "".join(rf"\p{{{name}}}" for name in script.split())


def classify_scripts(texts: Column, other_side: Column, code: str) -> EvidenceLevels:
    """Return each text's evidence level: SUSPECT or above if hardly any is in `code`'s script."""
    script_class = get_script_class(code)
    if script_class is None:
        return np.zeros(len(texts), np.int8)
    levels = match_regex(texts, f"[{script_class}]").astype(np.int8) * MATCH
    foreign_letter = rf"[^\PL{script_class}]"
    if script_class == r"\p{Latin}":  # ASCII rows have no foreign letter, and are found much faster
        indices = np.flatnonzero(~to_mask(pc.string_is_ascii(texts)))
        indices = indices[match_regex(texts.take(indices), foreign_letter)]
    else:
        indices = np.flatnonzero(match_regex(texts, foreign_letter))
    native_bytes, foreign_bytes = (
        get_byte_lengths(pc.replace_substring_regex(texts.take(indices), pattern, ""))
        for pattern in (f"[^{script_class}]+", rf"[\PL{script_class}]+")
    )
    indices = indices[
        (foreign_bytes >= _MIN_FOREIGN_BYTES) & (native_bytes < _MAX_NATIVE_SHARE * foreign_bytes)
    ]
    levels[indices] = [_confirm_script(*pair) for pair in zip_rows(indices, texts, other_side)]
    return levels


def _confirm_script(text: str, other_side: str) -> int:
    words = find_unshared_words(text, other_side)
    other_text = " ".join(word for word in words if not _LATIN_LETTER.match(word))
    is_phrase = " " in other_text or _UNSPACED_LETTER.search(other_text)
    if is_phrase and len(other_text.encode()) >= _MIN_CONFIRMED_OTHER_BYTES:
        return CONFIRMED
    if count_common_words(words) >= _MIN_CONFIRMED_LATIN_WORDS:
        return CONFIRMED
    return SUSPECT if words else UNKNOWN


def find_wrong_script(levels: EvidenceLevels) -> Mask | None:
    """Return the mask of rows to drop on one side, or None if most are in another script."""
    if np.sum(levels >= SUSPECT) >= np.sum(levels == MATCH):
        return None
    return select_noise(levels >= SUSPECT, levels == CONFIRMED, len(levels))
