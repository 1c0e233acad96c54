"""Bootstrap intervals and paired tests, computed from per-sentence metric statistics."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sacrebleu import CHRF, TER
from sacrebleu.metrics.base import Metric

from pipeline.config.languages import UNSPACED_LANGUAGES, get_base_language
from pipeline.evaluation.settings import EvaluateSettings
from pipeline.metrics.scorer import compute_score, create_bleu_metric

Floats = NDArray[np.float64]

# sacreBLEU's defaults, so that its paired test draws the same resamples.
RESAMPLE_COUNT, _SEED = 1000, 12345
SIGNIFICANCE_LEVEL = 0.05
METRIC_LABELS = {"bleu": "BLEU", "chrf": "chrF", "ter": "TER"}


def create_metrics(language: str, settings: EvaluateSettings) -> dict[str, Metric]:
    """Return the metrics that `settings` enable for the target `language`, by name."""
    metrics: dict[str, Metric] = {
        "bleu": create_bleu_metric(language, settings.tokenize, settings.lowercase),
        "chrf": CHRF(lowercase=settings.lowercase),
    }
    if settings.ter:
        is_unspaced = get_base_language(language) in UNSPACED_LANGUAGES
        metrics["ter"] = TER(
            normalized=is_unspaced, asian_support=is_unspaced, case_sensitive=not settings.lowercase
        )
    return metrics


def compute_sentence_scores(metric: Metric, statistics: Floats) -> Floats:
    """Return the score [N] of each row of `statistics` [N,C]."""
    return np.array([compute_score(metric, row[None]) for row in statistics])


def compute_resampled_scores(metric: Metric, statistics: Floats) -> Floats:
    """Return the score of each bootstrap resample. Sets of equal size get the same resamples."""
    rng, sentence_count = np.random.default_rng(_SEED), len(statistics)
    sums = (
        np.bincount(rng.choice(sentence_count, sentence_count), minlength=sentence_count)
        @ statistics
        for _ in range(RESAMPLE_COUNT)
    )
    return compute_sentence_scores(metric, np.array(list(sums)))


def compute_interval(samples: Floats) -> tuple[float, float]:
    """Return the bounds of the 95% percentile interval of `samples`."""
    ordered, tail_count = np.sort(samples), len(samples) // 40
    return round(float(ordered[tail_count]), 2), round(float(ordered[-1 - tail_count]), 2)


@dataclass(frozen=True)
class Difference:
    """The scores of systems A and B, and B minus A with its 95% interval and p-value."""

    a: float
    b: float
    difference: float
    interval: tuple[float, float]
    p_value: float

    @property
    def is_clear(self) -> bool:
        """Whether the p-value and the interval both show a difference."""
        return self.p_value < SIGNIFICANCE_LEVEL and self.interval_excludes_zero

    @property
    def is_borderline(self) -> bool:
        """Whether only one of them does. sacreBLEU's test rejects sooner than the interval."""
        return (self.p_value < SIGNIFICANCE_LEVEL) != self.interval_excludes_zero

    @property
    def interval_excludes_zero(self) -> bool:
        return not self.interval[0] <= 0 <= self.interval[1]


def run_paired_bootstrap(metric: Metric, a: Floats, b: Floats) -> Difference:
    """Compare the statistics `b` with `a`, of the same sentences, as `--paired-bs` does."""
    score_a, score_b = compute_score(metric, a), compute_score(metric, b)
    differences = compute_resampled_scores(metric, b) - compute_resampled_scores(metric, a)
    magnitudes = abs(differences)
    extreme_count = int((magnitudes - magnitudes.mean() > abs(score_b - score_a)).sum())
    # sacreBLEU would give systems with equal scores the minimum p-value.
    p_value = 1.0 if score_a == score_b else (extreme_count + 1) / (RESAMPLE_COUNT + 1)
    return Difference(
        round(score_a, 2),
        round(score_b, 2),
        round(score_b - score_a, 2),
        compute_interval(differences),
        round(p_value, 4),
    )
