"""Every public function on small and large inputs: cold time, warm time and peak memory.

Each case runs in a process of its own. Where a baseline would take minutes, it does a fraction of
the work and its time is scaled up.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.optimize import approx_fprime, minimize

import jaxrepro as repro
from jaxrepro import comparators, synthetic
from tests.support import baselines
from tests.support import synthetic_oracles as oracles

from .measure import Row, get_peak_memory_gib, run_in_subprocess, time_call
from .workloads import (
    Workload,
    create_count_workload,
    create_linear_workload,
    create_logistic_workload,
    create_network_workload,
    create_normal_workload,
    create_poisson_workload,
)

_SECONDS_PER_CASE, _MAX_REPEATS = 4.0, 30


class BenchmarkCase(NamedTuple):
    """Both take a key. The baseline's time is multiplied by `baseline_factor`."""

    run_library: Callable[[int], object]
    baseline: Callable[[int], object] | None = None
    baseline_factor: float = 1


def _simulate_release(workload: Workload, key: int) -> np.ndarray:
    return workload.create_simulator(np.random.default_rng([1, key]), 1)(workload.theta)[0]


def _get_baseline_depth(name: str) -> Callable[[np.ndarray], np.ndarray]:
    """The NumPy form of a depth. The published counterpart of "targeted" is Mahalanobis."""
    return getattr(baselines, f"compute_{'mahalanobis' if name == 'targeted' else name}_depth")


def _get_first_coordinate(pool: Any, theta: Any = None) -> Any:
    return pool[:, 0]


def _create_pvalues_case(
    workload: Workload, seeds: int, points: int, timed_points: int, depth: Any = "targeted"
) -> BenchmarkCase:
    observed, size = _simulate_release(workload, 0), len(workload.truth)
    thetas = workload.theta * np.random.default_rng(0).uniform(0.9, 1.1, (points, size))
    options = {"parameter": workload.parameter, "n_seeds": seeds, "depth": depth}
    compute_depth = depth if callable(depth) else _get_baseline_depth(depth)
    problems: list[baselines.Problem] = []

    def run_baseline(key: int) -> object:
        # Seeds are drawn once, by the untimed first call, unless it does all the work.
        if not problems or timed_points == points:
            problems[:] = [workload.create_baseline(observed, seeds, key, depth=compute_depth)]
        return problems[0].compute_ranks(thetas[:timed_points])

    run_library = partial(repro.pvalues, workload.model, observed, thetas, **options)
    return BenchmarkCase(lambda key: run_library(key=key), run_baseline, points / timed_points)


def _create_set_case(side: int | None) -> BenchmarkCase:
    workload = create_normal_workload(100)
    grid = side and dict.fromkeys(workload.truth, np.linspace(0.5, 1.5, side))
    run_library = partial(repro.confidence_set, workload.model, [1, 0.75], grid, n_seeds=200)
    return _create_pvalues_case(workload, 200, (side or 101) ** 2, 500)._replace(
        run_library=lambda key: run_library(key=key)
    )


def _create_search_case(
    kind: str, workload: Workload, seeds: int, depth: str = "targeted"
) -> BenchmarkCase:
    releases = [_simulate_release(workload, key) for key in range(_MAX_REPEATS + 1)]
    compute_depth, null = _get_baseline_depth(depth), workload.null
    function, *arguments = {
        "interval": (repro.confidence_interval, workload.parameter),
        "test": (repro.hypothesis_test, {workload.parameter: null}),
        "estimate": (repro.estimate,),
    }[kind]

    def run_library(key: int) -> object:
        return function(
            workload.model, releases[key], *arguments, n_seeds=seeds, depth=depth, key=key
        )

    def run_baseline(key: int) -> object:
        problem = workload.create_baseline(releases[key], seeds, key, depth=compute_depth)
        if kind == "estimate":
            return minimize(
                lambda t: -problem.compute_depths(t)[0], workload.theta, bounds=problem.box
            )
        if kind == "test":
            return problem.maximize(0, null, null, workload.theta, seeds)
        return problem.find_interval(0, workload.theta, seeds)

    return BenchmarkCase(run_library, run_baseline)


