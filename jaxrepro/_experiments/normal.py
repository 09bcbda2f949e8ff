"""Intervals from the noisy mean and variance of clamped normal data."""

from typing import Any

from jaxrepro._studies.api import coverage_sweep
from jaxrepro.models import ClampedNormal
from jaxrepro.noise import Gaussian

from .report import MAHALANOBIS, create_repro_methods, format_report

TRUTH = {"mu": 1.0, "sigma": 1.0}
# Coverage and mean width. The debiased rows are Wang, Chang and Awan's (arXiv:2507.10746).
PUBLISHED = {
    (MAHALANOBIS, "mu"): (0.989, 0.599),
    (MAHALANOBIS, "sigma"): (0.984, 0.756),
    ("bootstrap", "mu"): (0.688, 0.311),
    ("bootstrap", "sigma"): (0.003, 0.291),
    ("debiased", "mu"): (0.959, 0.463),
    ("debiased", "sigma"): (0.951, 0.580),
}


def create_model() -> ClampedNormal:
    return ClampedNormal(100, (0, 3), Gaussian(scale=(0.03, 0.09)))


def run_experiment(debiased: bool, **execution: Any) -> str:
    comparators = ["bootstrap", "debiased"] if debiased else ["bootstrap"]
    methods = create_repro_methods() | {name: name for name in comparators}
    text = format_report(
        "95% intervals from 100 N(1, 1) values clamped to [0, 3], under sqrt(2)-GDP.",
        coverage_sweep(create_model(), TRUTH, list(TRUTH), method=methods, **execution),
        ["parameter"],
        ["coverage", "mean_width"],
        PUBLISHED,
    )
    return text if debiased else f"{text}\nAdd --debiased for the debiased bootstrap."
