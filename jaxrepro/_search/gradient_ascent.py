"""Following the surrogate p-value's gradient, at the start of a local search.

With many parameters, a gradient is far more efficient than random moves. An optax optimiser
steps in the local metric while the temperature falls. A line search calls the model from inside
the optimiser, so a whole ascent is part of one evaluation.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._engine.gradients import make_differentiable
from jaxrepro._engine.kernel import Evaluation, Problem
from jaxrepro._engine.surrogate import evaluate_surrogate
from jaxrepro._numerics.derivatives import straight_through
from jaxrepro._numerics.linalg import matvec
from jaxrepro._numerics.trees import tree_where

from .local_state import LocalSearch
from .quantities import resolve_quantities
from .region import project_to_bounds
from .task import SearchTask

_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 0.5, 0.02
# What a unit of log p-value below the level costs, in standard deviations along the axis.
_PENALTY = 2.0


class _AscentState(NamedTuple):
    point: Array  # continuous, even in integer parameters
    distance_moved: Array  # the optimiser's own parameters: coordinates in the frame's basis
    optimizer_state: Any
    best: Evaluation
    steps: Array


def run_gradient_ascent(
    problem: Problem,
    quantities: Callable[[Array], Array] | None,
    optimizer: Any,
    task: SearchTask,
    search: LocalSearch,
    is_enabled: Array,
) -> Array:
    """The best point on the way from `search.at`: the furthest accepted, or else the highest."""
    domain, start, side, frame = task.domain, search.at, search.setup.side, search.setup.frame
    count, steps = domain.parameter_count, task.config.ascent_steps * task.effort
    deviation = jnp.where(task.is_interval, task.position(frame.tangent), 1.0)
    level = jnp.log(rank_to_pvalue(task.min_rank, problem.n_seeds))

    def compute_merit(at: Evaluation) -> Array:
        return jnp.where(task.accepts(at), side * task.position(at.theta), -jnp.inf)

    def compute_loss(
        smooth: Problem, point: Array, temperature: Array, is_extending: Array
    ) -> tuple[Array, Evaluation]:
        rounded = lax.stop_gradient(project_to_bounds(domain, frame.box, point, point))
        resolved = resolve_quantities(quantities, task, rounded, frame.step, frame.box)
        theta = straight_through(point, resolved.theta)
        exact, _, log_pvalue = evaluate_surrogate(smooth, theta[:count], temperature)
        outwards = task.position(theta - start.theta) / deviation
        value = jnp.where(
            is_extending, _PENALTY * jax.nn.relu(level - log_pvalue) - outwards, -log_pvalue
        )
        at = exact._replace(
            theta=theta,
            residual=start.residual,
            is_feasible=exact.is_feasible & resolved.is_feasible,
        )
        return jnp.where(task.maximizes_depth, exact.outlyingness, value), at

    def step(smooth: Problem, state: _AscentState) -> _AscentState:
        temperature_ratio = (_FINAL_TEMPERATURE / _INITIAL_TEMPERATURE) ** (state.steps / steps)
        arguments = _INITIAL_TEMPERATURE * temperature_ratio, task.accepts(state.best)
        (value, at), slope = jax.value_and_grad(compute_loss, 1, has_aux=True)(
            smooth, state.point, *arguments
        )
        merit, best_merit = compute_merit(at), compute_merit(state.best)
        is_higher = (merit == best_merit) & (task.loss(at) < task.loss(state.best))
        best = tree_where((merit > best_merit) | is_higher, at, state.best)
        origin = jnp.where(jnp.array(domain.integer), state.point, at.theta)

        def move_point(update: Array) -> Array:
            point = origin + matvec(frame.basis.T, update)
            return project_to_bounds(domain, frame.box, origin, point, rounds=False)

        slope = jnp.nan_to_num(matvec(frame.basis, slope), posinf=0.0, neginf=0.0)
        update, optimizer_state = optimizer.update(
            slope,
            state.optimizer_state,
            state.distance_moved,
            value=value,
            grad=slope,
            value_fn=lambda x: compute_loss(
                smooth, move_point(x - state.distance_moved), *arguments
            )[0],
        )
        update *= temperature_ratio
        point = jnp.where(at.is_valid, move_point(update), best.theta)
        distance_moved = state.distance_moved + update
        return _AscentState(point, distance_moved, optimizer_state, best, state.steps + 1)

    def continues(state: _AscentState) -> Array:
        is_at_maximum = (
            ~task.is_interval & ~task.maximizes_depth & (state.best.rank == task.n_seeds)
        )
        return (state.steps < steps) & ~is_at_maximum

    def ascend() -> Array:
        smooth = make_differentiable(problem, start.theta[:count], through_depth=False)
        zeros = jnp.zeros_like(start.theta)
        first = _AscentState(start.theta, zeros, optimizer.init(zeros), start, jnp.zeros((), int))
        return lax.while_loop(continues, lambda state: step(smooth, state), first).best.theta

    return lax.cond(is_enabled, ascend, lambda: start.theta)
