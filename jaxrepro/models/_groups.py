"""Independent samples from one family: their parameters, and input that is given by group."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import Array

from jaxrepro._core import labels
from jaxrepro.noise._settings import Range, Settings

from ._categorical import Categorical, Table, read_categories
from ._group import Group
from ._group_generators import DifferenceGenerator, GroupsGenerator
from ._population import Population

MAX_GROUPS = 20

type Parameters = dict[str, Range]
type Quantities = dict[str, Callable[[Mapping[str, Array]], Array]]


@dataclass(frozen=True, repr=False)
class Grouping(Settings):
    """Several samples from `population`, each with its own parameters and the same statistics."""

    population: Population

    def __post_init__(self) -> None:
        population = self.population
        if not isinstance(population, Population) or isinstance(population, Categorical | Table):
            raise TypeError(
                f"{type(self).__name__} takes a numeric population such as Bounded() or "
                f"Bernoulli(), got {population!r}. To compare categories across groups, use Table."
            )

    def _get_labels(self) -> tuple[str, ...]:
        raise NotImplementedError

    def _combine(self, groups: Sequence[Group], parameters: Parameters) -> tuple[Any, Parameters]:
        """The generator and the parameters of `groups` that each have these `parameters`."""
        raise NotImplementedError

    def _build_differences(self) -> Quantities:
        """The differences between groups that are not parameters."""
        return {}

    def _read_sizes(self, n: Any) -> Any:
        names = self._get_labels()
        given, sizes = labels.split_labels("n", n, names)
        if given is not None:
            options = [f"n_{name}" for name in names], names
            sizes = labels.align_to_any("n", labels.build_dict("n", given, sizes), options)
        if np.shape(sizes) != (len(names),):
            count = "two" if len(names) == 2 else len(names)
            raise ValueError(
                f"n must be the {count} groups' sizes, or None if they are private; got {n!r}."
            )
        return sizes

    def _flatten_release(self, observed: Any, coordinates: Sequence[str]) -> Any:
        """A release with a row of `coordinates` for each group, as a list; other data unchanged."""
        names = self._get_labels()
        if labels.is_frame(observed) and len(observed) == len(names) and len(coordinates) > 1:
            return labels.align_matrix("observed", observed, names, coordinates).ravel()
        for column in (labels.is_frame(observed) and labels.get_column_labels(observed)) or ():
            is_statistic = labels.count_matches([column], ("sum", "mean", "variance"))
            if is_statistic and not labels.count_matches([column], [*coordinates, *names]):
                raise ValueError(
                    f"observed has the column {column!r}, but each group releases "
                    f"{', '.join(coordinates)}."
                )
        given, rows = labels.split_labels("observed", observed, names)
        if given is not None:
            if not labels.count_matches(given, names):
                return observed
            rows = labels.align_vector("observed", observed, names)
        if not (isinstance(rows, list | tuple) or np.ndim(rows) == 2) or len(rows) != len(names):
            return rows
        rows = [labels.align_vector("observed", row, coordinates) for row in rows]
        if any(np.shape(row) != (len(coordinates),) for row in rows):
            return rows
        return [value for row in rows for value in row]


@dataclass(frozen=True, repr=False)
class Groups(Grouping):
    """From 2 to 20 independent samples from `population`, each releasing the same statistics.

    Each group has its own parameters, which end in its label: `mean_a`, `mean_b`. The targets
    `difference_<label>` are the population's first parameter in that group minus that in the
    first group. If that parameter is the mean, the model's `null` is that all means are equal.

    Args:
        population: A numeric or Bernoulli population.
        labels: The groups' labels, or their number.

    Examples:
        >>> groups = models.Groups(models.Bounded(), ["a", "b", "c"])
        >>> model = models.Release(groups, models.Mean((0, 9)), (50, 80, 60), noise.GDP(1))
        >>> model.release_names, model.null
        (('mean_a', 'mean_b', 'mean_c'), {'difference_b': 0.0, 'difference_c': 0.0})
    """

    labels: int | Sequence[Hashable]

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("labels", self._get_labels())

    def _get_labels(self) -> tuple[str, ...]:
        return read_categories("labels", self.labels, MAX_GROUPS)

    def _combine(self, groups: Sequence[Group], parameters: Parameters) -> tuple[Any, Parameters]:
        combined = {
            f"{name}_{label}": bounds
            for label in self._get_labels()
            for name, bounds in parameters.items()
        }
        if len(combined) < len(groups) * len(parameters):
            raise ValueError("Two parameters get one name from these labels: avoid '_' in them.")
        return GroupsGenerator.from_groups(groups), combined

    def _build_differences(self) -> Quantities:
        (reference, *others), name = self._get_labels(), next(iter(self.population.parameters))
        return {
            f"difference_{label}": functools.partial(
                _subtract_parameters, f"{name}_{label}", f"{name}_{reference}"
            )
            for label in others
        }


def _subtract_parameters(name: str, reference: str, theta: Mapping[str, Array]) -> Array:
    return theta[name] - theta[reference]


class TwoGroups(Grouping):
    """Two independent samples from `population`, each releasing the same statistics.

    The parameter `difference` is the population's first parameter in group 2 minus that in
    group 1. The others end in `_1` or `_2`: for `Normal()`, `mu_1`, `sigma_1` and `sigma_2`.

    Args:
        population: A numeric or Bernoulli population.

    Examples:
        >>> groups = models.TwoGroups(models.Poisson())
        >>> list(models.Release(groups, models.Mean((0, 9)), (50, 80), noise.GDP(1)).parameters)
        ['difference', 'mean_1']
    """

    def _get_labels(self) -> tuple[str, ...]:
        return "1", "2"

    def _combine(self, groups: Sequence[Group], parameters: Parameters) -> tuple[Any, Parameters]:
        (_, (low, high)), *other_parameters = parameters.items()
        return DifferenceGenerator(GroupsGenerator.from_groups(groups), np.array([low, high])), {
            "difference": (low - high, high - low),
            **{f"{name}_1": bounds for name, bounds in parameters.items()},
            **{f"{name}_2": bounds for name, bounds in other_parameters},
        }
