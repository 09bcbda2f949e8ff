"""Generators, as pytrees, for what OpenDP does besides adding noise to a statistic."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._core.space import Floats
from jaxrepro._numerics.derivatives import straight_through
from jaxrepro.noise import DiscreteGaussian
from jaxrepro.noise._perturbation import Perturbation

from .plan import MAX_NOISE_SCALES, build_refusal

# An absent group's size is excluded only if it is suppressed less often than this. A group that is
# shown spends all of alpha, so for a named group this probability adds to the miss rate.
MAX_ABSENCE_PROBABILITY = 0.001
_MAX_TABLE_SIZE = 2**24


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Threshold:
    """Discrete noise on a count that is released only if it reaches `min_count`."""

    min_count: Any
    min_noise: Any  # the noise value of the table's first entry
    hazards: Any  # -log P(noise >= k), for consecutive k

    @classmethod
    def from_mechanism(cls, mechanism: Any, min_count: int) -> Threshold:
        radius = math.ceil(MAX_NOISE_SCALES * mechanism.scale) + 1
        # A power of two lets models with similar thresholds share a compiled program.
        size = 2 ** (2 * radius + min_count).bit_length()
        if not (mechanism.is_integer and mechanism.scale and min_count > 0) or (
            size > _MAX_TABLE_SIZE
        ):
            raise build_refusal(
                f"the threshold {min_count} with {mechanism!r}",
                "it takes integer counts, and a positive scale and threshold of at most 100,000",
            )
        scaled = np.abs(np.arange(size) - radius) / mechanism.scale
        log_masses = -(scaled**2) / 2 if isinstance(mechanism, DiscreteGaussian) else -scaled
        log_tails = np.logaddexp.accumulate(log_masses[::-1])[::-1]
        return cls(np.float64(min_count), np.float64(-radius), log_tails[0] - log_tails)

    def sample_count(self, n: Array, exponential: Array, *, is_shown: bool) -> Array:
        """`n` plus noise, by inversion; if `is_shown`, given that it reaches `min_count`."""
        hazards, start = jnp.asarray(self.hazards), self.min_count - lax.stop_gradient(n)
        index = jnp.clip(jnp.round(start - self.min_noise), 0, len(hazards) - 1).astype(int)
        target = exponential + (hazards[index] if is_shown else 0.0)
        return n + self.min_noise + jnp.searchsorted(hazards, target, side="right") - 1

    def find_max_absent_size(self) -> float:
        """The largest size that is suppressed with more than `MAX_ABSENCE_PROBABILITY`."""
        index = np.searchsorted(self.hazards, -math.log1p(-MAX_ABSENCE_PROBABILITY), side="right")
        return self.min_count - (self.min_noise + index)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NoisyCount:
    """The one parameter `n`, with noise."""

    perturbation: Perturbation

    def draw(self, key: Array) -> Array:
        return self.perturbation.draw(key)

    def generate(self, theta: Array, seed: Array) -> Array:
        return self.perturbation.apply(theta, seed)

    def mean_jacobian(self, theta: Array) -> Array:
        return jnp.ones((1, 1))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Wrapper:
    """Replaces the coordinate `index` of a generator whose last parameter may be `n`."""

    inner: Any
    index: int = field(metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ShownGroup(_Wrapper):
    """The release of a group, given that its noisy size reached the threshold."""

    threshold: Threshold

    def draw(self, key: Array) -> tuple[Any, Array]:
        inner_key, own_key = jax.random.split(key)
        return self.inner.draw(inner_key), jax.random.exponential(own_key)

    def generate(self, theta: Array, seed: tuple[Any, Array]) -> Array:
        count = self.threshold.sample_count(theta[-1], seed[1], is_shown=True)
        return self.inner.generate(theta, seed[0]).at[self.index].set(count)

    def mean_jacobian(self, theta: Array) -> Array:
        return self.inner.mean_jacobian(theta)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class NoisyRatio(_Wrapper):
    """A noisy sum over a count with noise of its own, as `dp.mean` releases."""

    denominator: Perturbation
    limits: Any  # see `limit_ratio`
    n: Any  # None if it is the last parameter

    def draw(self, key: Array) -> tuple[Any, Array]:
        inner_key, own_key = jax.random.split(key)
        return self.inner.draw(inner_key), self.denominator.draw(own_key)

    def generate(self, theta: Array, seed: tuple[Any, Array]) -> Array:
        release = self.inner.generate(theta, seed[0])
        total, (count,) = release[self.index], self.denominator.apply(self._get_n(theta), seed[1])
        ratio = limit_ratio(lax.stop_gradient(total / count), self.limits)
        smooth = jnp.clip(total / jnp.maximum(count, 1), *self.limits)
        return release.at[self.index].set(ratio + (smooth - lax.stop_gradient(smooth)))

    def mean_jacobian(self, theta: Array) -> Array:
        jacobian = self.inner.mean_jacobian(theta)
        row = jacobian[self.index] / jnp.maximum(self._get_n(theta), 1)
        return jacobian.at[self.index].set(row.at[-1].set(0) if self.n is None else row)

    def _get_n(self, theta: Array) -> Array:
        return theta[-1:] if self.n is None else jnp.atleast_1d(self.n)


def get_ratio_limits(clamp: tuple[float, float]) -> Floats:
    low, high = clamp
    return np.array([2 * low - high, 2 * high - low])


def limit_ratio(ratio: Any, limits: Any) -> Array:
    """A ratio made finite. Observed and simulated ratios are treated alike, so ranks stay valid."""
    return jnp.where(jnp.isnan(ratio), (limits[0] + limits[1]) / 2, jnp.clip(ratio, *limits))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class AbsentGroup:
    """A group's noisy size, with `min_count - 1` for every suppressed value.

    Sizes up to `max_absent_size` are always suppressed, which makes absence accept all of them.
    """

    threshold: Threshold
    max_absent_size: Any

    def draw(self, key: Array) -> Array:
        return jax.random.exponential(key)

    def generate(self, theta: Array, seed: Array) -> Array:
        n, floor = theta[-1], self.threshold.min_count - 1
        count = jnp.maximum(self.threshold.sample_count(n, seed, is_shown=False), floor)
        return straight_through(n, jnp.where(n <= self.max_absent_size, floor, count))[None]

    def mean_jacobian(self, theta: Array) -> Array:
        return jnp.zeros((1, len(theta))).at[0, -1].set(1)
