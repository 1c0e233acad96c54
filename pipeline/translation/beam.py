"""Beam search and n-gram blocking.

Shapes: B unfinished sources, K hypotheses per beam, C candidates per beam, T prefix length, V
output vocabulary size, N decoder rows.
"""

import torch
from torch import Tensor

from pipeline.models.matmul import enable_weight_cache
from pipeline.models.seq2seq import Seq2Seq
from pipeline.search.greedy import suppress_special_tokens
from pipeline.search.hypothesis import Hypothesis, apply_length_penalty
from pipeline.search.top_k import select_top_k
from pipeline.tokenization.special_tokens import BOS, EOS, PAD
from pipeline.translation.settings import DecodeSettings

# The early stopping test assumes that a hypothesis gains this many tokens of probability 1.
_LOOKAHEAD_TOKENS = 3


def block_repeated_ngrams(log_probs_BV: Tensor, prefix_BT: Tensor, n: int | None) -> Tensor:
    """Mask, in place, each token that would repeat an `n`-gram of its row of `prefix_BT`."""
    length = prefix_BT.shape[1]
    if n is None or length < n:
        return log_probs_BV
    ngrams_BGN = prefix_BT.unfold(1, n, 1)
    prefix_matches_BG = (ngrams_BGN[..., :-1] == prefix_BT[:, None, length - n + 1 :]).all(2)
    return log_probs_BV.scatter_(
        1, torch.where(prefix_matches_BG, ngrams_BGN[..., -1], PAD), -torch.inf
    )


@enable_weight_cache()
def search_beam(
    model: Seq2Seq,
    ids_BS: Tensor,
    valid_len_B: Tensor,
    max_lengths_B: Tensor,
    settings: DecodeSettings,
) -> list[list[Hypothesis]]:
    """Return the finished hypotheses of each source in `ids_BS`, best first.

    A source stops at its entry in `max_lengths_B`, or once `settings.beam` hypotheses have finished
    and no active one currently scores better than the best of them. Its best hypothesis is fixed
    earlier if no active one would score better even with `_LOOKAHEAD_TOKENS` more tokens at no
    cost; after that, search only fills the n-best list. So the best hypothesis depends neither on
    the batch nor on `settings.n_best`.
    """
    beam_size, penalty, device = settings.beam, settings.length_penalty, ids_BS.device
    state = model.init_state(ids_BS, valid_len_B)
    source_indices_B = torch.arange(len(ids_BS), device=device)
    prefix_BKT = torch.full_like(ids_BS[:, :1, None], BOS)  # a beam starts as a single row
    log_probs_BK = torch.zeros(len(ids_BS), 1, device=device)
    finished_count_B = torch.zeros_like(source_indices_B)
    best_score_B = torch.full_like(log_probs_BK[:, 0], -torch.inf)
    best_is_fixed_B = torch.zeros_like(source_indices_B, dtype=torch.bool)
    finished: list[list[Hypothesis]] = [[] for _ in ids_BS]
    while len(source_indices_B):
        source_count, width, length = prefix_BKT.shape
        prefix_NT = prefix_BKT.flatten(0, 1)
        predictions, state = model.decode_step(prefix_NT[:, -1], state, rows_per_source=width)
        candidates = [
            _select_candidates(
                log_probs_NV, prefix_NT[chunk], log_probs_BK.view(-1, 1)[chunk], width, settings
            )
            for chunk, log_probs_NV in predictions
        ]
        log_probs_BC, parents_BC, tokens_BC = map(torch.cat, zip(*candidates, strict=True))
        parent_rows_BC = parents_BC + width * torch.arange(source_count, device=device)[:, None]
        prefix_BCT = torch.cat([prefix_NT[parent_rows_BC], tokens_BC[..., None]], 2)
        at_max_length_B = max_lengths_B[source_indices_B] <= length
        finishes_BC = ((tokens_BC == EOS) | at_max_length_B[:, None]) & log_probs_BC.isfinite()
        finishes_BC[:, beam_size:] = False
        scores_BC = log_probs_BC / length**penalty
        finishes_BC &= ~(best_is_fixed_B[:, None] & (scores_BC >= best_score_B[:, None]))
        source_indices_BC = source_indices_B[:, None].expand_as(finishes_BC)
        finished_fields = (
            source_indices_BC[finishes_BC],
            model.map_columns_to_ids(prefix_BCT[finishes_BC][:, 1:]),
            log_probs_BC[finishes_BC],
        )
        for index, ids, log_prob in zip(
            *(values.tolist() for values in finished_fields), strict=True
        ):
            finished[index].append(Hypothesis.from_ids(ids, log_prob))

        finished_count_B += finishes_BC.sum(1)
        best_score_B = best_score_B.maximum(scores_BC.masked_fill(~finishes_BC, -torch.inf).amax(1))
        continuing_BC = log_probs_BC.masked_fill(tokens_BC == EOS, -torch.inf)
        log_probs_BK, kept_BK = continuing_BC.topk(min(beam_size, continuing_BC.shape[1]))
        top_active_B = log_probs_BK[:, 0]
        best_is_fixed_B |= best_score_B >= top_active_B / (length + _LOOKAHEAD_TOKENS) ** penalty
        done_B = (finished_count_B >= beam_size) & (best_score_B >= top_active_B / length**penalty)
        if settings.n_best == 1:
            done_B |= best_is_fixed_B
        active_indices = (~(at_max_length_B | done_B) & top_active_B.isfinite()).nonzero()[:, 0]

        selected = active_indices[:, None], kept_BK[active_indices]
        state = state.select(
            parent_rows_BC[selected].flatten(),
            active_indices if len(active_indices) < source_count else None,
        )
        prefix_BKT, log_probs_BK = prefix_BCT[selected], log_probs_BK[active_indices]
        source_indices_B, finished_count_B, best_score_B, best_is_fixed_B = (
            values[active_indices]
            for values in (source_indices_B, finished_count_B, best_score_B, best_is_fixed_B)
        )
    return [
        sorted(hypotheses, key=lambda h: -apply_length_penalty(h.log_prob, h.length, penalty))
        for hypotheses in finished
    ]


def _select_candidates(
    log_probs_NV: Tensor,
    prefix_NT: Tensor,
    prefix_log_probs_N1: Tensor,
    width: int,
    settings: DecodeSettings,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each source's top candidates: cumulative log-probabilities, parents and tokens.

    All three are [B,C]. Each parent has at most one EOS candidate, so C = 2K candidates leave at
    least K active.
    """
    vocab_size = log_probs_NV.shape[1]
    block_repeated_ngrams(
        suppress_special_tokens(log_probs_NV), prefix_NT[:, 1:], settings.no_repeat_ngram
    )
    top_log_probs_BC, indices_BC = select_top_k(
        log_probs_NV.add_(prefix_log_probs_N1).view(-1, width * vocab_size), 2 * settings.beam
    )
    return top_log_probs_BC, indices_BC // vocab_size, indices_BC % vocab_size