def _create_study_case(function: Any, replications: int, cells: int = 1) -> BenchmarkCase:
    workload, is_coverage = create_normal_workload(300), "coverage" in function.__name__
    truth = workload.truth | ({"mu": np.linspace(0.9, 1.1, cells)} if cells > 1 else {})
    arguments = workload.parameter if is_coverage else {workload.parameter: workload.null}
    run_library = partial(
        function, workload.model, truth, arguments, replications=replications, n_seeds=200
    )
    baseline = _create_search_case("interval" if is_coverage else "test", workload, 200).baseline
    return BenchmarkCase(
        lambda key: run_library(key=key, progress=False), baseline, replications * cells
    )


def _create_load_case() -> BenchmarkCase:
    workload, directory = create_normal_workload(100), tempfile.TemporaryDirectory()
    options = {"method": "bootstrap", "replications": 10_000, "out": directory.name}
    repro.coverage_study(workload.model, workload.truth, "mu", progress=False, **options)
    return BenchmarkCase(lambda _: repro.load_study(directory.name))


def _create_comparator_case(method: Any, workload: Workload) -> BenchmarkCase:
    observed = method.release_model(workload.model).simulate(workload.truth, key=0)
    run_library = partial(method.confidence_interval, workload.model, observed, workload.parameter)

    def run_bootstrap(key: int) -> object:
        simulate = workload.create_simulator(np.random.default_rng(key), 200)
        return np.quantile(simulate(observed ** [1, 0.5])[:, 0], [0.025, 0.975])

    is_bootstrap = isinstance(method, comparators.Bootstrap)
    return BenchmarkCase(lambda key: run_library(key=key), run_bootstrap if is_bootstrap else None)


def _create_gradient_case(function: Any, workload: Workload) -> BenchmarkCase:
    observed, seeds = (
        _simulate_release(workload, 0),
        jax.device_put(workload.model.draw_seeds(999, 0)),
    )
    smooth = partial(function, workload.model, observed, depth="mahalanobis")
    gradient, problem = jax.jit(jax.grad(smooth)), workload.create_baseline(observed, 999, 0)
    return BenchmarkCase(
        lambda _: np.asarray(gradient(workload.theta, seeds)),
        lambda _: approx_fprime(workload.theta, problem.compute_objective),
    )


def _create_simulate_case(workload: Workload) -> BenchmarkCase:
    run_library = partial(workload.model.simulate, workload.truth)
    return BenchmarkCase(lambda key: run_library(key=key), partial(_simulate_release, workload))


def _create_plan_case() -> BenchmarkCase:
    options = {"within": (10, 10**6), "width": 0.05, "n_seeds": 200, "replications": 100}
    plan = partial(
        repro.plan_size, lambda n: create_count_workload(n).model, {"p": 0.3}, "p", **options
    )
    return BenchmarkCase(lambda key: plan(key=key, progress=False))


def _create_synthetic_case(kind: str, n: int) -> BenchmarkCase:
    """Each call has a size of its own, so that neither side can reuse its constants."""
    table = np.random.default_rng(0).normal(size=(n + _MAX_REPEATS, 4))
    plugin = {"scheme": "plugin"}

    def build_case(
        library: Callable[[Any], object], baseline: Callable[[Any], object]
    ) -> BenchmarkCase:
        return BenchmarkCase(
            lambda key: library(table[: n + key]), lambda key: baseline(table[: n + key])
        )

    return {
        "synthesize": build_case(
            partial(synthetic.synthesize, key=0, **plugin), oracles.synthesize_copy
        ),
        "normal": build_case(
            lambda rows: synthetic.fit_normal(rows[:, 0], n=len(rows), **plugin).mean_interval(),
            oracles.compute_mean_interval,
        ),
        "regression": build_case(
            lambda rows: synthetic.fit_regression(
                rows[:, 0], rows[:, 1:], **plugin
            ).test_coefficients(),
            oracles.compute_coefficient_pvalues,
        ),
        "multivariate": build_case(
            lambda rows: synthetic.fit_multivariate(rows, n=len(rows), **plugin).test_mean(0),
            oracles.compute_mean_vector_pvalue,
        ),
        "regress": build_case(
            lambda rows: (
                synthetic.fit_multivariate(rows, n=len(rows), **plugin)
                .regress(0)
                .coefficient_intervals()
            ),
            oracles.compute_slope_intervals,
        ),
    }[kind]


