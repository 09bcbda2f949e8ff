"""The polynomial special functions against SciPy and JAX."""

import jax
import numpy as np
import pytest
from scipy import special

from jaxrepro._numerics.special import log_of_positive, normal_quantile, sample_normal

UNIFORMS = np.concatenate(
    [np.linspace(0, 1, 10_001)[1:-1], np.geomspace(1e-21, 0.5), 1 - np.geomspace(2e-16, 0.5)]
)


@pytest.fixture(autouse=True)
def enable_float64():
    with jax.enable_x64(True):
        yield


def test_polynomials_match_scipy():
    positive = np.concatenate([UNIFORMS, np.geomspace(1e-300, 1e300, 1001)])
    np.testing.assert_allclose(log_of_positive(positive), np.log(positive), rtol=1e-14)
    np.testing.assert_allclose(normal_quantile(UNIFORMS), special.ndtri(UNIFORMS), rtol=1e-13)
    key = jax.random.key(0)
    np.testing.assert_allclose(sample_normal(key, 999), jax.random.normal(key, (999,)), atol=1e-11)
