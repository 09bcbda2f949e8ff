"""`MultipleRegression` against records in NumPy and statsmodels, and its reading of input."""

import itertools

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro._inference.config import InferenceConfig
from tests.support import regression
from tests.support.model_simulation import LEVEL, assert_same_distribution, build_simulator

CLAMPS = {"age": (18, 90), "dose": (-2, 6), "cost": (-40, 100)}
PREDICTORS = {name: CLAMPS[name] for name in ("age", "dose")}
COEFFICIENTS = np.array([10, 0.3, 2])


def create_model(n=30, mechanism=None, **options):
    mechanism = mechanism or noise.GDP(1)
    return models.MultipleRegression(n, PREDICTORS, CLAMPS["cost"], mechanism, **options)


def sample_records(n, rng):
    """Correlated predictors, of which one is binary, and normal errors."""
    age = rng.uniform(18, 90, n)
    dose = np.where(rng.uniform(0, 110, n) < age, 6.0, -2.0)
    cost = COEFFICIENTS @ [np.ones(n), age, dose] + 8 * rng.normal(size=n)
    return pd.DataFrame({"age": age, "dose": dose, "cost": cost})


DATA = sample_records(30, np.random.default_rng(0))


@pytest.mark.parametrize("centered", [False, True])
def test_normal_errors_give_the_distribution_of_records(centered):
    rng, n = np.random.default_rng(1), 6
    model = create_model(n, noise.GDP(1000), centered=centered, errors="normal")
    data = sample_records(n, rng)
    theta = model.fit_parameters(model.compute_sums(data, "cost"))
    theta |= dict(zip(model.coefficients, COEFFICIENTS, strict=True)) | {"sigma": 8}
    predictors = data[["age", "dose"]].to_numpy()
    responses = rng.normal(regression.add_intercept(predictors) @ COEFFICIENTS, 8, (4000, n))
    expected = [regression.release_sums(model, np.c_[predictors, y], rng) for y in responses]
    assert_same_distribution(build_simulator(model, 4000)([*theta.values()]), expected)


@pytest.mark.parametrize("target", [None, "intercept", "dose"])
@pytest.mark.parametrize("error_scale", [0.0, 0.1, 0.9])
def test_inference_simulates_the_largest_score_variance(error_scale, target):
    model, count = create_model(900, noise.GDP(1e6)), 4000
    data = sample_records(900, np.random.default_rng(6))
    theta = model.fit_parameters(model.compute_sums(data, "cost")) | {"error_scale": error_scale}
    design = regression.add_intercept(data[["age", "dose"]])
    gram = design.T @ design
    corners = regression.add_intercept([*itertools.product(*PREDICTORS.values())])
    leverage = max(corner @ np.linalg.solve(gram, corner) for corner in corners)
    if target:
        row = np.linalg.inv(gram)[index := model.coefficients.index(target)]
        leverage = np.max((corners @ row) ** 2) / row[index]
    fitted = corners @ [theta[name] for name in model.coefficients]
    max_error = np.max(np.abs(fitted[:, None] - CLAMPS["cost"]))
    variance = min(
        max_error**2, leverage * (900 * (70 * error_scale) ** 2 + 2 * max(max_error, 140) ** 2)
    )
    releases = build_simulator(model._get_worst_case(target), count)([*theta.values()])
    indices = [model.release_names.index(x) for x in ("response", "age*response", "dose*response")]
    whitened = np.linalg.solve(np.linalg.cholesky(variance * gram), releases[:, indices].T)
    tolerance = stats.norm.isf(LEVEL / 12) * np.sqrt(2 / count)
    np.testing.assert_allclose(np.cov(whitened), np.eye(3), atol=tolerance)


