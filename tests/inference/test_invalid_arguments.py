"""Bad input gets an error that names the cause."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrepro as repro
from tests.support.example_models import REAL, create_normal_model, create_written_model


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"observed": [1, np.nan]}, "coordinate variance is nan"),
        ({"observed": [np.inf, 1]}, "coordinate mean is inf"),
        ({"observed": [1, 2, 3]}, "in this order: mean, variance"),
        ({"observed": {"mean": 1, "varience": 2}}, "match no name.*'varience'"),
        ({"n_seeds": 10}, "least that can is 19"),
        ({"n_seeds": 99.5}, "n_seeds must be a whole number"),
        ({"n_seeds": 10**8}, "n_seeds is 100,000,000, and the limit"),
        ({"model": create_normal_model(10**4), "n_seeds": 10**6}, "GiB"),
        ({"confidence_level": 95}, "Did you mean 0.95"),
        ({"parameter": "mean"}, "parameters are mu, sigma"),
        ({"bounds": {"sgma": (0, 1)}}, "match no name.*'sgma'.*'mu', 'sigma'"),
        ({"bounds": {"mu": (2, 1)}}, r"bounds\['mu'\] is reversed"),
        ({"bounds": {"sigma": (-2, -1)}}, "sigma is a finite number from 0"),
        ({"depth": "tukey"}, "one of targeted, mahalanobis"),
        ({"depth": lambda pool, theta: pool[1:, 0]}, "each of the pool's 1000 rows"),
        (
            {"model": create_written_model(), "seeds": np.zeros((50, 3))},
            "seeds must be draw's output",
        ),
        (
            {"model": create_written_model(), "seeds": np.zeros((50, 102)), "n_seeds": 60},
            "not both",
        ),
        ({"key": -1}, "key must be"),
        ({"effort": 0}, "effort must be at least 1"),
        ({"model": "normal"}, "model must be"),
    ],
)
def test_interval_arguments(change, message):
    arguments = {"model": create_normal_model(), "observed": [1, 0.75], "parameter": "mu"} | change
    with pytest.raises((TypeError, ValueError), match=message):
        repro.confidence_interval(**arguments)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"generate": lambda t, u: np.clip(np.asarray(t), 0, 1)}, "written in jax.numpy"),
        ({"generate": lambda t, u: u if t[0] > 0 else -u}, "written in jax.numpy"),
        ({"generate": lambda t, u: jnp.ones((2, 2))}, "a scalar or a vector"),
        ({"generate": lambda t, u: t[0] + t[1] * u}, "reads past the end"),
        ({"draw": lambda key: np.random.default_rng().normal()}, "draw's key"),
        ({"parameters": {"a": (1, 0)}}, r"parameters\['a'\] is reversed"),
        ({"parameters": ["a"]}, "parameters must map"),
        ({"integer": "b"}, "parameters are a"),
        ({"release_names": ["x", "y"]}, "release_names must be 1"),
        ({"constraint": lambda t: 1 - t[0]}, "booleans"),
        ({"mean_jacobian": lambda t: jnp.ones(3)}, "mean_jacobian must return shape"),
    ],
)
def test_model_arguments(change, message):
    arguments = {
        "generate": lambda t, u: t[0] + u,
        "draw": jax.random.normal,
        "parameters": {"a": REAL},
    }
    with pytest.raises((TypeError, ValueError), match=message):
        repro.Model(**arguments | change)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (repro.hypothesis_test, {}, "null must give"),
        (repro.hypothesis_test, {"sigma": -1}, "sigma is a finite number from 0"),
        (repro.pvalues, [[1, -1]], "sigma = -1"),
        (repro.pvalues, [[1, 1, 1]], "each of mu, sigma"),
        (
            repro.confidence_set,
            dict.fromkeys(["mu", "sigma"], np.ones(10**5)),
            "10,000,000,000 .* limit",
        ),
        (repro.confidence_set, {"mu": [], "sigma": [1]}, "list of values"),
    ],
)
def test_points_and_grids(function, argument, message):
    with pytest.raises(ValueError, match=message):
        function(create_normal_model(), [1, 0.75], argument)


def test_simplicial_depth_stops_at_two_dimensions():
    model = create_written_model(extend=lambda s: jnp.append(s, s[0] * s[1]))
    with pytest.raises(ValueError, match="one or two numbers"):
        repro.pvalues(model, [1, 1, 1], [[1, 1]], depth="simplicial")


def test_tracers_are_refused():
    with pytest.raises(TypeError, match=r"cannot run under jax\.jit"):
        jax.jit(lambda s: repro.pvalues(create_normal_model(), s, [[1, 1]]))(jnp.ones(2))
