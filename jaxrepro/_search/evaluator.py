"""Answering a search's requests. No other part of the search calls the model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._engine.kernel import (
    Evaluation,
    Problem,
    compute_rank,
    estimate_evaluation_work,
    score_pool,
)
from jaxrepro._engine.pool import compute_misfit
from jaxrepro._engine.procedure import Procedure
from jaxrepro._engine.shapes import RandomKey, Release, Seeds
from jaxrepro._numerics.packing import Packed, get_layout, pack_on_host
from jaxrepro._numerics.trees import get_batch_length, map_selected, tree_index

from .config import SearchConfig
from .forecasts import compute_forecast
from .gradient_ascent import run_gradient_ascent
from .interpolation import Forecast, create_unusable_forecast
from .least_squares import (
    GROUP_SIZE,
    FitEvaluation,
    FitSpec,
    FitState,
    create_stencil,
    create_unusable_evaluation,
    propose_trials,
    start_fit,
    take_best_trial,
)
from .machine import request_candidates
from .quantities import resolve_quantities
from .state import Candidates, Phase, Response, SearchState, create_unusable_point
from .task import SearchTask


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Evaluator:
    """A problem, with the first few of its seeds for the least-squares fits."""

    problem: Problem
    fit_seeds: Seeds
    quantities: Callable[[Array], Array] | None = None
    optimizer: Any = field(default=None, metadata={"static": True})

    @classmethod
    def from_procedure(
        cls, config: SearchConfig, procedure: Procedure, observed: Release, key: RandomKey
    ) -> Evaluator:
        problem = procedure.build_problem(observed, key)
        count = max(config.min_fit_seeds, config.fit_seeds_per_coordinate * len(observed))
        fit_seeds = tree_index(problem.seeds, slice(count))
        return cls(problem, fit_seeds, procedure.quantities, procedure.optimizer)

    def respond(self, state: SearchState) -> Response:
        """Evaluate the live candidates of `state`."""
        task, problem = state.task, self.problem
        trials, stencil, points = request_candidates(state)
        dimension, size = len(problem.observed) + task.domain.quantity_count, task.domain.size
        fit_work = get_batch_length(self.fit_seeds) * (problem.simulator.work + 4 * dimension)

        def evaluate_fits(candidates: Candidates, whitens: bool) -> Packed[FitEvaluation]:
            function = functools.partial(self._evaluate_fit, task, whitens)
            placeholder = create_unusable_evaluation(task.domain, dimension, whitens)
            return _map_live(function, candidates, placeholder, fit_work, 2 * GROUP_SIZE)

        if size <= task.config.fit.max_whitened_parameters:  # one copy of the model serves both
            both = evaluate_fits(jax.tree.map(lambda *x: jnp.concatenate(x), trials, stencil), True)
            fits = [Packed(x, both.layout) for x in jnp.split(both.rows, [len(trials.thetas)])]
        else:
            fits = [evaluate_fits(trials, True), evaluate_fits(stencil, False)]
        if self.optimizer is not None:
            points = self._add_ascents(state, points)
        work = estimate_evaluation_work(
            problem.simulator, problem.depth, problem.n_seeds, dimension
        )
        score_count = (problem.n_seeds + 1) * self._interpolates(task)
        evaluations = _map_live(
            functools.partial(self._evaluate_exactly, task),
            points,
            (placeholder := create_unusable_point(size, dimension), np.zeros(score_count)),
            work,
            len(points.thetas) // 2,
        )
        layout = get_layout(placeholder)
        exact = Packed(evaluations.rows[:, : layout.size], layout)
        return Response(fits[0], fits[1], exact, self._compute_forecasts(state, evaluations))

    def run_fit(self, task: SearchTask, spec: FitSpec, max_iterations: int) -> FitState:
        """Run one least-squares fit to convergence, inside the caller's program."""
        config, domain = task.config.fit, task.domain

        def evaluate(thetas: Array) -> FitEvaluation:
            return jax.vmap(
                lambda theta: self._evaluate_fit(
                    task, True, Candidates(theta, theta, task.box, True)
                )
            )(thetas)

        def iterate(carry: tuple[FitState, Array]) -> tuple[FitState, Array]:
            state = take_best_trial(config, carry[0], evaluate(carry[0].trials))
            stencil = evaluate(create_stencil(domain, task.box, state))
            return propose_trials(config, domain, task.box, state, stencil), carry[1] + 1

        return lax.while_loop(
            lambda carry: ~carry[0].has_converged(config) & (carry[1] < max_iterations),
            iterate,
            (start_fit(domain, len(self.problem.observed), spec), jnp.asarray(0)),
        )[0]

    def _evaluate_fit(
        self, task: SearchTask, whitens: bool, candidate: Candidates
    ) -> FitEvaluation:
        """The coarse evaluation of one candidate."""
        simulator, count = self.problem.simulator, task.domain.quantity_count
        point = resolve_quantities(self.quantities, task, *candidate[:3])
        parameters = point.theta[: task.domain.parameter_count]
        releases = simulator.simulate(parameters, self.fit_seeds)
        residual, whitening, misfit = compute_misfit(self.problem.observed, releases)
        is_allowed = simulator.is_feasible(parameters)
        is_undefined = jnp.isnan(jnp.sum(residual)) & ~jnp.any(jnp.isinf(releases)) & is_allowed
        misfit = misfit if whitens else jnp.sum(residual**2)
        return FitEvaluation(
            jnp.where(jnp.isnan(point.theta), candidate.thetas, point.theta),
            jnp.pad(residual, (0, count)),
            jnp.pad(whitening, (0, count)) if whitens else jnp.zeros((0, 0)),
            jnp.where(is_allowed & point.is_in_range & jnp.isfinite(misfit), misfit, jnp.inf),
            is_undefined,
            point.gradients,
        )

    def _interpolates(self, task: SearchTask) -> bool:
        return task.may_interpolate and self.optimizer is None

    def _compute_forecasts(
        self, state: SearchState, evaluations: Packed[tuple[Evaluation, Array]]
    ) -> Packed[Forecast]:
        task, searches = state.task, state.local_searches
        placeholder = create_unusable_forecast(task.domain.size)
        layout, default = get_layout(placeholder), pack_on_host(placeholder)
        if not self._interpolates(task):
            return Packed(jnp.stack([default] * 2), layout)

        def forecast_side(side: Array) -> Array:
            count = len(evaluations.rows) // 2
            rows = lax.dynamic_slice_in_dim(evaluations.rows, side * count, count)
            search, moves = tree_index((searches, state.proposals), side)
            inputs = state.incumbent.best_rank, search, moves, *evaluations.layout.unpack(rows)
            return layout.pack(compute_forecast(task, *inputs))

        is_live = searches.is_active & searches.interpolation.is_active
        is_live &= state.phase == Phase.AWAIT_ROUND
        rows = lax.map(
            lambda side: lax.cond(is_live[side], forecast_side, lambda _: default, side),
            jnp.arange(2),
        )
        return Packed(rows, layout)

    def _evaluate_exactly(
        self, task: SearchTask, candidate: Candidates
    ) -> tuple[Evaluation, Array]:
        """The exact evaluation of one candidate, and its pool's scores if they are needed."""
        point = resolve_quantities(self.quantities, task, *candidate[:3])
        parameters = point.theta[: task.domain.parameter_count]
        pool, scores = score_pool(self.problem, parameters)
        evaluation = compute_rank(self.problem, parameters, pool, scores)
        evaluation = evaluation._replace(
            residual=jnp.pad(evaluation.residual, (0, task.domain.quantity_count)),
            is_feasible=evaluation.is_feasible & point.is_feasible,
        )
        # An undefined quantity is a fault only at an accepted point.
        is_replaced = jnp.isnan(point.theta) & ~task.accepts(evaluation)
        theta = jnp.where(is_replaced, candidate.thetas, point.theta)
        return evaluation._replace(theta=theta), scores if self._interpolates(task) else scores[:0]

    def _add_ascents(self, state: SearchState, points: Candidates) -> Candidates:
        """Replace the first candidate of each new local search by its gradient ascent's best."""
        task, searches = state.task, state.local_searches
        is_new = searches.is_active & (searches.rounds == 0) & (state.phase == Phase.AWAIT_ROUND)
        ascend = functools.partial(
            run_gradient_ascent, self.problem, self.quantities, self.optimizer, task
        )
        ascents = lax.map(lambda item: ascend(*item), (searches, is_new))
        rows = slice(None, None, len(points.thetas) // 2)
        thetas = points.thetas.at[rows].set(
            jnp.where(is_new[:, None], ascents, points.thetas[rows])
        )
        box = jax.tree.map(lambda limit: jnp.where(task.axis, thetas, limit), points.box)
        return points._replace(thetas=thetas, box=box)


def _map_live[T](
    function: Callable[[Candidates], T],
    candidates: Candidates,
    placeholder: Any,
    work: int,
    tile_size: int,
) -> Packed[T]:
    layout = get_layout(placeholder)
    rows = map_selected(
        lambda candidate: layout.pack(function(candidate)),
        candidates,
        candidates.is_live,
        pack_on_host(placeholder),
        work,
        tile_size,
    )
    return Packed(rows, layout)
