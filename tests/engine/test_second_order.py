"""The targeted depth's expansion in the nuisance parameters, against closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro._core.keys import get_key_data
from jaxrepro._execution.candidates import build_problem
from jaxrepro._inference.config import InferenceConfig
from tests.support.example_models import REAL, create_normal_model

CURVATURE, SCALE_SLOPE = np.array([[0.06, 0.04], [0.04, -0.05]]), np.array([0.1, -0.05])


def compute_mean(theta):
    return theta.at[0].add(theta[1:] @ CURVATURE @ theta[1:] / 2)


def create_curved_model(mean_jacobian=None):
    """The nuisance parameters bend the first coordinate's mean, and scale its noise."""

    def generate(theta, u):
        return compute_mean(theta) + u.at[0].multiply(jnp.exp(SCALE_SLOPE @ theta[1:]))

    parameters = dict.fromkeys(["target", "a", "b"], REAL)
    return repro.Model(
        generate, lambda key: jax.random.normal(key, (3,)), parameters, mean_jacobian=mean_jacobian
    )


def compute_expansion(model, target):
    """The expansion at the origin, where the release is standard normal."""
    with jax.enable_x64(True):
        config = InferenceConfig.from_arguments(model, n_seeds=999).with_targets([target])
        problem = build_problem(config.create_procedure(target), np.zeros(3), get_key_data(0))
        analyse = jax.jit(type(problem.depth)._analyse_model, static_argnums=4)
        inputs = problem.depth, problem.simulator, np.zeros(3), np.eye(3), 1000
        return jax.device_get(analyse(*inputs)[1])


def test_the_expansion_has_the_derivatives_of_the_model():
    expansion = compute_expansion(create_curved_model(jax.jacfwd(compute_mean)), "target")
    np.testing.assert_allclose(expansion.curvatures[0], CURVATURE, atol=1e-12)
    np.testing.assert_allclose(expansion.scale_slopes[0], SCALE_SLOPE, atol=1e-12)


def test_secants_give_the_expansion_without_a_jacobian():
    expansion = compute_expansion(create_curved_model(), "target")
    # The noise's scale enters each secant, whose mean is over 64 seeds.
    tolerance = 4 * np.max(np.abs(SCALE_SLOPE)) / 64**0.5
    np.testing.assert_allclose(expansion.curvatures[0], CURVATURE, atol=tolerance / 10)
    np.testing.assert_allclose(expansion.scale_slopes[0], SCALE_SLOPE, atol=tolerance)


def test_a_quantity_subtracts_the_curvature_of_its_level_surface():
    model = create_curved_model(jax.jacfwd(compute_mean)).with_quantities(
        first=lambda theta: 3 * compute_mean(jnp.stack([*map(theta.get, ["target", "a", "b"])]))[0]
    )
    np.testing.assert_allclose(compute_expansion(model, "first").curvatures, 0, atol=1e-12)


def test_a_wrong_jacobian_is_corrected():
    jacobian = np.eye(3) + np.outer([1, 0, 0], [0, 0.2, 0])
    parameters = dict.fromkeys(["target", "a", "b"], REAL)
    model = repro.Model(
        jnp.add,
        lambda key: jax.random.normal(key, (3,)),
        parameters,
        mean_jacobian=lambda _: jacobian,
    )
    # The contrast is (1, -0.2, 0) and the move is along a, each over the same length.
    np.testing.assert_allclose(
        compute_expansion(model, "target").slopes, [[-0.2 / 1.04, 0]], atol=1e-9
    )


@pytest.mark.optimised
def test_an_interval_is_that_of_the_profile_however_many_nuisances_are_irrelevant():
    def compute_width(count):
        parameters = dict.fromkeys([f"x{index}" for index in range(count + 1)], REAL)
        model = repro.Model(
            jnp.add,
            lambda key: jax.random.normal(key, (count + 1,)),
            parameters,
            mean_jacobian=lambda _: np.eye(count + 1),
        )
        # By symmetry, the profile keeps every nuisance parameter at its estimate.
        thetas = np.outer(np.linspace(-3, 3, 301), np.eye(count + 1)[0])
        options = {"parameter": "x0", "n_seeds": n_seeds, "key": 0}
        return 0.02 * np.sum(repro.pvalues(model, np.zeros(count + 1), thetas, **options) > 0.05)

    n_seeds, z = 9999, stats.norm.isf(0.025)
    error = np.sqrt(0.05 * 0.95 / n_seeds) / stats.norm.pdf(z)
    assert abs(compute_width(0) - 2 * z) < 4 * error
    assert 2 * z - 4 * error < compute_width(20) < 1.1 * 2 * z


def test_a_distant_release_is_rejected_where_the_expansion_is_trusted():
    model = create_curved_model(jax.jacfwd(compute_mean))
    directions = np.random.default_rng(0).normal(size=(12, 3))
    for release in np.vstack([8 * np.eye(3), 30 * directions, 1e4 * directions]):
        assert (
            repro.pvalues(model, release, [[0, 0, 0]], parameter="target", n_seeds=200, key=0)
            < 0.02
        )


def test_own_seeds_determine_the_result_without_a_key():
    model, thetas = create_normal_model(), np.linspace([0.5, 1], [1.3, 1.5], 50)
    options = {"parameter": "mu", "seeds": model.draw_seeds(200, key=1)}
    first, second = (repro.pvalues(model, [1, 0.75], thetas, **options) for _ in range(2))
    np.testing.assert_array_equal(first, second)


def create_partly_defined_model(mean_jacobian):
    """The release is NaN where the nuisance parameter exceeds 3."""

    def generate(theta, u):
        return theta + u * jnp.array([jnp.sqrt(3 - theta[1]), 1.0])

    parameters = {"mu": REAL, "v": REAL}
    return repro.Model(
        generate, lambda key: jax.random.normal(key, (2,)), parameters, mean_jacobian=mean_jacobian
    )


def test_the_gradient_is_finite_where_only_the_expansion_is_not():
    model, theta = create_partly_defined_model(lambda _: jnp.eye(2)), np.array([0, 2.7])
    with jax.enable_x64(True):
        seeds = model.draw_seeds(200, key=0)
        compute = jax.jit(
            jax.value_and_grad(
                lambda x: repro.surrogate_pvalue(model, [0.5, 2.5], x, seeds, parameter="mu")
            )
        )
        expected = [
            (compute(theta + x)[0] - compute(theta - x)[0]) / 2e-6 for x in 1e-6 * np.eye(2)
        ]
        np.testing.assert_allclose(compute(theta)[1], expected, rtol=1e-5)


def test_a_pvalue_is_defined_where_only_a_secant_is_not():
    model, thetas = create_partly_defined_model(None), [[0, v] for v in np.linspace(2, 2.99, 12)]
    assert np.all(repro.pvalues(model, [0, 2.5], thetas, parameter="mu", n_seeds=200, key=0) > 0.05)
