"""Every named model, and two composed releases, at a small size for the search suite.

Each case returns `(model, truth, parameter, null)`.
"""

from collections.abc import Callable
from typing import Any

from jaxrepro import Model, models, noise
from jaxrepro._experiments import linear, logistic

Case = tuple[Model, dict[str, float], str, dict[str, Any]]


def _create_goodness_of_fit_case() -> Case:
    model = models.GoodnessOfFit(200, [0.25] * 4, noise.DiscreteLaplace(scale=2))
    return model, {"p_0": 0.35, "p_1": 0.25, "p_2": 0.2}, "p_0", model.null


def _create_independence_case() -> Case:
    model = models.Independence(200, 2, 2, noise.DiscreteGaussian(scale=2))
    truth = {"log_odds_ratio_0_0": 0.7, "row_0": -0.3, "column_0": 0.2}
    return model, truth, "log_odds_ratio_0_0", model.null


def _create_multiple_regression_case() -> Case:
    model = models.MultipleRegression(500, {"x": (0, 4)}, (-5, 9), noise.GDP(1), centered=True)
    truth = {"intercept": 1.0, "x": 0.5, "error_scale": 0.2}
    return model, truth | {"cholesky[x,intercept]": -0.2, "cholesky[x,x]": 0.55}, "x", {"x": 0.0}


CASES: dict[str, Callable[[], Case]] = {
    "clamped_exponential": lambda: (
        models.ClampedExponential(100, (0, 20), noise.PureDP(1)),
        {"mean": 10.0},
        "mean",
        {"mean": (0, 8)},
    ),
    "clamped_poisson": lambda: (
        models.ClampedPoisson(30, (0, 14), noise.GDP(1)),
        {"mean": 10.0},
        "mean",
        {"mean": (0, 9)},
    ),
    "proportion": lambda: (
        models.Proportion(100, noise.Tulap(scale=1)),
        {"p": 0.2},
        "p",
        {"p": (0.28, 1)},
    ),
    "unknown_n": lambda: (
        models.Proportion(None, noise.Gaussian(scale=1)),
        {"p": 0.2, "n": 100},
        "p",
        {"p": 0.28},
    ),
    "two_proportions": lambda: (
        models.TwoProportions((60, 90), noise.PureDP(1)),
        {"difference": 0.15, "p_1": 0.3},
        "difference",
        {"difference": 0.0},
    ),
    "goodness_of_fit": _create_goodness_of_fit_case,
    "independence": _create_independence_case,
    "linear_regression": lambda: (
        models.LinearRegression(100, 2, noise.GDP(2)),
        {"slope": 0.4, **linear.NUISANCE},
        "slope",
        {"slope": 0.0},
    ),
    "multiple_regression": _create_multiple_regression_case,
    "logistic_regression": lambda: (
        models.LogisticRegression(100, 10),
        logistic.TRUTH,
        "slope",
        {"slope": 1.0},
    ),
    "quartiles": lambda: (
        models.Release(
            models.Normal(),
            [models.Quantile(q, clamp=(-5, 5)) for q in (0.25, 0.75)],
            100,
            noise.PureDP(2),
        ),
        {"mu": 1.0, "sigma": 1.0},
        "mu",
        {"mu": 0.6},
    ),
    "private_n_sum": lambda: (
        models.Release(
            models.Exponential(),
            [models.Sum((0, 30)), models.SampleSize()],
            None,
            [noise.Laplace(scale=30), noise.DiscreteLaplace(scale=2)],
            max_n=200,
        ),
        {"mean": 10.0, "n": 100},
        "mean",
        {"mean": (0, 7.5)},
    ),
    "mann_whitney": lambda: (
        models.MannWhitney(40, noise.PureDP(3, weights=(0.3, 0.7))),
        {"shift": 0.8, "size": 15},
        "shift",
        {"shift": 0.0},
    ),
}
