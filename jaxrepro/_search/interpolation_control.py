"""When a local search interpolates, scans, or returns to random moves.

Interpolation continues until it forecasts no gain. Scans of long moves then look for other local
maxima, and a distant point that is nearly as good is interpolated in turn: a detour. If the
forecasts fail, or the rank proves jagged, random moves take over.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrepro._engine.kernel import Evaluation
from jaxrepro._numerics.linalg import matvec
from jaxrepro._numerics.trees import tree_where

from .interpolation import Forecast, Interpolation, get_axis_mask, start_interpolation
from .local_state import LocalSearch, count_stalled_rounds
from .metric import is_near_limit
from .region import project_to_bounds
from .task import SearchTask


def control_interpolation(
    task: SearchTask,
    before: LocalSearch,
    after: LocalSearch,
    batch: Evaluation,
    forecast: Forecast,
    has_progressed: Array,
    is_jagged: Array,
    axis_resolution: Array,
) -> tuple[LocalSearch, Array]:
    """The search after a round, and whether even a widened scan did not cross the ridge.

    `after` is the search as a round of random moves would leave it.
    """
    config, setup, previous = task.config.interpolation, after.setup, before.interpolation
    state, is_exhausted = _follow_forecast(
        task, after, batch, forecast, has_progressed, axis_resolution
    )
    has_ended = previous.is_active & ~state.is_active
    begins_scan = has_ended & (is_exhausted | state.is_detour)
    keeps_scanning = previous.is_scanning & ~is_jagged
    is_long = jnp.min(task.loss(batch)[-2:]) < after.loss + config.max_ridge_deficit
    widens = keeps_scanning & is_long & (state.scan_reach == 1)
    reach = jnp.where(widens, config.long_ridge_reach, state.scan_reach)
    state = state._replace(is_scanning=begins_scan | keeps_scanning, scan_reach=reach)

    squared_distances = jax.vmap(setup.metric.squared_length)(batch.theta - after.at.theta)
    is_far = squared_distances > config.min_detour_distance**2
    rivals = jnp.where(is_far, task.loss(batch), jnp.inf)
    resumes = has_progressed | (jnp.min(rivals) < after.loss + config.max_detour_deficit)
    centre = jnp.where(has_progressed, after.at.theta, batch.theta[jnp.argmin(rivals)])
    resumed = start_interpolation(config, jnp.asarray(True), centre, ~has_progressed)
    resumed = resumed._replace(is_accurate=state.is_accurate, scan_reach=reach)

    rounds = count_stalled_rounds(task)
    fraction = jnp.where(state.is_accurate, config.scan_fraction_if_accurate, config.scan_fraction)
    stalled = jnp.select(
        [begins_scan & ~state.is_detour, has_progressed, previous.is_active, previous.is_scanning],
        [
            rounds - jnp.maximum((fraction * rounds).astype(int), 1),
            0,
            before.stalled + (has_ended & ~state.is_detour),
            before.stalled + config.rounds_per_scan * ~widens,
        ],
        after.stalled,
    )
    needs_no_scan = setup.stops_early | state.is_accurate & (
        after.deficit > task.config.small_deficit
    )
    needs_no_scan |= setup.is_secondary & (
        after.loss > setup.needed_loss - 2 * task.config.resolution
    )
    is_regular = state.is_scanning & state.is_accurate
    is_irregular = keeps_scanning & is_long & ~widens & (after.deficit < task.config.small_deficit)
    return after._replace(
        is_active=after.is_active & ~(begins_scan & needs_no_scan),
        stalled=stalled,
        extra_rounds=jnp.where(is_regular, before.extra_rounds, after.extra_rounds),
        interpolation=tree_where(keeps_scanning & resumes, resumed, state),
    ), is_irregular


def _follow_forecast(
    task: SearchTask,
    search: LocalSearch,
    batch: Evaluation,
    forecast: Forecast,
    has_progressed: Array,
    axis_resolution: Array,
) -> tuple[Interpolation, Array]:
    """The state after an interpolated round, and whether nothing near the search's point gains."""
    config, setup, state = task.config.interpolation, search.setup, search.interpolation
    # The evaluator may have moved the centre to fit its quantities.
    target = batch.theta[0] + matvec(setup.frame.directions.T, forecast.move)
    target = project_to_bounds(task.domain, setup.frame.box, batch.theta[0], target)

    # The lead, the gain and the shortfall are multiples of the resolution.
    is_extending = task.accepts(search.at)
    lead = setup.side * task.position(target - search.at.theta) / setup.get_deviation(task)
    lead /= axis_resolution
    gain = jnp.where(is_extending, lead, forecast.gain / task.config.resolution)
    shortfall = (task.loss(batch)[0] - search.loss) / task.config.resolution
    is_behind = (gain < 1) & (jnp.where(is_extending, -lead, shortfall) > 2)
    # The directions cannot follow a face of the box that the search has met since its start.
    was_limited, is_limited = (
        is_near_limit(setup.metric, point, setup.frame.box) for point in (setup.origin, target)
    )
    is_blocked = (gain < 1) & jnp.any(is_limited & ~was_limited & ~task.axis)
    is_exhausted = (gain < 1) & ~is_behind & ~is_blocked & forecast.is_smooth(config)

    has_failed, is_detour = ~has_progressed & (state.rounds > 0), state.is_detour & ~has_progressed
    failures = state.failures + has_failed
    continues = state.is_active & forecast.is_smooth(config) & ~is_exhausted & ~is_blocked
    continues &= (failures < config.max_failures) & (state.rounds < config.max_rounds)
    continues &= ~(is_detour & is_behind) & (~is_extending | (forecast.gain < config.max_axis_move))
    length = jnp.max(jnp.abs(state.move) * ~get_axis_mask(task.domain.size, is_extending))
    radius = jnp.where(
        has_failed, config.radius_decay * length, config.radius_growth * state.radius
    )
    is_measured = state.is_active & ~is_detour
    return state._replace(
        is_active=continues,
        centre=jnp.where(is_behind, search.at.theta, target),
        move=forecast.move,
        radius=jnp.clip(radius, config.min_radius, config.max_radius),
        rounds=state.rounds + 1,
        failures=failures,
        is_detour=is_detour,
        is_accurate=jnp.where(is_measured, forecast.error < config.max_error, state.is_accurate),
    ), is_exhausted
