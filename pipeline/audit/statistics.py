"""The effect of a length policy on the corpus, computed from stored lengths only."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa

from pipeline.corpus.reasons import Reason
from pipeline.sharding.buckets import assign_buckets, choose_edges, resolve_bucket_count
from pipeline.sharding.parts import read_pairs
from pipeline.sharding.policy import (
    SIDES,
    Coverage,
    LengthPolicy,
    Outcome,
    apply_policy,
    resolve_policy,
)
from pipeline.sharding.settings import LengthSettings, ShardSettings
from pipeline.storage import layout, partitions
from pipeline.storage.columns import Integers
from pipeline.storage.files import Json
from pipeline.storage.heldout import read_held_out_sets
from pipeline.storage.partitions import count_outcomes, has_fate
from pipeline.tokenization.vocabularies import Vocabularies

_COUNT_COLUMNS = [f"{side}_{count}" for side in SIDES.values() for count in ("unknown", "words")]


@dataclass(frozen=True)
class Audit:
    """The record counts and lengths of a corpus, and the statistics derived from them."""

    lengths: LengthSettings
    shards: ShardSettings
    outcome_counts: Counter[str]  # records by fate or drop reason, before the length policy
    training: pa.Table  # only the lengths of the training pairs, since there may be millions
    partition_pair_counts: dict[str, int]  # rows of `training` per partition, in order
    test: pa.Table  # the corpus and lengths of each test record
    totals: Counter[str]  # tokens, unknown tokens and words, over all records that cleaning kept
    vocabularies: Vocabularies
    held_out_counts: dict[str, int]  # sentences per role; a sentence may have several records

    @classmethod
    def load(
        cls, lengths: LengthSettings, shards: ShardSettings, parts_directory: Path = layout.PARTS
    ) -> Self:
        """Read the encoded partitions. `parts_directory` is read only for `overlong: split`."""
        outcome_counts: Counter[str] = Counter()
        totals: Counter[str] = Counter()
        training, test = {}, []
        for name in partitions.list_names(layout.ENCODED):
            fates = partitions.read_table(layout.CLEAN / "fates" / name, ["fate", "reason"])
            outcome_counts += count_outcomes(fates)
            pairs = read_pairs(name, lengths.overlong, parts_directory, ["corpus", *_COUNT_COLUMNS])
            totals.update(
                {column: np.asarray(pairs[column]).sum().item() for column in _COUNT_COLUMNS}
            )
            for side in SIDES.values():
                token_count = np.asarray(pairs[f"{side}_len"]).sum().item()
                totals[f"{side}_tokens"] += token_count - len(pairs)  # excluding EOS
            length_columns = pairs.drop_columns(["corpus", "fate", *_COUNT_COLUMNS])
            training[name] = length_columns.filter(has_fate(pairs, "train"))
            test.append(pairs.filter(has_fate(pairs, "test")))
        return cls(
            lengths,
            shards,
            outcome_counts,
            pa.concat_tables(training.values()).combine_chunks(),
            {name: len(table) for name, table in training.items()},
            pa.concat_tables(test),
            totals,
            Vocabularies.load(layout.VOCAB),
            {role: _count_held_out_sentences(layout.HELD_OUT / role) for role in ("valid", "test")},
        )

    def locate_pair(self, index: int) -> tuple[str, int]:
        """Return the partition of `training[index]`, and its index among training pairs there."""
        name, row_slice = next(
            (name, row_slice) for name, row_slice in self._slices.items() if index < row_slice.stop
        )
        return name, index - row_slice.start

    @property
    def auto_sides(self) -> list[str]:
        """The sides whose limit is set to `auto`."""
        return [side for side in SIDES if getattr(self.lengths, f"max_{side}") == "auto"]

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage.from_pairs(self.training)

    @cached_property
    def _slices(self) -> dict[str, slice]:
        return partitions.compute_slices(self.partition_pair_counts)

    @cached_property
    def policy(self) -> LengthPolicy:
        return resolve_policy(self.lengths, self.training)

    @cached_property
    def outcome(self) -> Outcome:
        return apply_policy(self.training, self.policy)

    @cached_property
    def buckets(self) -> list[Json]:
        """Each bucket's rows, and its positions if each side is padded to its longest row."""
        widths = self.outcome.row_width
        edges = choose_edges(widths, resolve_bucket_count(self.shards, len(self.training)))
        bucket_indices = assign_buckets(widths, edges)
        buckets = []
        for index, edge in enumerate(edges):
            sides = [
                side.row_length[bucket_indices == index] for side in self.outcome.sides.values()
            ]
            buckets.append({"up_to": edge, "rows": len(sides[0])} | _compute_padding(sides))
        return buckets

    def compute_metrics(self) -> Json:
        """The content of data.json."""
        counts = self.outcome_counts.copy()
        counts[Reason.LEAK] += int(self.outcome.leaked.sum())
        counts[Reason.TOO_LONG] += int((self.outcome.dropped & ~self.outcome.leaked).sum())
        counts["train"] -= int(self.outcome.dropped.sum())
        dropped = {reason.value: counts[reason] for reason in Reason if counts[reason]}
        fates = {fate: counts[fate] for fate in ("train", "valid", "test")}
        sides = self.outcome.sides
        tokens, positions = (
            sum(bucket[key] for bucket in self.buckets) for key in ("tokens", "positions")
        )
        return {
            "pairs": {"raw": counts.total(), **fates, "dropped": sum(dropped.values())},
            "held_out": self.held_out_counts,
            "rows": {
                "train": len(self.outcome.row_width),
                "split_pairs": int(self.outcome.split_mask.sum()),
            },
            "dropped": dropped,
            "limits": self.policy.limits,
            "truncation": {
                name: {
                    "overlong": int(side.overlong.sum()),
                    "tokens_lost": int(side.tokens_lost.sum()),
                    "eos_lost": int(side.eos_lost.sum()),
                    "token_loss_rate": _compute_share(
                        int(side.tokens_lost.sum()), int(side.length.sum())
                    ),
                }
                for name, side in sides.items()
            },
            "length": {name: _compute_percentiles(side.length) for name, side in sides.items()},
            "unknown_rate": {name: self.compute_rate(name, "unknown", "tokens") for name in sides},
            "padding_share": _compute_share(positions - tokens, positions),
            "buckets": len(self.buckets),
            "vocab_size": {
                "source": len(self.vocabularies.source),
                "target": len(self.vocabularies.target),
            },
        }

    def compute_rate(self, side: str, numerator: str, denominator: str) -> float:
        """Divide two of `tokens`, `unknown` and `words` over all kept records, excluding EOS."""
        counts = (self.totals[f"{SIDES[side]}_{name}"] for name in (numerator, denominator))
        return _compute_share(*counts)

    def find_coverage_limits(self, coverage: float) -> Json:
        """The smallest limits at which `drop` keeps the share `coverage`.

        `source`, `target` (each alone) and `both` keep that share of pairs. `both_by_tokens` keeps
        that share of each side's tokens.
        """
        limits = {
            name: _compute_quantile(side.length, coverage)
            for name, side in self.outcome.sides.items()
        }
        limits["both"] = self.coverage.find_pair_limit(coverage)
        limits["both_by_tokens"] = self.coverage.find_token_limit(coverage)
        return {name: max(2, limit) for name, limit in limits.items()}

    def compute_unbucketed_padding(self) -> Json:
        """Return the token and position counts if every row is padded to the longest."""
        return _compute_padding([side.row_length for side in self.outcome.sides.values()])

    def compute_corpus_losses(self) -> pd.DataFrame:
        """Return the pairs, tokens and EOS tokens lost, by corpus and side."""
        sums = [
            {
                "corpus": partitions.get_corpus_name(partition),
                "side": name,
                "pairs": row_slice.stop - row_slice.start,
                "overlong": side.overlong[row_slice].sum(),
                "dropped": self.outcome.dropped[row_slice].sum(),
                "tokens": side.length[row_slice].sum(),
                "tokens_lost": side.tokens_lost[row_slice].sum(),
                "eos_lost": side.eos_lost[row_slice].sum(),
            }
            for partition, row_slice in self._slices.items()
            for name, side in self.outcome.sides.items()
            if row_slice.stop > row_slice.start
        ]
        return pd.DataFrame(sums).groupby(["corpus", "side"]).sum().reset_index()

    def count_overlong_test_records(self) -> pd.DataFrame:
        """Count each test corpus's records, and per side those longer than any training row."""
        test = self.test
        columns = {
            name: np.asarray(test[f"{SIDES[name]}_len"]) > side.row_length.max(initial=0)
            for name, side in self.outcome.sides.items()
        }
        return (
            pd.DataFrame({"corpus": test["corpus"].to_pylist(), "records": 1} | columns)
            .groupby("corpus")
            .sum()
        )

    def compute_length_histogram(self, side: str) -> list[Json]:
        """Return the training pair count at each length of `side`, before the limit."""
        counts = np.append(np.bincount(self.outcome.sides[side].length), 0)
        # Keep zero counts next to nonzero ones, so that linear interpolation is correct.
        plotted_lengths = np.convolve(counts, [1, 1, 1], mode="same").nonzero()[0]
        return [{"tokens": int(length), "pairs": int(counts[length])} for length in plotted_lengths]


def _compute_share(part: float, total: float) -> float:
    return round(part / total, 6) if total else 0.0


def _count_held_out_sentences(directory: Path) -> int:
    return sum(len(held_out.sources) for held_out in read_held_out_sets(directory).values())


def _compute_padding(side_lengths: list[Integers]) -> Json:
    return {
        "tokens": sum(int(lengths.sum()) for lengths in side_lengths),
        "positions": sum(int(lengths.max(initial=0)) * len(lengths) for lengths in side_lengths),
    }


def _compute_percentiles(lengths: Integers) -> dict[str, int]:
    quantiles = {"p50": 0.5, "p95": 0.95, "p99": 0.99, "max": 1.0}
    return {name: _compute_quantile(lengths, quantile) for name, quantile in quantiles.items()}


def _compute_quantile(lengths: Integers, quantile: float) -> int:
    """Return the minimum length that the share `quantile` of `lengths` does not exceed."""
    return int(np.searchsorted(np.bincount(lengths).cumsum() / len(lengths), quantile))
