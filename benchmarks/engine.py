"""The engine's speed on the published clamped normal design, beside both baselines."""

import itertools
import statistics
import tempfile
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import jaxrepro as repro
from tests.support.baselines import Problem

from .measure import Row, run_in_subprocess, time_call, time_warm_call
from .workloads import create_normal_simulator, create_normal_workload, draw_normal_seeds
lazy from . import numba_kernel

N_SEEDS = 200

_SCRIPT = """
import jax, jaxrepro as repro
from jaxrepro import models
jax.config.update("jax_compilation_cache_dir", {!r})
repro.{}
"""
_NORMAL = "models.ClampedNormal(100, (0, 3), repro.noise.GDP(2**0.5)), [1, 0.75]"
_LOGISTIC = "models.LogisticRegression(500, 1), [0.5, 1.8, 0.5, 0.37]"


def measure_timings(quick: bool, *names: str) -> Iterator[Row]:
    parts = {
        "intervals": _time_intervals,
        "tests": _time_tests,
        "grids": _time_grids,
        "first": _time_first_results,
    }
    for name in names or parts:
        yield from parts[name](quick)


def _time_intervals(quick: bool) -> Iterator[Row]:
    workload = create_normal_workload(100)
    model, truth = workload.model, workload.truth
    releases = [model.simulate(truth, key=key) for key in range(8 if quick else 40)]

    def measure_milliseconds(interval: Callable[[int], object]) -> float:
        interval(0)
        return 1e3 * statistics.mean(time_call(partial(interval, k)) for k in range(len(releases)))

    def run_baseline(key: int) -> object:
        return workload.create_baseline(releases[key], N_SEEDS, key).find_interval(
            0, workload.theta, N_SEEDS
        )

    def run_library(model: repro.Model, depth: str, key: int) -> object:
        options = {"depth": depth, "n_seeds": N_SEEDS, "key": key}
        return repro.confidence_interval(model, releases[key], "mu", **options)

    baseline, replications = measure_milliseconds(run_baseline), 200 if quick else 1000
    for name, *arguments in [
        ("interval, built-in model", model, "targeted"),
        ("interval, built-in model, Mahalanobis", model, "mahalanobis"),
        (
            "interval, user-written model",
            create_normal_workload(100, written=True).model,
            "targeted",
        ),
    ]:
        yield Row(
            name, measure_milliseconds(partial(run_library, *arguments)), "ms", baseline, "NumPy"
        )
    options = {"replications": replications, "n_seeds": N_SEEDS, "key": 0, "progress": False}
    study = time_warm_call(partial(repro.coverage_study, model, truth, "mu", **options), repeats=1)
    yield Row("study, each replication", 1e3 * study / replications, "ms", baseline, "NumPy")


def _time_tests(quick: bool) -> Iterator[Row]:
    workload, count = create_normal_workload(100), 8 if quick else 100
    model, truth, null = workload.model, workload.truth, {"mu": workload.null}
    releases = [model.simulate(truth, key=key) for key in range(count)]

    def run_baseline() -> None:
        for key, release in enumerate(releases):
            problem = workload.create_baseline(release, N_SEEDS, key)
            problem.maximize(0, workload.null, workload.null, workload.theta, N_SEEDS)

    def run_library() -> None:
        for key, release in enumerate(releases):
            repro.hypothesis_test(model, release, null, n_seeds=N_SEEDS, key=key)

    options = {"replications": 10 * count, "n_seeds": N_SEEDS, "key": 0, "progress": False}
    run_study = partial(repro.power_study, model, truth, null, **options)
    baseline, test, study = (
        1e3 * time_warm_call(call, repeats=1) / count
        for call in (run_baseline, run_library, run_study)
    )
    yield Row("test, built-in model", test, "ms", baseline, "NumPy")
    yield Row("power study, each replication", study / 10, "ms", baseline, "NumPy")


def _time_grids(quick: bool) -> Iterator[Row]:
    observed, axis = np.array([1.0, 0.75]), np.linspace(0.5, 1.5, 64 if quick else 256)
    thetas = np.array(list(itertools.product(axis, axis)))
    small, large = (draw_normal_seeds(n, np.random.default_rng(0), N_SEEDS) for n in (100, 10_000))
    run_library = partial(
        repro.pvalues, create_normal_workload(100, written=True).model, observed, seeds=small, key=0
    )
    numpy_ranks = Problem(observed, create_normal_simulator(*small), np.empty(0)).compute_ranks
    numba_ranks = partial(numba_kernel.compute_ranks, observed, *small)

    def measure_microseconds(
        function: Callable[[np.ndarray], object], count: int = len(thetas)
    ) -> float:
        return 1e6 * time_warm_call(lambda: function(thetas[:count]), repeats=3) / count

    # All three must compute the same ranks for their times to be comparable.
    for compute_ranks in (numpy_ranks, numba_ranks):
        np.testing.assert_array_equal(
            (1 + compute_ranks(thetas[::50])) / (N_SEEDS + 1), run_library(thetas[::50])
        )
    user = measure_microseconds(run_library)
    yield Row(
        "grid point, user-written model",
        user,
        "us",
        measure_microseconds(numpy_ranks, 2000),
        "NumPy",
    )
    yield Row(
        "grid point, user-written model", user, "us", measure_microseconds(numba_ranks), "Numba"
    )
    built_in = partial(
        repro.pvalues, create_normal_workload(10_000).model, observed, n_seeds=N_SEEDS, key=0
    )
    numba = measure_microseconds(partial(numba_kernel.compute_ranks, observed, *large), 1000)
    yield Row(
        "grid point, built-in model, n = 10,000",
        measure_microseconds(built_in),
        "us",
        numba,
        "Numba",
    )


def _time_first_results(quick: bool) -> Iterator[Row]:
    calls = {
        "p-value": f"pvalues({_NORMAL}, [[1, 1]]",
        "interval": f"confidence_interval({_NORMAL}, 'mu'",
        "logistic p-value": f"pvalues({_LOGISTIC}, [[2, 0.5, 0.5, 0.5]]",
        "logistic interval": f"confidence_interval({_LOGISTIC}, 'slope'",
    }
    for name, call in list(calls.items())[: 2 if quick else None]:
        with tempfile.TemporaryDirectory() as cache:
            script = _SCRIPT.format(cache, f"{call}, n_seeds={N_SEEDS}, key=0)")
            cold, cached = (time_call(partial(run_in_subprocess, "-c", script)) for _ in range(2))
        yield Row(f"process start to first {name}", cold, "s")
        yield Row(f"process start to first {name}, cache filled", cached, "s")
