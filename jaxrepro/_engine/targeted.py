"""The targeted depth: each release's distance in the targets, at its own estimate of the nuisance.

Everything that shapes the distance depends only on `theta`, the auxiliary seeds and symmetric
summaries of the pool. Nothing from the search may enter, because the search has seen the
observed release.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy.special import chdtri

from jaxrepro._numerics.linalg import matmul, sum_rows
from jaxrepro._numerics.steps import ramp
from jaxrepro._numerics.trees import tree_index

from .depth import Scorer
from .directions import Directions, Targets, compute_directions
from .expansion import Expansion, count_expansion_points, estimate_expansion
from .pool import Pool
from .shapes import RandomKey, Scalar, Scores, Seeds, Theta, Whitening
from .simulator import AUXILIARY_STREAM, Simulator

# It changes when the scores do, so that a saved study is not extended with another depth.
DEPTH_VERSION = 2

SECANT_SEEDS = 64
# An expansion simulates about this fraction of the releases that the rest of an evaluation does.
_EXPANSION_COST = 0.4
_MIN_EXPANSION_SEEDS, _MAX_EXPANSION_SEEDS = 4, 64

# The weight of a nuisance direction. The search exploits whatever the expansion leaves, so the
# weight grows with the expansion's error, its size, and the Monte Carlo error of the cut-off.
_MIN_WEIGHT, _MAX_WEIGHT = 0.015, 0.2
_ERROR_WEIGHT, _SIZE_WEIGHT, _ROUGHNESS_WEIGHT = 2.0, 0.4, 8.0
# Trust in the expansion rises from 0 to 1 over this range of its size.
_TRUSTED_SIZES = 0.35, 0.2
# Beyond these tails of their chi-square laws, distances count in full again: the nuisance distance
# without and with trust, and the part of it that no parameter can explain. That part separates
# distant solutions.
_NUISANCE_TAILS, _MISFIT_TAIL = (0.01, 0.001), 0.05


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Targeted(Scorer):
    """Targets the last `n_targets` parameters of `order`.

    With `quantities`, the targets index the parameters followed by those functions of them, and
    the rest of `order` holds every free parameter.

    `side` is 0 for two-sided inference; 1 or -1 counts only releases that point to larger or
    to smaller values. Unless `is_differentiated`, gradients treat the directions and their
    expansion as fixed, which is far cheaper.
    """

    order: Array | np.ndarray
    side: Array | np.float64
    n_targets: int = field(metadata={"static": True})
    quantities: Callable[[Theta], Array] | None = None
    auxiliary: Seeds | None = None
    is_differentiated: bool = field(default=False, metadata={"static": True})

    @property
    def nuisance_count(self) -> int:
        return max(len(self.order) - self.n_targets * (1 if self.quantities is None else 2), 0)

    def compute_outlyingness(self, simulator: Simulator, theta: Theta, pool: Pool) -> Scores:
        inputs = self, simulator, theta, pool.whitening
        (basis, _, reliability), expansion = Targeted._analyse_model(
            *(inputs if self.is_differentiated else lax.stop_gradient(inputs)), pool.size
        )
        spanned = jnp.any(basis != 0, axis=1)
        reliability *= jnp.all(spanned[-self.n_targets :])
        coordinates = matmul(basis, pool.whitened)
        offsets, statistics = coordinates[: -self.n_targets], coordinates[-self.n_targets :]

        def compute_target_distance(rows: Array) -> Scores:
            return sum_rows(jnp.where(self.side * rows < 0, 0.0, rows) ** 2)

        nuisance_distance = pool.squared_distances - compute_target_distance(statistics)
        misfit = pool.squared_distances - sum_rows(coordinates**2)
        # Pooled distances saturate near the pool's size, so a small pool needs more weight.
        weight = 1 - reliability * (1 - min(1.0, max(_MAX_WEIGHT, 20 / (pool.size - 1))))
        penalty = weight * nuisance_distance
        trust = excess = jnp.zeros_like(weight)
        if expansion is not None:
            expansion, trust, weights = _assess_expansion(expansion, reliability, pool)
            statistics, excess = expansion.correct(statistics, offsets)
            penalty -= sum_rows(trust * jnp.maximum(weight - weights, 0.0)[:, None] * offsets**2)

        def get_hinge(dof: Array, tail: float) -> Array:
            hinges = chdtri(np.maximum(np.arange(len(pool.mean) + 1), 1), tail)
            return jnp.asarray(hinges)[jnp.maximum(dof, 0)]

        dof = pool.rank - self.n_targets + (self.side != 0)
        near, far = (get_hinge(dof, tail) for tail in _NUISANCE_TAILS)
        excess = jnp.maximum(excess, nuisance_distance - (near + trust * (far - near)))
        excess = jnp.maximum(excess, misfit - get_hinge(pool.rank - jnp.sum(spanned), _MISFIT_TAIL))
        return 1 + compute_target_distance(statistics) + penalty + (1 - weight) * excess

    def estimate_work(self, simulator: Simulator, pool_size: int) -> int:
        points = count_expansion_points(simulator, self.nuisance_count)
        simulations = points * self._count_expansion_seeds(simulator, pool_size)
        return (self._count_secant_simulations(simulator) + simulations) * simulator.work

    def draw_randomness(self, simulator: Simulator, key: RandomKey, pool_size: int) -> Self:
        if not (count := self.count_auxiliary_seeds(simulator, pool_size)):
            return self
        return replace(self, auxiliary=simulator.draw_seeds(key, AUXILIARY_STREAM, count))

    def count_auxiliary_seeds(self, simulator: Simulator, pool_size: int) -> int:
        secant_count = SECANT_SEEDS * (simulator.mean_jacobian is None)
        return max(secant_count, self._count_expansion_seeds(simulator, pool_size))

    def _count_secant_simulations(self, simulator: Simulator) -> int:
        return SECANT_SEEDS * (len(simulator.integer) + 1) * (simulator.mean_jacobian is None)

    def _count_expansion_seeds(self, simulator: Simulator, pool_size: int) -> int:
        if not self.nuisance_count:
            return 0
        budget = _EXPANSION_COST * (pool_size + self._count_secant_simulations(simulator))
        count = 4 * round(budget / count_expansion_points(simulator, self.nuisance_count) / 4)
        return min(max(count, _MIN_EXPANSION_SEEDS), _MAX_EXPANSION_SEEDS)

    def _analyse_model(
        self, simulator: Simulator, theta: Theta, whitening: Whitening, pool_size: int
    ) -> tuple[Directions, Expansion | None]:
        targets = Targets(self.order, self.n_targets, self.side, self.quantities)
        inputs = simulator, targets, theta, whitening
        secant_seeds = tree_index(self.auxiliary, slice(SECANT_SEEDS))
        directions = compute_directions(*inputs, secant_seeds, self.is_differentiated)
        if not (seed_count := self._count_expansion_seeds(simulator, pool_size)):
            return directions, None
        seeds = tree_index(self.auxiliary, slice(seed_count))
        return directions, estimate_expansion(*inputs, directions, seeds, self.is_differentiated)


def _assess_expansion(
    expansion: Expansion, reliability: Scalar, pool: Pool
) -> tuple[Expansion, Scalar, Array]:
    """The expansion scaled by the trust in it, that trust, and each direction's weight."""
    is_finite = jnp.isfinite(jnp.sum(expansion.sizes + expansion.errors))
    expansion = jax.tree.map(lambda leaf: jnp.where(is_finite, leaf, 0.0), expansion)
    sizes, seed_count = expansion.sizes, pool.size - 1
    trust = is_finite * reliability * ramp(jnp.max(sizes), *_TRUSTED_SIZES)
    noise = (
        _ERROR_WEIGHT * expansion.errors + _ROUGHNESS_WEIGHT * expansion.roughness / seed_count**0.5
    )
    min_weight = max(_MIN_WEIGHT, (max(20, 1.5 * len(pool.mean)) / seed_count) ** 2)
    weights = min_weight + _SIZE_WEIGHT * sizes + jnp.max(noise, axis=0)
    return jax.tree.map(lambda leaf: trust * leaf, expansion), trust, weights
