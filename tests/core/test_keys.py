"""A key gives the same seeds in every form, or is refused."""

import json

import jax
import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro._core.keys import get_key_data
from tests.support.example_models import create_normal_model


@pytest.mark.parametrize("seed", [0, 7, 2**32 + 5, 2**63 - 1])
def test_an_int_is_the_seed_of_a_threefry_key(seed):
    with jax.enable_x64(True):
        expected = jax.random.key_data(jax.random.key(seed))
    np.testing.assert_array_equal(get_key_data(seed), expected)


@pytest.mark.parametrize("implementation", ["philox4x32", "rbg"])
def test_another_generator_is_refused_and_never_the_default(implementation):
    model = create_normal_model()
    expected = model.simulate([1, 1], key=0)
    with pytest.raises(TypeError, match=f"uses the {implementation} generator"):
        model.simulate([1, 1], key=jax.random.key(0, impl=implementation))
    with jax.default_prng_impl(implementation):
        np.testing.assert_array_equal(model.simulate([1, 1], key=0), expected)
        with pytest.raises(TypeError, match=f"uses the {implementation} generator"):
            model.simulate([1, 1], key=jax.random.PRNGKey(0))


def test_a_default_key_is_exact_as_a_json_double():
    for _ in range(8):
        key = repro.hypothesis_test(
            create_normal_model(), [1, 0.75], {"mu": 1, "sigma": 1}, n_seeds=19
        ).key
        assert json.loads(json.dumps(key), parse_int=float) == key
