"""The debiased bootstrap of Wang, Chang and Awan (arXiv:2507.10746)."""

import sys
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.keys import KeyData
from jaxrepro._core.space import Bounds, Floats
from jaxrepro._core.status import Status
from jaxrepro._engine.depth import Mahalanobis
from jaxrepro._engine.kernel import Problem
from jaxrepro._engine.simulator import AUXILIARY_STREAM, Simulator
from jaxrepro._execution.batches import run_batch
from jaxrepro._execution.searches import search_releases
from jaxrepro._inference.config import InferenceConfig
from jaxrepro._methods.protocol import (
    APPLY_METHOD,
    MethodOutput,
    PreparedMethod,
    Request,
    describe_bounds,
)
from jaxrepro._numerics.trees import batched_vmap
from jaxrepro._search.config import FitConfig, SearchConfig
from jaxrepro._search.evaluator import Evaluator
from jaxrepro._search.least_squares import GROUP_SIZE, FitSpec
from jaxrepro._search.region import get_working_box
from jaxrepro._search.task import SearchTask
from jaxrepro.models._model import Model

from ._comparator import CompiledComparator, get_finiteness_status
from ._resampling import ResampleSummary, resample, validate_resample_count

# The seeds of the global search, which only supplies a starting point.
_STARTING_SEEDS = 200
_FIT_CONFIG = FitConfig(1e-4, 1e-4, max_stalled_iterations=4, max_whitened_parameters=sys.maxsize)
_MAX_ITERATIONS = 60


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _IndirectBootstrap:
    simulator: Simulator
    task: SearchTask  # with a working box
    summary: ResampleSummary
    n_seeds: int = field(metadata={"static": True})
    n_matched: int = field(metadata={"static": True})
    work: int = field(metadata={"static": True})

    def estimate(
        self, release: Array, key: Array, start: Array, steps: Array
    ) -> tuple[Array, Array, Array]:
        """The indirect estimate (NaN if none), the secant steps there, and if it converged."""
        seeds = self.simulator.draw_seeds(key, AUXILIARY_STREAM, self.n_matched)
        evaluator = Evaluator(Problem(self.simulator, Mahalanobis(), release, seeds, None), seeds)
        spec = FitSpec(jnp.tile(start, (GROUP_SIZE, 1)), steps, self.task.box, jnp.asarray(True))
        state = evaluator.run_fit(self.task, spec, _MAX_ITERATIONS)
        theta = jnp.where(jnp.isinf(state.fit.misfit), jnp.nan, state.fit.theta)
        return theta, state.metric.step, state.has_converged(_FIT_CONFIG)

    def __call__(self, observed: Array, key: Array, start: Array) -> MethodOutput:
        keys = jax.random.split(jax.random.fold_in(key, AUXILIARY_STREAM), self.n_seeds + 1)
        first_steps = 0.01 * jnp.maximum(jnp.abs(start), 1e-6)
        estimate, steps, has_converged = self.estimate(observed, keys[0], start, first_steps)
        releases = resample(self.simulator, estimate, key, self.n_seeds, self.work)
        # A refit that has not converged has diverged, and only its side affects a quantile.
        resampled_estimates = batched_vmap(
            lambda item: self.estimate(item[0], item[1], estimate, steps)[0],
            (releases, keys[1:]),
            self.n_matched * (self.work + 2 * len(start) * self.simulator.work),
        )
        status = jnp.where(
            has_converged, get_finiteness_status(releases), Status.NOT_CONVERGED.value
        )
        return MethodOutput(
            self.summary(estimate, resampled_estimates), status, estimate[self.summary.axis]
        )


def _create_fit_task(task: SearchTask) -> SearchTask:
    box = get_working_box(task.domain, task.box)
    return replace(task, box=box, config=SearchConfig(_FIT_CONFIG))


@dataclass(frozen=True, kw_only=True)
class Debiased(CompiledComparator):
    """The parametric bootstrap of the indirect estimate, for any model.

    The estimate minimises the Mahalanobis distance from the release to simulated ones. The
    interval is the basic (reflected) one, and a test inverts it. Its level holds only in large
    samples, and only for a parameter that the release identifies. The minimisation is local, so
    for a release far from all that the model produces it may stop above the minimum.

    Args:
        n_seeds: How many releases are simulated from the estimate, and re-estimated.
        n_matched: How many simulated releases each estimate is matched to, on fresh seeds.
        bounds: `{name: (low, high)}`, restricting the parameter space.

    Examples:
        >>> methods = ["repro", repro.comparators.Debiased(n_matched=100)]
    """

    n_seeds: int = 200
    n_matched: int = 50
    bounds: Bounds | None = None

    name = "debiased"

    def _prepare(self, model: Model, request: Request) -> PreparedMethod:
        config = InferenceConfig.from_arguments(
            model, "mahalanobis", _STARTING_SEEDS, None, self.bounds
        )
        traced, space = config.traced, model._space.restrict(self.bounds, "bounds")
        n_seeds = validate_resample_count("n_seeds", self.n_seeds)
        n_matched = traced.validate_n_seeds(validate_resample_count("n_matched", self.n_matched))
        if n_matched <= traced.dimension + 1:
            raise ValueError(
                f"n_matched = {n_matched} is too few to estimate the covariance of a release of "
                f"{traced.dimension} numbers: it must be at least {traced.dimension + 2}."
            )
        procedure, task = config.create_procedure(), config.create_task(space, maximize_depth=True)
        summary = ResampleSummary.from_request(space, request, reflects=True)
        work = traced.release_work
        fit_task = _create_fit_task(task)
        bootstrap = _IndirectBootstrap(
            traced.simulator, fit_task, summary, n_seeds, n_matched, work
        )
        search_lanes = config.choose_lane_count(procedure)
        refit_lanes = traced.choose_lane_count(n_seeds * n_matched * len(space.names))

        def run(releases: Floats, key_data: KeyData) -> MethodOutput:
            result = search_releases(procedure, task, releases, key_data, search_lanes)
            output = run_batch(
                APPLY_METHOD, bootstrap, (releases, key_data, result.incumbent.best), refit_lanes
            )
            return output._replace(status=np.where(result.status, result.status, output.status))

        bounds = describe_bounds(model, space)
        options = {"n_seeds": n_seeds, "n_matched": n_matched, "bounds": bounds}
        return PreparedMethod(run, options, search_lanes)
