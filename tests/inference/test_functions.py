"""Intervals, tests and estimates on typical and extreme inputs."""

import copy
import re
from math import inf

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import confidence_interval, hypothesis_test
from jaxrepro._inference.config import InferenceConfig
from jaxrepro._search.config import SearchConfig
from tests.support.compilation import record_compilations
from tests.support.example_models import (
    create_count_model,
    create_normal_model,
    create_polynomial_model,
    create_written_model,
)
from tests.support.intervals import assert_endpoints_close, get_endpoints

RELEASE = [1, 0.75]
TARGETED = {"n_seeds": 200, "key": 0}
MAHALANOBIS = {"depth": "mahalanobis", "key": 0}
# The reference ends were found by brute force at R = 999; they move by 0.03 with the key.
KEY_TOLERANCE = 0.05


def test_a_negative_variance_is_a_valid_release():
    interval = confidence_interval(create_normal_model(), [1, -0.05], "mu", **MAHALANOBIS)
    np.testing.assert_allclose(get_endpoints(interval), [0.92, 1.08], atol=KEY_TOLERANCE)


def test_an_impossible_release_gives_an_empty_set():
    interval = confidence_interval(create_normal_model(), [1, -0.5], "mu", **TARGETED)
    assert interval.is_empty and np.isnan(get_endpoints(interval)).all()
    assert interval.witnesses == (None, None) and interval.at_bound == (False, False)
    assert "does not fit the model" in str(interval)


def test_an_improbable_release_shows_its_best_fit():
    interval = confidence_interval(create_count_model(2), -8, "p", key=0)
    assert interval.is_empty and "empty set up to 5% of the time" in str(interval)
    # At p = 0 the release is discrete Laplace noise, of which this is the two-sided tail.
    tail = 2 * stats.dlaplace.cdf(-8, 1 / 2)
    printed_pvalue = float(re.findall(r"has p = ([\d.]*\d)", str(interval))[0])
    assert printed_pvalue == pytest.approx(tail, abs=4 * np.sqrt(tail / 1000))


def test_an_unidentified_parameter_is_named_with_advice():
    summary = str(confidence_interval(create_polynomial_model(), 0.3, "ignored", **TARGETED))
    assert "ignored is not identified: the release has 1 number(s) for 2 free" in summary
    assert "limit a with bounds=" in summary


def test_narrow_bounds_are_not_reported_as_nonidentification():
    interval = confidence_interval(
        create_count_model(2), 10, "p", bounds={"p": (0.49, 0.51)}, key=0
    )
    assert interval.at_bound == (True, True)
    assert "is a bound" in str(interval) and "not identified" not in str(interval)


def test_loose_bounds_change_nothing():
    free = get_endpoints(confidence_interval(create_normal_model(), RELEASE, "mu", **MAHALANOBIS))
    np.testing.assert_allclose(free, [0.54, 1.18], atol=KEY_TOLERANCE)
    for box in [(-100, 200), (-3, 3), (-1e9, 1e300)]:
        model, bounds = create_normal_model(), {"mu": box}
        interval = confidence_interval(model, RELEASE, "mu", bounds=bounds, **MAHALANOBIS)
        assert_endpoints_close(get_endpoints(interval), free)


def test_tight_bounds_are_the_ends():
    interval = confidence_interval(
        create_normal_model(), RELEASE, "mu", bounds={"mu": (0.9, 1.1)}, **TARGETED
    )
    assert get_endpoints(interval).tolist() == [0.9, 1.1] and interval.at_bound == (True, True)


@pytest.mark.parametrize(("unit", "offset"), [(1e6, 0), (1e-6, 0), (1, 1e6)])
@pytest.mark.parametrize("written", [False, True])
def test_units_change_nothing(unit, offset, written):
    def find_interval(unit, offset):
        model = create_normal_model(100, (offset, offset + 3 * unit), (0.03 * unit, 0.09 * unit**2))
        model = create_written_model(unit, offset) if written else model
        result = confidence_interval(model, [offset + unit, 0.75 * unit**2], "mu", **TARGETED)
        return (get_endpoints(result) - offset) / unit

    assert_endpoints_close(find_interval(unit, offset), find_interval(1, 0))


@pytest.mark.parametrize("options", [MAHALANOBIS, TARGETED])
def test_data_at_the_clamps_give_unbounded_intervals(options):
    mu, sigma = (
        confidence_interval(create_normal_model(), [1.5, 2.2], name, **options)
        for name in ("mu", "sigma")
    )
    assert get_endpoints(mu).tolist() == [-inf, inf] and mu.witnesses == (None, None)
    assert 4 < sigma.low < 8 and sigma.high == inf
    assert "no upper limit" in str(sigma)


def test_intervals_from_counts():
    def find_interval(observed, scale):
        return confidence_interval(create_count_model(scale), observed, "p", key=0)

    assert find_interval(-3, 2).low == 0 and find_interval(-3, 2).at_bound == (True, False)
    assert find_interval(23, 2).high == 1
    assert get_endpoints(find_interval(10, 1e6)).tolist() == [0, 1]
    np.testing.assert_allclose(
        get_endpoints(find_interval(7, 1e-3)), [0.175, 0.575], atol=KEY_TOLERANCE
    )


