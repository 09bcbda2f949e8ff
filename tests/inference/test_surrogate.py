"""The surrogate p-value: its limit, its gradients, and its use under JAX transformations."""

from math import inf

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import log_surrogate_pvalue, models, noise, surrogate_pvalue
from jaxrepro._tracing.discontinuities import find_discontinuous_inputs
from tests.support.example_models import (
    REAL,
    create_count_model,
    create_normal_model,
    create_written_model,
)

RELEASE, THETA = np.array([1, 0.75]), np.array([0.7, 1.2])
POINTS = np.column_stack([np.linspace(0.5, 1.3, 12), np.linspace(1.4, 0.9, 12)])


def assert_matches_differences(function, point):
    with jax.enable_x64(True):
        value_and_gradient = jax.jit(jax.value_and_grad(function))
        steps = 1e-6 * np.eye(len(point))
        differences = [
            (value_and_gradient(point + h)[0] - value_and_gradient(point - h)[0]) / 2e-6
            for h in steps
        ]
        gradients = np.asarray(value_and_gradient(point)[1])
    assert np.all(np.isfinite(gradients) & (np.abs(gradients) > 1e-3))
    np.testing.assert_allclose(gradients, differences, rtol=1e-5)


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize(
    ("model", "observed", "points", "options"),
    [
        (create_normal_model(), RELEASE, POINTS, {"depth": "mahalanobis"}),
        (create_normal_model(), RELEASE, POINTS, {"parameter": "mu"}),
        (create_written_model(), RELEASE, POINTS, {"parameter": "sigma", "key": 2**40}),
        (create_count_model(1), 7, np.linspace(0.1, 0.7, 12)[:, None], {}),
    ],
    ids=["mahalanobis", "targeted", "secants", "ties"],
)
def test_it_converges_to_the_exact_pvalue(model, observed, points, options, x64):
    seeds = model.draw_seeds(199, key=1)
    exact = repro.pvalues(model, observed, points, seeds=seeds, **{"key": 0} | options)

    def compute_surrogate(theta, temperature):
        return surrogate_pvalue(model, observed, theta, seeds, temperature=temperature, **options)

    with jax.enable_x64(x64):
        grid = jax.jit(jax.vmap(jax.vmap(compute_surrogate, (0, None)), (None, 0)))
        values = grid(points, np.array([1, 0.1, 0.01, 1e-9]))
    assert values.dtype == (np.float64 if x64 else np.float32)
    assert np.all(np.diff(np.asarray(values), axis=0) <= 1e-6) and exact.std() > 0.1
    # float32 may reverse one near-tie.
    np.testing.assert_allclose(np.asarray(values)[-1], exact, atol=1e-12 if x64 else 1.01 / 200)


def test_gradients_in_theta_the_release_and_the_settings():
    seeds = create_normal_model().draw_seeds(199, key=1)

    def compute_pvalue(x):
        model = create_normal_model(clamp=(x[4], x[5]), scale=(x[6], x[7]))
        theta = {"sigma": x[1], "mu": x[0]}
        return surrogate_pvalue(model, x[2:4], theta, seeds, parameter="mu")

    assert_matches_differences(compute_pvalue, np.r_[THETA, RELEASE, 0.1, 2.9, 0.03, 0.09])


def test_gradients_in_a_budget_and_its_split():
    def compute_log_pvalue(x):
        budget = noise.ZCDP(x[0], weights=(x[1], 1 - x[1]))
        model = models.Release(
            models.LogNormal(), [models.Sum((0, x[2])), models.Variance((0.5, 2))], 30, budget
        )
        return log_surrogate_pvalue(model, [50, 0.4], [0, 1], model.draw_seeds(59, key=1))

    assert_matches_differences(compute_log_pvalue, np.array([2, 0.4, 3.0]))


def test_gradients_in_what_a_users_functions_close_over():
    def compute_log_pvalue(x):
        def generate(theta, u):
            values = jnp.clip(theta[0] + theta[1] * u[2:], 0, x[2])
            return jnp.array([values.mean(), values.var()]) + x[3] * u[:2]

        bounds = {"mu": REAL, "sigma": (0, inf)}
        model = repro.Model(generate, lambda key: jax.random.normal(key, (32,)), bounds)
        return log_surrogate_pvalue(model, RELEASE, x[:2], seeds, parameter="mu")

    seeds = np.random.default_rng(0).normal(size=(199, 32))
    assert_matches_differences(compute_log_pvalue, np.r_[0.5, 1.2, 3, 0.1])