@pytest.mark.parametrize("errors", ["bounded", "normal"])
def test_bounded_errors_cover_where_equal_variances_do_not(errors):
    rng, n, count = np.random.default_rng(2), 4000, 200
    model = regression.create_model(CLAMPS, n, 100, errors)

    def sample_unequal_variances():
        is_treated = rng.uniform(size=n) < 0.05
        return 6 * is_treated, rng.choice([-1, 1], n) * np.where(is_treated, 40, 4)

    def sample_u_shaped_mean():
        deviations = rng.choice([-1, 0, 1], n, p=[0.05, 0.9, 0.05])
        return 2 + 4 * deviations, -40 + 140 * deviations**2

    for sample_columns, intercept in [(sample_unequal_variances, 0), (sample_u_shaped_mean, -26)]:
        compute_pvalues, misses = regression.prepare_true_pvalues(model, [intercept, 0, 0]), 0
        for _ in range(count):
            rows = np.column_stack([rng.uniform(18, 90, n), *sample_columns()])
            misses += compute_pvalues(rows, regression.release_sums(model, rows, rng), rng) <= 0.05
        assert np.all(misses <= stats.binom.isf(LEVEL / 6, count, 0.05)) == (errors == "bounded")


def test_bounded_errors_cover_when_the_sample_may_lack_a_record_of_high_leverage():
    rng, n, count = np.random.default_rng(7), 10_000, 100
    points, shares = np.array([[1, -1], [-0.1, -1], [0.1, 1]]), np.array([3, 9998.5, 9998.5]) / 2e4
    coefficients = np.polyfit(*points.T, 1, w=shares**0.5)[::-1]
    model, misses = regression.create_model({"x": (-1, 1), "y": (-1, 1)}, n, 30), 0
    compute_pvalues = regression.prepare_true_pvalues(model, coefficients)
    for _ in range(count):
        rows = rng.choice(points, n, p=shares)
        misses += compute_pvalues(rows, regression.release_sums(model, rows, rng), rng) <= 0.05
    assert np.all(misses <= stats.binom.isf(LEVEL, count, 0.05))


def test_one_coefficient_has_its_own_bound_only_while_the_others_are_free():
    def get_contrast(bounds, null):
        config = InferenceConfig.from_arguments(create_model(), bounds=bounds)
        return config.prepare_test(null)[0].simulator.generate.args[0].contrast.tolist()

    with jax.enable_x64(True):
        assert get_contrast(None, {"age": 0}) == [0, 1, 0]
        assert get_contrast(None, {"age": 0, "dose": 0}) == [0, 0, 0]
        assert get_contrast({"dose": (2, 2)}, {"age": 0}) == [0, 0, 0]


@pytest.mark.parametrize("centered", [False, True])
def test_sums_solve_to_the_least_squares_fit_of_clamped_records(centered):
    model, data = create_model(centered=centered, errors="normal"), DATA * 1.5
    clamped = data.clip(*pd.DataFrame(CLAMPS).to_numpy(), axis=1)
    expected = sm.OLS(clamped["cost"], sm.add_constant(clamped[["age", "dose"]])).fit()
    theta = list(model.fit_parameters(model.compute_sums(data, "cost")).values())
    np.testing.assert_allclose(theta[:4], [*expected.params, np.sqrt(expected.ssr / 30)])


@pytest.mark.parametrize("centered", [False, True])
def test_the_pivot_is_the_wald_statistic(centered):
    rng, count = np.random.default_rng(3), 4000
    model = create_model(200, noise.GDP(300), centered=centered, errors="normal")
    data = sample_records(200, rng)
    theta = np.array([*model.fit_parameters(model.compute_sums(data, "cost")).values()])
    pool = build_simulator(model, count)(theta)
    low, high = np.transpose(
        [regression.compute_wald_intervals(model, x) for x in pool[:20]], (1, 2, 0)
    )
    whitened = np.linalg.solve(np.linalg.cholesky(np.cov(pool.T)), (pool - pool.mean(axis=0)).T)
    distances = np.sum(whitened[:, :20] ** 2, axis=0)
    penalty = 1 + 0.8 * distances / 9 + 4 * np.maximum(distances - stats.chi2.isf(0.002, 9), 0)
    for index, name in enumerate(model.coefficients):
        with jax.enable_x64(True):
            statistic = -penalty - np.asarray(jax.jit(model._create_pivot(name))(pool, theta)[:20])
        expected = stats.norm.isf(0.025) * (low + high - 2 * theta[index]) / (high - low)
        # The pivot estimates the noise's variance from the pool.
        tolerance = stats.norm.isf(LEVEL) * np.sqrt(2 / count)
        np.testing.assert_allclose(statistic, 1 / (expected[index] ** -2 + 1 / 50), tolerance)