# The first of each function's cases make up the quick run.
CASES: dict[str, Callable[[], BenchmarkCase]] = {
    "pvalues: normal, n 10, R 19, 1 point": lambda: _create_pvalues_case(
        create_normal_workload(10), 19, 1, 1
    ),
    "pvalues: normal, n 1e3, R 999, 1e4 points": lambda: _create_pvalues_case(
        create_normal_workload(1000), 999, 10**4, 20
    ),
    "pvalues: normal, n 1e6, R 99, 1e4 points": lambda: _create_pvalues_case(
        create_normal_workload(10**6), 99, 10**4, 1
    ),
    "pvalues: normal, n 50, R 1e4, 1e3 points": lambda: _create_pvalues_case(
        create_normal_workload(50), 10**4, 1000, 20
    ),
    "pvalues: written, n 10, R 19, 1 point": lambda: _create_pvalues_case(
        create_normal_workload(10, True), 19, 1, 1
    ),
    "pvalues: written, n 1e3, R 999, 500 points": lambda: _create_pvalues_case(
        create_normal_workload(1000, True), 999, 500, 20
    ),
    "pvalues: count, n 1e6, R 999, 1e4 points": lambda: _create_pvalues_case(
        create_count_workload(10**6), 999, 10**4, 20
    ),
    "pvalues: Poisson, n 2e3, R 999, 1e3 points": lambda: _create_pvalues_case(
        create_poisson_workload(2000), 999, 1000, 5
    ),
    "pvalues: linear, n 2e3, R 200, 1e3 points": lambda: _create_pvalues_case(
        create_linear_workload(2000), 200, 1000, 20
    ),
    "pvalues: logistic, n 500, R 200, 500 points": lambda: _create_pvalues_case(
        create_logistic_workload(500), 200, 500, 3
    ),
    "pvalues: 10 parameters, R 999, 1e4 points": lambda: _create_pvalues_case(
        create_network_workload(10), 999, 10**4, 200
    ),
    **{
        f"pvalues: {name} depth, R 499, 500 points": lambda depth=depth: _create_pvalues_case(
            create_normal_workload(200), 499, 500, 10, depth
        )
        for name, depth in [
            *((name, name) for name in ("mahalanobis", "spatial", "halfspace", "simplicial")),
            ("user's", _get_first_coordinate),
        ]
    },
    "confidence_set: grid found for it": lambda: _create_set_case(None),
    "confidence_set: 1e6 points": lambda: _create_set_case(1000),
    "confidence_interval: normal, n 10, R 19": lambda: _create_search_case(
        "interval", create_normal_workload(10), 19
    ),
    "confidence_interval: normal, n 1e3, R 999": lambda: _create_search_case(
        "interval", create_normal_workload(1000), 999
    ),
    "confidence_interval: normal, n 50, R 1e4": lambda: _create_search_case(
        "interval", create_normal_workload(50), 10**4
    ),
    "confidence_interval: written, n 300, R 199": lambda: _create_search_case(
        "interval", create_normal_workload(300, True), 199
    ),
    "confidence_interval: count, n 1e4, R 999": lambda: _create_search_case(
        "interval", create_count_workload(10**4), 999
    ),
    "confidence_interval: 10 parameters, R 199": lambda: _create_search_case(
        "interval", create_network_workload(10), 199
    ),
    "hypothesis_test: normal, n 1e3, R 999": lambda: _create_search_case(
        "test", create_normal_workload(1000), 999
    ),
    "hypothesis_test: linear, n 1e3, R 199": lambda: _create_search_case(
        "test", create_linear_workload(1000), 199
    ),
    "estimate: normal, n 1e3, R 999": lambda: _create_search_case(
        "estimate", create_normal_workload(1000), 999
    ),
    "coverage_study: n 300, 300 replications": lambda: _create_study_case(
        repro.coverage_study, 300
    ),
    "power_study: n 300, 300 replications": lambda: _create_study_case(repro.power_study, 300),
    "coverage_sweep: 5 cells of 64": lambda: _create_study_case(repro.coverage_sweep, 64, 5),
    "power_sweep: 5 cells of 64": lambda: _create_study_case(repro.power_sweep, 64, 5),
    "load_study: 1e4 replications": _create_load_case,
    "Bootstrap: normal, n 1e3": lambda: _create_comparator_case(
        comparators.Bootstrap(), create_normal_workload(1000)
    ),
    "Debiased: normal, n 1e3": lambda: _create_comparator_case(
        comparators.Debiased(), create_normal_workload(1000)
    ),
    "DPCIERM: n 500": lambda: _create_comparator_case(
        comparators.DPCIERM(), create_logistic_workload(500)
    ),
    "surrogate_pvalue: gradient, n 1e3": lambda: _create_gradient_case(
        repro.surrogate_pvalue, create_normal_workload(1000)
    ),
    "log_surrogate_pvalue: gradient, 10 parameters": lambda: _create_gradient_case(
        repro.log_surrogate_pvalue, create_network_workload(10)
    ),
    "continuous_objective: gradient, linear": lambda: _create_gradient_case(
        repro.continuous_objective, create_linear_workload(300)
    ),
    "Model.simulate: normal, n 100": lambda: _create_simulate_case(create_normal_workload(100)),
    "plan_size: n for a count": _create_plan_case,
    **{
        f"synthetic {kind}: n {n:.0e}": partial(_create_synthetic_case, kind, n)
        for kind in ("synthesize", "normal", "regression", "multivariate", "regress")
        for n in (10, 10**6)
    },
}


