"""Score one decoded test set, overall and by source length."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from sacrebleu.metrics.base import Metric

from pipeline.evaluation.bootstrap import (
    Floats,
    compute_interval,
    compute_resampled_scores,
    create_metrics,
)
from pipeline.evaluation.scored_text import ScoredText, write_lines
from pipeline.evaluation.sentence_metrics import (
    compute_d2l_bleu,
    count_preserved_spans,
    has_repetition_loop,
)
from pipeline.evaluation.settings import EvaluateSettings
from pipeline.metrics.scorer import compute_score, compute_statistics, normalize_for_scoring
from pipeline.storage.columns import Integers, Mask, set_columns
from pipeline.storage.files import Json

_BIN_EDGES = (4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256)
_MIN_BIN_SENTENCES = 20
_MIN_TOKENS_PER_POSITION = 10


@dataclass(frozen=True)
class LengthBin:
    label: str
    row_mask: Mask  # True for the sentences in this bin


def make_length_bins(lengths: Integers) -> list[LengthBin]:
    """Partition sentences by `lengths`, merging bins that would have too few sentences."""
    bins, min_length = [], 1
    for edge in _BIN_EDGES:
        row_mask = (lengths >= min_length) & (lengths <= edge)
        if min(row_mask.sum(), np.sum(lengths > edge)) >= _MIN_BIN_SENTENCES:
            bins.append(LengthBin(f"{min_length}-{edge}", row_mask))
            min_length = edge + 1
    return [*bins, LengthBin(f"{min_length}+", lengths >= min_length)]


@dataclass(frozen=True)
class ScoredSet:
    """The evaluation results of one test set."""

    metrics: Json  # its entry in test.json
    details: Json  # its entry in details.json, for the report
    sentences: pa.Table  # the decoded table, plus the scored hypothesis and metric statistics
    text: ScoredText

    def write_translations(self, output_directory: Path, name: str) -> None:
        """Write the scored text, the sources and any n-best lists of the test set `name`."""
        self.text.write_files(output_directory, name)
        write_lines(output_directory / f"{name}.src.txt", self.sentences["source"].to_pylist())
        if "n_best" in self.sentences.column_names:
            n_best = enumerate(self.sentences["n_best"].to_pylist(), 1)
            rows = (
                f"{line_number}\t{entry}" for line_number, entries in n_best for entry in entries
            )
            write_lines(output_directory / f"{name}.nbest.tsv", rows)


def score_set(
    decoded: pa.Table, diagnostics: Json, language: str, settings: EvaluateSettings
) -> ScoredSet:
    """Score the table `decoded` and the `diagnostics` of `decode_set`, in the target `language`."""
    sources, raw_outputs, raw_references = (
        decoded[column].to_pylist() for column in ("source", "output", "references")
    )
    text = ScoredText.from_outputs(raw_outputs, raw_references, language, settings.lowercase)
    outputs, references = text.hypotheses, text.references
    metrics = create_metrics(language, settings)
    statistics = {
        name: compute_statistics(metric, outputs, references) for name, metric in metrics.items()
    }
    has_loop = list(map(has_repetition_loop, outputs, references, strict=True))
    by_length = _compute_scores_by_length(decoded, metrics["bleu"], statistics["bleu"])
    signatures = {name: str(metric.get_signature()) for name, metric in metrics.items()}
    scores = _compute_scores(metrics, statistics)
    positions = diagnostics["accuracy"]

    tokenize = metrics["bleu"]._preprocess_segment
    d2l_scores = [
        max(
            compute_d2l_bleu(tokenize(output), tokenize(reference), settings.d2l_order)
            for reference in texts
        )
        for output, texts in zip(outputs, references, strict=True)
    ]
    summary: Json = scores | {
        "signature": signatures["bleu"],
        **{f"{name}_signature": signatures[name] for name in signatures if name != "bleu"},
        "sentences": len(outputs),
        "length_ratio": _compute_length_ratio(statistics["bleu"]),
        "cut_off_share": round(float(np.mean(decoded["cut_off"])), 4),
        "loop_share": round(float(np.mean(has_loop)), 4),
        "d2l_bleu": round(float(np.mean(d2l_scores)), 4),
        "token_accuracy": _compute_accuracy(positions),
        "bleu_by_length": {_pad_numbers(row["source_tokens"]): row["bleu"] for row in by_length},
    }
    details: Json = {
        "signatures": signatures,
        "intervals": _compute_intervals(metrics, statistics),
        "tokenization_warning": _describe_tokenization(text, settings),
        "by_length": by_length,
        "by_position": [
            {"position": row["position"]} | _compute_accuracy([row])
            for row in positions
            if row["tokens"] >= min(_MIN_TOKENS_PER_POSITION, len(outputs))
        ],
        "survival": _count_normalized_spans(sources, raw_outputs),
        "reference_survival": _count_normalized_spans(
            sources, [texts[0] for texts in raw_references]
        ),
        "attention": diagnostics["attention"],
    }
    if "base_known" in diagnostics:
        unseen_mask = ~np.asarray(decoded["seen_by_base"])
        seen_count, is_known = int((~unseen_mask).sum()), diagnostics["base_known"]
        # Where an ancestor bundle recorded no hashes, a count is a lower bound, and 0 is omitted.
        summary["base_overlap"] = {"known": is_known}
        if is_known or seen_count:
            summary["base_overlap"]["sentences"] = seen_count
            summary["unseen"] = {"sentences": len(outputs) - seen_count}
            if unseen_mask.any():
                unseen_statistics = {name: rows[unseen_mask] for name, rows in statistics.items()}
                summary["unseen"] |= _compute_scores(metrics, unseen_statistics)
                details["unseen_intervals"] = _compute_intervals(metrics, unseen_statistics)
    columns = {name: pa.array(rows.tolist()) for name, rows in statistics.items()}
    columns |= {"hypothesis": pa.array(outputs), "loops": pa.array(has_loop)}
    return ScoredSet(summary, details, set_columns(decoded, **columns), text)


def _compute_scores(metrics: dict[str, Metric], statistics: dict[str, Floats]) -> Json:
    return {name: round(compute_score(metrics[name], statistics[name]), 2) for name in metrics}


def _compute_intervals(metrics: dict[str, Metric], statistics: dict[str, Floats]) -> Json:
    return {
        name: compute_interval(compute_resampled_scores(metrics[name], statistics[name]))
        for name in metrics
    }


def _describe_tokenization(text: ScoredText, settings: EvaluateSettings) -> str | None:
    """Return sacreBLEU's warning about tokenized text, which it gives only for a whole corpus."""
    if settings.tokenize == "none" or not (sides := text.list_tokenized_sides()):
        return None
    warning = (
        f"The {' and '.join(sides)} look tokenized: many end in a space and a full stop. These "
        "scores do not compare with those of detokenized text."
    )
    if "references" in sides:
        warning += " Detokenize the corpus, or declare it with `evaluate.tokenize: none`."
    return warning


