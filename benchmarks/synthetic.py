"""Speed and coverage of exact inference from synthetic data."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import stats

from jaxrepro import synthetic
from jaxrepro._experiments.synthetic import simulate_coverage
from jaxrepro.synthetic import _fresh_pivot, _inflated_f, _likelihood, _log_pivots, _pivots
from jaxrepro.synthetic._design import build_analysis_design
from tests.support.synthetic_oracles import (
    AdaptiveQuadrature,
    compute_mean_intervals,
    draw_regression_samples,
    fit_least_squares,
    simulate_independence_in_loop,
    synthesize_tables,
)

from .measure import Row, time_warm_call

_CACHES = (
    _fresh_pivot.build_fresh_log_pivot,
    _inflated_f._build_quadrature_rule,
    _inflated_f.build_spectral_form,
    _log_pivots.build_log_product,
    _likelihood.compute_mle_divisor,
    _pivots.compute_mean_cutoff,
    _pivots.compute_variance_cutoffs,
)
_COVERAGE_DESIGNS = (
    ("plugin", 1),
    ("plugin", 3),
    ("posterior", 1),
    ("posterior_shared", 3),
    ("posterior_fresh", 3),
)
_SLOPES = np.array([1.0, -0.5, 0.0])
# n, then the number of copies and the rows in each
_REGRESSION_DESIGNS = ((30, 1, 10), (30, 5, 4), (30, 1, 100), (30, 5, 30), (40, 1, 400))
# The statsmodels data set, then its response and predictors
_POPULATIONS = {
    "anes96": ["selfLR", "age", "educ", "income"],
    "fair": ["affairs", "rate_marriage", "age", "yrs_married"],
    "randhie": ["mdvis", "lncoins", "idp", "disea"],
    "engel": ["foodexp", "income"],
}


def _time_uncached_call(call: Callable[[int], object], repeats: int) -> float:
    """Each call gets an `n` of its own, so that caches miss and any recompilation is timed."""
    for cached in _CACHES:
        cached.cache_clear()
    sizes = itertools.count(10)
    return 1e3 * time_warm_call(lambda: call(next(sizes)), repeats)


def _time_constants(scheme: str, m: int, repeats: int) -> Row:
    name = f"synthetic constants, {scheme}, m = {m}, a new n from 10 up"
    actual = _time_uncached_call(lambda n: synthetic.constants(scheme, n, m=m), repeats)
    if scheme == "posterior_fresh":
        return Row(name, actual, "ms")
    exponent = None if scheme == "plugin" else 2
    baseline = _time_uncached_call(
        lambda n: AdaptiveQuadrature(n, m * n, exponent).compute_constants(0.95), repeats
    )
    return Row(name, actual, "ms", baseline, "SciPy quad and brentq")


def _time_batched_intervals(count: int, repeats: int) -> Row:
    releases = np.random.default_rng(0).standard_normal((count, 1, 10))
    cutoff = synthetic.constants("plugin", 10).b
    actual = time_warm_call(
        lambda: synthetic.fit_normal(releases, scheme="plugin", n=10).mean_interval(), repeats
    )
    baseline = time_warm_call(lambda: compute_mean_intervals(releases[:, 0], cutoff), repeats)
    name = f"{count:,} synthetic intervals for the mean in one call, n = 10"
    return Row(name, 1e3 * actual, "ms", 1e3 * baseline, "vectorised NumPy, given b")


def _time_null_draws(repeats: int) -> Row:
    generator = np.random.default_rng(0)
    fit = synthetic.fit_multivariate(generator.standard_normal((100, 4)), scheme="plugin", n=100)
    actual = time_warm_call(lambda: fit.test_independence([0, 1], n_draws=10_000, key=0), repeats)
    baseline = time_warm_call(
        lambda: simulate_independence_in_loop(100, 4, 2, 10_000, generator), repeats
    )
    name = "10,000 null draws of the independence test, n = 100, p = 4"
    return Row(name, 1e3 * actual, "ms", 1e3 * baseline, "NumPy loop")


def timings(quick: bool) -> list[Row]:
    """Warm timings, beside their baselines."""
    repeats = 3 if quick else 9
    designs = ("plugin", 1), ("posterior", 1), ("posterior_fresh", 5)
    return [
        *(_time_constants(scheme, m, repeats) for scheme, m in designs),
        _time_batched_intervals(100_000 if quick else 1_000_000, repeats),
        _time_null_draws(repeats),
    ]


def coverage(quick: bool) -> list[Row]:
    """Coverage of the exact 95% intervals, drawing every confidential and synthetic row."""
    replications = 2_000 if quick else 100_000
    generator = np.random.default_rng(0)
    rows = []
    for n, (scheme, m) in itertools.product((5, 1000), _COVERAGE_DESIGNS):
        results = simulate_coverage(
            build_analysis_design(scheme, n, m, None, 2), replications, generator
        )
        for parameter in ("mean", "variance"):
            result = results["exact", parameter]
            name = f"{scheme}, n = {n}, m = {m}: {parameter} (s.e. {result.coverage_se:.4f})"
            rows.append(Row(name, result.coverage, "coverage"))
    return rows


def _measure_slope_coverage(
    releases: np.ndarray, n: int, m: int, slopes: np.ndarray, variance: float
) -> dict[str, np.ndarray]:
    """The coverage for each slope, for all of them jointly, and for the residual variance."""
    covered: dict[str, list[object]] = {"slope": [], "joint": [], "variance": []}
    for release in releases:
        copies = release.reshape(m, -1, release.shape[1])
        fit = synthetic.fit_multivariate(copies, scheme="plugin", n=n).regress(0)
        intervals, interval = fit.coefficient_intervals(), fit.variance_interval()
        covered["slope"].append((intervals.low <= slopes) & (slopes <= intervals.high))
        covered["joint"].append(fit.test_joint(np.eye(len(slopes)), slopes).pvalue > 0.05)
        covered["variance"].append(interval.low <= variance <= interval.high)
    return {target: np.mean(events, axis=0) for target, events in covered.items()}


def _build_coverage_rows(label: str, rates: dict[str, np.ndarray]) -> Iterator[Row]:
    for target, values in rates.items():
        for index, rate in enumerate(np.atleast_1d(values)):
            suffix = f" {index + 1}" if np.ndim(values) else ""
            yield Row(f"{label}: {target}{suffix}", float(rate), "coverage")


def measure_regression_coverage(quick: bool) -> Iterator[Row]:
    """Coverage of `regress` with normal errors. NumPy draws every synthetic row."""
    runs, generator = 500 if quick else 20_000, np.random.default_rng(0)
    for kind, (n, m, rows) in itertools.product(("binary", "skewed"), _REGRESSION_DESIGNS):
        samples = draw_regression_samples(kind, n, _SLOPES, 2 * runs, generator)[:runs]
        releases = synthesize_tables(samples, m * rows, generator)
        rates = _measure_slope_coverage(releases, n, m, _SLOPES, 4)
        yield from _build_coverage_rows(f"{kind}, n = {n}, {m} x {rows} rows", rates)


def measure_real_coverage(quick: bool) -> Iterator[Row]:
    """Coverage of `regress` for a real population's least-squares fit, sampled with replacement."""
    from statsmodels import datasets

    runs, n, generator = 500 if quick else 20_000, 100, np.random.default_rng(0)
    for name, columns in _POPULATIONS.items():
        population = getattr(datasets, name).load_pandas().data[columns].to_numpy(float)
        slopes, squares, _ = fit_least_squares(population)
        samples = population[generator.integers(len(population), size=(runs, n))]
        estimates, sample_squares, inverse = fit_least_squares(samples)
        dof = n - len(columns)
        errors = np.sqrt(sample_squares[:, None] / dof * np.diagonal(inverse, axis1=1, axis2=2))
        rates = {
            "slope": np.mean(np.abs(estimates - slopes) <= stats.t.isf(0.025, dof) * errors, 0)
        }
        yield from _build_coverage_rows(f"{name}, n = {n}, confidential rows", rates)
        for m in (1, 5):
            releases = synthesize_tables(samples, m * n, generator)
            rates = _measure_slope_coverage(releases, n, m, slopes, squares / len(population))
            yield from _build_coverage_rows(f"{name}, n = {n}, {m} x {n} rows", rates)
