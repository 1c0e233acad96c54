"""Charts as SVG, byte-identical for identical data."""

import io
from collections.abc import Mapping, Sequence
from itertools import cycle

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike

from pipeline.reporting.document import Chart
from pipeline.storage.columns import Integers

_BLUE, _ORANGE, _GRAY, _RED = "#1f5fa6", "#d9822b", "#6b7686", "#b3261e"
_MAX_BINS = 64

Limits = Mapping[str, int | None]


def draw_line_chart(
    x: ArrayLike,
    lines: Mapping[str, ArrayLike],
    axis_labels: tuple[str, str],
    caption: str,
    limits: Limits | None = None,
    percent_axis: bool = False,
) -> Chart:
    """Plot each labeled series of `lines` against `x`, with vertical lines at `limits`."""
    axes = _create_axes(*axis_labels)
    styles = cycle(((_BLUE, "-"), (_ORANGE, "--"), (_GRAY, ":")))
    for (label, y), (color, style) in zip(lines.items(), styles, strict=False):
        axes.plot(x, y, style, label=label, color=color, marker="o" if np.size(x) < 16 else None)
    if percent_axis:
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    _draw_limits(axes, limits or {})
    if len(axes.get_legend_handles_labels()[0]) > 1:
        axes.legend(frameon=False)
    return _render_chart(axes, caption)


def draw_histogram(lengths: Integers, limit: int | None, side: str) -> Chart:
    """Plot the `lengths` of one `side`, with those over `limit` in red."""
    axes = _create_axes(f"{side.capitalize()} length (tokens)", "Training pairs (log scale)")
    edges, overlong_mask = _compute_bin_edges(lengths, limit), lengths > (limit or np.inf)
    for mask, color in ((~overlong_mask, _BLUE), (overlong_mask, _RED)):
        counts = np.histogram(lengths[mask], edges)[0]
        axes.stairs(counts, edges, fill=True, color=color, alpha=0.85)
    axes.set_yscale("log")
    axes.set_ylim(bottom=0.7)
    axes.yaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_minor_formatter("")
    _draw_limits(axes, {"limit": limit})
    if axes.get_legend_handles_labels()[0]:
        axes.legend(frameon=False)
    caption = f"{side.capitalize()} lengths before any limit."
    if limit and lengths.max() > limit:
        caption += " Red is over the limit."
    return _render_chart(axes, caption)


def draw_length_heatmap(source: Integers, target: Integers, limits: Sequence[int | None]) -> Chart:
    """Plot a 2D histogram of pair lengths. `limits` is (source limit, target limit)."""
    axes = _create_axes("Source length (tokens)", "Target length (tokens)")
    edges = _compute_bin_edges(source, limits[0]), _compute_bin_edges(target, limits[1])
    counts = np.histogram2d(source, target, edges)[0]
    extent = (edges[0][0], edges[0][-1], edges[1][0], edges[1][-1])
    norm = LogNorm(1, max(10, counts.max()))
    image = axes.imshow(
        counts.T,
        "viridis",
        norm,
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=extent,
    )
    axes.figure.colorbar(image, label="Training pairs", format="{x:,.0f}").minorticks_off()
    for draw_line, limit, axis_edges in zip(
        (axes.axvline, axes.axhline), limits, edges, strict=True
    ):
        if limit and limit < axis_edges[-1]:
            draw_line(limit + 0.5, color=_RED, linestyle="--", linewidth=1)
    return _render_chart(
        axes, "Source against target length. Pairs far from the main band may be misaligned."
    )


def _compute_bin_edges(lengths: Integers, limit: int | None) -> Sequence[float]:
    """Return the edges of integer-width bins, one of which ends at `limit`."""
    max_length = int(lengths.max())
    width = -(-max_length // _MAX_BINS)
    offset = (limit or 0) % width
    return [edge + 0.5 for edge in range(offset - width * bool(offset), max_length + width, width)]


def _create_axes(x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=(4.8, 3), layout="constrained").subplots()
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]))
    return axes


def _draw_limits(axes: Axes, limits: Limits) -> None:
    # Drawing a limit far beyond the data would compress the data into a few pixels.
    max_drawn_limit = axes.get_xlim()[1] * 2
    for (label, limit), style in zip(limits.items(), cycle(("--", ":")), strict=False):
        if limit and limit <= max_drawn_limit:
            axes.axvline(
                limit + 0.5, color=_RED, linestyle=style, linewidth=1.2, label=f"{label} {limit:,}"
            )
        elif limit:
            axes.plot([], [], " ", label=f"{label} {limit:,} (off the chart)")


def _render_chart(axes: Axes, caption: str) -> Chart:
    svg, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure is not None
    with matplotlib.rc_context({"svg.hashsalt": "pairloom"}):
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return Chart(svg.getvalue(), caption)
