"""Search results and length limits. Imports no torch, so that every engine can use it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pipeline.storage.columns import Integers
from pipeline.tokenization.special_tokens import EOS


@dataclass(frozen=True)
class Hypothesis:
    """One decoded token sequence, with the sum of its tokens' log-probabilities."""

    ids: list[int]  # without EOS
    log_prob: float
    cut_off: bool  # True if it reached the maximum length without EOS

    @classmethod
    def from_ids(cls, ids: list[int], log_prob: float) -> Self:
        """Create a hypothesis from `ids` that end in EOS, unless they were truncated."""
        has_eos = ids[-1] == EOS
        return cls(ids[:-1] if has_eos else ids, log_prob, cut_off=not has_eos)

    @property
    def length(self) -> int:
        """The number of tokens that `log_prob` covers, including any EOS."""
        return len(self.ids) + (not self.cut_off)


def compute_max_lengths(
    source_lengths: Integers, length_ratio: float, max_length: int | None = None
) -> Integers:
    """Return each source's output limit: twice its expected output length, plus 10 tokens.

    `length_ratio` is target tokens per source token in training. No limit exceeds `max_length`.
    """
    limits: Integers = np.ceil(source_lengths * 2 * max(1.0, length_ratio)).astype(np.int64) + 10
    return np.minimum(limits, max_length) if max_length else limits


def apply_length_penalty(log_prob: float, length: int, length_penalty: float) -> float:
    """Return the ranking score. Raw `log_prob` would nearly always favor shorter hypotheses."""
    return float(log_prob / length**length_penalty)
