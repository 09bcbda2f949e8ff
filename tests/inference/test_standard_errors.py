"""The Monte Carlo error that results report, against their spread over keys."""

from decimal import ROUND_FLOOR

import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro._core.formatting import format_rounded
from tests.support.example_models import create_normal_model


@pytest.mark.parametrize(
    ("model", "observed", "name", "null_value"),
    [
        (create_normal_model(), [1.0, 0.75], "mu", 0.65),
        pytest.param(
            *(models.Proportion(100, noise.DiscreteLaplace(scale=1)), [20], "p", 0.26),
            marks=[pytest.mark.slow, pytest.mark.optimised],
        ),
    ],
    ids=["continuous", "discrete"],
)
def test_reported_errors_match_the_spread_over_keys(model, observed, name, null_value):
    ends, errors = [], []
    for key in range(50):  # the spread's own relative error is then 10%
        interval = repro.confidence_interval(model, observed, name, n_seeds=200, key=key)
        test = repro.hypothesis_test(model, observed, {name: null_value}, n_seeds=200, key=key)
        ends.append([interval.low, interval.high, test.pvalue])
        errors.append([*interval.standard_errors, test.standard_error])
    ratios = np.median(errors, axis=0) / np.std(ends, axis=0, ddof=1)
    assert np.all(np.abs(np.log(ratios)) < np.log(1.5) + 2 * 0.1)


def test_a_flat_nuisance_does_not_inflate_the_error():
    model = models.BoundedMeanVariance(10**5, (0, 20), noise.PureDP(1))
    interval = repro.confidence_interval(model, [2.72812, 13.50802], "sd", n_seeds=200, key=1)
    # A normal quantile from 200 draws has a standard error of 3.8% of the interval's width.
    assert all(0.038 / 3 < error / interval.width < 0.038 * 3 for error in interval.standard_errors)


@pytest.mark.parametrize(
    ("value", "error", "lower", "upper"),
    [
        (0.57873, 0.03, "0.57", "0.58"),
        (-0.0001, 0.002, "-0.001", "0.000"),
        (123456.7, 240, "123400", "123500"),
        (1e6 + 0.1234, 0.0096, "1000000.12", "1000000.13"),
        (2.54e-20, 3e-22, "2.54e-20", "2.54e-20"),
        (1.0, 0.0, "1", "1"),
        (-np.inf, np.nan, "-inf", "-inf"),
    ],
)
def test_values_are_rounded_outwards_at_the_first_digit_of_their_error(value, error, lower, upper):
    assert (format_rounded(value, error, ROUND_FLOOR), format_rounded(value, error)) == (
        lower,
        upper,
    )


def test_only_cheap_built_in_models_default_to_more_seeds(clamped_normal):
    proportion = models.Proportion(100, noise.PureDP(1))
    assert repro.hypothesis_test(proportion, [20], {"p": 0.5}).n_seeds == 9999
    assert repro.hypothesis_test(clamped_normal, [1, 1], {"mu": 1, "sigma": 1}).n_seeds == 999
    assert repro.ReproMethod().n_seeds == 999