@pytest.mark.parametrize(
    ("model", "observed", "points"),
    [
        (create_normal_model(), RELEASE, [[1, 0], [0, 0], [3, 1e-9], [1e6, 1]]),
        (models.Proportion(20, noise.DiscreteLaplace(1e-3)), [0], [[0], [1], [0.05]]),
        pytest.param(
            create_written_model(extend=lambda s: jnp.r_[s, s[0], 7]),
            [1, 1, 1, 7],
            [[1, 1], [9, 0]],
            marks=pytest.mark.slow,
        ),
    ],
    ids=["bounds", "ties", "singular"],
)
def test_gradients_stay_finite(model, observed, points):
    seeds, first = model.draw_seeds(199, key=1), next(iter(model.parameters))

    def sum_both_forms(theta, release):
        forms = (surrogate_pvalue, log_surrogate_pvalue)
        return sum(form(model, release, theta, seeds, parameter=first) for form in forms)

    gradients = jax.jit(jax.vmap(jax.value_and_grad(sum_both_forms, (0, 1)), (0, None)))
    results = gradients(np.array(points, float), np.array(observed, float))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(results))


def create_shift_model(**options):
    return repro.Model(lambda t, u: t[0] + u, jax.random.normal, {"a": (-1e9, 1e9)}, **options)


def test_the_log_form_has_a_gradient_at_distant_points():
    model = create_shift_model()
    seeds, distant_points = model.draw_seeds(199, key=1), np.array([-1e5, -100, -6, 6, 100, 1e5])
    with jax.enable_x64(True):
        gradients, log_gradients = (
            np.asarray(
                jax.vmap(jax.grad(lambda a, form=form: form(model, 0, a, seeds)))(distant_points)
            )
            for form in (surrogate_pvalue, log_surrogate_pvalue)
        )
        near = [form(model, 0, 1.0, seeds) for form in (surrogate_pvalue, log_surrogate_pvalue)]
    assert np.all(np.abs(gradients) < 1e-12)
    assert np.all((-np.sign(distant_points) * log_gradients > 0.5) & (np.abs(log_gradients) < 2))
    assert np.log(float(near[0])) == pytest.approx(float(near[1]))


def test_the_continuous_objective_is_the_papers():
    model = create_shift_model()
    seeds = model.draw_seeds(199, key=1)
    pool = np.r_[0.0, 1.2 + seeds]
    depths = 1 / (1 + (pool - pool.mean()) ** 2 / pool.var(ddof=1))
    with jax.enable_x64(True):
        objective = float(repro.continuous_objective(model, 0, {"a": 1.2}, seeds))
    assert objective == pytest.approx(np.sum(depths[1:] <= depths[0]) + depths[0], rel=1e-12)


def test_a_captured_array_serves_both_precisions():
    weights = np.array([0.1, 1 / 3])
    model = repro.Model(
        lambda t, u: t[0] / weights + u, lambda key: jax.random.normal(key, (2,)), {"a": REAL}
    )
    seeds = model.draw_seeds(19, key=1)
    for key in range(2):
        compute_surrogate = jax.jit(
            jax.grad(lambda a: surrogate_pvalue(model, [1, 1], a, seeds, depth="mahalanobis"))
        )
        assert np.isfinite(compute_surrogate(0.1))
        assert 0 < surrogate_pvalue(model, [1, 1], 0.1, seeds, depth="mahalanobis") <= 1
        moved = model.simulate([7], key=key) - model.simulate([0], key=key)
        np.testing.assert_allclose(moved, 7 / weights, rtol=1e-14)


def test_points_outside_the_space():
    model = create_shift_model(constraint=lambda t: t[0] < 5)
    seeds = model.draw_seeds(19, key=1)
    values = jax.vmap(lambda a: surrogate_pvalue(model, 6, a, seeds))(np.array([6, -2e9]))
    np.testing.assert_array_equal(values, [0, np.nan])


