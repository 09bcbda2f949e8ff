"""Repro samples as a study's method."""

import functools
from dataclasses import dataclass

import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxrepro._core.keys import KeyData
from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._core.space import Bounds, Floats
from jaxrepro._engine.kernel import evaluate
from jaxrepro._engine.procedure import Procedure
from jaxrepro._execution.batches import run_batch
from jaxrepro._execution.lanes import get_chunk_size
from jaxrepro._execution.searches import search_releases
from jaxrepro._inference.config import DEFAULT_SEEDS, DepthLike, InferenceConfig
from jaxrepro.models._model import Model

from .protocol import (
    APPLY_METHOD,
    IntervalRequest,
    Method,
    MethodOutput,
    PreparedMethod,
    Request,
    describe_bounds,
)


@dataclass(frozen=True, kw_only=True)
class ReproMethod(Method):
    """Repro samples with options of their own, so that one sweep can compare several.

    Args:
        depth, n_seeds, bounds, effort: As in `confidence_interval`.

    Examples:
        >>> methods = {"default": "repro", "published": repro.ReproMethod(depth="mahalanobis")}
    """

    depth: DepthLike = "targeted"
    n_seeds: int = DEFAULT_SEEDS
    bounds: Bounds | None = None
    effort: int = 1

    name = "repro"
    guaranteed = True

    def _prepare(self, model: Model, request: Request) -> PreparedMethod:
        config = InferenceConfig.from_arguments(
            model, self.depth, self.n_seeds, None, self.bounds, self.effort
        )
        if isinstance(request, IntervalRequest):
            procedure, task = config.prepare_interval(request.parameter, request.confidence_level)
        else:
            procedure, task = config.prepare_test(request.null)
            if request.alpha is not None:
                config.get_min_rank(request.alpha)
        lane_count = config.choose_lane_count(procedure)
        depth_function = getattr(procedure.depth, "function", None)
        targets = [request.parameter] if isinstance(request, IntervalRequest) else request.null
        is_unbounded = functools.partial(config.is_unbounded, targets)

        def run(releases: Floats, key_data: KeyData) -> MethodOutput:
            if task.is_point:
                function = Partial(_rank_at_point, procedure, task.box.lower)
                ranks, status, _ = run_batch(
                    APPLY_METHOD, function, (releases, key_data), lane_count
                )
            else:
                inputs = procedure, task, releases, key_data, lane_count
                results = search_releases(*inputs, is_unbounded)
                if isinstance(request, IntervalRequest):
                    return MethodOutput(results.limits, results.status)
                ranks, status = results.incumbent.best_rank[:, None], results.status
            # In NumPy, as in a single call: XLA's division can differ in the last bit.
            return MethodOutput(rank_to_pvalue(ranks, config.n_seeds), status)

        def probe_depth(releases: Floats, theta: Floats) -> Array:
            assert depth_function is not None
            return depth_function(
                np.resize(releases, (config.n_seeds + 1, releases.shape[1])), theta
            )

        options = {
            "depth": config.depth_name,
            "n_seeds": config.n_seeds,
            "bounds": describe_bounds(model, config.space),
            "effort": config.effort,
        }
        probe = None if depth_function is None else probe_depth
        return PreparedMethod(run, options, get_chunk_size(lane_count), probe, depth_function)


def _rank_at_point(procedure: Procedure, theta: Array, observed: Array, key: Array) -> MethodOutput:
    evaluation = evaluate(procedure.build_problem(observed, key), theta[None])
    return MethodOutput(evaluation.rank[0].astype(float), evaluation.status[0])