@pytest.mark.parametrize("centered", [False, True])
@pytest.mark.parametrize(("is_collinear", "mu"), [(True, 100), (False, 0.01)])
def test_collinear_or_swamped_predictors_give_unbounded_intervals(centered, is_collinear, mu):
    rng, model = np.random.default_rng(4), create_model(2000, noise.GDP(mu), centered=centered)
    data = sample_records(2000, rng)
    data["dose"] = data["age"] / 20 if is_collinear else data["dose"]
    observed = regression.release_sums(model, data.to_numpy(), rng)
    table = repro.coefficient_table(model, observed)
    assert repro.hypothesis_test(model, observed, {"age": 0.3}).pvalue == 1
    assert (table.to_pandas()[["low", "high", "pvalue"]] == [-np.inf, np.inf, 1]).all(axis=None)
    assert str(table).count("collinear") == 1 and "swamps" in table.intervals["age"].notes[-1]
    recipe = table.to_dict()["intervals"]["age"]["model"]
    assert (recipe["centered"], recipe["predictors"]["dose"]) == (centered, [-2, 6])


@pytest.mark.slow
@pytest.mark.optimised
def test_with_negligible_noise_the_table_agrees_with_statsmodels():
    data, n_seeds = sample_records(30, np.random.default_rng(5)), 999
    data["cost"] -= 0.3 * data["age"] + 2 * data["dose"]
    model = models.MultipleRegression(
        30, {"age": (18, 90)}, (-40, 100), noise.GDP(1e4), errors="normal"
    )
    expected = sm.OLS(data["cost"], sm.add_constant(data["age"])).fit()
    table = repro.coefficient_table(model, model.compute_sums(data, "cost"), key=0)
    frame, z = table.to_pandas(), stats.norm.isf(LEVEL / 6)
    np.testing.assert_allclose(frame["estimate"], expected.params)
    # An end is where the t test's p-value is 0.05, but for the error of a simulated quantile.
    for end in ("low", "high"):
        distances = np.abs(frame[end].to_numpy() - expected.params) / expected.bse
        tolerance = z * np.sqrt(0.05 * 0.95 / n_seeds)
        np.testing.assert_allclose(2 * stats.t.sf(distances, 28), 0.05, atol=tolerance)
    # The search removes the other 4 coordinates' share of the penalty from the observed score only.
    rng, count, weight = np.random.default_rng(0), 200_000, 0.8 / 5
    scores, chi_squares = rng.normal(size=count), rng.chisquare(28, count)
    nuisance = rng.chisquare(3, count) + (chi_squares - 28) ** 2 / 56
    simulated = 1 / (chi_squares / 28 / scores**2 + 1 / 50) + weight * (scores**2 + nuisance)
    observed = 1 / (expected.tvalues**-2 + 1 / 50) + weight * expected.tvalues**2
    pvalues = [np.mean(simulated >= score) for score in observed]
    np.testing.assert_allclose(frame["pvalue"], pvalues, atol=z * 0.5 / n_seeds**0.5)


def test_the_mean_jacobian_is_that_of_simulated_releases():
    model = create_model(errors="normal")
    theta = np.array([*model.fit_parameters(model.compute_sums(DATA, "cost")).values()])
    simulate = build_simulator(model, 4000)
    with jax.enable_x64(True):
        jacobian = np.asarray(jax.jit(lambda point: model.mean_jacobian(point))(theta))
    for column, step in zip(jacobian.T, 1e-4 * np.eye(len(theta)), strict=True):
        slopes = (simulate(theta + step) - simulate(theta - step)) / 2e-4
        tolerance = stats.norm.isf(LEVEL / jacobian.size) * stats.sem(slopes) + 1e-4
        np.testing.assert_array_less(np.abs(slopes.mean(axis=0) - column), tolerance)


