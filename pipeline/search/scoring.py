"""Teacher-forced passes over given targets: log-probabilities, attention, copied positions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from pipeline.models.batch import Batch, IdRows, group_by_length
from pipeline.models.seq2seq import Seq2Seq
from pipeline.search.greedy import suppress_special_tokens
from pipeline.storage.columns import Integers
from pipeline.tokenization.special_tokens import UNK

_BATCH_TOKENS = 2048


@dataclass(frozen=True)
class TargetScores:
    """The teacher-forced results for one pair, with one entry per target position."""

    log_probs: NDArray[np.float32]  # of the target tokens
    predicted_ids: Integers  # the argmax at each position
    attention_TS: NDArray[np.float32] | None


def score_targets(model: Seq2Seq, sources: IdRows, targets: IdRows) -> list[TargetScores]:
    """Return the teacher-forced scores of each pair of `sources` and `targets`, in order."""
    scores_by_index: dict[int, TargetScores] = {}
    for indices in group_by_length(np.maximum(sources.lengths, targets.lengths), _BATCH_TOKENS):
        batch = Batch.from_rows(sources, targets, indices, model.device)
        scores_by_index.update(zip(indices.tolist(), _score_batch(model, batch), strict=True))
    return [scores_by_index[index] for index in range(len(sources))]


@torch.inference_mode()
def _score_batch(model: Seq2Seq, batch: Batch) -> Iterator[TargetScores]:
    decoder_output = model(batch).select_positions(batch.positions_N)
    log_probs_NV = model.head.compute_log_probs(decoder_output)
    label_log_probs = (
        log_probs_NV.gather(1, batch.tgt_ids_BT[batch.valid_BT][:, None])[:, 0].cpu().numpy()
    )
    predicted_ids = suppress_special_tokens(log_probs_NV).max(1).indices.cpu().numpy()
    attention = None if decoder_output.attention is None else decoder_output.attention.cpu().numpy()
    start = 0
    for source_length, target_length in zip(
        batch.src_valid_len_B.tolist(), batch.tgt_valid_len_B.tolist(), strict=True
    ):
        positions = slice(start, start := start + target_length)
        yield TargetScores(
            label_log_probs[positions],
            predicted_ids[positions],
            None if attention is None else attention[positions, :source_length],
        )


def compute_attention(
    model: Seq2Seq, source: list[int], target: list[int]
) -> NDArray[np.float32] | None:
    """Return the attention weights [T,S] of one pair, or None if `model` has no attention."""
    [scores] = score_targets(model, IdRows.from_column([source]), IdRows.from_column([target]))
    return scores.attention_TS


def find_copied_positions(model: Seq2Seq, source: list[int], output: list[int]) -> dict[int, int]:
    """Map the position of each UNK in `output` to the position in `source` that it copies.

    That is the position with the highest attention weight, among the source's UNKs if it has any.
    The result is empty unless `model` has the copy head.
    """
    unk_positions = [t for t, token_id in enumerate(output) if token_id == UNK]
    source_ids = np.array(source[:-1])
    if model.architecture.head != "copy" or not unk_positions or not len(source_ids):
        return {}
    attention_TS = compute_attention(model, source, output)
    assert attention_TS is not None
    candidates = (
        np.flatnonzero(source_ids == UNK) if UNK in source_ids else np.arange(len(source_ids))
    )
    return {t: int(candidates[attention_TS[t, candidates].argmax()]) for t in unk_positions}
