"""Tests of a zero slope from five noisy moments."""

from typing import Any

from jaxrepro._studies.api import power_sweep
from jaxrepro.models import LinearRegression
from jaxrepro.noise import GDP

from .report import MAHALANOBIS, create_repro_methods, format_report

NUISANCE = {"intercept": -0.5, "x_mean": 0.5, "x_sd": 1.0, "sigma": 0.5}
NULL = {"slope": 0.0}
_LOCATION, _SCALE = (-5.0, 5.0), (0.001, 5.0)
AUTHORS_BOUNDS = {"intercept": _LOCATION, "x_mean": _LOCATION, "x_sd": _SCALE, "sigma": _SCALE}

_SIZES = (100, 200, 300, 400, 500, 1000, 2000, 5000)
_RATES = {
    (MAHALANOBIS, 2, 0.0): (0, 0, 0.001, 0, 0, 0.001, 0, 0.002),
    (MAHALANOBIS, 2, 0.1): (0, 0.012, 0.023, 0.051, 0.130, 0.718, 1, 1),
    (MAHALANOBIS, 2, 0.2): (0.007, 0.086, 0.278, 0.562, 0.836, 1, 1, 1),
    (MAHALANOBIS, 2, 0.4): (0.074, 0.666, 0.984, 1, 1, 1, 1, 1),
    (MAHALANOBIS, 2, 0.6): (0.281, 0.978, 1, 1, 1, 1, 1, 1),
    (MAHALANOBIS, 2, 1.0): (0.762, 1, 1, 1, 1, 1, 1, 1),
    ("bootstrap", 2, 0.0): (0.002, 0.019, 0.035, 0.036, 0.047, 0.037, 0.078, 0.107),
    ("bootstrap", 1, 0.0): (0.017, 0.045, 0.068, 0.107, 0.118, 0.186, 0.361, 0.674),
    ("bootstrap", 2, 0.2): (0.014, 0.392, 0.715, 0.904, 0.988, 1, 1, 1),
}
# Rejection rates by method, clamp, slope and n.
PUBLISHED = {
    (*row, n): (rate,)
    for row, rates in _RATES.items()
    for n, rate in zip(_SIZES, rates, strict=True)
}


def create_model(n: int, clamp: float = 2.0) -> LinearRegression:
    return LinearRegression(n, clamp, GDP(1))


def run_experiment(n: list[int], slope: list[float], clamp: list[float], **execution: Any) -> str:
    methods = create_repro_methods(AUTHORS_BOUNDS) | {"bootstrap": "bootstrap"}
    settings = {"clamp": clamp, "n": n}
    return format_report(
        "Tests of slope = 0 at the 5% level under 1-GDP, within the authors' bounds.",
        power_sweep(
            create_model,
            {"slope": slope} | NUISANCE,
            NULL,
            settings=settings,
            method=methods,
            **execution,
        ),
        ["clamp", "true_slope", "n"],
        ["rejection_rate"],
        PUBLISHED,
    )
