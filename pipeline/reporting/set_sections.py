"""The report's sections on one test set."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from sacrebleu import CHRF

from pipeline.evaluation.bootstrap import METRIC_LABELS, compute_sentence_scores
from pipeline.evaluation.scores import make_length_bins
from pipeline.reporting.charts import Limits, draw_line_chart
from pipeline.reporting.document import (
    Cell,
    Heatmap,
    Section,
    Table,
    Text,
    format_count,
    format_percent,
)
from pipeline.storage.columns import Integers
from pipeline.storage.files import Json
from pipeline.workspace.schema import Params

_MAX_EXAMPLES = 4
_MAX_SHOWN_REFERENCES = 3


@dataclass(frozen=True)
class SetResults:
    """One test set's entries in test.json and details.json, and its scored sentences."""

    name: str
    metrics: Json
    details: Json
    sentences: pa.Table


def list_set_findings(results: SetResults) -> list[str]:
    metrics = results.metrics
    lines = _describe_scores(results)
    if warning := results.details["tokenization_warning"]:
        lines.append(warning)
    if len(bins := results.details["by_length"]) > 1:
        lines.append(
            f"BLEU is {bins[0]['bleu']:.1f} on sources of {bins[0]['source_tokens']} tokens, and "
            f"{bins[-1]['bleu']:.1f} on those of {bins[-1]['source_tokens']}."
        )
    lines.append(
        f"In total, outputs are {format_percent(metrics['length_ratio'])} as long as the "
        f"references. {format_percent(metrics['loop_share'])} of outputs have a repetition loop, "
        f"and {format_percent(metrics['cut_off_share'])} are cut off at the maximum length."
    )
    return lines


def _describe_scores(results: SetResults) -> list[str]:
    """The score of the sentences that no base bundle was trained on comes first."""
    name, metrics, details = f"`{results.name}`", results.metrics, results.details
    overlap = metrics.get("base_overlap", {"known": True})
    total, scores = (
        format_count(metrics["sentences"], "sentence"),
        _format_scores(metrics, details["intervals"]),
    )
    if not (seen_count := overlap.get("sentences")):
        lines = [f"On {name} ({total}), {scores}."]
    elif unseen_count := metrics["unseen"]["sentences"]:
        lines = [
            f"On the {format_count(unseen_count, 'sentence')} of {name} not found in the base "
            "model's training data, "
            f"{_format_scores(metrics['unseen'], details['unseen_intervals'])}.",
            f"The base model was trained on the other {seen_count:,}, which inflates every metric "
            f"below. On all {total}, {scores}.",
        ]
    else:
        lines = [
            f"The base model was trained on all {total} of {name}, so there is no held-out score. "
            f"On those sentences, {scores}."
        ]
    if not overlap["known"]:
        lines.append(
            "The base bundle, or one that it was fine-tuned from, is older and does not record its "
            f"training sentences. pairloom cannot tell whether it was trained on {name}, so these "
            "scores may be too high."
        )
    return lines


def _format_scores(scores: Json, intervals: Json) -> str:
    low, high = intervals["bleu"]
    return (
        f"BLEU is {scores['bleu']:.2f} (95% interval {low:.1f} to {high:.1f}) and chrF is "
        f"{scores['chrf']:.2f}"
    )


def build_set_sections(
    results: SetResults, params: Params, length_limits: Limits, prefix_titles: bool
) -> list[Section]:
    """Build the sections. The charts mark `length_limits`; `prefix_titles` adds the set's name."""
    language_codes = params.languages.source, params.languages.target
    sections = [
        _build_scores_section(results, params),
        _build_length_section(results, length_limits),
        _build_errors_section(results, language_codes),
        _build_exposure_bias_section(results),
        _build_examples_section(results, language_codes),
    ]
    if attention_maps := results.details["attention"]:
        heatmaps = [
            Heatmap(attention_map["source"], attention_map["output"], attention_map["weights"])
            for attention_map in attention_maps
        ]
        note = "Source tokens run across and output tokens down. Darker is more weight."
        sections.append(Section("Attention", note, heatmaps=heatmaps))
    return [
        replace(section, title=f"{results.name}: {section.title}") if prefix_titles else section
        for section in sections
    ]


def _build_scores_section(results: SetResults, params: Params) -> Section:
    details = results.details
    rows = [
        [
            METRIC_LABELS[name],
            f"{results.metrics[name]:.2f}",
            f"{low:.1f} to {high:.1f}",
            f"`{details['signatures'][name]}`",
        ]
        for name, (low, high) in details["intervals"].items()
    ]
    note = (
        f"Autoregressive output against the references, on all "
        f"{format_count(results.metrics['sentences'], 'sentence')}. Both are in NFC, without "
        "invisible characters or subword markers. An interval covers the choice of test sentences, "
        "not of training seed. This model's mean sentence BLEU is "
        f"{results.metrics['d2l_bleu']:.3f}, on a scale of 0 to 1, by the formula in the textbook "
        f"Dive into Deep Learning (n-grams up to {params.evaluate.d2l_order})."
    )
    if "ter" in results.metrics:
        note += " For TER, lower is better."
    return Section("Scores", note, [Table(["Metric", "Score", "95% interval", "Signature"], rows)])


