"""Intervals for the slope of a logistic regression fitted by objective perturbation."""

import math
from typing import Any

from jaxrepro._studies.api import coverage_sweep
from jaxrepro.comparators import DPCIERM
from jaxrepro.models import LogisticRegression

from .report import MAHALANOBIS, create_repro_methods, format_report

TRUTH = {"slope": 2.0, "intercept": 0.5, "a": 0.5, "b": 0.5}
_COEFFICIENT, _SHAPE = (-10.0, 10.0), (math.exp(-5), math.exp(5))
AUTHORS_BOUNDS = {"slope": _COEFFICIENT, "intercept": _COEFFICIENT, "a": _SHAPE, "b": _SHAPE}
# Coverage and mean width by method, epsilon and n.
PUBLISHED = {
    (MAHALANOBIS, 1, 100): (0.990, 11.07),
    (MAHALANOBIS, 1, 500): (0.989, 1.771),
    (MAHALANOBIS, 1, 2000): (0.996, 0.615),
    (MAHALANOBIS, 10, 100): (0.981, 3.12),
    (MAHALANOBIS, 10, 500): (0.990, 1.047),
    (MAHALANOBIS, 10, 2000): (0.995, 0.532),
    ("dp-ci-erm", 1, 100): (0.831, 4.27),
    ("dp-ci-erm", 1, 500): (0.807, 1.320),
    ("dp-ci-erm", 1, 2000): (0.862, 0.465),
    ("dp-ci-erm", 10, 100): (0.906, 1.61),
    ("dp-ci-erm", 10, 500): (0.946, 0.695),
    ("dp-ci-erm", 10, 2000): (0.946, 0.349),
}


def run_experiment(n: list[int], epsilon: list[float], **execution: Any) -> str:
    methods = create_repro_methods(AUTHORS_BOUNDS) | {"dp-ci-erm": DPCIERM(bounds=AUTHORS_BOUNDS)}
    settings = {"epsilon": epsilon, "n": n}
    return format_report(
        "95% intervals for a slope of 2, within the authors' bounds.\n"
        "The published search was local, so a complete one can give wider repro intervals.",
        coverage_sweep(
            LogisticRegression, TRUTH, "slope", settings=settings, method=methods, **execution
        ),
        ["epsilon", "n"],
        ["coverage", "mean_width"],
        PUBLISHED,
    )
