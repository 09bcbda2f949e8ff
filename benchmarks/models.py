"""The built-in models: their speed, and the experiments of Awan and Wang."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.stats import mannwhitneyu

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro._experiments import linear
from jaxrepro._experiments.logistic import AUTHORS_BOUNDS, PUBLISHED
from jaxrepro._experiments.logistic import TRUTH as LOGISTIC_TRUTH
from jaxrepro._experiments.report import MAHALANOBIS, N_SEEDS

from .measure import Row, run_in_subprocess, time_call, time_warm_call

_LARGE_SAMPLE = """
import sys
import jaxrepro as repro
from benchmarks.measure import get_peak_memory_gib
model = repro.models.ClampedNormal(int(sys.argv[1]), (0, 3), repro.noise.GDP(1))
repro.confidence_interval(model, model.simulate([1, 1], key=0), "mu", n_seeds=200, key=0)
print(get_peak_memory_gib())
"""


def _time_inference(
    infer: Callable[..., Any], model: repro.Model, truth: Any, target: Any, releases: int
) -> float:
    """The median time of `infer` over simulated releases, after compilation."""
    calls = [
        partial(infer, model, model.simulate(truth, key=key), target, n_seeds=N_SEEDS, key=key)
        for key in range(releases)
    ]
    calls[0]()
    return statistics.median(map(time_call, calls))


def measure_timings(quick: bool) -> list[Row]:
    """Warm times at R = 200, and the peak memory of a large sample."""
    releases = 3 if quick else 7
    logistic = models.LogisticRegression(500, 1)
    interval = _time_inference(
        repro.confidence_interval, logistic, LOGISTIC_TRUTH, "slope", releases
    )
    truth = {"slope": 0.1, **linear.NUISANCE}
    test = _time_inference(
        repro.hypothesis_test, linear.create_model(500), truth, {"slope": 0}, 3 * releases
    )
    rows = [
        Row("logistic interval, n = 500", interval, "s", 2289, "the authors' R"),
        Row("linear test, n = 500", test, "s", 2.3, "the authors' R"),
    ]
    discrete = noise.DiscreteLaplace(scale=2)
    for n in (100, 10**9):
        count = models.Proportion(n, discrete)
        time = _time_inference(repro.confidence_interval, count, [0.2], "p", 3 * releases)
        rows.append(Row(f"interval from a count, n = {n:,}", time, "s"))
        table, thetas = models.Independence(n, 3, 3, discrete), np.zeros((512, 8))
        observed = table.simulate(thetas[0], key=0)
        time = time_warm_call(
            partial(repro.pvalues, table, observed, thetas, n_seeds=N_SEEDS, key=0)
        )
        rows.append(Row(f"512 p-values from a 3 by 3 table, n = {n:,}", time, "s"))
    n = 10**5 if quick else 10**6
    peak = float(run_in_subprocess("-c", _LARGE_SAMPLE, str(n)))
    return [*rows, Row(f"peak memory, clamped moments, n = {n:,}", peak, "GiB")]


def _measure_intervals(
    name: str,
    model: repro.Model,
    truth: Any,
    parameter: str,
    published: tuple[float | None, float],
    replications: int,
    **options: Any,
) -> Iterator[Row]:
    options = {"n_seeds": N_SEEDS, "key": 0, "progress": False} | options
    study = repro.coverage_study(model, truth, parameter, replications=replications, **options)
    name = f"{name}, {options.get('depth', 'targeted')}, {replications} replications"
    yield Row(f"{name}: coverage", study.coverage, "", published[0], "published")
    yield Row(f"{name}: mean width", study.mean_width, "", published[1], "published")
    yield Row(f"{name}: its standard error", study.mean_width_se, "")
    yield Row(f"{name}: median width", study.median_width, "")


def measure_linear_cells(replications: int, **options: Any) -> Iterator[Row]:
    """Rejection rates of slope = 0."""
    depth = options.get("depth", "targeted")
    for n, slope in (100, 0.6), (200, 0.2), (200, 0.0), (500, 0.1):
        (published,) = linear.PUBLISHED[MAHALANOBIS, 2, slope, n]
        study = repro.power_study(
            linear.create_model(n), {"slope": slope, **linear.NUISANCE}, {"slope": 0},
            replications=replications, n_seeds=N_SEEDS, key=0, progress=False, **options,
        )  # fmt: skip
        name = f"linear, n = {n}, slope {slope}, {depth}, {replications} replications"
        yield Row(f"{name}: rejection rate", study.rejection_rate, "", published, "published")


def measure_logistic_cell(n: int, epsilon: int, replications: int, **options: Any) -> Iterator[Row]:
    """Intervals for the slope."""
    model, name = models.LogisticRegression(n, epsilon), f"logistic, n = {n}, epsilon {epsilon}"
    published = PUBLISHED[MAHALANOBIS, epsilon, n]
    return _measure_intervals(
        name, model, LOGISTIC_TRUTH, "slope", published, replications, **options
    )


def measure_small_cells(replications: int) -> Iterator[Row]:
    """Proportions and clamped means at n = 100."""
    intervals = partial(_measure_intervals, replications=replications)
    known = models.Proportion(100, noise.Tulap(scale=1))
    yield from intervals("proportion", known, [0.2], "p", (0.949, 0.166))
    unknown = models.Proportion(None, noise.Gaussian(scale=1))
    for depth in ("mahalanobis", "targeted"):
        yield from intervals("unknown n", unknown, [0.2, 100], "p", (0.981, 0.198), depth=depth)
    for upper, width in {10: 6.07, 20: 4.96, 50: 5.12, 100: 7.31}.items():
        model = models.ClampedExponential(100, (0, upper), noise.PureDP(1))
        yield from intervals(f"exponential, clamp {upper}", model, [10], "mean", (None, width))
    poisson = models.ClampedPoisson(100, (0, 14), noise.GDP(1))
    yield from _measure_intervals(
        "Poisson, clamp 14", poisson, [10], "mean", (None, 1.36), replications // 10, n_seeds=1000
    )


def measure_mann_whitney_cells(replications: int) -> Iterator[Row]:
    """Rejection rates with the published pivot, maximised over every group size."""
    n, rng = 100, np.random.default_rng(0)
    model = models.MannWhitney(n, noise.PureDP(1, weights=(0.3, 0.7)))
    null = {"shift": 0, "size": np.arange(1, n // 2 + 1)}
    cells = (30, (1, 1), 0.037), (20, (2, 5), 0.239), (30, (2, 5), 0.380), (50, (2, 5), 0.547)
    for size, shapes, published in cells:
        rejections = 0
        for key in range(replications):
            u = mannwhitneyu(rng.random(size), rng.beta(*shapes, n - size)).statistic
            observed = rng.laplace([size, min(u, size * (n - size) - u)], [1 / 0.3, n / 0.7])
            pvalues = repro.pvalues(model, observed, null, depth=model.pivot, n_seeds=1000, key=key)
            rejections += int(pvalues.max() <= 0.05)
        name = f"Mann-Whitney, size {size}, against Beta{shapes}, {replications} replications"
        yield Row(f"{name}: rejection rate", rejections / replications, "", published, "published")


def measure_published_cells(quick: bool, *names: str) -> Iterator[Row]:
    """The published cells, with the authors' depth and bounds and then with the defaults."""
    replications = 16 if quick else 200
    authors: dict[str, Any] = {"depth": "mahalanobis", "bounds": AUTHORS_BOUNDS}
    parts = {
        "small": measure_small_cells(5 * replications),
        "mann_whitney": measure_mann_whitney_cells(2 * replications),
        "linear": measure_linear_cells(
            replications, depth="mahalanobis", bounds=linear.AUTHORS_BOUNDS
        ),
        "linear_default": measure_linear_cells(2 * replications),
        "logistic_100_1": measure_logistic_cell(100, 1, replications, **authors),
        "logistic_100_10": measure_logistic_cell(100, 10, replications, **authors),
        "logistic_500_1": measure_logistic_cell(500, 1, replications, **authors),
        "logistic_default": measure_logistic_cell(500, 1, replications // 2),
    }
    for name in names or parts:
        yield from parts[name]
