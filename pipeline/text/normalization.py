"""Text normalization, applied identically to training pairs and to translation input."""

import unicodedata
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.languages import Languages, get_base_language
from pipeline.errors import UserError
from pipeline.storage.columns import Column, match_regex, replace_rows
from pipeline.storage.files import read_json, write_json

# Visible characters that NFC never changes or joins: Latin, Greek, Cyrillic, common
# punctuation, kana, Han and full-width forms.
_NFC_STABLE_CHARACTERS = (
    r"!-~\x{a1}-\x{2ff}\x{388}-\x{482}\x{2010}-\x{2027}\x{2030}-\x{205e}\x{20ac}"
    r"\x{3001}-\x{3029}\x{3041}-\x{3096}\x{30a0}-\x{30ff}\x{4e00}-\x{9fff}\x{ff01}-\x{ff5e}"
)
_NORMALIZED_PATTERN = f"^[{_NFC_STABLE_CHARACTERS}]+(?: [{_NFC_STABLE_CHARACTERS}]+)*$"
_FILE_NAME = "normalisation.json"
# Languages in which the lower case of I is the dotless i (U+0131), and that of İ is i.
_DOTLESS_I_LANGUAGES = {"az", "crh", "gag", "tr", "tt"}

type Side = Literal["src", "tgt"]


def has_dotless_i(code: str) -> bool:
    return get_base_language(code) in _DOTLESS_I_LANGUAGES


def lowercase_text(text: str, dotless_i: bool) -> str:
    """Return `text` in lower case, by the Turkic rules for I and İ if `dotless_i`."""
    if dotless_i:
        text = unicodedata.normalize("NFC", text).replace("İ", "i").replace("I", "ı")
    return text.lower()


@dataclass(frozen=True)
class Normalizer:
    lowercase: bool = False
    # Whether each side is lower-cased by the Turkic rules. A 0.3.0 file has neither key.
    source_dotless_i: bool = False
    target_dotless_i: bool = False

    @classmethod
    def from_languages(cls, lowercase: bool, languages: Languages) -> Self:
        return cls(
            lowercase,
            lowercase and has_dotless_i(languages.source),
            lowercase and has_dotless_i(languages.target),
        )

    @classmethod
    def load(cls, directory: Path) -> Self:
        path = directory / _FILE_NAME
        try:
            return cls(**read_json(path))
        except TypeError as error:
            raise UserError(f"{path} is corrupt. Restore or regenerate it.") from error

    def save(self, directory: Path) -> None:
        write_json(directory / _FILE_NAME, asdict(self))

    def normalize_text(self, text: str, side: Side = "src") -> str:
        """Return `text` in NFC, with white space collapsed and stripped. `side` selects casing."""
        if self.lowercase:
            dotless_i = self.source_dotless_i if side == "src" else self.target_dotless_i
            text = lowercase_text(text, dotless_i)
        return unicodedata.normalize("NFC", " ".join(text.replace("\ufeff", "").split()))

    def normalize_column(self, texts: Column, side: Side = "src") -> Column:
        """Apply `normalize_text` to `texts`. Only rows that may change go through Python."""
        row_mask = ~match_regex(texts, _NORMALIZED_PATTERN) | self.lowercase
        candidates = pc.filter(texts, row_mask)
        # French typography puts these in many rows that are otherwise normalized.
        for space in "\u00a0\u2009\u202f":
            candidates = pc.replace_substring(candidates, space, " ")
        python_mask = ~match_regex(candidates, _NORMALIZED_PATTERN) | self.lowercase
        normalized = [
            self.normalize_text(text, side)
            for text in pc.filter(candidates, python_mask).to_pylist()
        ]
        return replace_rows(
            texts,
            row_mask,
            replace_rows(candidates, python_mask, pa.array(normalized, pa.string())),
        )
