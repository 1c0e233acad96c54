"""Validation: a model's loss, and the BLEU and chrF of its greedy translations."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from sacrebleu import CHRF

from pipeline.config.languages import get_base_language
from pipeline.errors import UserError
from pipeline.metrics.scorer import (
    compute_score,
    compute_statistics,
    create_bleu_metric,
    normalize_for_scoring,
)
from pipeline.models.batch import CPU, Batch, IdRows
from pipeline.models.seq2seq import Seq2Seq
from pipeline.search.greedy import search_greedy
from pipeline.search.hypothesis import compute_max_lengths
from pipeline.search.scoring import find_copied_positions
from pipeline.storage import partitions
from pipeline.storage.files import verify_checksums
from pipeline.storage.heldout import read_held_out_sets
from pipeline.storage.manifest import MAX_ROW_TOKENS
from pipeline.tokenization.vocabularies import Vocabularies
from pipeline.training.batches import BatchSize, group_rows
from pipeline.training.loss import compute_batch_loss, compute_loss_weight
from pipeline.training.settings import Reduction

# Their BLEU tokenizers are optional dependencies, so validation tokenizes by character.
_MECAB_LANGUAGES = ("ja", "ko")


@dataclass(frozen=True)
class ValidationScores:
    valid_loss: float
    valid_perplexity: float
    valid_bleu: float
    valid_chrf: float

    def is_better_than(self, other: ValidationScores) -> bool:
        """Compare by chrF (less noisy than BLEU on small sets and weak models), then by loss."""
        return (self.valid_chrf, -self.valid_loss) > (other.valid_chrf, -other.valid_loss)


class Validator:
    """Translates the held-out validation text, and computes the loss on its shards."""

    def __init__(
        self,
        held_out_directory: Path,
        shard_directory: Path,
        vocabularies: Vocabularies,
        target_language: str,
        length_ratio: float,
        batch_size: BatchSize,
    ) -> None:
        sets = read_held_out_sets(held_out_directory).values()
        self._source_texts = [source for held_out in sets for source in held_out.sources]
        self._references = [
            [normalize_for_scoring(reference) for reference in references]
            for held_out in sets
            for references in held_out.references
        ]
        lowercase = vocabularies.normalizer.lowercase
        tokenize = "char" if get_base_language(target_language) in _MECAB_LANGUAGES else "auto"
        self._metrics = (
            create_bleu_metric(target_language, tokenize, lowercase),
            CHRF(lowercase=lowercase),
        )
        self._vocabularies = vocabularies
        self._sources = IdRows.from_column(vocabularies.encode_sources(self._source_texts))
        self._max_lengths = compute_max_lengths(self._sources.lengths, length_ratio)
        verify_checksums(shard_directory, partitions.RESTORE_HINT)
        table = partitions.read_tables(shard_directory)
        too_long = np.maximum(table["src_valid_len"], table["tgt_valid_len"]) > MAX_ROW_TOKENS
        for row in table.filter(too_long).to_pylist():
            raise UserError(
                f"The validation record {row['corpus']}:{row['line']} has over {MAX_ROW_TOKENS:,} "
                "tokens. Split it into sentences, or remove it from the corpus."
            )
        # As in training, since the `padded` loss depends on how rows are batched.
        self._batches = (
            group_rows(table, batch_size, np.random.default_rng(0)) if len(table) else []
        )
        self._pairs = IdRows.from_column(table["src_ids"]), IdRows.from_column(table["tgt_ids"])

    def __len__(self) -> int:
        return len(self._sources)

    @torch.inference_mode()
    def score(self, model: Seq2Seq, reduction: Reduction) -> ValidationScores:
        """Score `model` in eval mode. `valid_loss` uses `reduction`; perplexity is per token."""
        model.eval()
        hypotheses = search_greedy(model, self._sources, self._max_lengths)
        texts = []
        for row, (source, output) in enumerate(zip(self._source_texts, hypotheses, strict=True)):
            copied_positions = find_copied_positions(model, self._sources.get_row(row), output.ids)
            text = self._vocabularies.decode_output(source, output.ids, copied_positions)
            texts.append(normalize_for_scoring(text))
        bleu, chrf = (
            round(compute_score(metric, compute_statistics(metric, texts, self._references)), 2)
            for metric in self._metrics
        )
        token_loss = self._compute_loss(model, "token")
        loss = token_loss if reduction == "token" else self._compute_loss(model, reduction)
        return ValidationScores(round(loss, 4), round(math.exp(min(token_loss, 50)), 3), bleu, chrf)

    def _compute_loss(self, model: Seq2Seq, reduction: Reduction) -> float:
        losses, weights = [], []
        for row_indices in self._batches:
            batch = Batch.from_rows(*self._pairs, row_indices, CPU)
            losses.append(float(compute_batch_loss(model, batch, reduction)))
            weights.append(compute_loss_weight(batch, reduction))
        return float(np.average(losses, weights=weights))
