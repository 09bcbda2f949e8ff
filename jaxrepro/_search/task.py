"""The task of a search, and the best points that it has found."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._engine.kernel import Evaluation
from jaxrepro._numerics.trees import tree_index, tree_where

from .config import SearchConfig
from .faults import OVERFLOW_THRESHOLD, update_fault
from .region import MAX_MAGNITUDE, Box, Domain

SIDES = (-1.0, 1.0)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SearchTask:
    """A search's task within `box`. The task is data, so one compiled search serves them all.

    With a one-hot `axis`, it finds the extremes along it of the points at which at least
    `min_rank` simulated releases are as unusual as the observed one. With an all-false one
    it maximises that count, or if `maximizes_depth` is set, the observed release's depth.
    """

    domain: Domain
    box: Box
    axis: Any
    min_rank: Any
    maximizes_depth: Any
    effort: Any
    n_seeds: Any
    has_gradients: Any = False
    measures_errors: Any = False
    config: SearchConfig = field(default=SearchConfig(), metadata={"static": True})

    @property
    def is_interval(self) -> Array:
        return jnp.any(self.axis)

    @property
    def has_integer_axis(self) -> Array:
        return jnp.any(self.axis & np.array(self.domain.integer))

    @property
    def is_point(self) -> bool:
        """Whether a concrete task is a maximum over one point, which needs no search."""
        is_pinned = np.array_equal(*self.box) and not self.domain.quantity_count
        return is_pinned and not np.any(self.axis)

    def accepts(self, evaluation: Evaluation) -> Array:
        return self.is_interval & evaluation.is_valid & (evaluation.rank >= self.min_rank)

    @property
    def may_interpolate(self) -> bool:
        """Whether the scores can be smooth, in enough parameters to repay interpolating them."""
        domain, config = self.domain, self.config.interpolation
        return domain.parameter_count >= config.min_parameters and not any(domain.integer)

    def is_at_maximum(self, incumbent: Incumbent) -> Array:
        """Whether the task is a p-value, and that has reached 1."""
        return ~self.is_interval & ~self.maximizes_depth & (incumbent.best_rank == self.n_seeds)

    def position(self, theta: Array) -> Array:
        return jnp.sum(self.axis * theta, axis=-1)

    def width(self, incumbent: Incumbent) -> Array:
        return jnp.diff(self.position(incumbent.ends))[0]

    def loss(self, evaluation: Evaluation) -> Array:
        """What a local search minimises; infinite at an unusable point."""
        loss = self.rank_to_score(evaluation.rank + evaluation.fraction)
        loss = jnp.where(self.maximizes_depth, evaluation.outlyingness, loss)
        return jnp.where(evaluation.is_valid, loss, jnp.inf)

    def rank_to_score(self, rank: Array) -> Array:
        """A continuous rank on a scale that is roughly linear in `theta`, like a z-score."""
        tail = jnp.maximum(rank, 1) / (self.n_seeds + 2)
        return jnp.sqrt(-2 * jnp.log(tail) / jnp.clip(rank, 1e-12, 1))


class Incumbent(NamedTuple):
    """The best points seen. Rows of `ends` and `overflows` are the lower and the upper side."""

    best: Array
    best_loss: Array
    best_rank: Array
    ends: Array  # NaN until a point is accepted
    overflows: Array  # the end's releases are too large to follow further
    nearest: Array  # the smallest accepted magnitude on the axis
    fault: Array
    evaluations: Any
    irregularity_count: Array  # signs that the set is irregular
    max_jump: Array  # in the loss, within a tiny move near an optimum
    is_rough: Array  # the scores cannot be interpolated

    @property
    def found(self) -> Array:
        return ~jnp.isnan(self.ends[0, 0])


def create_empty_incumbent(size: int) -> Incumbent:
    empty, ends, infinity = np.full(size, np.nan), np.full((2, size), np.nan), np.float64(np.inf)
    zero, signs = np.int64(0), (np.int64(0), 0.0, np.False_)
    return Incumbent._make(
        [empty, infinity, zero, ends, np.zeros(2, bool), infinity, empty, zero, *signs]
    )


def update_incumbent(task: SearchTask, incumbent: Incumbent, batch: Evaluation) -> Incumbent:
    """Fold a batch of evaluations into the incumbent."""
    losses = task.loss(batch)
    winner, loss = tree_index((batch, losses), jnp.argmin(losses))
    incumbent = tree_where(
        loss < incumbent.best_loss,
        incumbent._replace(best=winner.theta, best_loss=loss, best_rank=winner.rank),
        incumbent,
    )

    sides, accepted = jnp.array(SIDES), task.accepts(batch)
    positions = task.position(batch.theta)
    reach = jnp.where(accepted, sides[:, None] * positions, -jnp.inf)
    best_points = tree_index(batch, jnp.argmax(reach, axis=1))
    further = jnp.any(accepted) & ~(jnp.max(reach, axis=1) <= sides * task.position(incumbent.ends))
    huge = jnp.any(jnp.abs(best_points.residual) > OVERFLOW_THRESHOLD, axis=1)
    fault = incumbent.fault
    if task.domain.quantity_count:
        huge |= jnp.abs(task.position(best_points.theta)) >= MAX_MAGNITUDE
        fault = update_fault(fault, batch.theta, accepted & jnp.isnan(positions))
    return incumbent._replace(
        fault=fault,
        ends=jnp.where(further[:, None], best_points.theta, incumbent.ends),
        overflows=jnp.where(further, huge, incumbent.overflows),
        nearest=jnp.minimum(incumbent.nearest, jnp.min(jnp.abs(reach[1]))),
    )
