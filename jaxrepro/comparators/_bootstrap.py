"""The parametric bootstrap of a plug-in estimate."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrepro._core.labels import align_vector
from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._core.space import Bounds, Floats
from jaxrepro._core.status import Status
from jaxrepro._engine.simulator import Simulator
from jaxrepro._execution.batches import run_batch
from jaxrepro._methods.protocol import (
    APPLY_METHOD,
    HypothesisRequest,
    MethodOutput,
    PreparedMethod,
    Request,
    describe_bounds,
)
from jaxrepro._search.region import Box, Domain, get_working_box, project_to_bounds
from jaxrepro._tracing.trace import trace_function
from jaxrepro.models import LinearRegression
from jaxrepro.models._model import Model

from ._comparator import CompiledComparator, get_finiteness_status
from ._plug_in import compute_slope_statistic, get_plug_in_estimator, get_zero_slope_estimator
from ._resampling import ResampleSummary, resample, validate_resample_count

INTERVALS = ("percentile", "basic")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Resampler:
    simulator: Simulator
    domain: Domain
    box: Box
    estimator: Callable[[Array], Array]
    n_seeds: int = field(metadata={"static": True})
    work: int = field(metadata={"static": True})

    def estimate(self, release: Array) -> Array:
        """The estimator's value, moved into the parameter space unless it is NaN."""
        box, theta = self.box, self.estimator(release)
        clipped = jnp.clip(theta, box.lower, box.upper)
        return jnp.where(
            jnp.isnan(theta), theta, project_to_bounds(self.domain, box, clipped, clipped)
        )

    def simulate(self, theta: Array, key: Array) -> Array:
        return resample(self.simulator, theta, key, self.n_seeds, self.work)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Percentiles:
    resampler: _Resampler
    summary: ResampleSummary

    def __call__(self, observed: Array, key: Array) -> MethodOutput:
        resampler = self.resampler
        estimate = resampler.estimate(observed)
        releases = resampler.simulate(estimate, key)
        values = self.summary(estimate, jax.vmap(resampler.estimate)(releases))
        is_feasible = resampler.simulator.is_feasible(estimate)
        status = jnp.where(is_feasible, get_finiteness_status(releases), Status.INFEASIBLE.value)
        status = jnp.where(jnp.any(jnp.isnan(estimate)), Status.UNDEFINED.value, status)
        return MethodOutput(values, status, estimate[self.summary.axis])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _SlopeTest:
    """Alabi and Vadhan's test. An undefined statistic always counts in favour of the null."""

    resampler: _Resampler

    def __call__(self, observed: Array, key: Array) -> MethodOutput:
        releases = self.resampler.simulate(self.resampler.estimate(observed), key)
        statistic = compute_slope_statistic(observed)
        rank = jnp.sum(~(jax.vmap(compute_slope_statistic)(releases) < statistic))
        status = jnp.where(jnp.isnan(statistic), Status.OK.value, get_finiteness_status(releases))
        return MethodOutput(rank_to_pvalue(rank, len(releases)), status)


@dataclass(frozen=True, kw_only=True)
class Bootstrap(CompiledComparator):
    """The parametric bootstrap: simulate from an estimate, and re-estimate on each release.

    A test inverts the interval, except that a zero slope in `LinearRegression` gets the F test
    of Alabi and Vadhan unless `estimator` is given.

    Args:
        interval: "percentile", or "basic", which reflects the percentiles about the estimate.
        n_seeds: How many releases are simulated.
        estimator: `estimator(release)`, written in `jax.numpy`, returns `theta`. The default
            computes the parameters from the release as if it had no clamping and no noise, and
            exists for `ClampedNormal`, `Proportion`, `LinearRegression` and `LogisticRegression`.
        bounds: `{name: (low, high)}`, restricting the parameter space.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> repro.comparators.Bootstrap().confidence_interval(model, [1.0, 0.75], "mu").estimate
        1.0
    """

    interval: str = "percentile"
    n_seeds: int = 200
    estimator: Callable[[Array], object] | None = None
    bounds: Bounds | None = None

    name = "bootstrap"

    def _prepare(self, model: Model, request: Request) -> PreparedMethod:
        if self.interval not in INTERVALS:
            raise ValueError(f"interval must be {' or '.join(INTERVALS)}, got {self.interval!r}.")
        traced, space = model._trace(), model._space.restrict(self.bounds, "bounds")
        domain = Domain(model._space.lower, model._space.upper, space.integer)
        n_seeds, work = validate_resample_count("n_seeds", self.n_seeds), traced.release_work
        summary = ResampleSummary.from_request(space, request, reflects=self.interval == "basic")
        create_resampler = functools.partial(
            _Resampler,
            traced.simulator,
            domain,
            get_working_box(domain, Box(space.lower, space.upper)),
        )
        options: dict[str, Any] = {"interval": self.interval, "n_seeds": n_seeds}
        options |= {"estimator": "plug-in", "bounds": describe_bounds(model, space)}
        method_function: _Percentiles | _SlopeTest
        probe = estimator = None
        if self.estimator is not None:
            release = jax.ShapeDtypeStruct((traced.dimension,), float)
            convert_output = functools.partial(_as_theta, space.names)
            estimator = trace_function(
                "estimator", self.estimator, convert_output, release
            ).function
            method_function = _Percentiles(create_resampler(estimator, n_seeds, work), summary)
            options["estimator"] = "user-written"
            probe = functools.partial(_apply_estimator, estimator)
        elif isinstance(model, LinearRegression) and _is_zero_slope(request):
            method_function = _SlopeTest(
                create_resampler(get_zero_slope_estimator(model), n_seeds, work)
            )
            options |= {"interval": None, "estimator": "Alabi-Vadhan"}
        else:
            method_function = _Percentiles(
                create_resampler(get_plug_in_estimator(model), n_seeds, work), summary
            )
        lane_count = traced.choose_lane_count(n_seeds)
        return PreparedMethod(
            lambda *items: run_batch(APPLY_METHOD, method_function, items, lane_count),
            options,
            lane_count,
            probe,
            estimator,
        )


def _is_zero_slope(request: Request) -> bool:
    return isinstance(request, HypothesisRequest) and request.null in (
        {"slope": 0},
        {"slope": (0, 0)},
    )


def _apply_estimator(estimator: Callable[[Array], Array], releases: Floats, _: Floats) -> Array:
    return jax.vmap(estimator)(jnp.asarray(releases))


def _as_theta(names: tuple[str, ...], estimate: object) -> Array:
    estimate = align_vector("estimator's output", estimate, names)
    theta = jnp.atleast_1d(jnp.asarray(estimate, dtype=float))
    if theta.shape != (len(names),):
        raise ValueError(
            f"estimator must return one value for each of {', '.join(names)}; got shape "
            f"{theta.shape}."
        )
    return theta
