"""The base class of populations."""

import functools
import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.space import ParameterSpace
from jaxrepro.noise._settings import Range, Settings

from ._records import clip_to_open_unit, mask_records

REAL, POSITIVE, UNIT = (-math.inf, math.inf), (0.0, math.inf), (0.0, 1.0)

# Not an array, which JAX would keep in the precision that it was first traced in.
_NODE_LEVELS = [math.erfc(-z / math.sqrt(2)) / 2 for z in np.linspace(-5, 5, 41)]


@dataclass(frozen=True, repr=False)
class Population(Settings, extensible=True):
    """The distribution of one record. Subclass it to add a family of distributions.

    A subclass sets `parameters`, and implements `compute_quantile` and `compute_cdf` in
    `jax.numpy`. The built-in populations use faster internal methods in place of these two.

    Attributes:
        parameters: `{name: (low, high)}`, in the order of `theta`.
        is_integer: Set it to true if every record is an integer.

    Examples:
        >>> class Uniform(models.Population):
        ...     parameters = {"top": (1e-9, np.inf)}
        ...     def compute_quantile(self, theta, levels):
        ...         return theta[0] * levels
        ...     def compute_cdf(self, theta, values):
        ...         return jnp.clip(values / theta[0], 0, 1)
        >>> models.Release(Uniform(), models.Mean((0, 5)), 100, noise.PureDP(1)).parameters
        {'top': (1e-09, inf)}
    """

    is_integer: ClassVar[bool] = False
    _value_range: ClassVar[Range] = REAL
    _may_have_atoms: ClassVar[bool] = True
    _meaning: ClassVar[str] = ""  # of the parameters, as a phrase
    _is_mean_first: ClassVar[bool] = False  # the first parameter is the mean
    _may_be_integer: ClassVar[bool] = False  # discrete noise on a sum shows that records are

    @functools.cached_property  # unlike a property, an instance can assign it
    def parameters(self) -> Mapping[str, Range]:
        raise NotImplementedError(f"{type(self).__name__} must set parameters.")

    def compute_quantile(self, theta: Array, levels: Array) -> Array:
        """The quantile function.

        Args:
            theta: The parameters, as a vector.
            levels: A vector of probabilities strictly between 0 and 1.

        Returns:
            For each level, the least value at which the distribution function reaches it.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement compute_quantile.")

    def compute_cdf(self, theta: Array, values: Array) -> Array:
        """The distribution function.

        Args:
            theta: The parameters, as a vector.
            values: A vector of finite numbers, which may lie outside the support.

        Returns:
            For each value, the probability that a record is at most that value.
        """
        raise NotImplementedError(f"{type(self).__name__} does not implement compute_cdf.")

    def _describe_assumption(self) -> str:
        """What the model assumes of the records, and what its parameters mean."""
        meaning = self._meaning or f"the parameters {', '.join(self.parameters)}"
        return (
            f"independent records from {self!r}, with {meaning} before clamping. For data of "
            "another shape these are not the population's values: use Bounded()"
        )

    def _get_constraint(self) -> Callable[[Array], Array] | None:
        return None

    def _specialise(self, max_value: float | None) -> Population:
        """This population, for statistics that distinguish values up to `max_value`, if known."""
        return self

    def _get_cut(self, value: float, *, inclusive: bool) -> float:
        """A threshold above the records less than `value`, and those equal to it if `inclusive`."""
        if math.isinf(value):
            return value
        if self.is_integer:
            return math.floor(value) + 0.5 if inclusive else math.ceil(value) - 0.5
        if inclusive or not self._may_have_atoms:
            return value
        # XLA flushes subnormal numbers to zero.
        return min(math.nextafter(value, -math.inf), value - sys.float_info.min)

    # A record is `_compute_values(theta, _standardise(u))` for a uniform `u`, and both functions
    # are increasing. Seeds store standard values, so what does not involve `theta` is done once.
    def _standardise(self, uniforms: Array) -> Array:
        return uniforms

    def _compute_values(self, theta: Array, standard: Array) -> Array:
        return jnp.asarray(self.compute_quantile(theta, standard), float)

    def _compute_tails(self, theta: Array, cuts: Array) -> tuple[Array, Array]:
        """The probabilities below and above each cut."""
        below = self.compute_cdf(theta, jnp.floor(cuts) if self.is_integer else cuts)
        return below, 1 - below

    def _compute_weighted_values(self, theta: Array, standard: Array, n: Any) -> tuple[Array, Any]:
        """The values of the first `n` sorted standard records, and how many each represents."""
        return self._compute_values(theta, standard), mask_records(len(standard), n)

    def _count_weighted_values(self, record_count: int) -> int:
        return record_count

    def _standardise_cuts(self, theta: Array, cuts: Array) -> Array:
        return self._standardise(clip_to_open_unit(self._compute_tails(theta, cuts)[0]))

    def _compute_cell_probabilities(self, theta: Array, cuts: Array) -> Array:
        """The probabilities before, between and after increasing `cuts`."""
        below, above = self._compute_tails(theta, cuts)
        below, above = jnp.pad(below, 1, constant_values=(0, 1)), jnp.pad(above, 1).at[0].set(1)
        return jnp.maximum(jnp.where(below[1:] < 0.5, jnp.diff(below), -jnp.diff(above)), 0.0)

    def _discretise(self, theta: Array, clamp: Array) -> tuple[Array, Array]:
        """Nodes, and the cuts between them, that approximate the clamped distribution."""
        standard = self._standardise(jnp.asarray(np.array(_NODE_LEVELS)))
        nodes = jnp.clip(self._compute_values(theta, standard), *clamp)
        return nodes, (nodes[:-1] + nodes[1:]) / 2

    def _compute_moment_jacobian(self, theta: Array, clamp: Array) -> tuple[Array, Array]:
        """A clamped record's mean, and the Jacobian of its mean and variance."""
        nodes, cuts = self._discretise(theta, clamp)
        mean = jnp.sum(self._compute_cell_probabilities(theta, cuts) * nodes)
        jacobian = jax.jacfwd(self._compute_cell_probabilities)(theta, cuts)
        # Each column sums to zero, so centring removes its rounding error.
        centred = nodes - jnp.clip(mean, nodes[0], nodes[-1])
        return mean, jnp.stack([centred, centred**2]) @ jacobian

    def _estimate_quantile_density(self, theta: Array, q: Array) -> tuple[Array, Array]:
        """The `q`-quantile, and a finite difference for its derivative in `q`."""
        step = jnp.clip(jnp.minimum(q, 1 - q) / 2, 1e-3, 0.1)
        levels = jnp.clip(q, 2e-3, 1 - 2e-3) + step * np.array([-1.0, 0.0, 1.0])
        low, middle, high = self._compute_values(theta, self._standardise(levels))
        return middle, (high - low) / (2 * step)


