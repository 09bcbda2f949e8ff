"""One sample's release: a sampler, the statistics that are evaluated on it, and their noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.validation import as_floats, is_traced, validate_integer
from jaxrepro.noise import RandomizedResponse
from jaxrepro.noise._calibration import Calibration
from jaxrepro.noise._perturbation import Perturbation
from jaxrepro.noise._settings import is_user_defined

from ._bounded import Bounded
from ._categorical import FinitePopulation
from ._continuous import LocationScale
from ._population import Population
from ._quantiles import Quantile
from ._records import get_padded_size, reject_other_sizes
from ._samplers import (
    BlockSumSampler,
    MultinomialSampler,
    PrefixSumSampler,
    RecordSampler,
    Sampler,
    SortedSampler,
)
from ._statistic import MAX_RECORDS, Evaluator, SampleLayout, Statistic, get_clamp_key
from ._three_point import ThreePointSampler

# Beyond this, storing every record of every seed costs more than redrawing a few.
_MAX_STORED_RECORDS = 10_000


class Seed(NamedTuple):
    sample: Any
    statistics: tuple[Any, ...]
    noise: Array
    record_count: Array | None  # the public n, if the law of `sample` depends on it


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Group:
    """`theta` holds the population's parameters, and then `n` if that is None here."""

    sampler: Sampler
    evaluators: tuple[Evaluator, ...]
    perturbation: Perturbation
    n: Any

    @classmethod
    def from_parts(
        cls,
        population: Population,
        statistics: Sequence[Statistic],
        calibration: Calibration,
        n: int | None,
        max_n: int | None,
    ) -> Group:
        layout, mechanisms = _build_layout(population, statistics), calibration.mechanisms
        keep = None
        if any(isinstance(mechanism, RandomizedResponse) for mechanism in mechanisms):
            if len(statistics) > 1:
                raise ValueError("RandomizedResponse must release one Count or Histogram alone.")
            keep = np.float64(mechanisms[0].keep)
        pairs = zip(statistics, mechanisms, strict=True)
        return cls(
            _select_sampler(layout, statistics, n, max_n, keep),
            tuple(statistic._build_evaluator(layout, mechanism) for statistic, mechanism in pairs),
            Perturbation.from_calibration(calibration),
            None if n is None else np.float64(n),
        )

    def draw(self, key: Array) -> Seed:
        sample_key, noise_key = jax.random.split(key)
        statistics = tuple(
            evaluator.draw(jax.random.fold_in(key, 2 + index))
            for index, evaluator in enumerate(self.evaluators)
        )
        sample, noise = self.sampler.draw(sample_key), self.perturbation.draw(noise_key)
        is_sized = isinstance(self.sampler, SortedSampler) and self.n is not None
        return Seed(sample, statistics, noise, jnp.asarray(self.n) if is_sized else None)

    def generate(self, theta: Array, seed: Seed) -> Array:
        sampler, (theta, n) = self.sampler, self._split_theta(theta)
        sample = sampler.sample(theta, n, seed.sample)
        exact = jnp.concatenate(
            [
                evaluator.attach_relaxation(evaluator.evaluate(sample, own_seed), sampler, theta, n)
                for evaluator, own_seed in zip(self.evaluators, seed.statistics, strict=True)
            ]
        )
        if is_user_defined(type(sampler.population)):
            # Counting and selecting would turn NaN into a number, and so hide it from the engine.
            has_nan = jnp.isnan(sampler.compute_probabilities(theta)).any()
            has_nan |= sample.values is not None and jnp.isnan(sample.values).any()
            exact = jnp.where(has_nan, jnp.nan, exact)
        if seed.record_count is not None:
            exact = reject_other_sizes(exact, seed.record_count, n)
        return self.perturbation.apply(exact, seed.noise)

    def mean_jacobian(self, theta: Array) -> Array:
        """It ignores clipping and conditioning, which only shrink it near their limits."""
        arguments = self.sampler, *self._split_theta(theta)
        parts = [evaluator.compute_jacobian(*arguments) for evaluator in self.evaluators]
        jacobian, n_derivative = (jnp.concatenate(part) for part in zip(*parts, strict=True))
        return jnp.column_stack([jacobian, n_derivative]) if self.n is None else jacobian

    def _split_theta(self, theta: Array) -> tuple[Array, Array]:
        return (theta[:-1], theta[-1]) if self.n is None else (theta, self.n)


def _build_layout(population: Population, statistics: Sequence[Statistic]) -> SampleLayout:
    clamps = {get_clamp_key(clamp): clamp for item in statistics for clamp in item._get_clamps()}
    cuts: Any = np.unique([cut for item in statistics for cut in item._get_cuts(population)])
    cuts = cuts[np.isfinite(cuts)]
    if isinstance(population, FinitePopulation):
        cuts = np.arange(1, len(population._get_categories())) - 0.5
    limits: list[Any] = [item._get_max_value() for item in statistics]
    max_value = None if is_traced(limits) or None in limits else max([*cuts, *limits])
    return SampleLayout(population._specialise(max_value), cuts, clamps)


def _select_sampler(
    layout: SampleLayout,
    statistics: Sequence[Statistic],
    n: int | None,
    max_n: int | None,
    keep: float | None,
) -> Sampler:
    """The cheapest sampler that supplies what every statistic needs."""
    population = layout.population
    common = layout.cuts, tuple(map(as_floats, layout.clamps.values())), population
    if isinstance(population, Bounded):
        return ThreePointSampler(*common)
    needs_values = any(statistic._reads_records() for statistic in statistics)
    has_quantile = any(isinstance(statistic, Quantile) for statistic in statistics)
    if isinstance(population, FinitePopulation) or not (
        layout.clamps or has_quantile or needs_values
    ):
        return MultinomialSampler(*common, keep)
    if n is None and max_n is None:
        raise ValueError(
            "These statistics are simulated record by record, so a private n needs max_n: a "
            "number that n is known not to exceed."
        )
    count = validate_integer("max_n" if n is None else "n", n or max_n, maximum=MAX_RECORDS)
    # A user's statistic takes an array of exactly n records.
    is_padded = n is not None and not any(is_user_defined(type(item)) for item in statistics)
    size = get_padded_size(count) if is_padded else count
    if n is None or needs_values or not isinstance(population, LocationScale):
        return RecordSampler(*common, np.int32(count), size, n is None, needs_values)
    sampler_type = PrefixSumSampler if size <= _MAX_STORED_RECORDS else BlockSumSampler
    return sampler_type(*common, np.int32(count), size)
