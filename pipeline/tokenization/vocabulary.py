"""Vocabularies map normalized text to ids and back: SentencePiece subwords, or whole words."""

import io
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import regex
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from pipeline.errors import UserError
from pipeline.storage.columns import Column, compute_offsets, expand_distinct_words
from pipeline.tokenization.special_tokens import BOS, EOS, PAD, UNK

# SentencePiece reads its word boundary symbol as a space. Normalized text never contains an em
# space, so that escapes a literal occurrence of the symbol.
_WORD_BOUNDARY, _ESCAPED_BOUNDARY = "\u2581", "\u2003"
_BYTE_PIECE_COUNT = 256
_BASE_ALPHABET_SIZE = 200
_MIN_CHARACTER_COVERAGE = 0.98  # SentencePiece's lower bound
_SPECIAL_TOKENS = ("<pad>", "<s>", "</s>", "<unk>")
# Inner apostrophes, hyphens and decimal separators belong to their word.
_WORD_OR_PUNCTUATION = regex.compile(r"\w+(?:['\u2019-]\w+|(?<=\d)[.,]\d+)*|\S")
_SPACE_BESIDE_HAN = regex.compile(
    r" (?=[\p{Han}\u3001-\u303f\uff01-\uff5e])|(?<=[\p{Han}\u3001-\u303f\uff01-\uff5e]) "
)


class Vocabulary(ABC):
    suffix: str  # file extension
    content: bytes  # file content

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def get_surface_forms(self, text: str) -> list[str]:
        """Return the substring of each token of `text`, including tokens that encode to UNK."""

    @abstractmethod
    def join(self, pieces: Sequence[str]) -> str:
        """Detokenize `pieces` into one line of text."""

    @abstractmethod
    def _list_entries(self) -> list[str]: ...

    @abstractmethod
    def _encode_words(self, words: list[str]) -> list[list[int]]: ...

    @cached_property
    def entries(self) -> list[str]:
        """All pieces, indexed by id. The list is cached: callers must not modify it."""
        return self._list_entries()

    def get_pieces(self, ids: Iterable[int]) -> list[str]:
        return [self.entries[id] for id in ids]

    def encode(self, texts: Column) -> pa.ListArray:
        """Return the ids of each normalized text, ending with EOS.

        No token spans a space, so each distinct word is encoded once.
        """
        pieces, lengths = expand_distinct_words(texts, self._encode_words, pa.int32())
        ids = np.insert(np.asarray(pieces), compute_offsets(lengths)[1:], EOS)
        return pa.ListArray.from_arrays(pa.array(compute_offsets(lengths + 1), pa.int32()), ids)

    def decode(self, ids: Iterable[int]) -> str:
        """Detokenize `ids`, skipping PAD, BOS and EOS."""
        return self.join(self.get_pieces(id for id in ids if id > EOS))


