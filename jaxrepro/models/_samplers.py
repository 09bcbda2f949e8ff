"""Samplers: each simulates what some statistics need from a sample, at the least cost.

A sampler turns `theta`, `n` and its seed into a `Sample`: counts below `cuts`, and moments for
each of `clamps`. All of a release's statistics read one `Sample`, so they are dependent.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.derivatives import attach_derivative, relax_by_moments
from jaxrepro._numerics.sorting import count_below, gather_rows

from ._binomial import compute_conditional_probabilities, compute_cumulative_counts
from ._continuous import LocationScale
from ._population import Population
from ._records import (
    clamp_values,
    clip_to_open_unit,
    compute_cumsum,
    mask_records,
    sample_exponentials,
    sample_sorted_uniforms,
)


class Moments(NamedTuple):
    """Sums of the clamped records and of their squares, about `centre`, to limit cancellation."""

    centre: Array
    total: Array
    squares: Array


class Sample(NamedTuple):
    n: Any
    below: Array  # 0, the number of records below each cut, and n
    moments: list[Moments]
    values: Array | None = None  # sorted
    mask: Array | None = None  # which of `values` belong to the sample


@dataclass(frozen=True)
class Sampler:
    cuts: Any
    clamps: tuple[Any, ...]
    population: Population = field(metadata={"static": True})

    def draw(self, key: Array) -> Any:
        raise NotImplementedError

    def sample(self, theta: Array, n: Any, seed: Any) -> Sample:
        raise NotImplementedError

    def compute_probabilities(self, theta: Array) -> Array:
        """The probability that a record is reported in each cell."""
        return self.population._compute_cell_probabilities(theta, self.cuts)

    def estimate_work(self) -> int:
        raise NotImplementedError

    def _attach_relaxation(self, below: Array, theta: Array, n: Any) -> Array:
        """The cumulative counts from 0 to `n`, with a surrogate derivative."""
        return attach_derivative(_relax_counts, below, self, theta, n) if len(self.cuts) else below


def _relax_counts(below: Array, sampler: Sampler, theta: Array, n: Array) -> Array:
    """Each cell's count is a binomial of the records that are left."""

    def add_cell(total: Array, cell: tuple[Array, ...]) -> tuple[Array, Array]:
        count, p, q = cell
        total += relax_by_moments(count, (n - total) * p, (n - total) * p * q)
        return total, total

    p, q = compute_conditional_probabilities(sampler.compute_probabilities(theta))
    cells = jnp.diff(below)[:-1], p, q
    return _add_end_counts(lax.scan(add_cell, jnp.zeros(()), cells)[1], n)


def _compute_moments(values: Array, weights: Any, centre: Array) -> Moments:
    centred = values - centre
    return Moments(centre, jnp.sum(weights * centred), jnp.sum(weights * centred**2))


def _add_end_counts(counts: Array, n: Any) -> Array:
    return jnp.concatenate([jnp.zeros(1), counts, jnp.full(1, n, float)])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class MultinomialSampler(Sampler):
    """A multinomial over the cells between cuts: its cost does not depend on `n`."""

    keep: Any = None  # under randomized response, the probability of a truthful report

    def draw(self, key: Array) -> Array:
        return jax.random.normal(key, self.cuts.shape)

    def compute_probabilities(self, theta: Array) -> Array:
        probabilities = super().compute_probabilities(theta)
        if self.keep is None:
            return probabilities
        misreported = (1 - self.keep) * (1 - probabilities) / (len(probabilities) - 1)
        return self.keep * probabilities + misreported

    def sample(self, theta: Array, n: Any, seed: Array) -> Sample:
        counts = compute_cumulative_counts(
            *lax.stop_gradient((n, self.compute_probabilities(theta), seed))
        )
        below = self._attach_relaxation(counts, theta, n)
        nodes = [self.population._discretise(theta, clamp)[0] for clamp in self.clamps]
        return Sample(n, below, [_compute_moments(x, jnp.diff(below), x[0]) for x in nodes])

    def estimate_work(self) -> int:
        return 16 + 4 * len(self.cuts)


