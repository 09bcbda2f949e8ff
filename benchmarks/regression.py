"""`MultipleRegression`: coverage on real rows, and width and time beside the Wald interval."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import jaxrepro as repro
from jaxrepro import models, noise
from tests.support import regression

from .measure import Row

ERRORS = ("bounded", "normal")
# The number of predictors, n, and the mu of GDP.
DESIGNS = {
    "three": (3, 2000, 1.0),
    "six": (6, 2000, 1.0),
    "small-n": (3, 8, 300.0),
    "strong-noise": (3, 100, 0.5),
}

type RowSampler = Callable[[np.random.Generator], np.ndarray]


def _create_design(name: str, errors: str) -> tuple[Any, np.ndarray, RowSampler]:
    """Uniform predictors, and normal errors whose clamp is at least 4.5 deviations away."""
    count, n, mu = DESIGNS[name]
    clamps = {f"x{index}": (-1, 1) for index in range(count)} | {"y": (-6, 6)}
    coefficients = np.append(0, np.full(count, 1.5 / count))

    def sample_rows(rng: np.random.Generator) -> np.ndarray:
        predictors = rng.uniform(-1, 1, (n, count))
        return np.c_[predictors, np.clip(rng.normal(predictors @ coefficients[1:]), -6, 6)]

    return regression.create_model(clamps, n, mu, errors), coefficients, sample_rows


def _measure_coverage(
    label: str, model: Any, coefficients: np.ndarray, sample_rows: RowSampler, count: int
) -> Iterator[Row]:
    """A lower bound on the coverage of the worst coefficient, beside Wald's coverage of its own."""
    rng, accepted, wald_covered = np.random.default_rng(0), [], []
    compute_pvalues = regression.prepare_true_pvalues(model, coefficients)
    for _ in range(count):
        rows = sample_rows(rng)
        observed = regression.release_sums(model, rows, rng)
        accepted.append(compute_pvalues(rows, observed, rng) > 0.05)
        low, high = regression.compute_wald_intervals(model, observed)
        wald_covered.append((low <= coefficients) & (coefficients <= high))
    wald = np.mean(wald_covered, axis=0).min()
    yield Row(label, np.mean(accepted, axis=0).min(), f"of {count}", wald, "Wald")


def measure_real_coverage(quick: bool, *names: str) -> Iterator[Row]:
    """The default `errors` at each `n`, and equal variances at the largest."""
    settings = [*itertools.product(["bounded"], (500, 2000, 20_000)), ("normal", 20_000)]
    for name, (errors, n) in itertools.product(names or regression.REAL_CLAMPS, settings):
        population = regression.load_population(name)
        yield from _measure_coverage(
            f"{name}, n = {n}, {errors}",
            regression.create_model(regression.REAL_CLAMPS[name], n, errors=errors),
            regression.fit_least_squares(population),
            lambda rng, rows=population, n=n: rng.choice(rows, n),
            20 if quick else 300,
        )


def measure_normal_coverage(quick: bool, *names: str) -> Iterator[Row]:
    for name, errors in itertools.product(names or DESIGNS, ERRORS):
        design = _create_design(name, errors)
        yield from _measure_coverage(f"{name}, {errors}", *design, 20 if quick else 300)


def measure_nonlinear_coverage(quick: bool) -> Iterator[Row]:
    """Outside the bound: the response is 1 exactly where a rare predictor is -1 or 1."""
    n, clamps = 2000, {"a": (-1, 1), "b": (-1, 1), "c": (-1, 1), "y": (0, 1)}

    def sample_rows(rng: np.random.Generator) -> np.ndarray:
        rare = rng.choice([-1, 0, 1], n, p=[0.05, 0.9, 0.05])
        return np.c_[rare, rng.uniform(-1, 1, (n, 2)), rare**2]

    design = regression.create_model(clamps, n, 10), np.array([0.1, 0, 0, 0]), sample_rows
    yield from _measure_coverage("U-shaped response", *design, 20 if quick else 300)


def _time_call[T](call: Callable[..., T], *arguments: Any, **options: Any) -> tuple[float, T]:
    start = time.process_time()
    result = call(*arguments, **options)
    return time.process_time() - start, result


def measure_widths(quick: bool, *cases: str) -> Iterator[Row]:
    """Intervals for the first slope. A case is `design:errors`."""
    standard = models.ClampedNormal(100, (0, 3), noise.GDP(1))
    standard_time = statistics.median(
        _time_call(repro.confidence_interval, standard, observed, "mu", key=key)[0]
        for key, observed in enumerate(standard.simulate([1, 1], key=x) for x in range(11))
    )
    all_cases = map(":".join, itertools.product(DESIGNS, ERRORS))
    for case in cases or all_cases:
        name, errors = case.split(":")
        (model, _, sample_rows), rng = _create_design(name, errors), np.random.default_rng(0)
        ratios, times = [], []
        for key in range(3 if quick else 5):
            observed = regression.release_sums(model, sample_rows(rng), rng)
            seconds, interval = _time_call(
                repro.confidence_interval, model, observed, "x0", key=key
            )
            wald_width = np.ptp(regression.compute_wald_intervals(model, observed)[:, 1])
            ratios.append(np.inf if np.isinf(interval.width) else interval.width / wald_width)
            times.append(seconds / standard_time)
        yield Row(f"{case}: median width over Wald's", np.nanmedian(ratios), f"of {len(ratios)}")
        yield Row(f"{case}: median CPU time over the standard example's", np.median(times), "")
