"""Score the word alignment of each pair, and choose the threshold below which pairs are dropped."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from pipeline.cleaning.lexicon import (
    EncodedStems,
    Floats,
    Lexicon,
    build_stem_vocabulary,
    extract_stems,
)
from pipeline.storage import partitions
from pipeline.storage.columns import Integers, Mask
from pipeline.storage.workers import map_partitions

SAMPLE_PAIRS = 100_000
MIN_PAIRS = 500
_MAX_FOLDS = 5
# The log odds for each rare token, such as a number or a name, that is on both sides.
_SHARED_TOKEN_SCORE = 4.0
# The cost of dropping a correct pair, relative to that of keeping a misaligned pair.
_FALSE_POSITIVE_COST = 2.0
# A pair of unseen words scores 0, and must be kept.
_MAX_THRESHOLD = -0.5
# Free translations give clean corpora an apparent misaligned share of up to this value.
_BACKGROUND_SHARE = 0.015
_STRONG_CUTOFF, _WEAK_CUTOFF, _STANDARD_ERROR_COUNT = -5.0, -2.0, 2.5
# The limits for a corpus whose misaligned share does not exceed _BACKGROUND_SHARE.
_MAX_CLEAN_THRESHOLD, _MAX_CLEAN_DROP_RATE = -3.0, 0.001


@dataclass(frozen=True)
class ScoreDistribution:
    """The sorted alignment scores of one corpus, and of random pairings (negative samples)."""

    scores: Floats
    negative_scores: Floats

    @classmethod
    def from_scores(cls, scores: Floats, negative_scores: Floats) -> ScoreDistribution:
        arrays = scores, negative_scores
        return cls(*(np.sort(array[~np.isnan(array)]) for array in arrays))

    def can_detect_noise(self) -> bool:
        """False if almost no random pairing scores low, as in a list of names."""
        return bool(np.quantile(self.negative_scores, 0.1) < _MAX_THRESHOLD)

    def resembles_random_pairing(self) -> bool:
        """Whether most pairs score as low as most random pairings."""
        return bool(np.quantile(self.scores, 0.56) <= np.quantile(self.negative_scores, 0.8))

    def has_noise(self) -> bool:
        """Whether the share of low scores significantly exceeds `_BACKGROUND_SHARE`."""
        low, median, high = np.quantile(self.negative_scores, [0.1, 0.5, 0.9])
        # A weak lexicon scores few random pairings below _STRONG_CUTOFF.
        cutoff = np.clip(_STRONG_CUTOFF, max(low, min(median, _WEAK_CUTOFF)), high)
        low_score_count = np.sum(self.scores < cutoff)
        lower_bound = low_score_count - _STANDARD_ERROR_COUNT * np.sqrt(low_score_count)
        return bool(lower_bound > _BACKGROUND_SHARE * self._count_if_all_misaligned(cutoff))

    def _estimate_misaligned_share(self) -> float:
        cutoff = min(float(np.quantile(self.negative_scores, 0.8)), _MAX_THRESHOLD)
        return float(np.sum(self.scores < cutoff) / self._count_if_all_misaligned(cutoff))

    def _count_if_all_misaligned(self, cutoff: float) -> float:
        return max(0.1, float(np.mean(self.negative_scores < cutoff))) * len(self.scores)

    def choose_threshold(self) -> float | None:
        """Return the score below which to drop, or None if no threshold has a positive gain."""
        cutoffs = (
            np.floor(100 * np.quantile(self.negative_scores, np.linspace(0.01, 0.99, 99))) / 100
        )
        drop_rates = np.searchsorted(self.scores, cutoffs) / len(self.scores)
        recalls = np.searchsorted(self.negative_scores, cutoffs) / len(self.negative_scores)
        if self.has_noise():
            share = self._estimate_misaligned_share()
            true_positives = np.minimum(share * recalls, drop_rates)
            gains = true_positives - _FALSE_POSITIVE_COST * (drop_rates - true_positives)
            allowed_mask = cutoffs < _MAX_THRESHOLD
        else:  # only the rare pair that scores worse than most random pairings
            gains = drop_rates
            allowed_mask = (
                (cutoffs < _MAX_CLEAN_THRESHOLD)
                & (recalls <= 0.5)
                & (drop_rates <= _MAX_CLEAN_DROP_RATE)
            )
        gains = np.where(allowed_mask, gains, 0)
        return round(float(cutoffs[gains.argmax()]), 2) if gains.max() > 0 else None


def score_alignment(
    partition_slices: dict[Path, slice], selected_mask: Mask
) -> tuple[Floats, Floats]:
    """Return the scores and the negative scores, each with the shape of `selected_mask`.

    A negative score pairs a sampled row's source with a random target. Rows without a score have
    NaN. `partition_slices` maps each partition's text file to its rows in `selected_mask`.
    """
    scores, negative_scores = np.full((2, len(selected_mask)), np.nan, np.float32)
    row_count = int(selected_mask.sum())
    if row_count < MIN_PAIRS:
        return scores, negative_scores
    sample_mask = selected_mask.copy()
    sample_mask[selected_mask] = (
        np.random.default_rng(0).random(row_count) < SAMPLE_PAIRS / row_count
    )
    sample = pa.concat_tables(
        partitions.read_table(path).filter(sample_mask[rows])
        for path, rows in partition_slices.items()
    )
    partition_ids = np.searchsorted(
        [rows.stop for rows in partition_slices.values()], np.flatnonzero(sample_mask), "right"
    )
    aligner = _Aligner(sample, partition_ids)
    scores[sample_mask], negative_scores[sample_mask] = aligner.scores, aligner.negative_scores

    unsampled_mask = selected_mask & ~sample_mask
    tasks = [
        (path, unsampled_mask[rows])
        for path, rows in partition_slices.items()
        if unsampled_mask[rows].any()
    ]
    if tasks:
        scores[unsampled_mask] = np.concatenate(map_partitions(aligner.score_partition, tasks))
    return scores, negative_scores


class _Aligner:
    """Scores pairs by the log odds of a translation against a random pairing.

    Trains on `sample` (src, tgt), whose rows are from the partitions `partition_ids`. `scores` and
    `negative_scores` hold the sample's cross-validated scores.
    """

    def __init__(self, sample: pa.Table, partition_ids: Integers) -> None:
        sides = [extract_stems(side) for side in sample.columns]
        self._vocabularies = [build_stem_vocabulary(side) for side in sides]
        src, tgt = map(EncodedStems.from_stems, sides, self._vocabularies, strict=True)
        # Cross-validation, since a lexicon gives a high score to any pair that it was trained on.
        fold_count = max(2, min(_MAX_FOLDS, SAMPLE_PAIRS // len(sample)))
        permutation = np.random.default_rng(0).permutation(len(sample))
        self.scores, self.negative_scores = np.zeros((2, len(sample)), np.float32)
        for fold in np.array_split(permutation, fold_count):
            # Grouped by partition, so that a random pairing stays within one corpus.
            indices = fold[np.argsort(partition_ids[fold], kind="stable")]
            training_indices = np.setdiff1d(np.arange(len(sample)), indices)
            training = src.take(training_indices), tgt.take(training_indices)
            self._forward, self._backward = Lexicon(*training), Lexicon(*training[::-1])
            sources = src.take(indices)
            self.scores[indices] = self._score_pairs(sources, tgt.take(indices))
            self.negative_scores[indices] = self._score_pairs(
                sources, tgt.take(np.roll(indices, 1))
            )

    def score_partition(self, task: tuple[Path, Mask]) -> Floats:
        """Score the rows outside the sample. `task` is a partition's path and their mask."""
        text = partitions.read_table(task[0]).filter(task[1])
        return self._score_pairs(
            *map(
                EncodedStems.from_stems,
                map(extract_stems, text.columns),
                self._vocabularies,
                strict=True,
            )
        )

    def _score_pairs(self, src: EncodedStems, tgt: EncodedStems) -> Floats:
        lexical_scores = (
            self._forward.compute_log_odds(src, tgt) + self._backward.compute_log_odds(tgt, src)
        ) / 2
        return lexical_scores + _SHARED_TOKEN_SCORE * src.count_shared_rare_stems(tgt)
