"""Plots of sweeps: coverage, width and power against a setting."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from jaxrepro._core.labels import to_dict
from jaxrepro._studies.table import Sweep

from ._axes import (
    LINE_STYLES,
    REFERENCE_LINE_STYLE,
    Handles,
    add_legend,
    escape_text,
    prepare_axes,
    set_log_ticks,
)
from ._colors import choose_method_colors

_MARKERS = "osD^v<>"
_NOTE: dict[str, Any] = {"ha": "center", "fontsize": "small"}
_MIN_LOG_RATIO = 20  # of the largest value to the smallest, from which an axis is logarithmic


class _Line(NamedTuple):
    """The rows that differ only in the label on the x axis, in its order."""

    label: str
    style: dict[str, Any]
    positions: list[Any]
    rows: list[dict[str, Any]]


def coverage(sweep: Sweep, x: str, *, ax: Axes | None = None) -> Axes:
    """Coverage against the table's column `x`, with bars of two standard errors.

    There is a line for each combination of the other labels that vary, such as the method.

    Args:
        sweep: A result of `coverage_sweep`.
        x: One of `sweep.labels`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> truths = {"mu": [0.5, 1], "sigma": 1}
        >>> options = {"method": "bootstrap", "replications": 9}
        >>> sweep = repro.coverage_sweep(model, truths, "mu", **options)
        >>> repro.plots.coverage(sweep, "true_mu").get_ylabel()
        'coverage'
    """
    return _plot_rates(sweep, x, ("coverage", "coverage_se", "confidence_level"), ax)


def width(sweep: Sweep, x: str, *, ax: Axes | None = None) -> Axes:
    """The median width of the intervals against the table's column `x`, drawn as in `coverage`.

    A point is annotated with its share of unbounded intervals, if it has any. Where that makes the
    median infinite, the point is a triangle at the top edge.

    Args:
        sweep: A result of `coverage_sweep`.
        x: One of `sweep.labels`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> truths = {"mu": [0.5, 1], "sigma": 1}
        >>> options = {"method": "bootstrap", "replications": 9}
        >>> sweep = repro.coverage_sweep(model, truths, "mu", **options)
        >>> repro.plots.width(sweep, "true_mu").get_ylabel()
        'median width'
    """
    ax, lines = _prepare_lines(sweep, x, "median_width", "median width", ax)
    handles: Handles = []
    finite: list[float] = []
    infinite_counts = Counter[Any]()
    for line in lines:
        widths = np.array([row["median_width"] for row in line.rows])
        finite += [*widths[np.isfinite(widths)]]
        handles.append((ax.plot(line.positions, widths, **line.style)[0], line.label))
        for position, height, row in zip(line.positions, widths, line.rows, strict=True):
            if not row["n_unbounded"]:
                continue
            color, coordinates, offset = line.style["color"], ax.transData, 6
            if np.isinf(height):
                infinite_counts[position] += 1
                height, coordinates = 1, ax.get_xaxis_transform()
                offset = -4 - 11 * infinite_counts[position]
                ax.plot(
                    [position],
                    [1],
                    "^",
                    color=color,
                    transform=coordinates,
                    clip_on=False,
                    in_layout=False,
                )
            share = 100 * row["n_unbounded"] / row["replications"]
            text = f"{share:.0f}%" if share >= 1 else f"{share:.1g}%"
            placement: Any = {"xycoords": coordinates, "textcoords": "offset points"}
            ax.annotate(text, (position, height), (0, offset), color=color, **placement, **_NOTE)
    if any(row["n_unbounded"] for row in sweep.rows):
        handles.append((ax.plot([], [], " ")[0], "%: share of unbounded intervals"))
    ax.margins(0.08, 0.15)
    if finite and 0 < _MIN_LOG_RATIO * min(finite) <= max(finite):
        ax.set_yscale("log")
    else:
        headroom = 1.15 + 0.1 * max(infinite_counts.values(), default=0)
        ax.set_ylim(0, headroom * max(finite, default=0) or 1)
    return add_legend(ax, handles)


def power(sweep: Sweep, x: str, *, ax: Axes | None = None) -> Axes:
    """The rejection rate against the table's column `x`, drawn as in `coverage`.

    Args:
        sweep: A result of `power_sweep`.
        x: One of `sweep.labels`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> truths = {"mu": [0.5, 1], "sigma": 1}
        >>> options = {"method": "bootstrap", "replications": 9}
        >>> sweep = repro.power_sweep(model, truths, {"mu": 1}, **options)
        >>> repro.plots.power(sweep, "true_mu").get_ylabel()
        'rejection rate'
    """
    return _plot_rates(sweep, x, ("rejection_rate", "rejection_se", "alpha"), ax)


def rejection_map(
    sweep: Sweep,
    x: str,
    y: str,
    *,
    where: Mapping[str, object] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The rejection rate over two columns, as a heat map.

    Args:
        sweep: A result of `power_sweep`.
        x, y: Two of `sweep.labels`.
        where: A value for each other label that varies, such as `{"method": "repro"}`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> truths = {"mu": [0.5, 1], "sigma": [1, 2]}
        >>> options = {"method": "bootstrap", "replications": 9}
        >>> sweep = repro.power_sweep(model, truths, {"mu": 1}, **options)
        >>> repro.plots.rejection_map(sweep, "true_mu", "true_sigma").get_ylabel()
        'true_sigma'
    """
    where = {} if where is None else to_dict("where", where)
    rows = _get_rows(sweep, "rejection_rate", [x, y, *where])
    rows = [row for row in rows if all(row[name] == value for name, value in where.items())]
    if not rows:
        raise ValueError(f"No row of the sweep has {where}.")
    if others := _find_varying_labels(sweep, rows, [x, y]):
        raise ValueError(f"{', '.join(others)} also varies: choose one value with where=.")
    xs, ys = (_sort_distinct([row[name] for row in rows]) for name in (x, y))
    rates = np.full((len(ys), len(xs)), np.nan)
    ax = prepare_axes(ax, x, y)
    for row in rows:
        i, j, rate = ys.index(row[y]), xs.index(row[x]), row["rejection_rate"]
        rates[i, j], text_color = rate, "white" if rate < 0.6 else "black"
        ax.text(j, i, f"{rate:.2f}", ha="center", va="center", color=text_color)
    image = ax.imshow(rates, origin="lower", aspect="auto", vmin=0, vmax=1)
    ax.set_xticks(range(len(xs)), map(escape_text, xs))
    ax.set_yticks(range(len(ys)), map(escape_text, ys))
    ax.figure.colorbar(image, ax=ax, label="rejection rate")
    return ax


