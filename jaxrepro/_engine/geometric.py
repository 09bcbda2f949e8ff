"""Halfspace, simplicial and spatial depth, on the whitened pool."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.linalg import matmul
from jaxrepro._numerics.sorting import (
    accumulate_rows,
    count_below,
    gather_rows,
    reduce_rows,
    sort_columns,
    sort_floats,
)
from jaxrepro._numerics.trees import batched_vmap

from .depth import Scorer
from .pool import Pool
from .shapes import Scores, Theta
from .simulator import Simulator

HALFSPACE_DIRECTIONS = 256
# Whitened lengths and angles closer than this are equal, so discrete releases keep their ties.
_TOLERANCE = 1e-9
_NO_DIRECTION = 2**31 - 1
_LANES = 128
_COSINE, _SINE = math.cos(1), math.sin(1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Spatial(Scorer):
    """One minus the length of the mean unit vector from a release to all the others."""

    def compute_outlyingness(self, simulator: Simulator, theta: Theta, pool: Pool) -> Scores:
        def compute_resultant(point: Array) -> Array:
            offsets = pool.whitened - point[:, None]
            lengths = jnp.linalg.norm(offsets, axis=0)
            units = offsets / jnp.where(lengths > _TOLERANCE, lengths, jnp.inf)
            return jnp.linalg.norm(jnp.sum(units, axis=1))

        resultants = batched_vmap(compute_resultant, pool.whitened.T, pool.whitened.size)
        # On a line the two extremes have equal resultants, however far out one of them is.
        return 1 + resultants / pool.size + 1e-6 * pool.squared_distances / pool.size**2

    def estimate_work(self, simulator: Simulator, pool_size: int) -> int:
        return 4 * pool_size**2


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Halfspace(Scorer):
    """The fewest releases in a closed halfspace through a release.

    Exact up to two dimensions; above, the least over fixed random directions.
    """

    def compute_outlyingness(self, simulator: Simulator, theta: Theta, pool: Pool) -> Scores:
        return _break_ties(halfspace_counts(pool.whitened), pool)

    def estimate_work(self, simulator: Simulator, pool_size: int) -> int:
        return 4 * pool_size * max(pool_size, HALFSPACE_DIRECTIONS)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Simplicial(Scorer):
    """How many closed segments (one dimension) or triangles (two) of releases hold a release."""

    def compute_outlyingness(self, simulator: Simulator, theta: Theta, pool: Pool) -> Scores:
        return _break_ties(simplicial_counts(pool.whitened), pool)

    def estimate_work(self, simulator: Simulator, pool_size: int) -> int:
        return 4 * pool_size**2


def halfspace_counts(points: Array) -> Array:
    """The halfspace depth, as a count, of each column of `points`."""
    dimension, size = points.shape
    if dimension == 2:
        return size - _count_half_planes(points, partial(reduce_rows, jnp.maximum))
    if dimension > 2:
        directions = np.random.default_rng(0).normal(size=(HALFSPACE_DIRECTIONS, dimension))
        points = matmul(jnp.asarray(directions), points)
    return size - jnp.max(jnp.maximum(*jax.vmap(_count_below_and_above)(points)), axis=0)


def simplicial_counts(points: Array) -> Array:
    """The simplicial depth, as a count, of each column of one or two rows of `points`."""
    dimension, size = points.shape
    if dimension == 1:
        return _count_pairs(size) - sum(map(_count_pairs, _count_below_and_above(points[0])))
    # A triangle misses the point when its corners fit in an open half turn, seen from there.
    # It is counted once, at its first corner (Rousseeuw & Ruts, 1996).
    missing = _count_half_planes(
        points, lambda counts: reduce_rows(jnp.add, _count_pairs(jnp.maximum(counts - 1, 0)))
    )
    return size * (size - 1) * (size - 2) // 6 - missing


def _count_pairs(count: Array | int) -> Array:
    return jnp.asarray(count, int) * (count - 1) // 2


def _count_below_and_above(values: Array) -> tuple[Array, Array]:
    ordered = sort_floats(values)
    below = count_below(ordered, values - _TOLERANCE)
    return below, len(values) - count_below(ordered, values + _TOLERANCE)


def _encode_directions(points: Array, centres: Array) -> Array:
    """For each point (row) and centre (column), the line between them, and which way along it.

    The last bit gives the way. The rest rises with the line's angle, in steps of about 2e-9.
    """
    across, up = points[:, :, None] - centres[:, None]
    length = jnp.abs(across) + jnp.abs(up)
    is_distinct, down = length > _TOLERANCE, up < 0
    line = jnp.where(down, across, -across) * (2**30 - 2) / jnp.where(is_distinct, length, 1.0)
    return jnp.where(is_distinct, 2 * jnp.floor(line).astype(jnp.int32) + down, _NO_DIRECTION)


def _count_half_planes(points: Array, fold: Callable[[Array], Array]) -> Array:
    """Around each point, `fold` of how many others lie in the half turn from each of them."""
    size = points.shape[1]
    # Discrete releases often line up with an axis, where the order of lines starts and ends.
    points = matmul(jnp.asarray([[_COSINE, -_SINE], [_SINE, _COSINE]]), points)

    rows = np.arange(size, dtype=np.int32)[:, None]

    def count_around(centres: Array) -> Array:
        keys = sort_columns(_encode_directions(points, centres))
        exists, down = keys != _NO_DIRECTION, keys & 1
        downs_through = accumulate_rows(jnp.add, down & exists)
        downs, others = downs_through[-1], reduce_rows(jnp.add, exists.astype(jnp.int32))
        downs_before = downs_through - down
        # A half turn holds those that go the same way from here on, and those that go the other
        # way on earlier lines. Lines a step apart are one line.
        earlier = gather_rows(keys, np.maximum(rows[:, 0] - 1, 0))
        is_new = (keys >> 1 > (earlier >> 1) + 1) & exists
        earlier_downs, earlier_ups = (
            accumulate_rows(jnp.maximum, jnp.where(is_new, before, 0))
            for before in (downs_before, rows - downs_before)
        )
        later_downs = downs - downs_before
        counts = jnp.where(
            down == 1, later_downs + earlier_ups, others - rows - later_downs + earlier_downs
        )
        return fold(lax.optimization_barrier(jnp.where(exists, counts, 0)))

    groups = -(-size // _LANES)
    lanes = 8 * -(-size // (8 * groups))
    centres = jnp.resize(points.T, (groups, lanes, 2)).mT
    return batched_vmap(count_around, centres, 8 * size * lanes).ravel()[:size]


def _break_ties(counts: Array, pool: Pool) -> Array:
    """Scores that fall as `counts` rise, and rise with the Mahalanobis distance within a tie.

    Unbroken, every vertex of the hull would tie for last, and nothing could be rejected.
    """
    distances, excess = pool.squared_distances, counts - jnp.min(counts)
    inner = 1 / (excess + 1 - distances / pool.size)
    return jnp.where(excess == 0, 1 + distances, inner)
