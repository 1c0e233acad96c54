"""Run a bundle with torch, using the search method that the settings select."""

from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from pipeline.models.batch import IdRows
from pipeline.models.bundle import Bundle
from pipeline.models.seq2seq import Seq2Seq
from pipeline.search.batching import search_in_batches
from pipeline.search.greedy import decode_single_path, select_most_likely
from pipeline.search.hypothesis import Hypothesis, compute_max_lengths
from pipeline.search.scoring import find_copied_positions, score_targets
from pipeline.storage.columns import Integers
from pipeline.translation.beam import block_repeated_ngrams, search_beam
from pipeline.translation.sampling import draw_uniform_samples, sample_tokens
from pipeline.translation.settings import DecodeSettings


def search_sources(
    model: Seq2Seq, sources: IdRows, length_ratio: float, settings: DecodeSettings
) -> list[list[Hypothesis]]:
    """Return up to `settings.n_best` hypotheses for each source, in source order.

    `length_ratio` is target tokens per source token in training, and sets the maximum lengths.
    """
    max_lengths = compute_max_lengths(sources.lengths, length_ratio, settings.max_length)
    rows_per_source = settings.beam if settings.search == "beam" else 1
    search_batch = partial(_search_batch, model, sources, max_lengths, settings)
    results = search_in_batches(search_batch, sources.lengths, rows_per_source, model)
    return [hypotheses[: settings.n_best] for hypotheses in results]


def _search_batch(
    model: Seq2Seq,
    sources: IdRows,
    max_lengths: Integers,
    settings: DecodeSettings,
    indices: Integers,
) -> list[list[Hypothesis]]:
    ids_BS, valid_len_B = sources.pad_rows(indices, model.device)
    max_lengths_B = torch.as_tensor(max_lengths[indices], device=model.device)
    if settings.search == "beam" and settings.beam > 1:
        return search_beam(model, ids_BS, valid_len_B, max_lengths_B, settings)

    def decode_batch(uniform_BT: Tensor | None) -> list[Hypothesis]:
        def select_tokens(
            log_probs_BV: Tensor, prefix_BT: Tensor, source_indices_B: Tensor
        ) -> Tensor:
            block_repeated_ngrams(log_probs_BV, prefix_BT, settings.no_repeat_ngram)
            if uniform_BT is None:
                return select_most_likely(log_probs_BV, prefix_BT, source_indices_B)
            return sample_tokens(
                log_probs_BV, uniform_BT[source_indices_B, prefix_BT.shape[1]], settings
            )

        return decode_single_path(model, ids_BS, valid_len_B, max_lengths_B, select_tokens)

    if settings.search == "beam":
        return [[hypothesis] for hypothesis in decode_batch(None)]
    ids, step_count = [sources.get_row(index) for index in indices], int(max_lengths[indices].max())
    samples = [
        decode_batch(
            draw_uniform_samples(ids, step_count, settings.seed, sample_index).to(model.device)
        )
        for sample_index in range(settings.n_best)
    ]
    return [list(hypotheses) for hypotheses in zip(*samples, strict=True)]


class TorchEngine:
    """Implements `translator.Engine` for `bundle`."""

    def __init__(self, bundle: Bundle) -> None:
        self._model, self._length_ratio = bundle.model, bundle.metadata.length_ratio

    def search(self, sources: pa.ListArray, settings: DecodeSettings) -> list[list[Hypothesis]]:
        return search_sources(
            self._model, IdRows.from_column(sources), self._length_ratio, settings
        )

    def score(self, sources: pa.ListArray, targets: pa.ListArray) -> list[float]:
        pair_scores = score_targets(
            self._model, IdRows.from_column(sources), IdRows.from_column(targets)
        )
        return [float(scores.log_probs.sum()) for scores in pair_scores]

    def find_copied_positions(self, source: list[int], output: list[int]) -> dict[int, int]:
        return find_copied_positions(self._model, source, output)
