"""Confidence sets on a grid, and their projections."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from jaxrepro._core.formatting import format_percent, format_range
from jaxrepro._core.keys import KeyLike, get_key_data
from jaxrepro._core.labels import is_labelled, to_dict
from jaxrepro._core.ranks import is_rejected, rank_to_pvalue
from jaxrepro._core.space import Bounds, Floats, Names, ParameterSpace
from jaxrepro._core.status import Status
from jaxrepro._core.validation import validate_probability
from jaxrepro._engine.procedure import Procedure
from jaxrepro._engine.shapes import Seeds
from jaxrepro._execution.candidates import collect_chunks, compute_pvalues, raise_for_failures
from jaxrepro._execution.lanes import get_chunk_size
from jaxrepro._execution.search_programs import SearchJob
from jaxrepro._execution.searches import run_search, run_searches
from jaxrepro._search.region import Box, get_working_box
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models._model import Model

from .config import DepthLike, InferenceConfig
from .diagnostics import explain_interval
from .provenance import CallRecord
from .results import ReproResult

MAX_GRID_POINTS = 50_000_000
MAX_PROFILED_POINTS = 100_000
# Points on each axis of an automatic grid, by its number of axes.
_FULL_RESOLUTIONS, _PROFILED_RESOLUTIONS = (401, 101, 41), (101, 31)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ConfidenceSet(ReproResult):
    """The result of `confidence_set`.

    Attributes:
        grid: Each axis's values, by parameter name, in the order of the arrays' axes.
        pvalues: `p(theta)` at each point, maximised over the parameters that have no axis.
        accepted: Whether each point is in the set.
        notes: For an automatic grid, why the set is empty or unbounded.
    """

    grid: dict[str, Floats]
    pvalues: Floats
    accepted: NDArray[np.bool_]
    notes: tuple[str, ...]
    confidence_level: float

    @property
    def is_empty(self) -> bool:
        """Whether no point of the grid is accepted."""
        return not self.accepted.any()

    @property
    def n_components(self) -> int:
        """How many connected components the accepted points form."""
        if self.is_empty:
            return 0
        ordered = self.accepted[np.ix_(*map(np.argsort, self.grid.values()))]
        return int(scipy.ndimage.label(ordered, np.ones((3,) * ordered.ndim))[1])

    def project(self, *names: str) -> Self:
        """Project the grid's points on some of its axes.

        To search the other parameters in full, leave them out of `confidence_set`'s `grid`.

        Args:
            *names: The axes to keep, in order.

        Returns:
            A set whose p-values are the maxima over the other axes.
        """
        axes = list(self.grid)
        if not names or len(set(names)) < len(names) or not set(names) <= set(axes):
            raise ValueError(f"project takes some of {', '.join(axes)}; got {names}.")
        kept = [axes.index(name) for name in names]

        def project_array(array: np.ndarray) -> np.ndarray:
            moved = np.moveaxis(array, kept, range(len(kept)))
            return moved.max(axis=tuple(range(len(kept), array.ndim)), initial=0)

        return dataclasses.replace(
            self,
            grid={name: self.grid[name] for name in names},
            pvalues=project_array(self.pvalues),
            accepted=project_array(self.accepted),
        )

    def summary(self) -> str:
        title = (
            f"{format_percent(self.confidence_level)} confidence set for {', '.join(self.grid)}: "
            f"{self.accepted.sum():,} of {self.accepted.size:,} grid points, "
            f"in {self.n_components} component(s)"
        )
        lines = []
        if not self.is_empty:
            for name, values in self.grid.items():
                inside = values[self.project(name).accepted]
                is_truncated = inside.min() == values.min() or inside.max() == values.max()
                note = ", which reaches the edge of the grid" if is_truncated else ""
                lines.append(f"{name}: {format_range(inside.min(), inside.max())}{note}")
        elif self.accepted.size:
            lines.append(
                f"No point of this grid fits: the largest p-value is {self.pvalues.max():.3g}. "
                "The set may lie outside the grid or between its points; confidence_interval "
                "searches the whole space."
            )
        return self._format_summary(title, [*lines, *self.notes])


@run_eagerly
def confidence_set(
    model: Model,
    observed: object,
    grid: Mapping[str, ArrayLike] | Names | None = None,
    *,
    confidence_level: float = 0.95,
    parameter: Names | None = None,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    seeds: Seeds | None = None,
    bounds: Bounds | None = None,
    effort: int = 1,
) -> ConfidenceSet:
    """Compute the confidence set on a grid, with an axis for each parameter that `grid` names.

    Args:
        grid: Each axis's values, by name. Names alone, or None for all parameters, give an
            automatic grid around the set. Parameters that are left out are searched at each
            point, which projects the set.
        parameter: The targets of the targeted depth; by default all parameters.
        model, observed, confidence_level, depth, n_seeds, key, seeds, bounds, effort: As in
            `confidence_interval`.

    Returns:
        The p-value at each point of the grid, and whether it is accepted.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> grid = {"mu": [0.0, 0.9, 2.0], "sigma": [1.1]}
        >>> repro.confidence_set(model, [1.0, 0.75], grid, key=0).project("mu").accepted
        array([False,  True, False])
    """
    config = InferenceConfig.from_arguments(model, depth, n_seeds, seeds, bounds, effort)
    config, space, key = config.with_release(observed), config.target_space, config.resolve_key(key)
    level = validate_probability("confidence_level", confidence_level)
    config.get_min_rank(1 - level)
    if is_labelled(grid):
        grid = to_dict("grid", grid, space.names)
    columns = space.get_indices(model._space.names if grid is None else grid, "grid")
    config = config.with_targets(names := [space.names[column] for column in columns])
    space, columns = config.space, config.space.get_indices(names, "grid")
    if not columns:
        raise ValueError(f"grid must name at least one of {', '.join(space.names)}.")
    is_profiled = bool(space.quantity_count or np.delete(space.lower < space.upper, columns).any())
    resolutions = _PROFILED_RESOLUTIONS if is_profiled else _FULL_RESOLUTIONS
    procedure, notes = config.create_procedure(parameter), list[str]()
    if isinstance(grid, Mapping):
        axes = _read_axes(space, grid, MAX_PROFILED_POINTS if is_profiled else MAX_GRID_POINTS)
    elif len(columns) > len(resolutions):
        raise ValueError(
            f"A grid over {len(columns)} parameters cannot be found automatically. Give its "
            f"values, or name one or two to project on, as in grid={list(space.names[:2])}."
        )
    else:
        point_count = resolutions[len(columns) - 1]
        found = [_find_axis(config, procedure, key, each, level, point_count) for each in columns]
        axes, notes = [axis for axis, _ in found], [note for _, each in found for note in each]
    shape = tuple(map(len, axes))

    def get_points(indices: np.ndarray, defaults: Floats = space.lower) -> Floats:
        thetas, coordinates = np.tile(defaults, (len(indices), 1)), np.unravel_index(indices, shape)
        for column, values, coordinate in zip(columns, axes, coordinates, strict=True):
            thetas[:, column] = values[coordinate]
        return thetas

    def compute_suprema(indices: np.ndarray) -> Floats:
        task, inputs = config.create_task(space), (config.release, get_key_data(key))
        boxes = map(Box, get_points(indices), get_points(indices, space.upper), strict=True)
        jobs = [SearchJob(procedure, dataclasses.replace(task, box=box), *inputs) for box in boxes]
        results = run_searches(jobs, lane_count)
        raise_for_failures(results.status, results.incumbent.fault, space, allow_infeasible=True)
        suprema = rank_to_pvalue(results.incumbent.best_rank, config.n_seeds)
        return np.where(results.status == Status.OK, suprema, 0.0)

    if is_profiled:
        lane_count = config.choose_lane_count(procedure)
        chunk_size = min(get_chunk_size(lane_count), max(math.prod(shape), 1))
        pvalues = collect_chunks(compute_suprema, math.prod(shape), chunk_size)
    else:
        pvalues = compute_pvalues(
            procedure, config.release, key, space, math.prod(shape), get_points
        )
    grid = {space.names[column]: values for column, values in zip(columns, axes, strict=True)}
    arguments = {"grid": grid, "parameter": parameter, "confidence_level": level}
    return ConfidenceSet(
        grid=grid,
        pvalues=pvalues.reshape(shape),
        accepted=~is_rejected(pvalues, 1 - level).reshape(shape),
        notes=tuple(dict.fromkeys(notes)),
        confidence_level=level,
        depth=config.depth_name,
        n_seeds=config.n_seeds,
        key=key,
        _call=CallRecord("confidence_set", config, key, **arguments),
    )


def _read_axes(
    space: ParameterSpace, grid: Mapping[str, ArrayLike], max_points: int
) -> list[Floats]:
    if (point_count := math.prod(np.size(values) for values in grid.values())) > max_points:
        raise ValueError(f"grid has {point_count:,} points, and the limit is {max_points:,}.")
    axes = [np.array(values, dtype=float, ndmin=1) for values in grid.values()]
    for name, column, values in zip(grid, space.get_indices(grid, "grid"), axes, strict=True):
        if values.ndim != 1 or not values.size:
            raise ValueError(f"grid[{name!r}] must be a list of values, got shape {values.shape}.")
        space.check_values(column, values, "grid")
    return axes


def _find_axis(
    config: InferenceConfig,
    procedure: Procedure,
    key: KeyLike,
    column: int,
    level: float,
    point_count: int,
) -> tuple[Floats, list[str]]:
    """Evenly spaced values over one parameter's range in the set, with a margin; and any notes."""
    space = config.space
    task = config.create_task(space, column, config.get_min_rank(1 - level))
    result = run_search(SearchJob(procedure, task, config.release, get_key_data(key)), space)
    low, high = map(float, result.limits)
    notes = [] if math.isfinite(high - low) else explain_interval(config, column, level, result)
    if math.isnan(low):
        return np.empty(0), notes
    if math.isinf(high - low):
        # No grid holds an unbounded set, so this one holds a finite window of it.
        centre = next((end for end in (low, high) if math.isfinite(end)), 0.0)
        radius = 10 * max(abs(centre), 1.0)
        low, high = max(low, centre - radius), min(high, centre + radius)
    margin = max(0.1 * (high - low), space.integer[column])
    box = get_working_box(task.domain, task.box)
    ends = np.clip([low - margin, high + margin], box.lower[column], box.upper[column])
    values = np.linspace(ends[0], ends[1], point_count)
    return np.unique(np.round(values) if space.integer[column] else values), notes