def test_a_huge_count_loses_no_digit():
    large, small = (
        confidence_interval(create_polynomial_model(scale=3), s, "a", **TARGETED)
        for s in (331_449_281, 0)
    )
    assert_endpoints_close(get_endpoints(large) - 331_449_281, get_endpoints(small))
    assert "3314492" in str(large)


def test_two_components():
    model = create_polynomial_model(linear=0, square=1)
    interval = confidence_interval(model, 25, "a", **TARGETED)
    squares = confidence_interval(create_polynomial_model(), 25, "a", **TARGETED)
    assert_endpoints_close(get_endpoints(interval), np.sqrt(squares.high) * np.array([-1, 1]))
    grid = {"a": np.linspace(-6, 6, 301), "ignored": [0]}
    assert repro.confidence_set(model, 25, grid, **TARGETED).n_components == 2


def test_an_ignored_parameter_keeps_its_range():
    interval = confidence_interval(create_polynomial_model(), 0.3, "ignored", **TARGETED)
    assert get_endpoints(interval).tolist() == [-2, inf]


@pytest.mark.parametrize(
    ("observed", "undefined_above"), [(0, 3), (999, 1000), (1100, 1000), (0, -inf)]
)
def test_nan_is_never_a_rejection(observed, undefined_above):
    model = create_polynomial_model(undefined_above=undefined_above)
    with pytest.raises(repro.SimulationError, match="theta = ") as caught:
        confidence_interval(model, observed, "a", **TARGETED)
    assert caught.value.theta["a"] > undefined_above
    with pytest.raises(repro.SimulationError):
        repro.pvalues(model, observed, [[2000, 0]], **TARGETED)


def test_levels_nest():
    levels = [0.5, 0.9, 0.95, 0.99]
    result = [
        confidence_interval(create_normal_model(), RELEASE, "mu", confidence_level=x, **TARGETED)
        for x in levels
    ]
    lows, highs = np.transpose([get_endpoints(interval) for interval in result])
    assert np.all(np.diff(lows) < 0) and np.all(np.diff(highs) > 0)


@pytest.mark.parametrize("key", range(6))
@pytest.mark.parametrize("name", ["mu", "sigma"])
def test_interval_and_test_agree(key, name):
    model, options = create_normal_model(), {"n_seeds": 200, "key": key}
    observed = model.simulate([1, 1], key=key)
    interval = confidence_interval(model, observed, name, **options)
    for end, witness, side in zip(
        get_endpoints(interval), interval.witnesses, (-1, 1), strict=True
    ):
        assert (
            0
            < side * (end - witness[name]) / interval.width
            < 1.01 * SearchConfig.rounding_if_irregular
        )
        assert repro.pvalues(model, observed, witness, parameter=name, **options) > 0.05
        outside = end + side * 0.01 * interval.width
        assert hypothesis_test(model, observed, {name: outside}, **options).pvalue <= 0.05


def test_a_full_null_is_the_joint_pvalue():
    null = {"sigma": 1.2, "mu": 0.8}
    test = hypothesis_test(create_normal_model(), RELEASE, null, **TARGETED)
    assert test.pvalue == repro.pvalues(create_normal_model(), RELEASE, [[0.8, 1.2]], **TARGETED)[0]
    assert test.theta == null


def test_composite_nulls():
    def compute_pvalue(null):
        return hypothesis_test(create_normal_model(), RELEASE, {"mu": null}, **TARGETED).pvalue

    assert compute_pvalue((0.3, 0.65)) == pytest.approx(compute_pvalue(0.65), abs=2.01 / 201)
    assert compute_pvalue((0.5, 1.5)) > 0.95
    assert compute_pvalue(-50) == 1 / 201


def test_one_sided_nulls_use_one_tail():
    options = {"n_seeds": 4999, "key": 0, "bounds": {"ignored": (0, 0)}}
    tail = stats.norm.sf(1.5)
    error = 4 * np.sqrt(tail / 5000)
    for observed, null in [(1.5, (-inf, 0)), (-1.5, (0, inf))]:
        test = hypothesis_test(create_polynomial_model(), observed, {"a": null}, **options)
        assert test.pvalue == pytest.approx(tail, abs=error)
    assert (
        hypothesis_test(create_polynomial_model(), -1.5, {"a": (-inf, 0)}, **options).pvalue > 0.95
    )


def test_estimate_centres_the_release():
    model = create_normal_model()
    theta = repro.estimate(model, RELEASE, **MAHALANOBIS).theta
    seeds = model.draw_seeds(999, key=0)
    with jax.enable_x64(True):
        releases = jax.jit(jax.vmap(model.generate, (None, 0)))(np.array([*theta.values()]), seeds)
    np.testing.assert_allclose(np.mean(np.asarray(releases), axis=0), RELEASE, atol=1e-3)


