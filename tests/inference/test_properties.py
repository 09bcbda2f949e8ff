"""Properties that hold for every release, checked on seeded random ones."""

import jax
import numpy as np
import pytest

import jaxrepro as repro
from tests.support.example_models import create_normal_model
from tests.support.intervals import assert_endpoints_close, get_endpoints


def sample_problem(key):
    rng = np.random.default_rng(key)
    clamp = np.array([rng.uniform(-2, 0), rng.uniform(2, 4)])
    scale = np.array([0.03, 0.09]) * rng.uniform(0.3, 2, 2)
    observed = create_normal_model(100, clamp, scale).simulate(rng.uniform(0.6, 1.4, 2), key=key)
    return rng, clamp, scale, observed, ("mu", "sigma")[key % 2]


def find_endpoints(model, observed, name, key, **options):
    return get_endpoints(
        repro.confidence_interval(model, observed, name, n_seeds=200, key=key, **options)
    )


@pytest.mark.parametrize("key", range(12))
def test_intervals_are_equivariant_under_a_change_of_units(key):
    rng, clamp, scale, observed, name = sample_problem(key)
    unit = 10 ** rng.uniform(-8, 8)
    offset, powers = unit * rng.normal() * 10 ** rng.uniform(0, 5), np.array([unit, unit**2])
    model = create_normal_model(100, offset + unit * clamp, scale * powers)
    transformed = find_endpoints(model, observed * powers + [offset, 0], name, key)
    transformed -= offset * (name == "mu")
    expected = find_endpoints(create_normal_model(100, clamp, scale), observed, name, key)
    assert_endpoints_close(transformed / unit, expected)


@pytest.mark.parametrize("key", range(12))
def test_intervals_are_nested_in_the_level(key):
    rng, clamp, scale, observed, name = sample_problem(key)
    model, levels = create_normal_model(100, clamp, scale), np.sort(rng.uniform(0.3, 0.99, 4))
    endpoints = np.array(
        [find_endpoints(model, observed, name, key, confidence_level=x) for x in levels]
    )
    assert np.all(np.diff(endpoints, axis=0) * [-1, 1] >= -0.01 * np.diff(endpoints[1:]))


@pytest.mark.parametrize("depth", ["targeted", "mahalanobis"])
def test_the_order_of_seeds_changes_nothing(depth):
    for key in range(6):
        rng, clamp, scale, observed, name = sample_problem(key)
        model, thetas = create_normal_model(100, clamp, scale), rng.uniform(0.6, 1.4, (64, 2))
        seeds, order = model.draw_seeds(200, key), rng.permutation(200)
        shuffled = jax.tree.map(lambda leaf, order=order: leaf[order], seeds)
        options = {"depth": depth, "parameter": name, "key": key}
        original, permuted = (
            repro.pvalues(model, observed, thetas, seeds=u, **options) for u in (seeds, shuffled)
        )
        assert original.max() > 0.05 and np.array_equal(original, permuted)