def _count_normalized_spans(sources: list[str], targets: list[str]) -> dict[str, tuple[int, int]]:
    """Count preserved spans after normalization, in the original case, which placeholders need."""
    return count_preserved_spans(
        *(list(map(normalize_for_scoring, side)) for side in (sources, targets))
    )


def _compute_scores_by_length(decoded: pa.Table, bleu: Metric, statistics: Floats) -> list[Json]:
    lengths = np.asarray(decoded["src_len"])
    return [
        {
            "source_tokens": length_bin.label,
            "mean_source_tokens": round(float(lengths[length_bin.row_mask].mean()), 1),
            "sentences": int(length_bin.row_mask.sum()),
            "bleu": round(compute_score(bleu, statistics[length_bin.row_mask]), 2),
            "length_ratio": _compute_length_ratio(statistics[length_bin.row_mask]),
        }
        for length_bin in make_length_bins(lengths)
    ]


def _pad_numbers(label: str) -> str:
    """Zero-pad the numbers in `label`, since DVC sorts metric names as strings."""
    return re.sub(r"\d+", lambda match: match[0].zfill(2), label)


def _compute_length_ratio(bleu_statistics: Floats) -> float:
    output_length, reference_length = bleu_statistics[:, :2].sum(0)
    return round(float(output_length / max(reference_length, 1)), 3)


def _compute_accuracy(positions: list[Json]) -> Json:
    token_count = sum(row["tokens"] for row in positions)
    return {
        mode: round(sum(row[mode] for row in positions) / token_count, 4)
        for mode in ("forced", "free")
    }
