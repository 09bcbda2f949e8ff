"""Populations on a clamp's two ends and one point between them, and samples from them.

For any population on an interval, one of these has the same first three moments and a fourth
that is at least as large: the upper principal representation of Markov and Krein.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrepro._numerics.derivatives import attach_derivative, floor_scale, relax_by_moments

from ._binomial import compute_binomial_quantile
from ._samplers import Moments, Sample, Sampler


class ThreePoints(NamedTuple):
    """A population on the points 0, `middle` and 1, for a clamp that is scaled to [0, 1]."""

    mean: Array
    middle: Array
    probabilities: tuple[Array, Array, Array]
    excess_variance: Array  # the part of `sd^2` that no population with this mean has

    def sum_powers(self, weights: tuple[Array, ...], power: int) -> Array:
        """The weighted sum of the points' deviations from the mean, each raised to `power`."""
        low, middle, high = ((x - self.mean) ** power for x in (0, self.middle, 1))
        return weights[0] * low + weights[1] * middle + weights[2] * high


def _normalise_pair(first: Array, second: Array) -> tuple[Array, Array]:
    """Two non-negative weights over their sum, each to full precision; 1 and 0 if both are 0."""
    is_positive = first + second > float(jnp.finfo(first.dtype).tiny) ** 0.3
    total = jnp.where(is_positive, first + second, 1.0)
    return jnp.where(is_positive, first / total, 1.0), second / total


def build_three_points(theta: Array, clamp: Array) -> ThreePoints:
    """The population at `theta`, which is `(mean, sd, shape)` or `(mean, shape)`.

    With `m` the scaled mean, `rho` is the variance over its maximum `m (1 - m)`, and the third
    moment rises linearly from its minimum to its maximum as `skew` goes from 0 to 1. Without
    `sd`, `shape` runs through the two-point populations that include an end of the clamp.
    """
    width, shape = clamp[1] - clamp[0], theta[-1]
    below, above = (jnp.clip(x / width, 0, 1) for x in (theta[0] - clamp[0], clamp[1] - theta[0]))
    if len(theta) == 2:
        rho, skew = 4 * shape * (1 - shape), jnp.where(shape > 0.5, 1.0, 0.0)
        excess = jnp.zeros_like(rho)
    else:
        variance, max_variance, skew = (theta[1] / width) ** 2, below * above, shape
        excess = jnp.maximum(variance - max_variance, 0.0)
        rho = jnp.minimum(variance / floor_scale(max_variance), 1.0)
    at_low, moved_up = _normalise_pair(rho * (1 - skew), (1 - rho) * below)
    at_high, moved_down = _normalise_pair(rho * skew, (1 - rho) * above)
    probabilities = above * at_low, above * moved_up + below * moved_down, below * at_high
    return ThreePoints(below, (1 - rho) * below + rho * (1 - skew), probabilities, excess)


def _sample_counts(points: ThreePoints, n: Array, scores: Array) -> tuple[Array, ...]:
    """The number of records at each point, from two independent standard normals.

    Rotating the scores leaves their law alone. The angle makes the standardised sum about the
    first score at every `theta`, so that a seed's release hardly moves with the shape.
    """
    low, middle, high = points.probabilities
    high_share, low_share = _normalise_pair(high, low)
    # The standard deviations that each binomial adds to the sum, less a common factor.
    middle_effect = jnp.sqrt(middle) * (points.middle - high_share)
    cosine, sine = map(jnp.sqrt, _normalise_pair(high_share * low_share, middle_effect**2))
    sine *= jnp.where(middle_effect < 0, -1.0, 1.0)
    cosine, sine, middle, outer, high_share, low_share = lax.optimization_barrier(
        (cosine, sine, middle, low + high, high_share, low_share)
    )
    middle_score = sine * scores[0] + cosine * scores[1]
    middle_count = compute_binomial_quantile(n, middle, outer, middle_score)
    high_score = cosine * scores[0] - sine * scores[1]
    high_count = compute_binomial_quantile(
        n - middle_count, high_share, low_share, high_score, n_varies=True
    )
    return n - middle_count - high_count, middle_count, high_count


def _sample_two_point_counts(points: ThreePoints, n: Array, score: Array) -> tuple[Array, ...]:
    """`_sample_counts` where one point has no mass, which takes a single binomial."""
    low, middle, high = points.probabilities
    upper, lower = jnp.where(low > 0, high + middle, high), jnp.where(low > 0, low, middle)
    upper_count = compute_binomial_quantile(n, upper, lower, score)
    low_count = jnp.where(low > 0, n - upper_count, 0.0)
    high_count = jnp.where(high > 0, upper_count, 0.0)
    return low_count, n - low_count - high_count, high_count


def _relax_sum(value: Array, n: Array, mean: Array, mean_square: Array) -> Array:
    return relax_by_moments(value, n * mean, n * (mean_square - mean**2))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ThreePointSampler(Sampler):
    """The moments of a three-point sample: at most two binomial quantiles, whatever `n`."""

    def draw(self, key: Array) -> Array:
        return jax.random.normal(key, (2,))

    def sample(self, theta: Array, n: Any, seed: Array) -> Sample:
        (clamp,), points = self.clamps, build_three_points(theta, self.clamps[0])
        fixed_points, fixed_n = lax.stop_gradient((points, n))
        if len(theta) == 2:
            counts = _sample_two_point_counts(fixed_points, fixed_n, seed[0])
        else:
            counts = _sample_counts(fixed_points, fixed_n, seed)
        second, fourth = (points.sum_powers(points.probabilities, power) for power in (2, 4))
        total, squares = (
            attach_derivative(_relax_sum, fixed_points.sum_powers(counts, power), n, *moments)
            for power, moments in ((1, (jnp.zeros_like(second), second)), (2, (second, fourth)))
        )
        squares += (n - 1) * points.excess_variance
        width = clamp[1] - clamp[0]
        sums = lax.optimization_barrier((width * total, width**2 * squares))
        return Sample(
            n, jnp.stack([jnp.zeros(()), n]), [Moments(jnp.clip(theta[0], *clamp), *sums)]
        )

    def compute_probabilities(self, theta: Array) -> Array:
        return jnp.ones(1)

    def estimate_work(self) -> int:
        return 24