def _plot_rates(sweep: Sweep, x: str, columns: tuple[str, str, str], ax: Axes | None) -> Axes:
    rate, error, nominal = columns
    ax, lines = _prepare_lines(sweep, x, rate, rate.replace("_", " "), ax)
    handles: Handles = []
    for line in lines:
        heights, errors = np.array([(row[rate], row[error]) for row in line.rows]).T
        bars = ax.errorbar(line.positions, heights, 2 * errors, capsize=3, **line.style)
        handles.append((bars, line.label))
    level = lines[0].rows[0][nominal]
    handles.append((ax.axhline(level, **REFERENCE_LINE_STYLE), f"nominal {level:g}"))
    return add_legend(ax, handles)


def _prepare_lines(
    sweep: Sweep, x: str, statistic: str, ylabel: str, ax: Axes | None
) -> tuple[Axes, list[_Line]]:
    """Axes whose x axis is ready, and a line for each combination of the other varying labels."""
    rows = _get_rows(sweep, statistic, [x])
    others, order = _find_varying_labels(sweep, rows, [x]), _sort_distinct([row[x] for row in rows])
    ax = prepare_axes(ax, x, ylabel)
    positions = order
    if not _are_numbers(order):
        ax.xaxis.update_units(texts := [escape_text(value) for value in order])
        positions = list(ax.convert_xunits(texts))
    elif 0 < _MIN_LOG_RATIO * order[0] <= order[-1]:
        ax.set_xscale("log")
        set_log_ticks(ax.xaxis, order)
    # The colour shows the method, and the marker and dashes show the other labels.
    colors = choose_method_colors(row["method"] for row in rows)
    styles = zip(itertools.cycle(_MARKERS), itertools.cycle(LINE_STYLES), strict=False)
    variants: dict[tuple[Any, ...], tuple[str, str]] = {}
    lines: dict[str, _Line] = {}
    for row in sorted(rows, key=lambda row: order.index(row[x])):
        parts = (row[name] if name == "method" else f"{name} = {row[name]}" for name in others)
        label = ", ".join(parts) or row["method"]
        if (variant := tuple(row[name] for name in others if name != "method")) not in variants:
            variants[variant] = next(styles)
        marker, dashes = variants[variant]
        color = "0.2" if x == "method" else colors[row["method"]]
        label = label if others or x != "method" else ylabel
        style = {"color": color, "marker": marker, "linestyle": dashes}
        line = lines.setdefault(label, _Line(label, style, [], []))
        line.positions.append(positions[order.index(row[x])])
        line.rows.append(row)
    return ax, list(lines.values())


def _get_rows(sweep: Sweep, statistic: str, names: list[str]) -> list[dict[str, Any]]:
    if not isinstance(sweep, Sweep) or statistic not in sweep.rows[0]:
        kind = "power_sweep" if statistic == "rejection_rate" else "coverage_sweep"
        raise TypeError(f"sweep must be the result of {kind}.")
    if unknown := [name for name in names if name not in sweep.labels]:
        raise ValueError(f"The sweep has no {unknown[0]!r}; it has {', '.join(sweep.labels)}.")
    return sweep.rows


def _find_varying_labels(sweep: Sweep, rows: list[dict[str, Any]], shown: list[str]) -> list[str]:
    """The labels that distinguish rows which are equal in the `shown` ones."""

    def count_distinct(names: list[str]) -> int:
        return len({tuple(row.get(name) for name in names) for row in rows})

    return [name for name in sweep.labels if count_distinct([*shown, name]) > count_distinct(shown)]


def _are_numbers(values: list[Any]) -> bool:
    return all(isinstance(value, int | float) for value in values)


def _sort_distinct(values: list[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    return sorted(distinct) if _are_numbers(distinct) else distinct