def create_binomial_model(offset=0.0, **options):
    def generate(theta, u):
        return jnp.sum(u < theta[0] - offset)

    return repro.Model(
        generate, lambda key: jax.random.uniform(key, (400,)), {"p": (0, 1)}, **options
    )


@pytest.mark.parametrize(
    "model",
    [
        models.Proportion(400, noise.DiscreteLaplace(0.01)),
        create_binomial_model(),
        create_binomial_model(relaxation=lambda t, u: jnp.sum(jax.nn.sigmoid((t[0] - u) / 0.01))),
    ],
    ids=["built in", "secants", "relaxation"],
)
def test_indicators_get_the_gradient_of_the_expected_pvalue(model):
    seeds, temperature = model.draw_seeds(3999, key=1), 0.3

    def compute_expected_pvalue(p):
        counts, spread = np.arange(401), np.sqrt(400 * p * (1 - p))
        lengths = np.hypot(1, (np.r_[135, counts] - 400 * p) / spread)
        gaps = np.maximum(lengths[0] - lengths[1:], 0)
        return stats.binom.pmf(counts, 400, p) @ np.exp(-((gaps / temperature) ** 2) / 2)

    gradient = jax.jit(jax.grad(lambda p: surrogate_pvalue(model, 135, p, seeds, temperature=0.3)))(
        0.3
    )
    # The seeds near the edge, about a third, give the slope a relative error near 0.035.
    assert gradient == pytest.approx(
        (compute_expected_pvalue(0.302) - compute_expected_pvalue(0.298)) / 0.004, rel=4 * 0.035
    )


def test_a_setting_behind_an_indicator_is_refused():
    seeds = create_binomial_model().draw_seeds(19, key=1)

    def compute_pvalue(offset):
        return surrogate_pvalue(create_binomial_model(offset), 120, 0.3, seeds)

    assert 0 < jax.jit(compute_pvalue)(0.0) <= 1
    with pytest.raises(ValueError, match="relaxation="):
        jax.grad(compute_pvalue)(0.0)

    def draw_first_seed(scale):
        def draw(key):
            return jnp.floor(scale * jax.random.exponential(key))

        return repro.Model(lambda t, u: t[0] + u, draw, {"a": REAL}).draw_seeds(19, key=0)[0]

    with pytest.raises(ValueError, match="not draw"):
        jax.grad(draw_first_seed)(2.0)


@pytest.mark.parametrize(
    ("function", "is_discontinuous"),
    [
        (lambda x, u: jnp.var(jnp.clip(x * u, 0, 1)) + jnp.abs(x).max(), False),
        (lambda x, u: jax.nn.softplus(x).sum() * jnp.sum(u < 0.5), False),
        (lambda x, u: jnp.median(x) + jnp.sort(x * u)[0], False),
        (lambda x, u: jax.lax.fori_loop(0, 3, lambda i, y: jnp.sin(y) + i, x), False),
        (lambda x, u: jnp.round(x + u), True),
        (lambda x, u: u[jnp.argmax(x)], True),
        (lambda x, u: jnp.argsort(x + u) * 1.0, True),
        (lambda x, u: jnp.histogram(x + u, 3, (0, 1))[0], True),
        (lambda x, u: jax.random.poisson(jax.random.key(0), x), True),
        (lambda x, u: jax.lax.scan(lambda y, z: (y + z, y > 1), 0.0, x)[1], True),
    ],
)
def test_discontinuities_are_detected(function, is_discontinuous):
    assert find_discontinuous_inputs(function, np.ones(3), np.ones(3))[0] == is_discontinuous


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"depth": "halfspace"}, "targeted or mahalanobis"),
        ({"temperature": 0}, "temperature must be positive"),
        ({"theta": [1, -1]}, "sigma = -1"),
        ({"observed": [1, np.nan]}, "variance is nan"),
        ({"seeds": None}, "draw_seeds"),
    ],
)
def test_invalid_arguments(change, message):
    seeds = create_normal_model().draw_seeds(199, key=1)
    with pytest.raises((TypeError, ValueError), match=message):
        surrogate_pvalue(
            create_normal_model(), **{"observed": RELEASE, "theta": THETA, "seeds": seeds} | change
        )
