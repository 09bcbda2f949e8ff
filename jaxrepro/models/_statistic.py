"""The base class of statistics, and of the pytrees that evaluate them on a simulated sample."""

import itertools
import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.space import Floats
from jaxrepro._core.validation import is_traced, validate_integer, validate_number
from jaxrepro.noise._mechanism import Mechanism, StatisticSpec
from jaxrepro.noise._settings import Range, Settings

from ._categorical import FinitePopulation
from ._population import Population
from ._samplers import Sample, Sampler

MAX_RECORDS = 10_000_000


class SampleLayout(NamedTuple):
    """The cuts and clamps by which a sample is summarised."""

    population: Population
    cuts: Floats
    clamps: dict[Hashable, Range]  # by `get_clamp_key`

    def find_cuts(self, cuts: Any) -> Any:
        """The index in `Sample.below` of each of `cuts`."""
        end = self.cuts[-1] + 1 if isinstance(self.population, FinitePopulation) else math.inf
        return np.searchsorted(self.cuts, cuts, side="right") + (np.asarray(cuts) >= end)


def get_clamp_key(clamp: Range) -> Hashable:
    """A key that is equal for equal clamps, even if they are traced."""
    return tuple(("traced", id(end)) if is_traced(end) else end for end in clamp)


class Evaluator:
    """A statistic as a pytree, whose numeric settings are leaves."""

    def draw(self, key: Array) -> Array | None:
        """The statistic's own seed, if a mechanism selects its value."""
        return None

    def evaluate(self, sample: Sample, seed: Any) -> Array:
        """The statistic's coordinates, before any additive noise."""
        raise NotImplementedError

    def attach_relaxation(self, value: Array, sampler: Sampler, theta: Array, n: Array) -> Array:
        """`value`, with a surrogate derivative if `evaluate` is discontinuous."""
        return value

    def compute_jacobian(self, sampler: Sampler, theta: Array, n: Array) -> tuple[Array, Array]:
        """The Jacobian of the coordinates' mean in `theta`, and its derivative in `n`."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class Statistic(Settings, extensible=True):
    """A function of the sample. Subclass it to add a statistic of `n` numeric records.

    A subclass implements `compute_value`, and `compute_sensitivity` if its noise comes from a
    budget. Its name in a release is the class's name in lower case. The built-in statistics use
    faster internal methods in place of these two.

    Attributes:
        is_integer: Set it to true if the value is always an integer, to allow discrete noise.

    Examples:
        >>> class MeanSquare(models.Statistic):
        ...     def compute_value(self, records):
        ...         return jnp.mean(jnp.minimum(records**2, 9))
        ...     def compute_sensitivity(self, n):
        ...         return 9 / n
        >>> models.Release(models.Exponential(), MeanSquare(), 100, noise.PureDP(1)).release_names
        ('meansquare',)
    """

    is_integer: ClassVar[bool] = False

    def compute_value(self, records: Array) -> Array:
        """The statistic before noise, in `jax.numpy`.

        Args:
            records: The `n` records, sorted in increasing order and not clamped.

        Returns:
            A scalar or a vector.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement compute_value.")

    def compute_sensitivity(self, n: int) -> float | None:
        """The most that replacing one record can change a scalar statistic.

        Args:
            n: The number of records.

        Returns:
            The sensitivity. The default, None, means that the mechanism needs a scale.
        """
        return None

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        """Describe the statistic for `n` records, or up to `max_n` if `n` is private."""
        name = type(self).__name__
        if n is None or isinstance(population, FinitePopulation):
            raise ValueError(f"{name} needs a public n and numeric records, such as Normal()'s.")
        records = jax.ShapeDtypeStruct((validate_integer("n", n, maximum=MAX_RECORDS),), np.float32)
        shape = jax.eval_shape(
            lambda x: jnp.atleast_1d(jnp.asarray(self.compute_value(x))), records
        ).shape
        if len(shape) != 1 or not shape[0]:
            raise ValueError(f"{name}.compute_value must return a scalar or a vector, got {shape}.")
        spec = StatisticSpec(name.lower(), None, denominator=int(self.is_integer))
        if shape == (1,):
            return spec._replace(sensitivity=self.compute_sensitivity(n))
        return spec._replace(coordinate_names=tuple(f"{spec.name}_{i}" for i in range(shape[0])))

    def _build_evaluator(self, layout: SampleLayout, mechanism: Mechanism) -> Evaluator:
        return _RecordsEvaluator(self)

    def _get_cuts(self, population: Population) -> list[float]:
        return []

    def _get_clamps(self) -> list[Range]:
        return []

    def _get_max_value(self) -> float | None:
        """The largest record value, besides its cuts, that it distinguishes; None for any."""
        return None

    def _reads_records(self) -> bool:
        """Whether it needs `Sample.values`, and not only counts and moments."""
        return True


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _RecordsEvaluator(Evaluator):
    statistic: Statistic = field(metadata={"static": True})

    def evaluate(self, sample: Sample, seed: Any) -> Array:
        assert sample.values is not None
        return jnp.atleast_1d(jnp.asarray(self.statistic.compute_value(sample.values), float))


def validate_increasing(name: str, values: Any, max_count: int) -> Sequence[float]:
    """A strictly increasing sequence of 2 to `max_count` numbers, as a tuple."""
    if np.ndim(values) != 1:
        raise ValueError(f"{name} must be a flat sequence of numbers, got {values!r}.")
    validate_integer(f"The number of {name}", len(values), minimum=2, maximum=max_count)
    numbers = tuple(validate_number(name, value) for value in values)
    if any(first >= second for first, second in itertools.pairwise(numbers)):
        raise ValueError(f"{name} must be strictly increasing, got {values!r}.")
    return numbers
