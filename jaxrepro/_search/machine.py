"""The search's two operations: `request_candidates`, and `advance` by their evaluations."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.packing import Layout

from . import fit_phases, local_phases, standard_errors
from .least_squares import create_stencil
from .region import MAX_MAGNITUDE, Box
from .starts import FIT_COUNT
from .state import Candidates, Phase, Request, Response, SearchState
from .stopping import compute_result, conclude_sweep, has_ended


def request_candidates(state: SearchState) -> Request:
    task, fits, searches = state.task, state.fits, state.local_searches
    box, domain = task.box, task.domain

    def flatten(thetas: Array, steps: Array, box: Box, is_live: Array) -> Candidates:
        steps, lower, upper = (
            jnp.broadcast_to(each, thetas.shape).reshape(-1, domain.size) for each in (steps, *box)
        )
        is_live = jnp.broadcast_to(is_live, thetas.shape[:2]).ravel()
        return Candidates(thetas.reshape(-1, domain.size), steps, Box(lower, upper), is_live)

    is_live, steps = ~fits.is_stationary[:, None], fits.metric.step[:, None]
    own_boxes = Box(*(limit[:, None] for limit in fits.box))
    trials = flatten(fits.trials, steps, own_boxes, is_live & (state.phase == Phase.AWAIT_TRIALS))
    is_live &= jnp.tile((box.lower < box.upper) & ~domain.is_quantity, 2)
    stencil = flatten(
        jax.vmap(functools.partial(create_stencil, domain, box))(fits),
        steps,
        Box(-MAX_MAGNITUDE, MAX_MAGNITUDE),
        is_live & (state.phase == Phase.AWAIT_STENCIL),
    )

    is_live = searches.is_active[:, None] & (state.phase == Phase.AWAIT_ROUND)
    is_live |= state.phase == Phase.AWAIT_ERROR_POINTS
    points = flatten(state.proposals.thetas, searches.setup.frame.step[:, None], box, is_live)
    row = np.arange(len(points.thetas))
    is_screened = (row < FIT_COUNT) & (state.phase == Phase.AWAIT_SCREENING)
    thetas, steps = (
        jnp.where(is_screened[:, None], starts[row % FIT_COUNT], proposed)
        for starts, proposed in zip(
            (state.sweep.starts.theta, fits.metric.step), points[:2], strict=True
        )
    )
    # A move's position on the axis is part of its design, so a quantity there keeps its value.
    box = Box(*(jnp.where(task.axis, thetas, limit) for limit in box))
    return Request(trials, stencil, Candidates(thetas, steps, box, points.is_live | is_screened))


def advance(layout: Layout[SearchState], state: Array, response: Response) -> Array:
    """The packed state after `response`, once it needs more evaluations or has finished."""
    awaited = state[0]
    for phase, receive in [
        (Phase.AWAIT_TRIALS, fit_phases.receive_trials),
        (Phase.AWAIT_STENCIL, fit_phases.receive_stencil),
        (Phase.AWAIT_SCREENING, fit_phases.receive_screening),
        (Phase.AWAIT_ROUND, local_phases.receive_round),
        (Phase.AWAIT_ERROR_POINTS, standard_errors.receive_error_points),
    ]:
        state = _apply_if(layout, awaited == phase, functools.partial(receive, response), state)
    # In this order one pass suffices, so vectorised searches need no loop.
    for phase, transition in [
        (Phase.END_FITS, fit_phases.end_fits),
        (Phase.START_LOCAL_SEARCHES, local_phases.start_local_searches),
        (Phase.PROPOSE_ROUND, local_phases.propose_rounds),
        (Phase.END_SWEEP, _end_sweep),
        (Phase.PROPOSE_ERROR_POINTS, standard_errors.propose_error_points),
        (Phase.START_SWEEP, fit_phases.start_sweep),
    ]:
        state = _apply_if(layout, state[0] == phase, transition, state)
    return state


def _apply_if(
    layout: Layout[SearchState],
    condition: Array,
    function: Callable[[SearchState], SearchState],
    state: Array,
) -> Array:
    return lax.cond(condition, lambda state: layout.update(state, function), lambda x: x, state)


def _end_sweep(state: SearchState) -> SearchState:
    task, incumbent, sweep = state.task, state.incumbent, state.sweep
    evidence = conclude_sweep(
        task,
        state.observed,
        sweep.before,
        incumbent,
        state.evidence,
        sweep.has_fitted_better,
        sweep.was_truncated,
    )
    measures_errors = task.measures_errors & incumbent.found
    last_phase = jnp.where(measures_errors, Phase.PROPOSE_ERROR_POINTS, Phase.FINISHED)
    return state._replace(
        phase=jnp.where(has_ended(task, incumbent, evidence), last_phase, Phase.START_SWEEP),
        evidence=evidence,
        result=compute_result(task, state.observed, state.bounds, incumbent, evidence),
    )
