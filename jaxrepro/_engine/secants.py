"""The Jacobian of the mean release by secants, for models that do not supply one.

Autodiff is silently zero through an indicator. Secants over about one standard deviation, on
common seeds, work for every model.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.derivatives import floor_scale
from jaxrepro._numerics.linalg import matmul
from jaxrepro._numerics.steps import limit_steps, rescale_steps
from jaxrepro._numerics.trees import get_batch_length, tree_index

from .shapes import Seeds, Theta, Whitening
from .simulator import Simulator

PILOT_SEEDS = 4
MAX_PILOT_ROUNDS = 10


class _Bracket(NamedTuple):
    step: Array
    too_short: Array
    too_long: Array
    has_converged: Array
    rounds: Array


def estimate_secant_jacobians(
    simulator: Simulator, theta: Theta, whitening: Whitening, seeds: Seeds, is_differentiated: bool
) -> tuple[Array, Array, Array]:
    """Two whitened Jacobians, from forward and from backward secants on separate seeds.

    Each column is the change over its parameter's step, and zero where it is not significant.
    Also returns the steps, and the largest relative standard error of a column that is kept.
    """
    step, moves = calibrate_steps(simulator, theta, whitening, seeds, is_differentiated)
    # A side that is too near a bound uses the other side's step.
    moves = jnp.where(jnp.abs(moves) < 0.25 * jnp.abs(moves[::-1]), moves[::-1], moves)
    half = get_batch_length(seeds) // 2
    halves = jax.tree.map(lambda leaf: leaf.reshape(2, half, *leaf.shape[1:]), seeds)

    def estimate_one_side(move: Array, own_seeds: Seeds) -> tuple[Array, Array]:
        points = theta + jnp.concatenate([jnp.zeros_like(move)[None], jnp.diag(move)])
        releases = jax.vmap(simulator.simulate, (0, None))(points, own_seeds)
        changes = jax.vmap(matmul, (None, 0))(whitening, releases[1:] - releases[0])
        mean = jnp.mean(changes, axis=2)
        noise = jnp.sum((changes - mean[..., None]) ** 2, axis=(1, 2)) / half**2
        signal = jnp.sum(mean**2, axis=1)
        significant = signal > 4 * noise
        jacobian = mean * (step / jnp.where(move == 0, jnp.inf, move))[:, None]
        jacobian = jnp.where(significant[:, None], jacobian, 0.0)
        return jacobian.T, jnp.where(significant, noise, 0.0) / jnp.where(significant, signal, 1.0)

    jacobians, variances = jax.vmap(estimate_one_side)(moves, halves)
    return jacobians, step, jnp.sqrt(floor_scale(jnp.max(jnp.mean(variances, axis=0)) / 2))


def _compute_feasible_steps(simulator: Simulator, theta: Theta, step: Array) -> Array:
    """The forward and the backward move of each parameter, kept inside the parameter space."""
    integer = np.array(simulator.integer)
    distance_to_bounds = jnp.stack([simulator.upper - theta, theta - simulator.lower])
    length = jnp.where(
        integer,
        jnp.minimum(jnp.ceil(step), jnp.floor(distance_to_bounds)),
        jnp.minimum(step, 0.9 * distance_to_bounds),
    )
    moves = length * jnp.array([[1.0], [-1.0]])
    allowed = jax.vmap(lambda move: jax.vmap(simulator.is_feasible)(theta + jnp.diag(move)))(moves)
    return jnp.where(allowed, moves, 0.0)


def calibrate_steps(
    simulator: Simulator,
    theta: Theta,
    whitening: Whitening,
    seeds: Seeds,
    is_differentiated: bool = False,
) -> tuple[Array, Array]:
    """Each parameter's step of about one standard deviation, and its feasible signed versions."""
    size, seeds = len(theta), tree_index(seeds, slice(PILOT_SEEDS))

    def limit(steps: Array) -> Array:
        return limit_steps(steps, theta, simulator.upper - simulator.lower, simulator.integer)

    def refine_steps(state: _Bracket) -> _Bracket:
        moves = _compute_feasible_steps(simulator, theta, state.step)
        points = theta + jax.vmap(jnp.diag)(moves).reshape(2 * size, size)
        releases = jax.vmap(simulator.simulate, (0, None))(points, seeds)
        spans = jax.vmap(matmul, (None, 0))(whitening, releases[:size] - releases[size:])
        response = jnp.sqrt(floor_scale(jnp.sum(spans**2, axis=(1, 2)) / PILOT_SEEDS)) / 2
        response = jnp.where(jnp.isfinite(response) & jnp.any(moves != 0, axis=0), response, 30.0)

        too_short = jnp.where(response < 1, state.step, state.too_short)
        too_long = jnp.where(response < 1, state.too_long, state.step)
        step = rescale_steps(state.step, response, 1.0, 100.0)
        is_close = (response > 0.7) & (response < 1.4)
        is_bracketed = (too_short > 0) & (too_long < jnp.inf) & ~is_close
        ends = jnp.where(is_bracketed, jnp.stack([too_short, too_long]), 1.0)
        step = jnp.where(is_bracketed, jnp.sqrt(ends[0] * ends[1]), step)
        step = limit(step)
        has_converged = state.has_converged | is_close | (step == state.step)
        step = jnp.where(state.has_converged, state.step, step)
        return _Bracket(step, too_short, too_long, has_converged, state.rounds + 1)

    first = limit(0.1 * jnp.maximum(jnp.abs(theta), 0.1))
    start = _Bracket(
        first, jnp.zeros(size), jnp.full(size, jnp.inf), jnp.zeros(size, bool), jnp.asarray(0)
    )

    def cond_fn(state: _Bracket) -> Array:
        return ~jnp.all(state.has_converged) & (state.rounds < MAX_PILOT_ROUNDS)

    if is_differentiated:  # reverse mode needs a fixed number of rounds; the steps are the same
        step = lax.fori_loop(0, MAX_PILOT_ROUNDS, lambda _, state: refine_steps(state), start).step
    else:
        step = lax.while_loop(cond_fn, refine_steps, start).step
    return step, _compute_feasible_steps(simulator, theta, step)
