"""The evaluator's half of an interpolated round: from the pools' scores to the best point."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._engine.kernel import Evaluation
from jaxrepro._numerics.linalg import matvec
from jaxrepro._numerics.sorting import sort_floats

from .interpolation import (
    SHORT_RETREAT_COUNT,
    Forecast,
    compute_limits,
    get_axis_mask,
    locate_draws,
)
from .local_state import LocalSearch
from .order_statistics import START_COUNT, Quadratics, maximize_order_statistic
from .proposals import Proposals, normalize_rows
from .random_table import sample_uniform, to_logistic
from .region import Box
from .task import SearchTask

# Opposite starts share a random direction.
_START_DISTANCES = np.array([0.0, 0.6, -0.6, 1.4, -1.4, 2.4, -2.4, 0.0])
# Simulated scores this close to the order statistic are those that may become it.
_RELEVANT_DISTANCE = 0.4


def compute_forecast(
    task: SearchTask,
    best_rank: Array,
    search: LocalSearch,
    moves: Proposals,
    batch: Evaluation,
    scores: Array,
) -> Forecast:
    """The forecast from one round, with a row of `scores` for each candidate's pool."""
    size, frame, state = task.domain.size, search.setup.frame, search.interpolation
    config, seed_count = task.config.interpolation, scores.shape[1] - 1
    stencil, checks = slice(2 * size + 1), slice(2 * size + 1, None)
    is_extending = task.accepts(search.at) | jnp.any(task.accepts(batch))
    axis = get_axis_mask(size, is_extending)
    next_rank = jnp.minimum(jnp.maximum(batch.rank[0], best_rank) + 1, seed_count)
    order = jnp.where(task.is_interval, task.min_rank, next_rank)

    # Scores are rescaled so that, around the relevant order statistic, they change as the loss.
    orders = jnp.stack([order, (order + 1) // 2, jnp.minimum(2 * order + 4, seed_count)])
    level, high, low = sort_floats(scores[0, 1:])[seed_count - orders]
    unit = (high - low) / -jnp.diff(task.rank_to_score(orders[1:]))[0]
    level, scores = (level - scores[0, 0]) / unit, (scores - scores[0, 0]) / unit
    fitted = _interpolate(moves.draws[1 : 2 * size + 1], scores[stencil])
    margins = Quadratics(*(each[..., 1:] - each[..., :1] for each in fitted))

    limits = compute_limits(frame, state.centre)
    reach = jnp.where(axis, config.max_axis_move, state.radius)
    box = Box(jnp.maximum(limits.lower, -reach), jnp.minimum(limits.upper, reach))
    uniforms = sample_uniform(search.setup.stream_index + search.rounds + 31, START_COUNT, size)
    directions = to_logistic(uniforms[(np.arange(START_COUNT) + 1) // 2])
    starts = normalize_rows(directions * (box.upper > box.lower) * ~axis)
    move, gain = maximize_order_statistic(
        margins, order, level, starts * _START_DISTANCES[:, None], box, axis
    )
    gain -= config.negligible_deficit_fraction * ~is_extending * jnp.maximum(-level, 0.0)

    # A row is misplaced if it was projected, or if a quantity on the axis missed its value.
    offsets = jnp.where(task.axis, batch.theta, moves.thetas)
    offsets -= locate_draws(frame, state, moves.draws)
    is_usable = batch.is_valid & jnp.all(jnp.abs(offsets) <= 1e-3 * frame.step, axis=1)
    errors = _measure_errors(fitted, level, moves.draws[checks], scores[checks], is_usable[checks])
    is_finite = jnp.all(is_usable[stencil]) & jnp.isfinite(gain + jnp.sum(errors) + jnp.sum(move))
    return Forecast(move, gain, *jnp.where(is_finite, errors, jnp.inf))


def _measure_errors(
    fitted: Quadratics, level: Array, draws: Array, scores: Array, is_usable: Array
) -> Array:
    """A forecast's `error` and `roughness`, from the exact `scores` at `draws`."""
    residuals = fitted.evaluate(draws) - scores
    weights = (1 + ((fitted.values[1:] - level) / _RELEVANT_DISTANCE) ** 2) ** -2
    weights /= jnp.sum(weights)
    errors = matvec(jnp.abs(residuals[:, 1:]), weights)
    margins = level + matvec(scores[:, 1:] - fitted.values[1:], weights) - scores[:, 0]
    # An observed score that is higher than predicted hides nothing.
    excess = errors + jnp.maximum(residuals[:, 0], 0.0) - jnp.abs(margins)
    is_short = np.arange(len(draws)) < SHORT_RETREAT_COUNT
    return jnp.max(jnp.where(is_usable, jnp.stack([excess, errors * is_short]), 0.0), axis=1)


def _interpolate(draws: Array, values: Array) -> Quadratics:
    """The functions through `values` at zero and then at `draws`, two along each coordinate."""
    size = draws.shape[1]
    nodes = jnp.sum(draws, axis=1).reshape(2, size, 1)
    secants = (values[1:] - values[0]).reshape(2, size, -1) / jnp.where(nodes == 0, jnp.inf, nodes)
    span = nodes[1] - nodes[0]
    curvatures = (secants[1] - secants[0]) / jnp.where(span == 0, jnp.inf, span)
    return Quadratics(values[0], jnp.concatenate([secants[0] - curvatures * nodes[0], curvatures]))
