"""The Poisson population."""

import math
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import gammaln

from jaxrepro._core.validation import validate_integer
from jaxrepro._numerics.derivatives import attach_derivative, floor_scale, relax_by_moments
from jaxrepro._numerics.sorting import count_below

from ._population import POSITIVE, Population

MAX_POISSON_VALUE = 2**16 - 2
MAX_UNCLAMPED_MEAN = 60_000  # no record then reaches MAX_POISSON_VALUE
_WINDOW_SIZE = 2**12 - 1  # eight standard deviations on each side of the largest mean


class Poisson(Population):
    """Poisson records, with parameter `mean`.

    Examples:
        >>> list(models.Poisson().parameters)
        ['mean']
    """

    parameters = frozendict(mean=POSITIVE)
    _meaning = "the given mean"
    is_integer = _is_mean_first = True
    _value_range = POSITIVE

    def _specialise(self, max_value: float | None) -> Population:
        name = "The largest clamp, edge or candidate for Poisson records"
        ceiling = MAX_POISSON_VALUE if max_value is None else max(1, math.ceil(max_value))
        validate_integer(name, ceiling, maximum=MAX_POISSON_VALUE)
        # A power of two, so that most new clamps do not recompile.
        return _CensoredPoisson(max(16, 1 << (ceiling + 1).bit_length()) - 1)


@dataclass(frozen=True, repr=False)
class _CensoredPoisson(Poisson):
    """Poisson records, with every value above `max_value` replaced by it."""

    max_value: int

    def _tabulate_cdf(self, theta: Array) -> tuple[Any, Array]:
        """The least value with non-negligible mass, and the CDF from that value upwards."""
        mean, size = floor_scale(theta[0]), min(self.max_value, _WINDOW_SIZE)
        first: Any = 0
        if size < self.max_value:
            start = jnp.floor(lax.stop_gradient(mean)) - size // 2
            first = jnp.clip(start, 0, self.max_value - size)
        k = first + jnp.arange(size, dtype=mean.dtype)
        masses = jnp.exp(k * jnp.log(mean) - mean - gammaln(k + 1))
        return first, lax.optimization_barrier(jnp.minimum(jnp.cumsum(masses), 1.0))

    def _compute_values(self, theta: Array, standard: Array) -> Array:
        first, cdf = self._tabulate_cdf(lax.stop_gradient(theta))
        values = first + count_below(cdf, standard).astype(float)
        return attach_derivative(relax_by_moments, values, theta[0], theta[0])

    def _count_weighted_values(self, record_count: int) -> int:
        size = min(self.max_value, _WINDOW_SIZE)
        return record_count if 2 * size > record_count else size + 1

    def _compute_weighted_values(self, theta: Array, standard: Array, n: Any) -> tuple[Array, Any]:
        if self._count_weighted_values(len(standard)) == len(standard):
            return super()._compute_weighted_values(theta, standard, n)
        first, cdf = self._tabulate_cdf(lax.stop_gradient(theta))
        counts = jnp.diff(jnp.minimum(count_below(standard, cdf), n), prepend=0, append=n)
        values = first + jnp.arange(len(counts), dtype=float)
        return attach_derivative(relax_by_moments, values, theta[0], theta[0]), counts

    def _compute_tails(self, theta: Array, cuts: Array) -> tuple[Array, Array]:
        first, cdf = self._tabulate_cdf(theta)
        indices = jnp.clip(jnp.ceil(cuts) - first, 0, len(cdf)).astype(int)
        below = jnp.pad(cdf, (1, 0))[indices]
        return below, 1 - below
