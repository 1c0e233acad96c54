"""reports/audit.html: the audit's tables, with charts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.audit.statistics import Audit
from pipeline.config.languages import Languages
from pipeline.reporting.audit_document import build_audit_document
from pipeline.reporting.audit_lengths import LENGTHS_TITLE
from pipeline.reporting.charts import draw_histogram, draw_length_heatmap, draw_line_chart
from pipeline.reporting.document import Chart, format_count
from pipeline.reporting.page import write_page
from pipeline.sharding.policy import MIN_AUTO_LIMIT

# The length axes end at this multiple of the 99th percentile, so that outliers cannot compress
# all other pairs into one bin.
_AXIS_RANGE_FACTOR = 8
_MAX_CURVE_POINTS = 512


def write_audit_page(audit: Audit, languages: Languages, path: Path) -> None:
    document = build_audit_document(audit, languages, example_count=3)
    sections = [
        replace(section, charts=_draw_charts(audit)) if section.title == LENGTHS_TITLE else section
        for section in document.sections
    ]
    write_page(replace(document, sections=sections), path)


def _draw_charts(audit: Audit) -> list[Chart]:
    source, target = audit.outcome.source.length, audit.outcome.target.length
    source_limit, target_limit = audit.policy.max_source, audit.policy.max_target
    widths = np.maximum(source, target)
    p99_width = int(np.quantile(widths, 0.99, method="lower"))
    max_width = _AXIS_RANGE_FACTOR * max(p99_width, MIN_AUTO_LIMIT)
    plotted_mask = widths <= max_width
    source, target = source[plotted_mask], target[plotted_mask]

    limits = np.unique(np.linspace(0, widths[plotted_mask].max(), _MAX_CURVE_POINTS).astype(int))
    shares = np.array([audit.coverage.get_shares(limit) for limit in limits]).T
    charts = [
        draw_histogram(source, source_limit, "source"),
        draw_histogram(target, target_limit, "target"),
        draw_length_heatmap(source, target, (source_limit, target_limit)),
        draw_line_chart(
            limits,
            dict(zip(("pairs", "source tokens", "target tokens"), shares, strict=True)),
            ("Limit on both sides (tokens)", "Share kept"),
            "The share of training pairs and tokens kept, if pairs over the limit are dropped.",
            {"limit": source_limit}
            if source_limit == target_limit
            else {"source limit": source_limit, "target limit": target_limit},
            percent_axis=True,
        ),
    ]
    if plotted_mask.all():
        return charts
    omitted_pairs = format_count(len(widths) - len(source), "pair")
    omission = f"Off the chart: {omitted_pairs} over {max_width:,} tokens."
    return [replace(chart, caption=f"{chart.caption} {omission}") for chart in charts]
