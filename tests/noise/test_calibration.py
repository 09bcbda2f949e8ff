"""Scales that budgets imply, and invalid mechanisms."""

import numpy as np
import pytest

from jaxrepro import noise
from jaxrepro.noise._calibration import calibrate
from jaxrepro.noise._mechanism import StatisticSpec
from tests.support.recorded import load_recording

DIFFPRIVLIB = load_recording("diffprivlib")


def compute_scales(mechanism, *sensitivities):
    specs = [StatisticSpec(f"s{index}", value) for index, value in enumerate(sensitivities)]
    return [item.scale for item in calibrate(mechanism, specs).mechanisms]


@pytest.mark.parametrize(
    ("budget", "expected"),
    [
        (noise.PureDP(2), [1, 3]),
        (noise.PureDP(2, weights=(1, 3)), [2, 2]),
        (noise.GDP(5, weights=(9, 16)), [1 / 3, 3 / 4]),
        (noise.ZCDP(1), [1, 3]),
        (noise.ApproxDP(1, 1e-5), np.sqrt(2) * 3.73063 * np.array([1, 3])),
        (noise.KNorm(budget=noise.PureDP(2)), [0.5, 1.5]),
    ],
)
def test_budgets_are_split(budget, expected):
    assert compute_scales(budget, 1, 3) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("case", DIFFPRIVLIB["gaussian"])
def test_analytic_calibration_matches_diffprivlib(case):
    budget = noise.ApproxDP(case["epsilon"], case["delta"])
    assert compute_scales(budget, case["sensitivity"]) == pytest.approx([case["scale"]], rel=1e-5)


@pytest.mark.parametrize("case", DIFFPRIVLIB["bounded_laplace"])
def test_conditioned_laplace_calibration_matches_diffprivlib(case):
    laplace = noise.Laplace(
        budget=noise.PureDP(case["epsilon"]), within=(case["lower"], case["upper"])
    )
    assert compute_scales(laplace, case["sensitivity"]) == pytest.approx([case["scale"]], rel=1e-9)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: noise.Gaussian(scale=-1), "scale must be positive"),
        (lambda: noise.Gaussian(scale=[1, np.inf]), "scale must be positive and finite"),
        (lambda: noise.Gaussian(scale=[]), "flat sequence"),
        (lambda: noise.ExponentialMechanism(0), "scale must be positive"),
        (lambda: noise.ExponentialMechanism(1, clip=(0, 1)), "clip"),
        (lambda: noise.RandomizedResponse(scale=1), "scale"),
        (lambda: noise.Gaussian(), "exactly one of scale and budget"),
        (lambda: noise.Gaussian(noise.GDP(1)), "budget by keyword"),
        (lambda: noise.Gaussian(budget=noise.PureDP(1)), "must be GDP or ZCDP or ApproxDP"),
        (lambda: noise.DiscreteGaussian(budget=noise.GDP(1)), "must be ZCDP"),
        (lambda: noise.Laplace(1, clip=(1, 0)), "clip is reversed"),
        (lambda: noise.KNorm(1, norm=1), "use Laplace"),
        (lambda: noise.PureDP(0), "epsilon must be positive"),
        (lambda: noise.PureDP(1, weights=[0, 1]), "weights must be positive"),
        (lambda: noise.ApproxDP(1, 1), "delta must be strictly between"),
    ],
)
def test_invalid_arguments_are_refused(build, message):
    with pytest.raises((TypeError, ValueError), match=message):
        build()
