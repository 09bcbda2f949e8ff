"""Plots of confidence sets."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from jaxrepro._core.formatting import format_percent
from jaxrepro._core.labels import align_vector, count_matches, to_dict
from jaxrepro._core.ranks import compute_min_rank, rank_to_pvalue
from jaxrepro._core.space import Floats
from jaxrepro._core.validation import validate_probability
from jaxrepro._inference.confidence_set import ConfidenceSet
from jaxrepro._inference.results import Estimate

from ._axes import LINE_STYLES, REFERENCE_LINE_STYLE, Handles, add_legend, prepare_axes

Sets = ConfidenceSet | Sequence[ConfidenceSet] | Mapping[str, ConfidenceSet]


def confidence_set(
    sets: Sets,
    *,
    estimate: Estimate | Mapping[str, float] | None = None,
    levels: Sequence[float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """One or several sets over the same two parameters, with `estimate` marked.

    Args:
        sets: One result of `jaxrepro.confidence_set`, a list of them, or a mapping by label.
        estimate: A result of `jaxrepro.estimate`, or a point by parameter name.
        levels: The confidence levels at which to draw each set; by default its own.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> grid = {"mu": np.linspace(0, 2, 21), "sigma": np.linspace(0.5, 2, 16)}
        >>> region = repro.confidence_set(model, [1.0, 0.75], grid, key=0)
        >>> repro.plots.confidence_set(region, levels=[0.5, 0.95]).get_ylabel()
        'sigma'
    """
    labelled, names = _label_sets(sets, 2)
    ax = prepare_axes(ax, *names)
    handles: Handles = []
    for label, grid_set in labelled:
        (x, y), pvalues = _sort_grid(grid_set, names)
        color, styles = None, itertools.cycle(LINE_STYLES)
        for level in [grid_set.confidence_level] if levels is None else levels:
            # Half a count above alpha, so that the outline separates accepted points from the rest.
            min_rank = compute_min_rank(1 - validate_probability("levels", level), grid_set.n_seeds)
            edge = rank_to_pvalue(min_rank - 0.5, grid_set.n_seeds)
            is_empty = not np.any(pvalues > edge)
            text = f"{label}, {format_percent(level)}{' (empty)' * is_empty}"
            (line,) = ax.plot([], [], color=color, linestyle=(style := next(styles)))
            color = line.get_color()
            handles.append((line, text))
            if not is_empty:
                ax.contourf(x, y, pvalues.T, [edge, 2], colors=[color], alpha=0.15)
                ax.contour(x, y, pvalues.T, [edge], colors=[color], linestyles=[style])
    if estimate is not None:
        theta = estimate.theta if isinstance(estimate, Estimate) else to_dict("estimate", estimate)
        if not theta.keys() >= set(names):
            theta = {name: x for name, x in theta.items() if count_matches([name], names)}
            theta = dict(zip(names, align_vector("estimate", theta, names), strict=True))
        handles.append((ax.plot(theta[names[0]], theta[names[1]], "k+", ms=10)[0], "estimate"))
    ax.use_sticky_edges = False
    return add_legend(ax, handles)


def pvalue_curve(sets: Sets, *, ax: Axes | None = None) -> Axes:
    """The p-value along one parameter, from sets with a grid over that parameter alone.

    Args:
        sets: As in `confidence_set`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> grid = {"mu": np.linspace(0, 2, 21), "sigma": np.linspace(0.5, 2, 16)}
        >>> region = repro.confidence_set(model, [1.0, 0.75], grid, key=0)
        >>> repro.plots.pvalue_curve(region.project("mu")).get_xlabel()
        'mu'
    """
    labelled, names = _label_sets(sets, 1)
    ax = prepare_axes(ax, names[0], "p-value")
    handles: Handles = []
    for label, grid_set in labelled:
        (values,), pvalues = _sort_grid(grid_set, names)
        handles.append((ax.plot(values, pvalues)[0], label))
    for level in dict.fromkeys(grid_set.confidence_level for _, grid_set in labelled):
        handles.append(
            (
                ax.axhline(1 - level, **REFERENCE_LINE_STYLE),
                f"{format_percent(level)} set, above the line",
            )
        )
    ax.set_ylim(0, 1.02)
    return add_legend(ax, handles)


def _label_sets(sets: Sets, size: int) -> tuple[list[tuple[str, ConfidenceSet]], list[str]]:
    listed: Any = sets if isinstance(sets, Mapping | list | tuple) else [sets]
    members = list(listed.values() if isinstance(listed, Mapping) else listed)
    if not members or not all(isinstance(grid_set, ConfidenceSet) for grid_set in members):
        raise TypeError("sets must be one or more results of confidence_set.")
    names = list(members[0].grid)
    if len(names) != size or any(set(grid_set.grid) != set(names) for grid_set in members):
        raise ValueError(
            f"Every set needs a grid over the same {size} parameter(s), got "
            f"{[list(grid_set.grid) for grid_set in members]}. Use project(), or pass grid=."
        )
    labels = listed if isinstance(listed, Mapping) else (grid_set.depth for grid_set in members)
    return list(zip(labels, members, strict=True)), names


def _sort_grid(grid_set: ConfidenceSet, names: list[str]) -> tuple[list[Floats], Floats]:
    grid_set = grid_set.project(*names)
    order = np.ix_(*map(np.argsort, grid_set.grid.values()))
    return [np.sort(values) for values in grid_set.grid.values()], grid_set.pvalues[order]