@pytest.mark.parametrize("centered", [False, True])
def test_sensitivities_are_the_largest_changes_of_one_record(centered):
    model = create_model(mechanism=noise.PureDP(2), centered=centered)
    values = [np.linspace(*clamp, 29) for clamp in CLAMPS.values()]
    records = np.array([*itertools.product(*values)]) - centered * np.mean(values, axis=1)
    pairs = itertools.combinations_with_replacement(regression.add_intercept(records).T, 2)
    expected = np.array([np.ptp(first * second) for first, second in pairs][1:])
    np.testing.assert_allclose([*model.sensitivities.values()], expected)
    np.testing.assert_allclose([*model.noise_scales.values()], expected * 9 / 2)
    assert f"'age*age': {expected[3]:g}" in repr(model)


def test_data_in_any_container_gives_the_same_sums():
    model, data = create_model(), DATA.round()
    expected = model.compute_sums(data, "cost")
    for other in [
        data[["cost", "dose", "age"]].astype("int8").assign(name="a"),
        pl.DataFrame(data.rename(columns=str.upper).to_dict("list")),
        data.to_dict("list"),
    ]:
        assert model.compute_sums(other, "cost") == expected


def test_a_release_in_any_container_is_read_alike():
    model, columns = create_model(), sm.add_constant(DATA)
    sums, matrix = model.compute_sums(DATA, "cost"), columns.T @ columns
    shuffled = matrix.iloc[[2, 0, 3, 1], [2, 0, 3, 1]].rename(columns=str.upper, index=str.upper)
    for observed in [
        pd.Series(sums).iloc[::-1],
        matrix.to_numpy(),
        matrix.to_numpy().tolist(),
        pd.DataFrame(matrix.to_numpy()),
        shuffled.iloc[::-1],
        pd.DataFrame(shuffled.to_numpy(), index=shuffled.index),
        pl.DataFrame(shuffled.to_dict("list")),
        pl.DataFrame(shuffled.iloc[::-1].reset_index().to_dict("list")),
    ]:
        np.testing.assert_allclose(model._read_release(observed), [*sums.values()])


@pytest.mark.parametrize(
    "mechanism",
    [noise.DiscreteLaplace(3), noise.DiscreteGaussian(3), noise.Tulap(3), noise.KNorm(3)],
    ids=repr,
)
def test_other_mechanisms_accept_a_release_of_whole_numbers(mechanism):
    model = create_model(mechanism=mechanism, centered=True)
    sums = model.compute_sums(DATA.round(), "cost")
    assert model._read_release(sums).tolist() == [*sums.values()]


def read_release(observed):
    return create_model()._read_release(observed)


def create_with_predictors(predictors, mechanism=None, **options):
    return models.MultipleRegression(30, predictors, (0, 2), mechanism or noise.GDP(1), **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: create_with_predictors(dict.fromkeys("abcdefghi", (0, 1))), "1 to 8 entries"),
        (lambda: create_with_predictors({}), "1 to 8 entries"),
        (lambda: create_with_predictors({"Intercept": (0, 1)}), "always included"),
        (lambda: create_with_predictors({"x": (0, np.inf)}), "must be finite"),
        (
            lambda: create_with_predictors({"x": (0, 1)}, noise.DiscreteLaplace(1), centered=True),
            "for integer statistics",
        ),
        (lambda: create_model(3), "n must be at least 4"),
        (lambda: create_model(errors="robust"), "errors must be"),
        (lambda: create_model(centered="no"), "centered must be"),
        (lambda: create_model(mechanism=noise.Gaussian([0] + [1] * 8)), "has 0 for age"),
        (lambda: create_model(31).compute_sums(DATA, "cost"), "30 rows"),
        (lambda: create_model().compute_sums(DATA), "one column 'response'"),
        (lambda: create_model().compute_sums(DATA.shift(), "cost"), "1 missing value"),
        (lambda: create_model().compute_sums(DATA.astype(str), "cost"), "not numeric"),
        (lambda: read_release(np.triu(np.full((4, 4), 30))), "symmetric"),
        (lambda: read_release(np.eye(4)), "n = 30"),
        (lambda: read_release(pd.DataFrame(np.eye(4), columns=[*"abcd"])), "have the labels"),
        (lambda: repro.confidence_interval(create_model(), np.ones(9), "sigma"), "names 'sigma'"),
        (lambda: repro.coefficient_table(models.Proportion(9, noise.GDP(1)), 1), "Proportion"),
    ],
)
def test_invalid_input_is_refused_with_its_cause(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