@dataclass(frozen=True)
class SortedSampler(Sampler):
    """Its seed describes `record_count` sorted records, in arrays that are padded to `size`."""

    record_count: Any
    size: int = field(metadata={"static": True})

    def _sample_standard(self, key: Array) -> Array:
        uniforms = sample_sorted_uniforms(key, self.size, self.record_count)
        return self.population._standardise(uniforms)

    def _count_below(self, theta: Array, cuts: Array, ordered: Array) -> Array:
        counts = count_below(ordered, self.population._standardise_cuts(theta, cuts))
        return jnp.minimum(counts, self.record_count)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RecordSampler(SortedSampler):
    """Every record. A sample of private size is a random `n` of `size` records, with no padding."""

    is_private: bool = field(metadata={"static": True})
    needs_values: bool = field(metadata={"static": True})  # a statistic reads `values`

    def draw(self, key: Array) -> tuple[Array, Array | None]:
        value_key, order_key = jax.random.split(key)
        ordered = self._sample_standard(value_key)
        return ordered, jax.random.permutation(order_key, self.size) if self.is_private else None

    def sample(self, theta: Array, n: Any, seed: tuple[Array, Array | None]) -> Sample:
        ordered, permutation = seed
        values = self.population._compute_values(theta, ordered)
        counts = self._count_below(theta, self.cuts, ordered)
        if permutation is None:
            mask = mask_records(self.size, self.record_count)
            distinct, weights = self.population._compute_weighted_values(
                theta, ordered, self.record_count
            )
        else:
            mask = jnp.clip(n - permutation, 0.0, 1.0)
            counts = gather_rows(jnp.pad(jnp.cumsum(mask), (1, 0)), counts)
            distinct, weights = values, mask
        median = self.population._compute_values(theta, ordered[self.size // 2, None])[0]
        moments = [
            _compute_moments(clamp_values(distinct, *clamp), weights, jnp.clip(median, *clamp))
            for clamp in self.clamps
        ]
        below = self._attach_relaxation(_add_end_counts(counts, n), theta, n)
        return Sample(n, below, moments, values, mask)

    def estimate_work(self) -> int:
        if self.is_private or self.needs_values:
            return 4 * (self.size + len(self.cuts))
        return 4 * (self.population._count_weighted_values(self.size) + len(self.cuts))


def _stack_powers(standard: Array) -> Array:
    return jnp.stack([standard, standard**2], axis=-1)


def _compute_prefix_sums(rows: Array) -> Array:
    return compute_cumsum(jnp.pad(rows.T, ((0, 0), (1, 0)))).T


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class PrefixSumSampler(SortedSampler):
    """A sorted standard sample with prefix sums: a location-scale release costs O(log n)."""

    def draw(self, key: Array) -> Any:
        ordered = self._sample_standard(key)
        return ordered, _compute_prefix_sums(_stack_powers(ordered))

    def _sum_below(self, theta: Array, cuts: Array, seed: Any) -> tuple[Array, Array]:
        """The number of records below each cut, and their standard values' power sums."""
        ordered, sums = seed
        counts = self._count_below(theta, cuts, ordered)
        return counts, gather_rows(sums, counts)

    def sample(self, theta: Array, n: Any, seed: Any) -> Sample:
        counts = self._sum_below(theta, self.cuts, seed)[0] if len(self.cuts) else self.cuts
        moments = [self._compute_clamped_moments(theta, clamp, seed) for clamp in self.clamps]
        below = self._attach_relaxation(_add_end_counts(counts, n), theta, n)
        return Sample(n, below, moments)

    def _compute_clamped_moments(self, theta: Array, clamp: Array, seed: Any) -> Moments:
        assert isinstance(self.population, LocationScale)
        location, scale = self.population._get_location_scale(theta)
        counts, sums = self._sum_below(theta, clamp, seed)
        first, second = sums[1] - sums[0]
        below, inside, above = counts[0], counts[1] - counts[0], self.record_count - counts[1]
        centre = jnp.clip(location, *clamp)
        (low, high), shift = clamp - centre, location - centre
        total = clamp_values(inside * shift + scale * first, inside * low, inside * high)
        squares = inside * shift**2 + scale * (2 * shift * first + scale * second)
        squares = clamp_values(squares, 0, inside * jnp.maximum(low**2, high**2))
        total += below * low + above * high
        squares += below * low**2 + above * high**2
        # Fused with the stacking of the release, these would be repeated and not vectorised.
        return Moments(centre, *lax.optimization_barrier((total, squares)))

    def estimate_work(self) -> int:
        return 16 * len(self.clamps) + 4 * len(self.cuts)


_BLOCK_SIZE, _BLOCKS_PER_STEP = 32, 16


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BlockSumSampler(PrefixSumSampler):
    """`PrefixSumSampler` for a large `n`, in 1/32 of the memory.

    The seed keeps prefix sums only where a block of records starts. The block that holds a cut
    is drawn again from the seed's key.
    """

    def _sample_spacings(self, key_data: Array, block: Array) -> Array:
        key = jax.random.wrap_key_data(key_data, impl="threefry2x32")
        spacings = sample_exponentials(jax.random.fold_in(key, block), _BLOCK_SIZE)
        indices = block * _BLOCK_SIZE + np.arange(_BLOCK_SIZE)
        return jnp.where(indices <= self.record_count, spacings, 0.0)

    def _sample_block(self, key_data: Array, starts: Array, block: Array) -> tuple[Array, Array]:
        """One block's standard values, and which of them are records."""
        spacings = self._sample_spacings(key_data, block)
        arrivals = gather_rows(starts, block) + compute_cumsum(spacings)
        standard = self.population._standardise(clip_to_open_unit(arrivals / starts[-1]))
        return standard, block * _BLOCK_SIZE + np.arange(_BLOCK_SIZE) < self.record_count

    def draw(self, key: Array) -> Any:
        key_data = jax.random.bits(key, (2,), jnp.uint32)
        step_count = self.size // (_BLOCK_SIZE * _BLOCKS_PER_STEP) + 1
        blocks = jnp.arange(step_count * _BLOCKS_PER_STEP).reshape(step_count, -1)

        def accumulate_blocks(block_fn: Callable[[Array], Array]) -> Array:
            return _compute_prefix_sums(
                lax.map(jax.vmap(block_fn), blocks).reshape(blocks.size, -1)
            )

        def compute_power_sums(block: Array) -> Array:
            standard, is_record = self._sample_block(key_data, starts, block)
            return jnp.sum(_stack_powers(standard * is_record), axis=0)

        totals = accumulate_blocks(lambda block: jnp.sum(self._sample_spacings(key_data, block)))
        starts = totals[:, 0]
        return key_data, starts, accumulate_blocks(compute_power_sums)

    def _sum_below(self, theta: Array, cuts: Array, seed: Any) -> tuple[Array, Array]:
        key_data, starts, sums = seed
        levels = self.population._compute_tails(theta, cuts)[0]
        start_counts = count_below(starts, levels * starts[-1])
        blocks = jnp.clip(start_counts - 1, 0, self.record_count // _BLOCK_SIZE)
        standard, is_record = jax.vmap(self._sample_block, (None, None, 0))(
            key_data, starts, blocks
        )
        is_below = is_record & (standard < self.population._standardise_cuts(theta, cuts)[:, None])
        partial = jnp.sum(_stack_powers(standard * is_below), axis=1)
        return blocks * _BLOCK_SIZE + jnp.sum(is_below, axis=1), gather_rows(sums, blocks) + partial

    def estimate_work(self) -> int:
        return _BLOCK_SIZE * super().estimate_work()