def _time_repeated_calls(call: Callable[[int], object]) -> float:
    times: list[float] = []
    while sum(times) < _SECONDS_PER_CASE and len(times) < _MAX_REPEATS:
        times.append(time_call(partial(call, len(times) + 1)))
    return statistics.mean(times)


def _measure_case(name: str, started: float) -> dict[str, Any]:
    # Until it has freed one large block, glibc maps each large temporary afresh, which slows
    # either side by up to eight times. Any long-running process has freed one.
    np.empty(30 * 2**20, np.uint8)
    case = CASES[name]()
    case.run_library(0)
    measurements = {
        "cold": time.time() - started,
        "warm": _time_repeated_calls(case.run_library),
        "peak": get_peak_memory_gib(),
    }
    if case.baseline is not None:
        if case.baseline_factor > 1:
            case.baseline(0)
        measurements["baseline"] = case.baseline_factor * _time_repeated_calls(case.baseline)
    return measurements


def measure_timings(quick: bool, *words: str) -> Iterator[Row]:
    """All cases, or those whose names hold one of `words`."""
    names = [name for name in CASES if not words or any(word in name for word in words)]
    if quick:
        names = [next(same) for _, same in itertools.groupby(names, lambda x: x.split(":")[0])]
    ratios = []
    for name in names:
        measurements = json.loads(run_in_subprocess("-m", __name__, name, str(time.time())))
        warm, baseline = 1e3 * measurements["warm"], 1e3 * measurements.get("baseline", 0) or None
        yield Row(f"{name}: warm", warm, "ms", baseline, "NumPy")
        yield Row(f"{name}: cold", measurements["cold"], "s")
        yield Row(f"{name}: peak memory", measurements["peak"], "GiB")
        ratios += [baseline / warm] if baseline else []
    if ratios:
        yield Row(f"geometric mean of {len(ratios)} gains", statistics.geometric_mean(ratios), "x")


if __name__ == "__main__":
    print(json.dumps(_measure_case(sys.argv[1], float(sys.argv[2]))))