class SubwordVocabulary(Vocabulary):
    suffix = ".model"

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._model = SentencePieceProcessor()
        self._model.load_from_serialized_proto(content)

    def __len__(self) -> int:
        return int(self._model.get_piece_size())

    def _list_entries(self) -> list[str]:
        return list(self._model.id_to_piece(list(range(len(self)))))

    def get_surface_forms(self, text: str) -> list[str]:
        pieces: list[str] = self._model.encode(
            text.replace(_WORD_BOUNDARY, _ESCAPED_BOUNDARY), out_type=str
        )
        return pieces

    def join(self, pieces: Sequence[str]) -> str:
        text = self._model.decode_pieces(list(pieces)) if pieces else ""
        # Byte-fallback pieces can encode a line break.
        return " ".join(text.replace(_ESCAPED_BOUNDARY, _WORD_BOUNDARY).split())

    def _encode_words(self, words: list[str]) -> list[list[int]]:
        ids: list[list[int]] = self._model.encode(
            [word.replace(_WORD_BOUNDARY, _ESCAPED_BOUNDARY) for word in words]
        )
        return ids

    @classmethod
    def learn(cls, lines: list[str], kind: str, size: int | None, pair_count: int) -> Self:
        """Train a `kind` model of at most `size` pieces. None derives it from `pair_count`."""
        character_counts = np.array(sorted(Counter(" ".join(["", *lines])).values(), reverse=True))
        auto_size = _compute_auto_size(pair_count, len(character_counts))
        size = size or auto_size
        # Byte fallback lets any text round-trip, but would use most of a very small vocabulary.
        byte_fallback = size >= 2 * _BYTE_PIECE_COUNT
        piece_budget = size - (UNK + 1) - _BYTE_PIECE_COUNT * byte_fallback
        # If characters would fill the vocabulary, omit the rarest to leave ids for longer pieces.
        alphabet_size = piece_budget * 3 // 4 if byte_fallback and kind != "char" else piece_budget
        coverage = float(character_counts[:alphabet_size].sum() / character_counts.sum())
        if coverage < _MIN_CHARACTER_COVERAGE:
            raise UserError(
                f"`vocab.size` is {size:,}, too small for the {len(character_counts):,} distinct "
                f"characters in this corpus. Raise it to {auto_size:,}, or set it to auto."
            )
        model = io.BytesIO()
        SentencePieceTrainer.train(
            sentence_iterator=(line.replace(_WORD_BOUNDARY, _ESCAPED_BOUNDARY) for line in lines),
            model_writer=model,
            model_type=kind,
            vocab_size=size,
            hard_vocab_limit=False,
            character_coverage=1.0
            if coverage == 1
            else max(_MIN_CHARACTER_COVERAGE, coverage - 1e-6),
            byte_fallback=byte_fallback,
            normalization_rule_name="identity",
            pad_id=PAD,
            bos_id=BOS,
            eos_id=EOS,
            unk_id=UNK,
            num_threads=2,  # fixed, since the pieces and the file's bytes depend on it
            minloglevel=2,
        )
        return cls(model.getvalue())


def _compute_auto_size(pair_count: int, alphabet_size: int) -> int:
    """Return a size that grows with `pair_count`, plus ids for the characters of a large script."""
    piece_count = min(32_000, max(600, 64 * pair_count**0.4))
    return int(round(piece_count + 1.4 * max(0, alphabet_size - _BASE_ALPHABET_SIZE), -2))


@dataclass(frozen=True)
class Segmenter:
    jieba: bool
    split_punctuation: bool

    def split(self, chunk: str) -> list[str]:
        """Return the words of `chunk`, which contains no spaces."""
        if self.jieba:
            import rjieba  # loads its dictionary

            return list(rjieba.cut(chunk))
        return _WORD_OR_PUNCTUATION.findall(chunk) if self.split_punctuation else chunk.split()


class WordVocabulary(Vocabulary):
    suffix = ".json"

    def __init__(self, content: bytes) -> None:
        self.content = content
        state = json.loads(content)
        self._segmenter = Segmenter(**state["segmenter"])
        self._words: list[str] = state["words"]
        self._ids = {word: id for id, word in enumerate(self._words, len(_SPECIAL_TOKENS))}

    def __len__(self) -> int:
        return len(self.entries)

    def _list_entries(self) -> list[str]:
        return [*_SPECIAL_TOKENS, *self._words]

    def get_surface_forms(self, text: str) -> list[str]:
        return [word for chunk in text.split() for word in self._segmenter.split(chunk)]

    def join(self, pieces: Sequence[str]) -> str:
        text = " ".join(pieces)
        return _SPACE_BESIDE_HAN.sub("", text) if self._segmenter.jieba else text

    def _encode_words(self, words: list[str]) -> list[list[int]]:
        return [
            [self._ids.get(token, UNK) for token in self._segmenter.split(word)] for word in words
        ]

    @classmethod
    def learn(
        cls, counts: Counter[str], segmenter: Segmenter, min_frequency: int, size: int | None
    ) -> Self:
        """Keep words by descending frequency, up to `size` entries including special tokens."""
        ranked_words = sorted(counts, key=lambda word: (-counts[word], word))
        words = [
            word
            for word in ranked_words
            if counts[word] >= min_frequency and word not in _SPECIAL_TOKENS
        ]
        state = {
            "segmenter": asdict(segmenter),
            "words": words[: size and size - len(_SPECIAL_TOKENS)],
        }
        return cls(json.dumps(state, ensure_ascii=False, indent=0).encode())
