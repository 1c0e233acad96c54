"""The source and target vocabularies with their text normalizer, and their serialization."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pyarrow as pa

from pipeline.errors import UserError
from pipeline.storage.files import require_path
from pipeline.text.normalization import Normalizer
from pipeline.tokenization.special_tokens import PAD
from pipeline.tokenization.vocabulary import SubwordVocabulary, Vocabulary, WordVocabulary


@dataclass(frozen=True)
class Vocabularies:
    source: Vocabulary
    target: Vocabulary
    normalizer: Normalizer

    @cached_property
    def shared(self) -> bool:
        return self.source.entries == self.target.entries

    def encode_sources(self, lines: Sequence[str]) -> pa.ListArray:
        """Normalize raw source `lines` and return their ids, each list ending with EOS."""
        return self.source.encode(self.normalizer.normalize_column(pa.array(lines, pa.string())))

    def encode_targets(self, lines: Sequence[str]) -> pa.ListArray:
        """Normalize raw target `lines` and return their ids, each list ending with EOS."""
        return self.target.encode(
            self.normalizer.normalize_column(pa.array(lines, pa.string()), "tgt")
        )

    def decode_output(self, source: str, ids: Sequence[int], copied: dict[int, int]) -> str:
        """Detokenize output `ids`. `copied` maps output positions to positions in `source`."""
        pieces = self.target.get_pieces(ids)
        words = (
            self.source.get_surface_forms(self.normalizer.normalize_text(source)) if copied else []
        )
        for position, source_position in copied.items():
            pieces[position] = words[source_position]
        return self.target.join(pieces)

    def map_source_to_target(self) -> list[int]:
        """For each source id, return the target id of the same piece, or PAD if there is none."""
        target_ids = {piece: id for id, piece in enumerate(self.target.entries)}
        return [target_ids.get(piece, PAD) for piece in self.source.entries]

    def save(self, directory: Path) -> None:
        self.normalizer.save(directory)
        for side, vocabulary in (("source", self.source), ("target", self.target)):
            (directory / side).with_suffix(vocabulary.suffix).write_bytes(vocabulary.content)

    @classmethod
    def load(cls, directory: Path) -> Self:
        normalizer = Normalizer.load(directory)
        return cls(
            _load_vocabulary(directory / "source"),
            _load_vocabulary(directory / "target"),
            normalizer,
        )


def _load_vocabulary(stem: Path) -> Vocabulary:
    vocabulary_class = (
        WordVocabulary if stem.with_suffix(WordVocabulary.suffix).exists() else SubwordVocabulary
    )
    path = require_path(stem.with_suffix(vocabulary_class.suffix))
    try:
        return vocabulary_class(path.read_bytes())
    except (RuntimeError, ValueError, KeyError) as error:
        raise UserError(f"{path} is corrupt. Restore or regenerate it.") from error
