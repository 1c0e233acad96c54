"""The public Translator API: translate and score lines of text with a saved model."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol, Self

import pyarrow as pa

from pipeline.config.languages import UNSPACED_LANGUAGES, get_base_language
from pipeline.config.load import validate_options
from pipeline.errors import UserError
from pipeline.models.metadata import CTRANSLATE2, ModelMetadata
from pipeline.search.hypothesis import Hypothesis, apply_length_penalty
from pipeline.storage.manifest import MAX_ROW_TOKENS
from pipeline.text.sentences import split_sentences
from pipeline.tokenization.special_tokens import UNK
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.translation.ctranslate2_engine import CTranslate2Engine
from pipeline.translation.settings import DecodeSettings

# Large enough to sort into batches with little padding, and small enough to bound memory use.
CHUNK_LINE_COUNT = 4096
_MAX_WORD_CHARACTERS = 50
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")


class Engine(Protocol):
    """An inference backend. Each row of `sources` and `targets` is token ids that end in EOS."""

    def search(self, sources: pa.ListArray, settings: DecodeSettings) -> list[list[Hypothesis]]:
        """Return up to `settings.n_best` hypotheses for each source."""

    def score(self, sources: pa.ListArray, targets: pa.ListArray) -> list[float]:
        """Return the log-probability of each target given its source."""

    def find_copied_positions(self, source: list[int], output: list[int]) -> dict[int, int]:
        """Map the position of each UNK in `output` to the position in `source` that it copies."""


@dataclass(frozen=True)
class Translation:
    """One translation of an input line. The defaults are those of a blank line."""

    text: str
    log_prob: float = 0.0
    score: float = 0.0  # `log_prob` under the length penalty
    cut_off: bool = False  # decoding reached the maximum length without EOS
    overlong: bool = False  # the line is longer than any that the model was trained on
    parts: int = 0  # the number of segments that the line was split into


class Translator:
    """Translates and scores text. Create one with `Translator.load`."""

    def __init__(self, engine: Engine, vocabularies: Vocabularies, metadata: ModelMetadata) -> None:
        self._engine, self._vocabularies, self.metadata = engine, vocabularies, metadata
        self._source_language = get_base_language(metadata.languages["source"])
        self._separator = (
            "" if get_base_language(metadata.languages["target"]) in UNSPACED_LANGUAGES else " "
        )

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Load a model bundle, or the output of `pairloom export`, from the directory `folder`."""
        metadata = ModelMetadata.load(directory := Path(folder))
        if metadata.runtime == CTRANSLATE2:
            vocabularies = metadata.load_vocabularies(directory)
            return cls(CTranslate2Engine(directory, metadata, vocabularies), vocabularies, metadata)

        from pipeline.models.bundle import Bundle
        from pipeline.translation.torch_engine import TorchEngine

        bundle = Bundle.load(directory)
        return cls(TorchEngine(bundle), bundle.vocabularies, bundle.metadata)

    def translate(self, lines: Iterable[str], **options: object) -> list[str]:
        """Return the best translation of each line. `options` are the `decode` settings."""
        return [translations[0].text for translations in self.n_best(lines, **options)]

    def n_best(self, lines: Iterable[str], **options: object) -> Iterator[list[Translation]]:
        """Yield up to `options["n_best"]` translations of each line, with their scores."""
        settings = validate_options(DecodeSettings, options)
        remaining = _validate_lines(lines)
        while chunk := list(islice(remaining, CHUNK_LINE_COUNT)):
            yield from self.search(chunk, settings)

    def score(self, sources: Iterable[str], targets: Iterable[str]) -> list[float]:
        """Return the natural log-probability of each target given its source, including EOS."""
        source_lines, target_lines = list(_validate_lines(sources)), list(_validate_lines(targets))
        if len(source_lines) != len(target_lines):
            raise UserError(
                f"Got {len(source_lines):,} sources and {len(target_lines):,} targets. "
                "Pass one target per source."
            )
        source_ids = self._vocabularies.encode_sources(source_lines)
        target_ids = self._vocabularies.encode_targets(target_lines)
        _check_token_counts("Source", source_ids.value_lengths().to_pylist())
        _check_token_counts("Target", target_ids.value_lengths().to_pylist())
        return self._engine.score(source_ids, target_ids)

    def search(
        self, lines: Sequence[str], settings: DecodeSettings, split_overlong: bool = True
    ) -> list[list[Translation]]:
        """Return up to `settings.n_best` translations of each line.

        With `split_overlong`, a line longer than any training source is translated sentence by
        sentence.
        """
        texts = [self._vocabularies.normalizer.normalize_text(line) for line in lines]
        lengths = self._count_tokens(texts)
        if not split_overlong:
            _check_token_counts("Source", lengths)
        overlong = [length > self.metadata.longest_source for length in lengths]
        parts_by_line = [
            self._split_line(text) if is_overlong and split_overlong else [text] * bool(text)
            for text, is_overlong in zip(texts, overlong, strict=True)
        ]
        distinct_parts = list(dict.fromkeys(part for parts in parts_by_line for part in parts))
        hypotheses = self._engine.search(
            self._vocabularies.encode_sources(distinct_parts), settings
        )
        hypotheses_by_part = dict(zip(distinct_parts, hypotheses, strict=True))
        return [
            [
                self._join_parts(parts, same_rank, settings, is_overlong)
                for same_rank in zip(*(hypotheses_by_part[part] for part in parts), strict=False)
            ]
            or [Translation("")]
            for parts, is_overlong in zip(parts_by_line, overlong, strict=True)
        ]

    def _count_tokens(self, texts: Sequence[str]) -> list[int]:
        lengths: list[int] = self._vocabularies.encode_sources(texts).value_lengths().to_pylist()
        return lengths

    def _split_line(self, text: str) -> list[str]:
        return self._wrap_overlong(split_sentences(text, self._source_language))

    def _wrap_overlong(self, texts: list[str]) -> list[str]:
        """Split each text that has over twice the tokens of the longest training source."""
        # A model tolerates slightly overlong sources, but omits most words of much longer ones.
        part_tokens = min(self.metadata.longest_source, MAX_ROW_TOKENS // 2)
        parts = []
        for text, length in zip(texts, self._count_tokens(texts), strict=True):
            if length <= 2 * part_tokens:
                parts.append(text)
                continue
            width = math.ceil(len(text) / math.ceil(length / part_tokens))
            if self._source_language not in UNSPACED_LANGUAGES:
                width = max(width, min(_MAX_WORD_CHARACTERS, max(map(len, text.split()))))
            # Up to the last space within `width` characters or, without one, all of them.
            segments = re.findall(rf"\S.{{0,{width - 1}}}(?<=\S)(?= |$)|\S{{1,{width}}}", text)
            # Tokens are unevenly spread, so a segment can still be overlong.
            parts += self._wrap_overlong(segments) if len(segments) > 1 else segments
        return parts

    def _join_parts(
        self,
        parts: list[str],
        hypotheses: Sequence[Hypothesis],
        settings: DecodeSettings,
        overlong: bool,
    ) -> Translation:
        log_prob = sum(hypothesis.log_prob for hypothesis in hypotheses)
        length = sum(hypothesis.length for hypothesis in hypotheses)
        return Translation(
            self._separator.join(
                filter(None, map(self._decode_hypothesis, parts, hypotheses, strict=True))
            ),
            log_prob,
            apply_length_penalty(log_prob, length, settings.length_penalty),
            any(hypothesis.cut_off for hypothesis in hypotheses),
            overlong,
            len(parts),
        )

    def _decode_hypothesis(self, source: str, hypothesis: Hypothesis) -> str:
        copied_positions = {}
        if self.metadata.architecture.head == "copy" and UNK in hypothesis.ids:
            source_ids = self._vocabularies.encode_sources([source])[0].as_py()
            copied_positions = self._engine.find_copied_positions(source_ids, hypothesis.ids)
        return self._vocabularies.decode_output(source, hypothesis.ids, copied_positions)


def _check_token_counts(side: str, token_counts: list[int]) -> None:
    for line_number, token_count in enumerate(token_counts, 1):
        if token_count > MAX_ROW_TOKENS:
            raise UserError(
                f"{side} {line_number:,} has {token_count:,} tokens, and the limit is "
                f"{MAX_ROW_TOKENS:,}. Break it into sentences."
            )


def _validate_lines(lines: Iterable[str]) -> Iterator[str]:
    if isinstance(lines, str):
        raise TypeError("Expected a list of lines, not one string. Write [text].")
    for line_number, line in enumerate(lines, 1):
        if not isinstance(line, str) or _SURROGATE_PATTERN.search(line):
            raise UserError(
                f"Line {line_number} is {line!r:.40}, which is not Unicode text. Pass strings."
            )
        yield line
