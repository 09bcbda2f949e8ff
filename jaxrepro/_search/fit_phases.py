"""The first part of a sweep: start the fits, iterate them, and screen their final points."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from jaxrepro._numerics.trees import tree_index, tree_where

from . import starts
from .basins import add_alias_starts, count_basins, measure_alias_scale
from .faults import has_moderate_magnitude, is_near_fit, update_fault
from .least_squares import FitSpec, propose_trials, start_fit, take_best_trial
from .starts import FIT_COUNT, FITS_PER_SIDE, FREE_FIT_COUNT
from .state import Phase, Response, SearchState
from .task import SIDES, update_incumbent


def start_sweep(state: SearchState) -> SearchState:
    dimension = state.fits.fit.residual.shape[1]
    start = functools.partial(start_fit, state.task.domain, dimension)
    specs, is_used = starts.add_face_specs(
        state.task,
        _create_fit_specs(state),
        state.incumbent.found,
        1000 * state.evidence.sweeps + 6,
    )
    return state._replace(
        phase=jnp.asarray(Phase.AWAIT_TRIALS),
        fits=jax.vmap(start)(specs)._replace(is_stationary=~is_used),
        sweep=state.sweep._replace(
            before=state.incumbent,
            fit_iterations=jnp.asarray(0),
            is_waiting=is_used,
            local_search_count=jnp.asarray(0),
            was_truncated=jnp.asarray(False),
        ),
    )


def receive_trials(response: Response, state: SearchState) -> SearchState:
    domain, fits, trials = state.task.domain, state.fits, _split_by_fit(response.trials.unpack())
    current = fits.fit.theta, fits.fit.residual, fits.metric.step, fits.fit.misfit
    is_near = jax.vmap(functools.partial(is_near_fit, domain))(*current, trials.theta)
    is_invalid = trials.undefined & (is_near | has_moderate_magnitude(domain, trials.theta))
    thetas = trials.theta.reshape(-1, domain.size)
    fault = update_fault(state.incumbent.fault, thetas, is_invalid.ravel())
    return state._replace(
        phase=jnp.asarray(Phase.AWAIT_STENCIL),
        incumbent=state.incumbent._replace(fault=fault),
        fits=jax.vmap(functools.partial(take_best_trial, state.task.config.fit))(fits, trials),
    )


def receive_stencil(response: Response, state: SearchState) -> SearchState:
    task, iterations = state.task, state.sweep.fit_iterations + 1
    propose = functools.partial(propose_trials, task.config.fit, task.domain, task.box)
    fits = jax.vmap(propose)(state.fits, _split_by_fit(response.stencil.unpack()))
    extra_iterations = 4 * jnp.minimum(jnp.min(state.evidence.stalled_sweeps), 5)
    has_ended = jnp.all(fits.has_converged(task.config.fit))
    has_ended |= iterations >= 5 + task.domain.size + extra_iterations
    return state._replace(
        phase=jnp.where(has_ended, Phase.END_FITS, Phase.AWAIT_TRIALS),
        sweep=state.sweep._replace(fit_iterations=iterations),
        fits=fits,
    )


def end_fits(state: SearchState) -> SearchState:
    task, evidence, fits, sweep = state.task, state.evidence, state.fits, state.sweep
    reflected = starts.reflect_across_ridge(
        task.domain,
        task.box,
        task.axis,
        evidence.end_tangents,
        (fits.fit.theta, fits.metric, fits.box),
        1000 * evidence.sweeps + 5,
    )
    thetas, boxes = tree_where(sweep.before.found, reflected, (fits.fit.theta, fits.box))
    fits = tree_index(fits, slice(FREE_FIT_COUNT))
    basin_count, is_alone = count_basins(task, fits)
    misfit, theta, step = tree_index(
        (fits.fit.misfit, fits.fit.theta, fits.metric.step), jnp.argmin(fits.fit.misfit)
    )
    return state._replace(
        phase=jnp.asarray(Phase.AWAIT_SCREENING),
        sweep=sweep._replace(
            starts=sweep.starts._replace(theta=thetas),
            boxes=boxes,
            has_fitted_better=misfit < 0.8 * evidence.best_misfit - 1,
        ),
        evidence=evidence._replace(
            best_fit=jnp.where(misfit < evidence.best_misfit, theta, evidence.best_fit),
            best_misfit=jnp.minimum(misfit, evidence.best_misfit),
            best_steps=evidence.best_steps.at[1].set(step),
            has_single_basin=evidence.has_single_basin & is_alone,
            max_basin_count=jnp.maximum(evidence.max_basin_count, basin_count),
            alias_scale=jnp.maximum(evidence.alias_scale, measure_alias_scale(task, fits)),
        ),
    )


def receive_screening(response: Response, state: SearchState) -> SearchState:
    task, evidence = state.task, state.evidence
    points = tree_index(response.points.unpack(), slice(FIT_COUNT))
    incumbent = update_incumbent(task, state.incumbent, points)
    # With nothing usable anywhere, the model is invalid rather than overflowing.
    is_always_invalid = jnp.isinf(incumbent.best_loss) & (evidence.stalled_sweeps[0] >= 2)
    fault = update_fault(incumbent.fault, points.theta, is_always_invalid & points.is_feasible)
    step = state.fits.metric.step[jnp.argmin(task.loss(points))]
    return state._replace(
        phase=jnp.asarray(Phase.START_LOCAL_SEARCHES),
        incumbent=incumbent._replace(fault=fault, evaluations=incumbent.evaluations + FIT_COUNT),
        evidence=evidence._replace(
            best_steps=evidence.best_steps.at[0].set(step),
            first_step=jnp.where(state.incumbent.found, evidence.first_step, task.position(step)),
        ),
        sweep=state.sweep._replace(starts=points),
    )


def _split_by_fit[T](evaluations: T) -> T:
    return jax.tree.map(
        lambda leaf: leaf.reshape(FIT_COUNT, len(leaf) // FIT_COUNT, *leaf.shape[1:]), evaluations
    )


def _create_fit_specs(state: SearchState) -> FitSpec:
    task, incumbent, evidence = state.task, state.incumbent, state.evidence
    stream_index = 1000 * evidence.sweeps
    points = starts.sample_starts(state.observed, task.box, incumbent.best, stream_index)
    alias_scale = jnp.where(evidence.explores_aliases, evidence.alias_scale, 0.0)
    points = add_alias_starts(
        points, evidence.best_fit, evidence.best_misfit, alias_scale, stream_index + 4
    )
    best_points = jnp.stack([incumbent.best, evidence.best_fit])
    global_specs = starts.create_global_specs(
        task.domain, task.box, points, best_points, evidence.best_steps
    )
    # A finished side gives its fits to the other.
    explored = jnp.where(evidence.finished, jnp.array([1, 0]), jnp.array([0, 1]))
    has_stalled = jnp.max(evidence.stalled_sweeps[explored]) > 0
    width = jnp.maximum(task.width(incumbent), 4 * task.position(alias_scale))

    def create_side_specs(side: Array, end: tuple, points: Array, stream_index: Array) -> FitSpec:
        return starts.create_outward_specs(
            task.domain, task.box, task.axis, side, end, width, has_stalled, points, stream_index
        )

    outwards = jax.vmap(create_side_specs)(
        jnp.array(SIDES)[explored],
        tree_index((incumbent.ends, evidence.end_steps, evidence.end_tangents), explored),
        points.reshape(2, FITS_PER_SIDE, *points.shape[1:]),
        stream_index + jnp.array([2, 3]),
    )
    outwards = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), outwards)
    return tree_where(incumbent.found, outwards, global_specs)
