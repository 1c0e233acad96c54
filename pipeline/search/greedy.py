"""Single-path decoding: greedy search, which validation uses, and the basis of sampling."""

from collections.abc import Callable

import torch
from torch import Tensor

from pipeline.models.batch import IdRows
from pipeline.models.matmul import enable_weight_cache
from pipeline.models.seq2seq import Seq2Seq
from pipeline.search.batching import search_in_batches
from pipeline.search.hypothesis import Hypothesis
from pipeline.search.top_k import select_top_k
from pipeline.storage.columns import Integers
from pipeline.tokenization.special_tokens import BOS, EOS

# Maps log-probabilities [B,V], the decoded prefixes [B,T] and each row's index in the original
# batch [B] to the next tokens [B].
TokenSelector = Callable[[Tensor, Tensor, Tensor], Tensor]


def suppress_special_tokens(log_probs_BV: Tensor) -> Tensor:
    """Set the log-probabilities of PAD and BOS to minus infinity, in place."""
    log_probs_BV[:, :EOS] = -torch.inf
    return log_probs_BV


def select_most_likely(log_probs_BV: Tensor, prefix_BT: Tensor, source_indices_B: Tensor) -> Tensor:
    """The TokenSelector of greedy search: return the argmax [B] of `log_probs_BV`."""
    return select_top_k(log_probs_BV, 1)[1][:, 0]


@enable_weight_cache()
def decode_single_path(
    model: Seq2Seq,
    ids_BS: Tensor,
    valid_len_B: Tensor,
    max_lengths_B: Tensor,
    select_tokens: TokenSelector = select_most_likely,
) -> list[Hypothesis]:
    """Return one hypothesis for each source in `ids_BS`, of at most `max_lengths_B` tokens.

    `select_tokens` picks the next token at each step. Finished rows leave the batch.
    """
    state = model.init_state(ids_BS, valid_len_B)
    source_indices_B = torch.arange(len(ids_BS), device=ids_BS.device)
    prefix_BT = torch.full_like(ids_BS[:, :1], BOS)
    log_probs_B = torch.zeros(len(ids_BS), device=ids_BS.device)
    finished: dict[int, Hypothesis] = {}
    while len(source_indices_B):
        predictions, state = model.decode_step(prefix_BT[:, -1], state)
        next_tokens_B1 = torch.empty_like(source_indices_B[:, None])
        for chunk, log_probs_NV in predictions:
            next_tokens_B1[chunk, 0] = select_tokens(
                suppress_special_tokens(log_probs_NV), prefix_BT[chunk, 1:], source_indices_B[chunk]
            )
            log_probs_B[chunk] += log_probs_NV.gather(1, next_tokens_B1[chunk])[:, 0]
        prefix_BT = torch.cat([prefix_BT, next_tokens_B1], 1)
        done_B = (next_tokens_B1[:, 0] == EOS) | (
            max_lengths_B[source_indices_B] < prefix_BT.shape[1]
        )
        if done_B.any():
            ids_BT = model.map_columns_to_ids(prefix_BT[:, 1:])
            finished_fields = (
                values[done_B].tolist() for values in (source_indices_B, ids_BT, log_probs_B)
            )
            finished |= {
                index: Hypothesis.from_ids(ids, log_prob)
                for index, ids, log_prob in zip(*finished_fields, strict=True)
            }
            active_indices = (~done_B).nonzero()[:, 0]
            source_indices_B, prefix_BT, log_probs_B = (
                source_indices_B[active_indices],
                prefix_BT[active_indices],
                log_probs_B[active_indices],
            )
            state = state.select(active_indices, active_indices)
    return [finished[index] for index in range(len(ids_BS))]


def search_greedy(model: Seq2Seq, sources: IdRows, max_lengths: Integers) -> list[Hypothesis]:
    """Return the greedy hypothesis of each source, of at most `max_lengths` tokens."""

    def search_batch(indices: Integers) -> list[Hypothesis]:
        max_lengths_B = torch.as_tensor(max_lengths[indices], device=model.device)
        return decode_single_path(model, *sources.pad_rows(indices, model.device), max_lengths_B)

    return search_in_batches(search_batch, sources.lengths, 1, model)
