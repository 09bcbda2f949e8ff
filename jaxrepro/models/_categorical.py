"""Populations with finitely many categories."""

import functools
import math
import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core import labels
from jaxrepro._core.validation import validate_integer
from jaxrepro.noise._settings import Range

from ._population import REAL, UNIT, Population

MAX_CELLS = 256


class FinitePopulation(Population):
    """A population whose records take the values 0, 1, ..., one for each category."""

    is_integer = True

    def _get_categories(self) -> dict[str, int]:
        """Each category's value, in the order in which histograms list them."""
        raise NotImplementedError

    def _describe_assumption(self) -> str:
        return "independent records with the same probabilities, which the parameters describe"

    def _discretise(self, theta: Array, clamp: Array) -> tuple[Array, Array]:
        # Every category is a cell, so `_compute_cell_probabilities` ignores its cuts.
        values = jnp.arange(len(self._get_categories()), dtype=float)
        return jnp.clip(values, *clamp), values[1:] - 0.5


class Bernoulli(FinitePopulation):
    """Records that are 1 with probability `p`, and otherwise 0.

    Examples:
        >>> models.Release(models.Bernoulli(), models.Histogram(), 50, noise.GDP(1)).release_names
        ('successes', 'failures')
    """

    parameters = frozendict(p=UNIT)
    _is_mean_first = True

    def _get_categories(self) -> dict[str, int]:
        return {"successes": 1, "failures": 0}

    def _compute_cell_probabilities(self, theta: Array, cuts: Array) -> Array:
        return jnp.stack([1 - theta[0], theta[0]])


def read_categories(name: str, categories: Any, max_count: int = MAX_CELLS) -> tuple[str, ...]:
    """Distinct labels as text, from the labels or their number."""
    if np.ndim(categories) == 0:
        categories = range(validate_integer(name, categories, minimum=2, maximum=max_count))
    names = tuple(map(str, categories))
    validate_integer(f"The number of {name}", len(names), minimum=2, maximum=max_count)
    if len(set(names)) < len(names):
        raise ValueError(f"{name} must be distinct, got {categories!r}.")
    return names


@dataclass(frozen=True, repr=False)
class Categorical(FinitePopulation):
    """Records in one of several categories.

    The parameters are `p_<label>` for every category but the last, which has the remainder.

    Args:
        categories: Their number, or their labels.

    Examples:
        >>> list(models.Categorical(["rent", "own", "other"]).parameters)
        ['p_rent', 'p_own']
    """

    categories: int | Sequence[Hashable]

    def __post_init__(self) -> None:
        self._set_field("categories", read_categories("categories", self.categories))

    @functools.cached_property
    def parameters(self) -> Mapping[str, Range]:
        return frozendict({f"p_{label}": UNIT for label in list(self._get_categories())[:-1]})

    def _get_constraint(self) -> Callable[[Array], Array] | None:
        return _is_in_simplex if len(self.parameters) > 1 else None

    def _get_categories(self) -> dict[str, int]:
        names = read_categories("categories", self.categories)
        return {label: value for value, label in enumerate(names)}

    def _compute_cell_probabilities(self, theta: Array, cuts: Array) -> Array:
        return jnp.append(theta, jnp.maximum(1 - jnp.sum(theta), 0.0))


def _is_in_simplex(theta: Array) -> Array:
    return jnp.sum(theta) <= 1 + 1e-12  # probabilities that sum to 1 may round to more


@dataclass(frozen=True, repr=False)
class Table(FinitePopulation):
    """Records classified by two variables.

    A cell's probability is proportional to `exp(row_<i> + column_<j> + log_odds_ratio_<i>_<j>)`,
    with every term of the last row or the last column zero. Cells are listed row by row.

    Args:
        rows: Their number, or their labels.
        columns: Their number, or their labels.

    Examples:
        >>> list(models.Table(["f", "m"], ["yes", "no"]).parameters)
        ['log_odds_ratio_f_yes', 'row_f', 'column_yes']
    """

    rows: int | Sequence[Hashable]
    columns: int | Sequence[Hashable]

    _is_unnamed: ClassVar[bool] = False  # true of an instance with two numbers as its arguments

    def __post_init__(self) -> None:
        self._set_field("_is_unnamed", np.isscalar(self.rows) and np.isscalar(self.columns))
        for name in ("rows", "columns"):
            self._set_field(name, read_categories(name, getattr(self, name)))
        count = validate_integer("The number of cells", math.prod(self._shape), maximum=MAX_CELLS)
        if len(self._get_categories()) < count or len(self.parameters) < count - 1:
            raise ValueError("Two cells get one name from these labels: avoid '_' and ':' in them.")

    @functools.cached_property
    def parameters(self) -> Mapping[str, Range]:
        rows, columns = self._axes
        effects = [f"row_{i}" for i in rows[:-1]] + [f"column_{j}" for j in columns[:-1]]
        return frozendict.fromkeys(self._association_names + effects, REAL)

    @property
    def _axes(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return read_categories("rows", self.rows), read_categories("columns", self.columns)

    @property
    def _shape(self) -> tuple[int, int]:
        return len(self._axes[0]), len(self._axes[1])

    @property
    def _association_names(self) -> list[str]:
        rows, columns = self._axes
        return [f"log_odds_ratio_{i}_{j}" for i in rows[:-1] for j in columns[:-1]]

    def _get_categories(self) -> dict[str, int]:
        rows, columns = self._axes
        cells = (f"{i}:{j}" for i in rows for j in columns)
        return {label: value for value, label in enumerate(cells)}

    def _compute_cell_probabilities(self, theta: Array, cuts: Array) -> Array:
        r, c = (length - 1 for length in self._shape)
        ratios, rows, columns = jnp.split(theta, [r * c, r * c + r])
        logs = jnp.pad(ratios.reshape(r, c), (0, 1))
        logs += jnp.pad(rows, (0, 1))[:, None] + jnp.pad(columns, (0, 1))
        return jax.nn.softmax(logs.ravel())

    def _flatten_counts(self, argument: str, counts: Any) -> Any:
        """A matrix, or counts labelled by (row, column), as a vector; other data unchanged."""
        rows, columns = self._axes
        if labels.is_frame(counts) and 1 < len(counts) < len(rows) * len(columns):
            row_labels, column_labels, values = labels.split_matrix(argument, counts)
            given = [*(row_labels or ()), *(column_labels or ())]
            names = list(dict.fromkeys(rows + columns))
            if not (self._is_unnamed and given) or labels.count_matches(given, names):
                return labels.align_matrix(argument, counts, rows, columns).ravel()
            warnings.warn(
                f"{argument} has the labels {given}, but the model's rows and columns have none "
                "to match them to. Give the model their labels. The table was read in order.",
                stacklevel=2,
            )
            counts = values
        cell_labels, values = labels.split_labels(argument, counts)
        if cell_labels and all(isinstance(label, tuple) for label in cell_labels):
            cells = [(i, j) for i in rows for j in columns]
            options = cells, [cell[::-1] for cell in cells]
            return labels.align_to_any(argument, counts, options)
        if isinstance(counts, list | tuple) and len(counts) == len(rows):
            counts = [labels.align_vector(argument, row, columns) for row in counts]
        is_matrix = cell_labels is None and np.asarray(counts, dtype=object).shape == self._shape
        return np.ravel(counts) if is_matrix else counts
