"""Quantiles, whose value a mechanism selects."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._core.validation import as_floats, validate_number
from jaxrepro._numerics.derivatives import attach_derivative, relax_by_moments
from jaxrepro.noise import ExponentialMechanism
from jaxrepro.noise._mechanism import Mechanism, StatisticSpec
from jaxrepro.noise._settings import Range, validate_proper_range

from ._categorical import FinitePopulation
from ._population import Population
from ._samplers import Sample, Sampler
from ._statistic import Evaluator, SampleLayout, Statistic, validate_increasing

MAX_CANDIDATES = 10_000


@dataclass(frozen=True, repr=False)
class Quantile(Statistic):
    """A quantile, selected by `ExponentialMechanism` or `PermuteAndFlip`.

    Args:
        q: The level, from 0 to 1.
        clamp: `(low, high)`, if any value of that range can be selected.
        candidates: In place of `clamp`, the increasing values that can be selected.

    Examples:
        >>> median = models.Quantile(0.5, candidates=[1, 2, 5, 10])
        >>> model = models.Release(models.Exponential(), median, 100, noise.PureDP(1))
        >>> model.simulate({"mean": 3}, key=0)
        array([2.])
    """

    q: float
    clamp: Range | None = field(default=None, kw_only=True)
    candidates: Sequence[float] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self._set_field("q", validate_number("q", self.q))
        if not 0 <= self.q <= 1:
            raise ValueError(f"q must be from 0 to 1, got {self.q:g}.")
        if (self.clamp is None) == (self.candidates is None):
            raise TypeError("Quantile takes exactly one of clamp and candidates.")
        if self.candidates is None:
            self._set_field("clamp", validate_proper_range("clamp", self.clamp))
        else:
            candidates = validate_increasing("candidates", self.candidates, MAX_CANDIDATES)
            self._set_field("candidates", candidates)
            validate_proper_range("candidates", (candidates[0], candidates[-1]))

    def _get_range(self) -> Range:
        points = self.clamp or self.candidates or ()
        return points[0], points[-1]

    def _get_max_value(self) -> float:
        return self._get_range()[1]

    def _reads_records(self) -> bool:
        return self.candidates is None

    def _get_cuts(self, population: Population) -> list[float]:
        sides = itertools.product((False, True), self.candidates or ())
        return [population._get_cut(point, inclusive=inclusive) for inclusive, point in sides]

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        if isinstance(population, FinitePopulation):
            raise ValueError(f"Quantile needs numeric records, not {population!r}: use Histogram.")
        return StatisticSpec(
            "quantile",
            sensitivity=max(self.q, 1 - self.q) if n is None else 1.0,
            value_range=self._get_range(),
            is_quantile=True,
            candidates=self.candidates or (),
        )

    def _build_evaluator(self, layout: SampleLayout, mechanism: Mechanism) -> Evaluator:
        is_gumbel = isinstance(mechanism, ExponentialMechanism)
        settings = np.float64(self.q), as_floats(mechanism.scale)
        if self.candidates is not None:
            less, at_most = layout.find_cuts(self._get_cuts(layout.population)).reshape(2, -1)
            candidates = np.array(self.candidates)
            return _CandidateEvaluator(*settings, candidates, less, at_most, is_gumbel)
        if not is_gumbel:
            raise ValueError("PermuteAndFlip selects among candidates: give Quantile some.")
        return _RangeEvaluator(*settings, as_floats(self.clamp))


@dataclass(frozen=True)
class _QuantileEvaluator(Evaluator):
    q: Any
    scale: Any
    points: Any  # the candidates, or the two ends of the range

    def _compute_scores(self, below: Array, above: Array) -> Array:
        return -jnp.abs((1 - self.q) * below - self.q * above) / self.scale

    def compute_jacobian(self, sampler: Sampler, theta: Array, n: Array) -> tuple[Array, Array]:
        population = sampler.population
        quantile, sparsity = population._estimate_quantile_density(theta, self.q)
        gradient = sparsity * jax.jacfwd(population._compute_tails)(theta, quantile[None])[1][0]
        is_inside = (quantile >= self.points[0]) & (quantile <= self.points[-1])
        return jnp.where(is_inside, gradient, 0.0)[None], jnp.zeros(1)

    def attach_relaxation(self, value: Array, sampler: Sampler, theta: Array, n: Array) -> Array:
        return attach_derivative(_relax_quantile, lax.stop_gradient(value), self, sampler, theta, n)


def _relax_quantile(
    value: Array, evaluator: _QuantileEvaluator, sampler: Sampler, theta: Array, n: Array
) -> Array:
    """A sample quantile, whose rank has Laplace noise of the mechanism's scale."""
    q, points, n = evaluator.q, evaluator.points, jnp.maximum(n, 1)
    quantile, sparsity = sampler.population._estimate_quantile_density(theta, q)
    variance = sparsity**2 * (q * (1 - q) / n + 2 * (evaluator.scale / n) ** 2)
    return relax_by_moments(value, jnp.clip(quantile, points[0], points[-1]), variance)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _CandidateEvaluator(_QuantileEvaluator):
    """Selects the candidate with the highest noisy score."""

    less_indices: Any  # in `Sample.below`, of the number of records less than each candidate
    at_most_indices: Any  # the same, with the records equal to it
    is_gumbel: bool = field(metadata={"static": True})

    def draw(self, key: Array) -> Array:
        sample_noise = jax.random.gumbel if self.is_gumbel else jax.random.exponential
        return sample_noise(key, self.points.shape)

    def evaluate(self, sample: Sample, seed: Any) -> Array:
        above = sample.n - sample.below[self.at_most_indices]
        scores = self._compute_scores(sample.below[self.less_indices], above)
        # Without the shift, a tiny scale would round away the noise that breaks ties.
        return self.points[jnp.argmax(scores - jnp.max(scores) + seed)][None]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _RangeEvaluator(_QuantileEvaluator):
    """Selects a point of the range with density proportional to `exp(score)`, by inversion."""

    def draw(self, key: Array) -> Array:
        return jax.random.uniform(key)

    def evaluate(self, sample: Sample, seed: Any) -> Array:
        assert sample.values is not None and sample.mask is not None
        low, high = self.points[:1], self.points[1:]
        ends = jnp.concatenate([low, jnp.clip(sample.values, low, high), high])
        lengths = jnp.maximum(jnp.diff(ends), 0.0)
        below = jnp.pad(jnp.cumsum(sample.mask), (1, 0))
        # Tied records give empty gaps, whose scores must not set the shift below.
        scores = jnp.where(lengths > 0, self._compute_scores(below, sample.n - below), -jnp.inf)
        weights = lengths * jnp.exp(scores - jnp.max(scores))
        cumulative = jnp.cumsum(weights)
        target = seed * cumulative[-1]
        gap = jnp.minimum(jnp.sum(cumulative <= target), len(lengths) - 1)
        remainder = (cumulative[gap] - target) / jnp.maximum(weights[gap], 1e-300)
        return (ends[gap + 1] - lengths[gap] * jnp.clip(remainder, 0, 1))[None]
