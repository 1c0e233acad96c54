"""reports/report.html: scores, error analysis, training curves and settings."""

from pathlib import Path

import pandas as pd

from pipeline.corpus.reasons import Reason
from pipeline.models.metadata import ModelMetadata
from pipeline.reporting.charts import draw_line_chart
from pipeline.reporting.document import (
    Document,
    Section,
    Table,
    format_count,
    format_percent,
    format_setting,
)
from pipeline.reporting.page import write_page
from pipeline.reporting.set_sections import SetResults, build_set_sections, list_set_findings
from pipeline.storage import layout, partitions
from pipeline.storage.files import Json, read_json
from pipeline.workspace.schema import Params, resolve_settings

_VALIDATION_CHARTS = {
    "valid_chrf": ("Validation chrF", "From greedy translation of the validation sentences."),
    "valid_bleu": ("Validation BLEU", "From the same translations. It is noisier than chrF."),
    "valid_loss": (
        "Validation loss",
        "If this rises while training loss falls, the model is overfitting.",
    ),
}


def write_report(params: Params, path: Path) -> None:
    data, test = (read_json(layout.METRICS / f"{name}.json") for name in ("data", "test"))
    details, metadata = read_json(layout.SCORED / "details.json"), ModelMetadata.load(layout.MODEL)
    test_sets = [
        SetResults(
            name,
            test[name],
            details[name],
            partitions.read_table(layout.SCORED / f"{name}.parquet"),
        )
        for name in test
    ]
    findings = [line for results in test_sets for line in list_set_findings(results)] or [
        "There are no scores, as no test sentences are held out. See `split.test`."
    ]
    findings += _describe_data(data)
    limit = data["limits"]["source"]
    limits = (
        {"training limit": limit} if limit else {"longest in training": metadata.longest_source}
    )
    sections = [
        section
        for results in test_sets
        for section in build_set_sections(results, params, limits, len(test_sets) > 1)
    ]
    sections += [_build_training_section(metadata), _build_settings_section(params, data, metadata)]
    title = f"Translation report: {params.languages.source} → {params.languages.target}"
    write_page(Document(title, findings, sections, {"Data audit": layout.AUDIT_PAGE.name}), path)


def _describe_data(data: Json) -> list[str]:
    pairs, sentence_count = data["pairs"], data["held_out"]["test"]
    # A record outside a corpus's `rows` was never selected, so it does not count as dropped.
    unselected_count = data["dropped"].get(Reason.OUTSIDE_ROWS, 0)
    selected_count, dropped_count = (pairs[key] - unselected_count for key in ("raw", "dropped"))
    scope = " within `rows`" if unselected_count else ""
    lines = [
        f"Of {format_count(selected_count, 'record')}{scope}, "
        f"{pairs['train']:,} are training pairs, {pairs['valid'] + pairs['test']:,} are held out "
        f"and {dropped_count:,} ({format_percent(dropped_count, selected_count)}) were dropped. "
        "The data audit gives the reasons."
    ]
    if pairs["test"] != sentence_count:
        lines.append(
            f"The audit's {pairs['test']:,} test records make "
            f"{format_count(sentence_count, 'sentence')}, "
            "because records with the same source are one sentence, with each distinct target as "
            "a reference."
        )
    return lines


def _build_training_section(metadata: ModelMetadata) -> Section:
    training, validation = (
        pd.read_csv(layout.PLOTS / f"{name}.csv") for name in ("training", "validation")
    )
    caption = "Training loss, with dropout and any label smoothing."
    charts = [
        draw_line_chart(
            training["step"], {"loss": training["loss"]}, ("Step", "Training loss"), caption
        )
    ]
    charts += [
        draw_line_chart(validation["step"], {label: validation[column]}, ("Step", label), caption)
        for column, (label, caption) in _VALIDATION_CHARTS.items()
        if len(validation)
    ]
    step_count = metadata.training["steps"]
    note = f"{format_count(step_count, 'step')} of the {metadata.architecture.kind} model."
    if metadata.training["settings"]["keep"] == "best" and len(validation):
        note += " The scores above are of the checkpoint with the best validation score."
    return Section("Training", note, charts=charts)


def _build_settings_section(params: Params, data: Json, metadata: ModelMetadata) -> Section:
    by_section: dict[str, list[str]] = {}
    for key, value in resolve_settings(params, data, metadata.training["auto"]).items():
        section, _, subkey = key.partition(".")
        if value not in (None, []) and section != "downloads":  # a URL may contain a secret
            by_section.setdefault(section, []).append(f"`{subkey}: {format_setting(value)}`")
    rows = [[section, " · ".join(values)] for section, values in by_section.items()]
    return Section(
        "Settings",
        "Each `auto` is followed by its resolved value.",
        [Table(["Section", "Values"], rows)],
    )