def compute_one_sided_depth(pool, theta):
    return pool[:, 0]


@pytest.mark.parametrize("depth", ["halfspace", "simplicial", "spatial", compute_one_sided_depth])
@pytest.mark.slow
def test_other_depths_against_a_grid(depth):
    options = {"depth": depth, "n_seeds": 59, "key": 0, "bounds": {"sigma": (0.2, 3)}}
    interval = confidence_interval(create_normal_model(), RELEASE, "mu", **options)
    mus = np.linspace(-0.5, 2, 101)
    grid = {"mu": mus, "sigma": np.linspace(0.2, 3, 57)}
    region = repro.confidence_set(create_normal_model(), RELEASE, grid, **options)
    accepted = mus[region.project("mu").accepted]
    assert (
        interval.low <= accepted.min() and accepted.max() <= interval.high < accepted.max() + 0.05
    )
    assert (interval.low == -inf) == callable(depth)


def test_new_settings_do_not_recompile():
    for model in (create_normal_model(), create_written_model()):
        confidence_interval(model, RELEASE, "mu", **TARGETED)
    built_in = create_normal_model(clamp=(-1, 2.5), scale=(1, np.float32(0.5)))
    with record_compilations() as compilations:
        for model in (built_in, create_written_model(2, -1)):
            confidence_interval(model, (1, 1), "sigma", confidence_level=0.9, n_seeds=200, key=5)
            confidence_interval(
                model, [0.8, 0.5], "mu", bounds={"mu": (0, 9)}, n_seeds=200, effort=2
            )
            hypothesis_test(model, [0.8, 0.5], {"mu": (0, inf)}, n_seeds=200)
        assert not compilations
        jax.jit(lambda x: x + 1)(jnp.zeros(7))
        assert compilations


def test_a_result_reruns_from_its_key():
    first = confidence_interval(create_normal_model(), RELEASE, "mu", n_seeds=200)
    assert first.key != confidence_interval(create_normal_model(), RELEASE, "mu", n_seeds=200).key
    again = confidence_interval(create_normal_model(), RELEASE, "mu", n_seeds=200, key=first.key)
    assert again.to_dict() == first.to_dict()


def test_an_unconverged_search_is_an_error(monkeypatch):
    create_task = InferenceConfig.create_task

    def create_task_with_one_sweep(*arguments, **options):
        return copy.replace(create_task(*arguments, **options), config=SearchConfig(max_sweeps=1))

    monkeypatch.setattr(InferenceConfig, "create_task", create_task_with_one_sweep)
    with pytest.raises(repro.SearchError, match="effort"):
        confidence_interval(create_count_model(1), 7, "p", key=0)


def test_automatic_grids_and_projections():
    result = repro.confidence_set(create_normal_model(), RELEASE, **MAHALANOBIS)
    assert result.pvalues.shape == (101, 101) and result.n_components >= 1
    assert not result.accepted[[0, -1]].any() and not result.accepted[:, [0, -1]].any()
    np.testing.assert_array_equal(result.accepted, result.pvalues > 0.05)
    np.testing.assert_array_equal(result.project("sigma", "mu").pvalues, result.pvalues.T)

    projection = result.project("mu")
    inside = projection.grid["mu"][projection.accepted]
    np.testing.assert_allclose(inside[[0, -1]], [0.54, 1.18], atol=KEY_TOLERANCE)
    searched = repro.confidence_set(
        create_normal_model(), RELEASE, {"mu": projection.grid["mu"][::10]}, **MAHALANOBIS
    )
    gridded = projection.pvalues[::10]
    assert np.any(gridded < 0.2)
    assert np.all(searched.pvalues[gridded < 0.2] >= gridded[gridded < 0.2] - 0.002)
    np.testing.assert_allclose(searched.pvalues, gridded, atol=0.02)


def test_empty_and_unbounded_sets():
    empty = repro.confidence_set(create_normal_model(), [1, -0.5], **MAHALANOBIS)
    assert empty.is_empty and "does not fit" in str(empty)
    assert "edge of the grid" in str(
        repro.confidence_set(create_normal_model(), [1.5, 2.2], **MAHALANOBIS)
    )


def test_the_level_allows_for_rounding():
    grid = {"mu": np.linspace(0.5, 0.8, 400), "sigma": [1.2]}
    result = repro.confidence_set(
        create_normal_model(), RELEASE, grid, confidence_level=0.9, **MAHALANOBIS
    )
    assert 0.1 in result.pvalues
    np.testing.assert_array_equal(result.accepted, result.pvalues > 0.1005)


def test_names_stay_text_in_html():
    model = repro.Model(lambda t, u: t[0] + u, jax.random.normal, {"<b>": (0, 1)})
    html = hypothesis_test(model, 0.5, {"<b>": 0.5}, key=0)._repr_html_()
    assert "&lt;b&gt;" in html and "<b>" not in html
