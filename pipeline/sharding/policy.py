"""The length policy, as arithmetic on lengths, and the share of the data that each limit keeps.

`shard` applies it to ids and `audit` counts with it, so a forecast cannot differ from a run.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.config.sections import resolve_auto
from pipeline.sharding.settings import LengthSettings
from pipeline.storage.columns import Integers, Mask, sum_rows, to_mask
from pipeline.storage.manifest import MAX_ROW_TOKENS

SIDES = {"source": "src", "target": "tgt"}
MIN_AUTO_LIMIT = 128
AUTO_TOKEN_COVERAGE = 0.99
_NO_LIMIT = 2**31 - 1


@dataclass(frozen=True)
class Coverage:
    """Step functions: index i holds the shares kept by any limit from `limits[i]` to the next."""

    limits: Integers  # 0, then each distinct length of a pair's longer side, ascending
    pairs: NDArray[np.float64]
    source_tokens: NDArray[np.float64]
    target_tokens: NDArray[np.float64]

    @classmethod
    def from_pairs(cls, pairs: pa.Table) -> Self:
        """`pairs` has at least one row, and the columns `src_len` and `tgt_len`."""
        source, target = np.asarray(pairs["src_len"]), np.asarray(pairs["tgt_len"])
        widths = np.maximum(source, target)
        histograms = [np.bincount(widths, weights) for weights in (None, source, target)]
        limits = np.append(0, np.flatnonzero(histograms[0]))
        totals = [histogram[limits].cumsum() for histogram in histograms]
        return cls(limits, *(total / total[-1] for total in totals))

    def find_pair_limit(self, share: float) -> int:
        """The smallest limit that keeps at least `share` of the pairs."""
        return int(self.limits[np.searchsorted(self.pairs, share)])

    def find_token_limit(self, share: float) -> int:
        """The smallest limit that keeps at least `share` of each side's tokens."""
        kept_shares = np.minimum(self.source_tokens, self.target_tokens)
        return int(self.limits[np.searchsorted(kept_shares, share)])

    def get_shares(self, limit: int) -> tuple[float, float, float]:
        """The shares of pairs, source tokens and target tokens that `limit` keeps."""
        index = np.searchsorted(self.limits, limit, side="right") - 1
        return self.pairs[index], self.source_tokens[index], self.target_tokens[index]


@dataclass(frozen=True)
class LengthPolicy:
    """The `lengths` settings with `auto` resolved. A limit of None is no limit."""

    max_source: int | None
    max_target: int | None
    overlong: str

    @property
    def limits(self) -> dict[str, int | None]:
        return {"source": self.max_source, "target": self.max_target}


@dataclass(frozen=True)
class SideOutcome:
    """The effect of a policy on one side. All but `row_length` have one value per pair."""

    length: Integers  # before the limit, EOS included
    overlong: Mask
    tokens_lost: Integers
    eos_lost: Mask
    row_length: Integers  # of each shard row: the unsplit pairs, then the parts of the split ones


@dataclass(frozen=True)
class Outcome:
    """The effect of a policy on training pairs. Each mask has one value per pair."""

    dropped: Mask
    split_mask: Mask  # split into one row per sentence
    leaked: Mask  # dropped, because one of its parts is a held-out sentence
    source: SideOutcome
    target: SideOutcome

    @property
    def sides(self) -> dict[str, SideOutcome]:
        return {"source": self.source, "target": self.target}

    @property
    def unsplit_mask(self) -> Mask:
        return ~self.dropped & ~self.split_mask

    @property
    def row_width(self) -> Integers:
        return np.maximum(self.source.row_length, self.target.row_length)


def resolve_policy(settings: LengthSettings, training_pairs: pa.Table) -> LengthPolicy:
    """Resolve `auto` from the `src_len` and `tgt_len` of all training pairs.

    The value depends on neither `overlong` nor the other side's setting, so that changing one key
    of `lengths` never changes another.
    """
    auto_limit = MIN_AUTO_LIMIT
    if "auto" in (settings.max_source, settings.max_target):
        required_limit = Coverage.from_pairs(training_pairs).find_token_limit(AUTO_TOKEN_COVERAGE)
        auto_limit = min(max(required_limit, MIN_AUTO_LIMIT), MAX_ROW_TOKENS)
    return LengthPolicy(
        resolve_auto(settings.max_source, auto_limit),
        resolve_auto(settings.max_target, auto_limit),
        settings.overlong,
    )


def find_overlong_sides(pairs: pa.Table, policy: LengthPolicy) -> dict[str, Mask]:
    """Return, for `src` and `tgt`, the mask of `pairs` that exceed the limit on that side."""
    limits = _get_numeric_limits(policy)
    return {side: np.asarray(pairs[f"{side}_len"]) > limit for side, limit in limits.items()}


def apply_policy(pairs: pa.Table, policy: LengthPolicy) -> Outcome:
    """Compute the effect of `policy` on training `pairs`, as read by `parts.read_pairs`."""
    limits, overlong = _get_numeric_limits(policy), find_overlong_sides(pairs, policy)
    lengths = {side: np.asarray(pairs[f"{side}_len"]) for side in limits}
    removed = (overlong["src"] | overlong["tgt"]) & (policy.overlong in ("drop", "split"))
    leaked = divided = np.zeros_like(removed)
    if policy.overlong == "split":
        splittable = removed & _find_splittable_pairs(pairs, limits)
        leaked = splittable & to_mask(pc.is_valid(pairs["part_leaks"]))
        divided = splittable & ~leaked
    dropped = removed & ~divided

    sides = []
    for side, limit in limits.items():
        kept_lengths = np.minimum(lengths[side], limit)
        tokens_lost = np.where(removed, lengths[side] * dropped, lengths[side] - kept_lengths)
        eos_lost = overlong[side] & (policy.overlong == "cut")
        row_lengths = kept_lengths[~removed]
        if divided.any():
            part_lengths = pc.list_flatten(pairs[f"{side}_part_lens"].filter(divided))
            row_lengths = np.append(row_lengths, part_lengths)
        sides.append(SideOutcome(lengths[side], overlong[side], tokens_lost, eos_lost, row_lengths))
    return Outcome(dropped, divided, leaked, *sides)


def _get_numeric_limits(policy: LengthPolicy) -> dict[str, int]:
    return {"src": policy.max_source or _NO_LIMIT, "tgt": policy.max_target or _NO_LIMIT}


def _find_splittable_pairs(pairs: pa.Table, limits: dict[str, int]) -> Mask:
    """Return the mask of pairs whose parts all fit, so that no part is dropped unrecorded."""
    part_counts = np.asarray(pc.list_value_length(pairs["src_part_lens"]))
    splittable = part_counts > 0
    for side, limit in limits.items():
        too_long = np.asarray(pc.list_flatten(pairs[f"{side}_part_lens"])) > limit
        splittable &= sum_rows(too_long, part_counts) == 0
    return splittable
