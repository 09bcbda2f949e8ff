"""The forest plot of a table of intervals."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import narwhals as nw
lazy from matplotlib.axes import Axes

from jaxrepro._core import labels
from jaxrepro._core.formatting import format_percent
from jaxrepro._core.space import Floats
from jaxrepro._core.validation import validate_number
from jaxrepro._inference.table_results import ConfidenceIntervals

from ._axes import REFERENCE_LINE_STYLE, escape_text, prepare_axes

_MAX_LABELLED_ROWS = 60
_ROW_INCHES = 0.22


def forest(intervals: Any, *, reference: float | None = None, ax: Axes | None = None) -> Axes:
    """A table of intervals, one to a line from the top.

    An unbounded end is an arrow at the edge. A row without an interval says why.

    Args:
        intervals: A result of `confidence_intervals`; results of `confidence_interval`, in a list
            or by label; or a frame with the columns `low` and `high`, labelled by its index or by
            its first text column.
        reference: A value to mark with a vertical line.
        ax: The axes to draw on; by default those of a new figure, sized to the rows.

    Returns:
        The axes.

    Examples:
        >>> import pandas as pd
        >>> table = pd.DataFrame({"low": [1, 2], "high": [3, np.inf]}, index=["north", "south"])
        >>> [label.get_text() for label in repro.plots.forest(table).get_yticklabels()]
        ['north', 'south']
    """
    names, ends, failed, title = _read_intervals(intervals)
    count, is_new = len(ends), ax is None
    ax = prepare_axes(ax, title, "")
    shown = [*ends[np.isfinite(ends)]]
    if reference is not None:
        shown.append(reference := validate_number("reference", reference))
        ax.axvline(reference, **REFERENCE_LINE_STYLE)
    low, high = min(shown, default=-1.0), max(shown, default=1.0)
    margin = 0.08 * (high - low or abs(high) or 1.0)
    clipped, rows = np.clip(ends, low - margin, high + margin), np.arange(count)
    ax.hlines(rows, clipped[:, 0], clipped[:, 1], color="C0")
    for marker, is_marked in [
        ("|", np.isfinite(ends)),
        ("<", ends == -np.inf),
        (">", ends == np.inf),
    ]:
        positions = clipped[is_marked], np.nonzero(is_marked)[0]
        size = 6 if count <= _MAX_LABELLED_ROWS else 2
        ax.plot(*positions, marker, color="C0", markersize=size, clip_on=False, in_layout=False)
    for row in rows[np.isnan(ends).any(axis=1)]:
        text = "no interval" if failed is None else "failed" if failed[row] else "empty"
        ax.text(low, row, text, va="center", color="C3", fontsize="small")
    step = -(-count // _MAX_LABELLED_ROWS)
    texts = (", ".join(map(escape_text, x if isinstance(x, tuple) else [x])) for x in names[::step])
    ax.set_yticks(rows[::step], list(texts))
    ax.set(xlim=(low - margin, high + margin), ylim=(count - 0.5, -0.5))
    if is_new:
        ax.figure.set_figheight(1.2 + _ROW_INCHES * min(count, _MAX_LABELLED_ROWS))  # type: ignore
    return ax


def _read_intervals(intervals: Any) -> tuple[list[Any], Floats, Any, str]:
    """The rows' labels, their `(low, high)`, which of them failed if known, and an axis label."""
    names: Any = None
    failed: Any = None
    results: list[Any] = []
    if labels.is_frame(intervals):
        columns = list(nw.from_native(intervals, eager_only=True).iter_columns())
        by_name = {x.name: x for x in columns if labels.count_matches([x.name], ("low", "high"))}
        pair = labels.align_vector("intervals", by_name, ("low", "high"))
        ends = np.column_stack([labels.read_columns("intervals", x.to_native())[0] for x in pair])
        is_text = (nw.String, nw.Categorical, nw.Enum)
        texts = (x.to_list() for x in columns if x.dtype in is_text and not x.null_count())
        names = labels.get_row_labels(intervals) or next(texts, None)
    elif isinstance(intervals, ConfidenceIntervals):
        ends, results = np.column_stack([intervals.low, intervals.high]), [intervals]
        names, failed = intervals.labels, intervals.failed
    else:
        if isinstance(intervals, Mapping):
            names, intervals = list(intervals), list(intervals.values())
        results = list(intervals) if isinstance(intervals, list | tuple) else [intervals]
        if not all(hasattr(item, "low") and np.ndim(item.low) == 0 for item in results):
            raise TypeError(
                "intervals must be a result of confidence_intervals, results of "
                f"confidence_interval, or a frame with low and high; got {intervals!r}."
            )
        ends, failed = np.array([(x.low, x.high) for x in results]), [False] * len(results)
    if not len(ends):
        raise ValueError("intervals has no rows.")
    titles = {f"{x.parameter}, {format_percent(x.confidence_level)} interval" for x in results}
    return list(names or range(len(ends))), ends, failed, titles.pop() if len(titles) == 1 else ""
