"""Derivatives for any model's `generate`, including a discontinuous one. Values never change."""

from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import Partial
from jaxtyping import Float

from jaxrepro._numerics.derivatives import attach_derivative, straight_through
from jaxrepro._numerics.trees import tree_index
from jaxrepro._tracing.discontinuities import find_discontinuous_inputs
from jaxrepro._tracing.trace import TracedFunction

from .kernel import Problem
from .pool import build_pool
from .secants import calibrate_steps
from .shapes import RandomKey, Release, Seed, Theta
from .targeted import Targeted

type _Generate = Callable[[Theta, Seed], Release]


def make_differentiable(problem: Problem, theta: Theta, through_depth: bool) -> Problem:
    """`problem`, with derivatives near `theta` by its relaxation, by autodiff or by secants.

    Unless `through_depth`, they treat a targeted depth's directions as constant, which is faster.
    """
    if isinstance(problem.depth, Targeted):
        problem = replace(problem, depth=replace(problem.depth, is_differentiated=through_depth))
    simulator, seeds, generate = problem.simulator, problem.seeds, problem.simulator.generate
    if simulator.has_derivatives:
        return problem
    assert isinstance(generate, TracedFunction)
    if simulator.relaxation is not None:
        generate = Partial(_generate_with_relaxation, generate, simulator.relaxation)
    else:
        generate, (in_theta, in_seeds) = _guard_settings(generate, theta, tree_index(seeds, 0))
        seeds = jax.tree.map(_guard_leaf, seeds, in_seeds)
        if in_theta:
            constant, point, constant_seeds = lax.stop_gradient((simulator, theta, seeds))
            whitening = build_pool(constant.simulate(point, constant_seeds)).whitening
            steps = calibrate_steps(constant, point, whitening, constant_seeds)[1]
            bounds = simulator.lower, simulator.upper
            generate = Partial(_generate_with_secants, generate, steps, *bounds)
    simulator = replace(simulator, generate=generate, has_derivatives=True)
    return replace(problem, simulator=simulator, seeds=seeds)


def guard_draw(draw: TracedFunction, key: RandomKey) -> TracedFunction:
    """`draw`, raising an error if it is differentiated in a setting where it is discontinuous."""
    return _guard_settings(draw, key)[0]


def _guard_settings(function: TracedFunction, *arguments: Seed) -> tuple[TracedFunction, list]:
    """The guarded `function`, and for each leaf of `arguments`, whether it is discontinuous."""
    in_function, *in_arguments = find_discontinuous_inputs(
        lambda function, *arguments: function(*arguments), function, *arguments
    )
    settings = jax.tree.map(_guard_leaf, function.settings, in_function.settings)
    return replace(function, settings=settings), in_arguments


def _generate_with_relaxation(
    generate: _Generate, relaxation: _Generate, theta: Theta, seed: Seed
) -> Release:
    generate, point, constant_seed = lax.stop_gradient((generate, theta, seed))
    return straight_through(relaxation(theta, seed), generate(point, constant_seed))


def _generate_with_secants(
    generate: _Generate,
    steps: Float[Array, "2 parameters"],
    lower: Theta,
    upper: Theta,
    theta: Theta,
    seed: Seed,
) -> Release:
    point = lax.stop_gradient(theta)
    ends = jnp.clip(point + steps, lower, upper)
    stencil = jnp.where(jnp.eye(len(theta), dtype=bool), ends[:, None], point)
    constant, constant_seed = lax.stop_gradient((generate, seed))
    forward, backward = jax.vmap(jax.vmap(lambda point: constant(point, constant_seed)))(stencil)
    span = jnp.where(ends[0] == ends[1], jnp.inf, ends[0] - ends[1])
    release = generate(point, seed)
    return straight_through(release + theta / span @ (forward - backward), release)


def _guard_leaf(leaf: Array, is_discontinuous: bool) -> Array:
    return attach_derivative(_raise_not_differentiable, leaf, leaf) if is_discontinuous else leaf


def _raise_not_differentiable(*_: Array) -> Array:
    raise ValueError(
        "A setting that you differentiate reaches a comparison or a rounding, so autodiff would be "
        "silently wrong. Keep that step in generate, not draw, and give Model a smooth "
        "relaxation=; if generate is continuous after all, pass relaxation=generate."
    )
