"""The minimiser of a penalised logistic loss with an intercept and one feature in [-1, 1]."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.derivatives import attach_derivative, floor_scale

_MAX_STEPS, _MAX_COARSE_STEPS = 500, 10
_COARSE_NODE_COUNT = 12


class _NewtonState(NamedTuple):
    point: Array  # where the loss is evaluated next
    accepted: Array  # the last point known to lower the loss
    safe_fraction: Array  # the fraction of the step from `accepted` that is sure to lower it
    length: Array  # of the last Newton step, as the most that it moves any record's logit
    step_count: Array


def compute_loss_derivatives(
    w: Array, x: Array, weights: Any, ridge: Array
) -> tuple[Array, tuple[Array, ...]]:
    """The gradient and Hessian entries of `sum(weights softplus(w0 + w1 x)) + ridge |w|^2 / 2`."""
    fitted = 1 / (1 + jnp.exp(-w[0] - w[1] * x))
    mass = weights * fitted
    curvature = mass * (1 - fitted)
    cross_terms = curvature * x
    g0, g1, h00, h01, h11 = map(jnp.sum, (mass, mass * x, curvature, cross_terms, cross_terms * x))
    return jnp.stack([g0 + ridge * w[0], g1 + ridge * w[1]]), (h00 + ridge, h01, h11 + ridge)


def solve_hessian(hessian: tuple[Array, ...], rhs: Array, ridge: Array) -> Array:
    h00, h01, h11 = hessian
    # The floor is exact, and guards against cancellation when every x is the same.
    determinant = jnp.maximum(h00 * h11 - h01**2, ridge * (h00 + h11 - ridge))
    return jnp.stack([h11 * rhs[0] - h01 * rhs[1], h00 * rhs[1] - h01 * rhs[0]]) / determinant


def fit_records(x: Array, weights: Array, target: Array, ridge: Array) -> tuple[Array, Array]:
    """`minimise_loss` for many records, whose `weights` are 1 but may have derivatives.

    Padding has both its weight and its `x` equal to 0.
    """
    # A few weighted points with the records' power sums give a start from which one pass over
    # the records is usually enough. Weights can be negative, so that fit may fail.
    fixed_x, fixed_target, fixed_ridge = lax.stop_gradient((x, target, ridge))
    nodes = np.polynomial.chebyshev.chebpts1(_COARSE_NODE_COUNT)
    sums = lax.optimization_barrier([jnp.sum(fixed_x**power) for power in range(1, len(nodes))])
    powers = jnp.stack([jnp.sum(lax.stop_gradient(weights)), *sums])
    node_weights = jnp.matmul(
        powers, np.linalg.inv(np.vander(nodes, increasing=True)), precision="highest"
    )
    coarse_fit, converged = _run_newton(
        jnp.zeros(2), nodes, node_weights, fixed_target, fixed_ridge, 3e-2, _MAX_COARSE_STEPS
    )
    return minimise_loss(jnp.where(converged, coarse_fit, 0.0), x, weights, target, ridge, 4e-3)


def minimise_loss(
    start: Array, x: Array, weights: Any, target: Array, ridge: Array, tolerance: float
) -> tuple[Array, Array]:
    """Solve `gradient = target` by Newton's method; also return whether it converged.

    It stops after a step that moves no logit by more than `tolerance`. The loss's third
    derivative is at most its second, so the error is then of the order of `tolerance^2`.
    """

    fit, converged = _run_newton(*lax.stop_gradient((start, x, weights, target, ridge)), tolerance)
    return attach_derivative(_compute_newton_step, fit, x, weights, target, ridge), converged


def _compute_newton_step(fit: Array, x: Array, weights: Any, target: Array, ridge: Array) -> Array:
    """At the solution, its derivatives are those of the solution."""
    gradient, hessian = compute_loss_derivatives(fit, x, weights, ridge)
    return solve_hessian(lax.stop_gradient(hessian), target - gradient, lax.stop_gradient(ridge))


def _run_newton(
    start: Array,
    x: Any,
    weights: Any,
    target: Array,
    ridge: Array,
    tolerance: float,
    max_steps: int = _MAX_STEPS,
) -> tuple[Array, Array]:
    def body_fn(state: _NewtonState) -> _NewtonState:
        gradient, hessian = compute_loss_derivatives(state.point, x, weights, ridge)
        residual = gradient - target
        step = -solve_hessian(hessian, residual, ridge)
        length = jnp.sum(jnp.abs(step))
        # By convexity a step has lowered the loss if the slope along it is still not positive.
        # Otherwise it is halved, down to the fraction that the bound on the third derivative
        # guarantees. A step shorter than 1 always lowers the loss.
        displacement = state.point - state.accepted
        overshot = (jnp.sum(residual * displacement) > 0) & (state.safe_fraction < 0.69)
        backtracked = _NewtonState(
            state.accepted + jnp.maximum(0.5, state.safe_fraction) * displacement,
            state.accepted,
            state.safe_fraction / jnp.maximum(0.5, state.safe_fraction),
            state.length,
            state.step_count + 1,
        )
        safe_fraction = jnp.log1p(length) / floor_scale(length)
        advanced = _NewtonState(
            state.point + step, state.point, safe_fraction, length, state.step_count + 1
        )
        return _NewtonState(
            *(jnp.where(overshot, a, b) for a, b in zip(backtracked, advanced, strict=True))
        )

    def cond_fn(state: _NewtonState) -> Array:
        return (state.length > tolerance) & (state.step_count < max_steps)

    initial = _NewtonState(start, start, jnp.ones(()), jnp.full((), jnp.inf), jnp.zeros((), int))
    final = lax.while_loop(cond_fn, body_fn, initial)
    return final.point, final.length <= tolerance
