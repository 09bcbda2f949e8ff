"""Sums, means and variances of clamped records.

With a public `n`, sensitivities are for replacing a record. With a private one, they are for
adding or removing a record.
"""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrepro._core.validation import as_floats, is_traced, validate_integer
from jaxrepro._numerics.derivatives import straight_through
from jaxrepro.noise._mechanism import UNBOUNDED, Mechanism, StatisticSpec
from jaxrepro.noise._settings import Range, validate_proper_range

from ._population import Population
from ._samplers import Sample, Sampler
from ._statistic import Evaluator, SampleLayout, Statistic, get_clamp_key


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _MomentEvaluator(Evaluator):
    kind: str = field(metadata={"static": True})  # "sum", "mean" or "variance"
    clamp_index: int = field(metadata={"static": True})
    ddof: int = field(metadata={"static": True})
    is_rounded: bool = field(metadata={"static": True})

    def evaluate(self, sample: Sample, seed: Any) -> Array:
        (centre, total, squares), n = sample.moments[self.clamp_index], sample.n
        if self.kind == "variance":
            return ((squares - total**2 / n) / (n - self.ddof))[None]
        value = n * centre + total if self.kind == "sum" else centre + total / n
        return (straight_through(value, jnp.round(value)) if self.is_rounded else value)[None]

    def compute_jacobian(self, sampler: Sampler, theta: Array, n: Array) -> tuple[Array, Array]:
        clamp = sampler.clamps[self.clamp_index]
        mean, jacobian = sampler.population._compute_moment_jacobian(theta, clamp)
        if self.kind == "sum":
            return n * jacobian[:1], mean[None]
        return jacobian[1:] if self.kind == "variance" else jacobian[:1], jnp.zeros(1)


@dataclass(frozen=True, repr=False)
class _Moment(Statistic):
    clamp: Range

    def __post_init__(self) -> None:
        self._set_field("clamp", validate_proper_range("clamp", self.clamp))

    def _get_clamps(self) -> list[Range]:
        return [self.clamp]

    def _get_max_value(self) -> float:
        return self.clamp[1]

    def _reads_records(self) -> bool:
        return False

    def _build_evaluator(self, layout: SampleLayout, mechanism: Mechanism) -> Evaluator:
        index = list(layout.clamps).index(get_clamp_key(self.clamp))
        # A simulated sum of fractional records must tie with observed integers, as real ones do.
        is_rounded = layout.population._may_be_integer and (
            mechanism.is_integer or mechanism._requires_integers
        )
        kind, ddof = type(self).__name__.lower(), getattr(self, "ddof", 0)
        return _MomentEvaluator(kind, index, ddof, is_rounded)

    def _has_integer_terms(self, population: Population) -> bool:
        return (population.is_integer or population._may_be_integer) and (
            is_traced(self.clamp) or all(end.is_integer() for end in self.clamp)
        )

    def _validate_public_n(self, n: int | None, minimum: int = 1) -> int:
        if n is None:
            raise ValueError(
                f"{type(self).__name__} needs a public n. With a private one, describe the parts "
                "that got the noise: Sum and SampleSize."
            )
        return validate_integer("n", n, minimum=minimum)


class Sum(_Moment):
    """The sum of the clamped records.

    Args:
        clamp: The `(low, high)` to which each record is clipped.

    Examples:
        >>> models.Sum((0, 500))
        Sum(clamp=(0, 500))
    """

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        low, high = self.clamp
        sensitivity = as_floats([-low, high]).max() if n is None else high - low
        if is_traced(self.clamp):
            value_range = UNBOUNDED
        elif n is None:
            value_range = max_n * low if low < 0 else 0, max_n * high if high > 0 else 0
        else:
            value_range = n * low, n * high
        return StatisticSpec("sum", sensitivity, value_range, self._has_integer_terms(population))


class Mean(_Moment):
    """The mean of the clamped records, for a public `n`.

    Args:
        clamp: The `(low, high)` to which each record is clipped.

    Examples:
        >>> models.Mean({"high": 90, "low": 18})
        Mean(clamp=(18, 90))
    """

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        n, (low, high) = self._validate_public_n(n), self.clamp
        denominator = n * self._has_integer_terms(population)
        return StatisticSpec("mean", (high - low) / n, self.clamp, denominator)


@dataclass(frozen=True, repr=False)
class Variance(_Moment):
    """The variance of the clamped records, for a public `n`.

    Args:
        clamp: The `(low, high)` to which each record is clipped.
        ddof: 1 or 0. The divisor is `n - ddof`.

    Examples:
        >>> models.Variance((0, 100), ddof=0)
        Variance(clamp=(0, 100), ddof=0)
    """

    ddof: int = field(default=1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set_field("ddof", validate_integer("ddof", self.ddof, minimum=0, maximum=1))

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        n, width = self._validate_public_n(n, minimum=2), self.clamp[1] - self.clamp[0]
        return StatisticSpec(
            "variance",
            sensitivity=width**2 / n * ((n - 1) / (n - self.ddof)),
            value_range=(0, width**2 / 4 * (n / (n - self.ddof))),
            denominator=n * (n - self.ddof) * self._has_integer_terms(population),
        )