def _build_length_section(results: SetResults, limits: Limits) -> Section:
    bins = results.details["by_length"]
    x, x_label = [row["mean_source_tokens"] for row in bins], "Source length (tokens)"
    bleu = {"BLEU": [row["bleu"] for row in bins]}
    # BLEU's counts begin with the lengths of the output and of its closest reference.
    output, reference = np.array(results.sentences["bleu"].to_pylist())[:, :2].T
    groups = make_length_bins(np.asarray(results.sentences["src_len"]))
    mean_lengths = {
        label: [lengths[group.row_mask].mean() for group in groups]
        for label, lengths in (("output", output), ("reference", reference))
    }
    charts = [
        draw_line_chart(x, bleu, (x_label, "BLEU"), "BLEU by source length.", limits),
        draw_line_chart(
            x,
            mean_lengths,
            (x_label, "Mean length (BLEU tokens)"),
            "Output against reference length, in the words or characters that BLEU counts.",
            limits,
        ),
    ]
    rows = [
        [row["source_tokens"], row["sentences"], f"{row['bleu']:.1f}", f"{row['length_ratio']:.2f}"]
        for row in bins
    ]
    table = Table(["Source tokens", "Sentences", "BLEU", "Output / reference length"], rows)
    return Section("By length", tables=[table], charts=charts)


def _build_errors_section(results: SetResults, language_codes: tuple[str, str]) -> Section:
    sentences = results.sentences
    error_columns = {"Repetition loop": "loops", "Cut off at the maximum length": "cut_off"}
    indices_by_label = {
        label: np.flatnonzero(sentences[column]) for label, column in error_columns.items()
    }
    count_rows: list[list[Cell]] = [
        [label, len(indices), format_percent(len(indices), len(sentences))]
        for label, indices in indices_by_label.items()
    ]
    preservation_rows: list[list[Cell]] = [
        [
            kind,
            total,
            format_percent(preserved_count, total),
            format_percent(*results.details["reference_survival"][kind]),
        ]
        for kind, (preserved_count, total) in results.details["survival"].items()
    ]
    tables = [
        Table(["Outputs", "Sentences", "Share"], count_rows),
        Table(
            ["Kind", "In sources", "Preserved in output", "Preserved in reference"],
            preservation_rows,
            "Span preservation",
        ),
        *(
            _build_sentence_table(sentences, indices[:_MAX_EXAMPLES], language_codes, label)
            for label, indices in indices_by_label.items()
        ),
    ]
    note = (
        "A repetition loop is a span that occurs three times in a row, as in no reference. "
        "Placeholders such as `%1` and `{name}`, tags and numbers should pass through unchanged. "
        f"Up to {_MAX_EXAMPLES} outputs of each kind are shown."
    )
    return Section("Output errors", note, tables)


def _build_exposure_bias_section(results: SetResults) -> Section:
    rows, overall = results.details["by_position"], results.metrics["token_accuracy"]
    modes = {"teacher-forced": "forced", "free-running": "free"}
    chart = draw_line_chart(
        [row["position"] for row in rows],
        {label: [row[mode] for row in rows] for label, mode in modes.items()},
        ("Target position", "Token accuracy"),
        "How often the predicted token equals the reference token at that position.",
        percent_axis=True,
    )
    note = (
        "With teacher forcing on the first reference, the model predicts the next token "
        f"{format_percent(overall['forced'])} of the time. Its greedy output has the same token at "
        f"the same position {format_percent(overall['free'])} of the time: errors compound, and a "
        "valid paraphrase counts as wrong too. These are from up to 1,000 sentences."
    )
    return Section("Exposure bias", note, charts=[chart])


def _build_examples_section(results: SetResults, language_codes: tuple[str, str]) -> Section:
    sentences = results.sentences
    scores = compute_sentence_scores(CHRF(), np.array(sentences["chrf"].to_pylist()))
    # Break ties by descending length: longer examples are more informative.
    lengths = np.asarray(sentences["src_len"])
    best, worst = np.lexsort((-lengths, -scores)), np.lexsort((-lengths, scores))
    best, worst = best[lengths[best] > 1], worst[lengths[worst] > 1]
    indices_by_label = {
        "Best": best,
        "Typical": best[max(0, len(best) - _MAX_EXAMPLES) // 2 :],
        "Worst": worst,
    }
    tables = [
        _build_sentence_table(sentences, indices[:_MAX_EXAMPLES], language_codes, label)
        for label, indices in indices_by_label.items()
    ]
    return Section(
        "Translations",
        f"Ranked by sentence chrF. All are in `reports/translations/{results.name}.txt`.",
        tables,
    )


def _build_sentence_table(
    sentences: pa.Table, indices: Integers, language_codes: tuple[str, str], caption: str
) -> Table:
    cells: list[list[Cell]] = [
        [
            int(index) + 1,
            Text(sentence["source"], language=language_codes[0]),
            Text(sentence["output"], language=language_codes[1]),
            Text(_format_references(sentence["references"]), language=language_codes[1]),
        ]
        for index, sentence in zip(indices, sentences.take(indices).to_pylist(), strict=True)
    ]
    return Table(["Line", "Source", "Output", "References"], cells, caption)


def _format_references(references: list[str]) -> str:
    hidden_count = len(references) - _MAX_SHOWN_REFERENCES
    remainder = [f"(+{hidden_count:,})"] if hidden_count > 0 else []
    return "\n".join(references[:_MAX_SHOWN_REFERENCES] + remainder)
