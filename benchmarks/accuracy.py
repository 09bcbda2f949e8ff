"""Coverage and width on the clamped normal model: the published study, and a sweep."""

import itertools
from collections.abc import Iterator

import numpy as np

import jaxrepro as repro
from jaxrepro._experiments.normal import PUBLISHED, TRUTH
from jaxrepro._experiments.report import MAHALANOBIS, N_SEEDS

from .measure import Row

_DESIGNS = {
    "n = 10": {"n": 10},
    "clamp (0.8, 1.2)": {"clamp": (0.8, 1.2)},
    "clamp (2, 5)": {"clamp": (2, 5)},
    "noise x 30": {"noise": 30},
    "noise x 1e-6": {"noise": 1e-6},
}


def create_normal_model(
    n: int = 100, clamp: tuple[float, float] = (0, 3), noise: float = 1
) -> repro.Model:
    """The published design; `noise` multiplies its noise scales."""
    return repro.models.ClampedNormal(n, clamp, repro.noise.GDP(2**0.5 / noise))


def _run_study(model: repro.Model, parameter: str, depth: str, quick: bool) -> repro.CoverageStudy:
    options = {"replications": 100 if quick else 1000, "n_seeds": N_SEEDS, "key": 0}
    return repro.coverage_study(model, TRUTH, parameter, depth=depth, progress=False, **options)


def measure_published_design(quick: bool) -> list[Row]:
    rows = []
    for depth in ("mahalanobis", "targeted"):
        for parameter in TRUTH:
            coverage, width = PUBLISHED[MAHALANOBIS, parameter]
            study, name = (
                _run_study(create_normal_model(), parameter, depth, quick),
                f"{parameter}, {depth}",
            )
            rows.append(Row(f"coverage, {name}", study.coverage, "", coverage, "published"))
            rows.append(Row(f"mean width, {name}", study.mean_width, "", width, "published"))
    return rows


def measure_extreme_designs(quick: bool) -> Iterator[Row]:
    for (design, settings), parameter in itertools.product(_DESIGNS.items(), TRUTH):
        study = _run_study(create_normal_model(**settings), parameter, "targeted", quick)
        for statistic in ("coverage", "median_width", "n_unbounded", "n_failed"):
            yield Row(f"{statistic}, {parameter}, {design}", getattr(study, statistic), "")


def measure_standard_errors(quick: bool) -> Iterator[Row]:
    """The median reported Monte Carlo error, over the spread of one release's results by key."""
    models, discrete_noise = repro.models, repro.noise.DiscreteLaplace(scale=1)
    bounded = models.BoundedMeanVariance(1000, (0, 30), repro.noise.PureDP(1))
    for name, model, observed, parameter, null_value in [
        ("normal", create_normal_model(), [1.0, 0.75], "mu", 0.6),
        ("count", models.Proportion(100, discrete_noise), [20], "p", 0.29),
        ("bounded", bounded, [2.8, 15.0], "mean", 3.1),
    ]:
        values, errors = [], []
        for key in range(20 if quick else 200):
            options = {"n_seeds": 999, "key": key}
            interval = repro.confidence_interval(model, observed, parameter, **options)
            test = repro.hypothesis_test(model, observed, {parameter: null_value}, **options)
            values.append([interval.low, interval.high, test.pvalue])
            errors.append([*interval.standard_errors, test.standard_error])
        ratios = np.median(errors, axis=0) / np.std(values, axis=0, ddof=1)
        for label, ratio in zip(("low", "high", "p-value"), ratios, strict=True):
            yield Row(f"{name}: {label}", ratio, "times the spread")