def check_consistency(population: Population) -> None:
    """Refuse a user's population whose quantile function and CDF disagree at one typical point."""
    name = type(population).__name__
    space = ParameterSpace.from_bounds(population.parameters)
    margin = np.minimum(space.upper - space.lower, 4.0)
    theta = np.clip(0.7, space.lower + 0.4 * margin, space.upper - 0.4 * margin)
    levels = np.array([0.03, 0.21, 0.47, 0.78, 0.96])

    def evaluate(theta: Array) -> tuple[Array, ...]:
        values = population._compute_values(theta, jnp.asarray(levels))
        previous = values - 1e-9 * jnp.abs(values) - 1e-300
        return values, *(population._compute_tails(theta, x)[0] for x in (previous, values))

    with jax.enable_x64(True):
        results = jax.jit(evaluate)(theta)
    if isinstance(results[0], jax.core.Tracer):
        return
    values, before, after = map(np.asarray, results)
    context = f"At {space.label_point(theta)}, the quantiles at {levels} are {values}"
    if values.shape != levels.shape or not np.all(
        (before - 1e-4 < levels) & (levels < after + 1e-4)
    ):
        raise ValueError(
            f"{name}.compute_cdf is not the inverse of compute_quantile. {context}, where the CDF "
            f"is {after}."
        )
    if population.is_integer and np.any(values % 1):
        raise ValueError(f"{name} sets is_integer, but has fractional records. {context}.")
