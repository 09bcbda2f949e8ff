"""Axes, ticks and legends. Users' text is never read as mathematics."""

from collections.abc import Sequence
from typing import Any

lazy from matplotlib import pyplot, ticker
lazy from matplotlib.axes import Axes
lazy from matplotlib.axis import Axis

type Handles = list[tuple[Any, str]]

LINE_STYLES = ("-", "--", "-.", ":")
REFERENCE_LINE_STYLE: dict[str, Any] = {"color": "0.4", "linestyle": ":", "linewidth": 1}
_MAX_TICKS = 7
_MAX_INSIDE_LEGEND_ENTRIES = 6


def escape_text(value: object) -> str:
    """A label that matplotlib will not read as mathematics."""
    return (f"{value:g}" if isinstance(value, float) else str(value)).replace("$", r"\$")


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        _, ax = pyplot.subplots(layout="constrained")
    ax.set(xlabel=escape_text(xlabel), ylabel=escape_text(ylabel))
    return ax


def add_legend(ax: Axes, handles: Handles) -> Axes:
    # Labels are kept on the artists, so that a second call on these axes adds to the legend.
    for handle, label in handles:
        handle.set_label(escape_text(label).replace("_", "\u200b_", label.startswith("_")))
    is_long = len(ax.get_legend_handles_labels()[1]) > _MAX_INSIDE_LEGEND_ENTRIES
    placement: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if is_long else {}
    ax.legend(fontsize="small", **placement)
    return ax


def set_log_ticks(axis: Axis, values: Sequence[float]) -> None:
    """Label a logarithmic axis at some of the sorted `values`, spaced so that none overlap."""
    ticks, min_ratio = [values[0]], (values[-1] / values[0]) ** (1 / _MAX_TICKS)
    for value in values[1:]:
        if value >= ticks[-1] * min_ratio:
            ticks.append(value)
    axis.set_ticks(
        ticks,
        [f"{value:.4g}" if value < 1e3 or value >= 1e7 else f"{value:,.0f}" for value in ticks],
    )
    axis.set_minor_formatter(ticker.NullFormatter())
