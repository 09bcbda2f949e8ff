"""Cheap fits of the observed release, on a few seeds and with no depth.

A rank is flat far from the set, but the residual against the simulated releases alone is not.
Each fit runs box-constrained Levenberg-Marquardt on it, and alternates between two evaluations:
of its trials, and of a stencil that gives secants. The functions here act on one fit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._numerics.linalg import matmul, matvec
from jaxrepro._numerics.steps import limit_steps, rescale_steps
from jaxrepro._numerics.trees import tree_index, tree_where

from .config import FitConfig
from .metric import Metric, compute_conjugate_directions, is_near_limit, solve
from .region import Box, Domain, apply_step, project_to_bounds

# Each iteration tries these moves: (relative damping, length, geometric).
_DAMPINGS = np.array([0.0, 0.0, 0.0, 0.0, 0.03, 1.0])
_LENGTHS = np.array([1.0, 0.25, 1.0, 5.0, 1.0, 1.0])
_GEOMETRIC = np.array([False, False, True, True, True, False])
GROUP_SIZE = len(_LENGTHS)
# A quantity that is one step from its function's value counts as this many standard deviations.
_QUANTITY_STIFFNESS = 10.0


class FitEvaluation(NamedTuple):
    """The observed release against a few simulated ones at `theta`."""

    theta: Array
    residual: Array
    whitening: Array  # empty in a stencil that is not whitened
    misfit: Array  # the squared whitened residual; infinite where theta is unusable
    undefined: Array  # NaN at an allowed theta, with no sign of overflow
    quantity_gradients: Array  # one row for each quantity


class FitSpec(NamedTuple):
    """The starting points and the box of one fit.

    The best row of `starts` is used. With `own_metric`, it lowers each point's distance in that
    point's covariance, as the depth does. Otherwise it compares points in the current
    covariance, which solves for the mean and is not attracted to huge variances.
    """

    starts: Array
    step: Array
    box: Box
    own_metric: Array


class FitState(NamedTuple):
    """A fit in progress. `metric` was measured at `theta` or at the point before it."""

    fit: FitEvaluation
    metric: Metric
    box: Box
    own_metric: Array
    trials: Array
    step_scale: Array
    stalled_iterations: Array
    is_stationary: Array  # its secants predict no further gain, so it needs no evaluations

    def has_converged(self, config: FitConfig) -> Array:
        return self.is_stationary | (self.stalled_iterations >= config.max_stalled_iterations)


def create_unusable_evaluation(domain: Domain, dimension: int, whitens: bool) -> FitEvaluation:
    """The placeholder for a point that was not evaluated."""
    whitening = np.zeros((dimension, dimension) if whitens else (0, 0))
    gradients = np.zeros((domain.quantity_count, domain.size))
    return FitEvaluation._make(
        [np.zeros(domain.size), np.zeros(dimension), whitening, np.inf, np.False_, gradients]
    )


def start_fit(domain: Domain, dimension: int, spec: FitSpec) -> FitState:
    fit = create_unusable_evaluation(domain, dimension, True)._replace(theta=spec.starts[0])
    metric = Metric(spec.step, jnp.zeros((domain.size, dimension)), fit.whitening)
    counters = jnp.ones(()), jnp.zeros((), int), jnp.asarray(False)
    return FitState(fit, metric, spec.box, spec.own_metric, spec.starts, *counters)


def take_best_trial(config: FitConfig, state: FitState, trials: FitEvaluation) -> FitState:
    fit = state.fit
    is_uninitialized = jnp.isinf(fit.misfit)
    own_metric = state.own_metric & (len(fit.theta) <= config.max_whitened_parameters)
    misfits = jnp.sum(_whiten_residuals(fit, trials, own_metric | is_uninitialized) ** 2, axis=1)
    misfits = jnp.where(jnp.isfinite(trials.misfit + misfits), misfits, jnp.inf)
    best = jnp.argmin(misfits)
    is_better = misfits[best] < fit.misfit
    has_progressed = is_uninitialized | (fit.misfit - misfits[best] > _get_tolerance(config, fit))
    return state._replace(
        fit=tree_where(is_better, tree_index(trials, best), fit),
        step_scale=jnp.where(
            is_better, jnp.minimum(2 * state.step_scale, 1.0), state.step_scale / 8
        ),
        stalled_iterations=jnp.where(has_progressed & is_better, 0, state.stalled_iterations + 1),
    )


def create_stencil(domain: Domain, box: Box, state: FitState) -> Array:
    """One step up each coordinate, and then one step down each."""
    theta, moves = state.fit.theta, jnp.diag(state.metric.step)
    return project_to_bounds(domain, box, theta, theta + jnp.concatenate([moves, -moves]))


def propose_trials(
    config: FitConfig, domain: Domain, box: Box, state: FitState, stencil: FitEvaluation
) -> FitState:
    """Measure the metric from the stencil, rescale the steps, and propose the next trials."""
    fit, own_box = state.fit, state.box
    metric, has_responded = _measure_metric(domain, box, state, stencil)
    growth = jnp.maximum(metric.step / state.metric.step, state.metric.step / metric.step)

    descent, curvature = metric.descent(fit.residual), metric.curvature
    at_upper = own_box.upper - fit.theta < fit.theta - own_box.lower
    blocked = is_near_limit(metric, fit.theta, own_box) & (at_upper == (descent > 0))
    free = ~blocked & (own_box.upper > own_box.lower)

    def propose_trial(damping: Array, length: Array, geometric: Array) -> tuple[Array, Array]:
        # Rounding an integer spoils a joint move, so the damped trials hold integers still.
        moving = free & ~(np.array(domain.integer) & (damping > 0))
        ridge = (1e-11 + damping) * jnp.diagonal(curvature)
        move = solve(compute_conjugate_directions(curvature, ridge, moving), descent)
        scaled_move = move * metric.step * length * state.step_scale
        point = apply_step(domain, fit.theta, metric.step, scaled_move, geometric)
        return project_to_bounds(domain, own_box, fit.theta, point), jnp.sum(move * descent)

    trials, gains = jax.vmap(propose_trial)(*map(jnp.asarray, (_DAMPINGS, _LENGTHS, _GEOMETRIC)))
    was_rescaled = jnp.any(has_responded & (growth > 10))
    proposed = state._replace(
        metric=metric,
        trials=trials,
        stalled_iterations=jnp.where(
            was_rescaled, jnp.minimum(state.stalled_iterations, 1), state.stalled_iterations
        ),
        is_stationary=(gains[0] < _get_tolerance(config, fit))
        & jnp.all(growth < 4)
        & jnp.isfinite(fit.misfit),
    )
    return jax.tree.map(
        lambda old, new: old if old is new else jnp.where(state.is_stationary, old, new),
        state,
        proposed,
    )


def _get_tolerance(config: FitConfig, fit: FitEvaluation) -> Array:
    return config.relative_tolerance * fit.misfit + config.absolute_tolerance


def _whiten_residuals(centre: FitEvaluation, others: FitEvaluation, own_metric: Array) -> Array:
    """Each of `others`' whitened residuals, in the covariance that the fit uses."""
    if not others.whitening.size:
        return matmul(others.residual, centre.whitening.T)
    whitening = jnp.where(own_metric, others.whitening, centre.whitening)
    return jax.vmap(matvec)(whitening, others.residual)


