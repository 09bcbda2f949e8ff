"""Intervals, tests, curves and studies for functions of the parameters."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxrepro as repro
from tests.support.example_models import create_normal_model

OBSERVED, OPTIONS = [1.0, 0.75], {"n_seeds": 200, "key": 0}
GRID = np.stack(np.meshgrid(np.linspace(0.3, 1.5, 160), np.linspace(0.6, 2.2, 160)), -1)
GRID = GRID.reshape(-1, 2)


def create_ratio_model(shift=0.0, factor=1.0):
    """Every such model shares one program, because their constants are its inputs."""
    return create_normal_model().with_quantities(
        ratio=lambda theta: factor * theta["sigma"] / (theta["mu"] - shift)
    )


@pytest.mark.parametrize("factor", [1.0, -1e9, 1e-7])
def test_interval_matches_brute_force(factor):
    model = create_ratio_model(factor=factor)
    accepted = GRID[repro.pvalues(model, OBSERVED, GRID, parameter="ratio", **OPTIONS) > 0.05]
    values = factor * accepted[:, 1] / accepted[:, 0]
    interval = repro.confidence_interval(model, OBSERVED, "ratio", **OPTIONS)
    margins = np.array([values.min() - interval.low, interval.high - values.max()]) / np.ptp(values)
    assert np.all((margins > -0.005) & (margins < 0.04))  # the grid's spacing is 2% of the width
    assert list(interval.witnesses[0]) == ["mu", "sigma"]


def test_pvalues_match_those_of_a_reparametrised_model():
    model = create_ratio_model()

    def to_original(theta):
        return jnp.stack([theta[1] / theta[0], theta[1]])

    def compute_jacobian(theta):
        change = jnp.array([[-theta[1] / theta[0] ** 2, 1 / theta[0]], [0, 1]])
        return model.mean_jacobian(to_original(theta)) @ change

    reparametrised = repro.Model(
        lambda theta, seed: model.generate(to_original(theta), seed),
        model.draw,
        {"ratio": (0, np.inf), "sigma": (0, np.inf)},
        mean_jacobian=compute_jacobian,
    )
    points = GRID[::50]
    expected = repro.pvalues(
        reparametrised,
        OBSERVED,
        np.column_stack([points[:, 1] / points[:, 0], points[:, 1]]),
        parameter="ratio",
        **OPTIONS,
    )
    actual = repro.pvalues(model, OBSERVED, points, parameter="ratio", **OPTIONS)
    assert np.sum(expected > 0.05) > 20
    np.testing.assert_allclose(actual, expected, atol=1.01 / 201)


def test_tests_and_curves_match_a_scan_along_the_null():
    model, sigmas, ratios = create_ratio_model(), np.linspace(0.6, 2.2, 512), [0.9, 1.5, 2.0]
    curve = repro.confidence_set(model, OBSERVED, {"ratio": ratios}, parameter="ratio", **OPTIONS)
    for ratio, curve_pvalue in zip(ratios, curve.pvalues, strict=True):
        line = np.column_stack([sigmas / ratio, sigmas])
        expected = repro.pvalues(model, OBSERVED, line, parameter="ratio", **OPTIONS).max()
        test = repro.hypothesis_test(model, OBSERVED, {"ratio": ratio}, **OPTIONS)
        assert test.theta["sigma"] / test.theta["mu"] == pytest.approx(ratio, rel=1e-8)
        assert [test.pvalue, curve_pvalue] == pytest.approx([expected] * 2, abs=2.01 / 201)


def test_a_ratio_whose_denominator_can_be_zero_is_unbounded():
    interval = repro.confidence_interval(create_ratio_model(0.9), OBSERVED, "ratio", **OPTIONS)
    assert (interval.low, interval.high) == (-np.inf, np.inf)
    assert "denominator can be 0" in interval.summary()


def test_a_quantity_that_is_flat_around_the_estimate_is_followed_beyond_its_plateau():
    for key in range(2):
        options = {"n_seeds": 200, "key": key}
        high = repro.confidence_interval(create_normal_model(), OBSERVED, "mu", **options).high
        model = create_normal_model().with_quantities(
            excess=lambda theta, high=high: jnp.maximum(theta["mu"] - high + 0.02, 0)
        )
        interval = repro.confidence_interval(model, OBSERVED, "excess", **options)
        assert (interval.low, interval.high) == pytest.approx((0, 0.02), abs=0.005)


def test_bounds_on_a_quantity_restrict_the_set():
    bounds = {"ratio": (0, 1.0)}
    interval = repro.confidence_interval(
        create_ratio_model(), OBSERVED, "ratio", bounds=bounds, **OPTIONS
    )
    assert interval.high == 1.0 and interval.at_bound == (False, True)


def test_a_logarithm_diverges_at_a_bound_and_is_refused_beyond_it():
    def create_model(shift):
        return create_normal_model().with_quantities(log=lambda theta: jnp.log(theta["mu"] - shift))

    with pytest.raises(repro.SearchError, match="quantity was NaN"):
        repro.confidence_interval(create_model(0.9), OBSERVED, "log", **OPTIONS)
    bounds = {"mu": (0.9, np.inf)}
    interval = repro.confidence_interval(
        create_model(0.9), OBSERVED, "log", bounds=bounds, **OPTIONS
    )
    assert interval.low == -np.inf and np.isfinite(interval.high)


def test_a_study_computes_the_truth_and_is_not_extended_with_another_function(tmp_path):
    truth, options = {"mu": 1.0, "sigma": 0.8}, {"out": tmp_path / "study", **OPTIONS}
    study = repro.coverage_study(create_ratio_model(), truth, "ratio", replications=8, **options)
    assert study.truth["ratio"] == 0.8
    np.testing.assert_array_equal(study.covered, (study.low <= 0.8) & (study.high >= 0.8))
    same_at_truth = create_normal_model().with_quantities(ratio=lambda theta: theta["sigma"])
    with pytest.raises(repro.StudyFolderError, match="another function"):
        repro.coverage_study(same_at_truth, truth, "ratio", replications=9, **options)


@pytest.mark.parametrize(
    ("quantities", "message"),
    [
        ({"mu": lambda theta: theta["sigma"]}, "'mu' is taken"),
        ({"Sigma": lambda theta: theta["sigma"]}, "'Sigma' is taken"),
        ({"value": 3.0}, "must be a function"),
        ({"pair": lambda theta: jnp.stack([theta["mu"]] * 2)}, r"one floating-point .* \(2,\)"),
        ({"flag": lambda theta: theta["mu"] > 0}, "one floating-point number, got bool"),
        ({"typo": lambda theta: theta["sd"]}, "theta has mu, sigma"),
        ({"root": lambda theta: np.sqrt(theta["mu"])}, "must be written in jax.numpy"),
    ],
)
def test_invalid_quantities(quantities, message):
    model = create_normal_model()
    with pytest.raises((KeyError, TypeError, ValueError), match=message):
        model.with_quantities(**quantities)
    assert model.quantities == ()
