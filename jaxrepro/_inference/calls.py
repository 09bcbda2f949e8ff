"""A call for an interval or a test, as the search that it needs and the reading of its result."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, gammaln, xlogy

from jaxrepro._core.keys import KeyLike, get_key_data
from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._core.space import ParameterSpace
from jaxrepro._engine.targeted import Targeted
from jaxrepro._execution.search_programs import SearchJob
from jaxrepro._execution.searches import run_search
from jaxrepro._search.stopping import SearchResult

from .config import InferenceConfig, Null, read_null
from .diagnostics import explain_interval
from .provenance import CallRecord
from .results import ConfidenceInterval, HypothesisTest


class PreparedCall[T](NamedTuple):
    """A validated call. `read_result` may be given only a search whose status is OK."""

    job: SearchJob
    space: ParameterSpace
    read_result: Callable[[SearchResult], T]

    def run(self) -> T:
        return self.read_result(run_search(self.job, self.space))


def prepare_interval_call(
    config: InferenceConfig, parameter: str, confidence_level: float, key: KeyLike
) -> PreparedCall[ConfidenceInterval]:
    config = config.with_targets([parameter])
    procedure, task = config.prepare_interval(parameter, confidence_level)
    space, axis = config.space, int(np.argmax(task.axis))

    def read_interval(result: SearchResult) -> ConfidenceInterval:
        low, high = map(float, result.limits)
        lower_witness, upper_witness = (
            config.parameter_space.label_point(end) if np.isfinite(limit) else None
            for end, limit in zip(result.incumbent.ends, (low, high), strict=True)
        )
        at_bound = bool(low == space.lower[axis]), bool(high == space.upper[axis])
        errors = np.where(at_bound, 0.0, result.standard_errors)
        low_error, high_error = np.where(np.isfinite([low, high]), errors, np.nan).tolist()
        return ConfidenceInterval(
            parameter=space.names[axis],
            low=low,
            high=high,
            is_empty=bool(np.isnan(low)),
            at_bound=at_bound,
            standard_errors=(low_error, high_error),
            witnesses=(lower_witness, upper_witness),
            notes=tuple(explain_interval(config, axis, confidence_level, result)),
            confidence_level=float(confidence_level),
            depth=config.depth_name,
            n_seeds=config.n_seeds,
            key=key,
            assumption=config.model._assumption,
            evaluations=int(result.incumbent.evaluations),
            _call=CallRecord(
                "confidence_interval",
                config,
                key,
                parameter=space.names[axis],
                confidence_level=float(confidence_level),
            ),
        )

    inputs = procedure, replace(task, measures_errors=True), config.release, get_key_data(key)
    job = SearchJob(*inputs, config.is_unbounded([space.names[axis]], config.release))
    return PreparedCall(job, space, read_interval)


def prepare_test_call(
    config: InferenceConfig, null: Null, key: KeyLike
) -> PreparedCall[HypothesisTest]:
    ranges = read_null(config.model, null)
    config = config.with_targets(ranges)

    def read_test(result: SearchResult) -> HypothesisTest:
        pvalue = float(rank_to_pvalue(int(result.incumbent.best_rank), config.n_seeds))
        return HypothesisTest(
            null=ranges,
            pvalue=pvalue,
            standard_error=_estimate_pvalue_error(pvalue, job),
            theta=config.parameter_space.label_point(result.incumbent.best),
            depth=config.depth_name,
            n_seeds=config.n_seeds,
            key=key,
            assumption=config.model._assumption,
            evaluations=int(result.incumbent.evaluations),
            _call=CallRecord("hypothesis_test", config, key, null=ranges),
        )

    inputs = *config.prepare_test(ranges), config.release, get_key_data(key)
    job = SearchJob(*inputs, config.is_unbounded(ranges, config.release))
    return PreparedCall(job, config.space, read_test)


def _estimate_pvalue_error(pvalue: float, job: SearchJob) -> float:
    """The binomial error of the rank, with that of the pool's mean and covariance if normal."""
    depth, variance = job.procedure.depth, pvalue * (1 - pvalue)
    dof = depth.n_targets if isinstance(depth, Targeted) else len(job.observed)
    if pvalue < 1 and not (isinstance(depth, Targeted) and depth.side):
        distance = chdtri(dof, pvalue)  # squared
        log_density = xlogy(dof / 2 - 1, distance / 2) - distance / 2 - gammaln(dof / 2)
        variance += np.exp(2 * log_density) * (distance + distance**2 * (1 - 1 / dof) / 2)
    return float(np.sqrt(variance / job.procedure.n_seeds))