def _measure_metric(
    domain: Domain, box: Box, state: FitState, stencil: FitEvaluation
) -> tuple[Metric, Array]:
    """The metric with rescaled steps, and whether the release responded to each coordinate."""
    fit, step, size = state.fit, state.metric.step, domain.size
    residual, usable = matvec(fit.whitening, fit.residual), jnp.isfinite(stencil.misfit)
    changes = residual - _whiten_residuals(fit, stencil, state.own_metric)
    changes = jnp.where(usable[:, None], changes, 0.0).reshape(2, size, -1)
    usable = usable.reshape(2, size)
    offsets = jnp.diagonal(stencil.theta.reshape(2, size, size), axis1=1, axis2=2) - fit.theta
    span = jnp.sum(jnp.where(usable, jnp.abs(offsets), 0.0), axis=0)
    gradient = (changes[0] - changes[1]) / jnp.where(span > 0, span, jnp.inf)[:, None]

    # A step should move the release by one standard deviation, or more while the fit is poor.
    response = jnp.sqrt(jnp.max(jnp.sum(changes**2, axis=2), axis=0))
    target = jnp.maximum(0.7, 0.03 * jnp.sqrt(fit.misfit))
    new_step = jnp.maximum(rescale_steps(step, response, target, 1e3), 1e-4 * step)
    new_step = jnp.where(response > 0, new_step, 8 * step)
    new_step = jnp.where(jnp.all(usable, axis=0), new_step, jnp.minimum(new_step, step / 2))
    new_step = limit_steps(new_step, fit.theta, box.upper - box.lower, domain.integer)
    new_step = jnp.where(jnp.isfinite(new_step) & (box.upper > box.lower), new_step, step)
    metric = Metric(new_step, jnp.nan_to_num(gradient * new_step[:, None]), fit.whitening)
    if domain.quantity_count:
        metric = _couple_quantities(
            metric, fit.theta, fit.quantity_gradients * (box.upper > box.lower)
        )
    return metric, response > 0


def _couple_quantities(metric: Metric, theta: Array, gradients: Array) -> Metric:
    """Give each quantity a step, and a stiff residual that keeps it at its function's value.

    Those residuals are the last coordinates of the release, which the evaluator pads with zeros.
    """
    count, size = gradients.shape
    changes = gradients * metric.step
    steps = jnp.linalg.norm(changes, axis=1)
    # On a plateau any change counts, so that fits start just beyond its edge.
    steps = jnp.where(steps == 0, 1e-9 * jnp.abs(theta[-count:]) + 1e-30, steps)
    steps = jnp.where(steps < jnp.inf, steps, metric.step[-count:])
    slopes = np.eye(size)[-count:] - jnp.nan_to_num(changes / steps[:, None], posinf=0, neginf=0)
    return metric._replace(
        step=metric.step.at[-count:].set(steps),
        slopes=metric.slopes.at[:, -count:].set(_QUANTITY_STIFFNESS * slopes.T),
    )
