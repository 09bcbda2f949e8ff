"""Simulating a model's releases in bulk, and comparing them with another sample."""

import jax
import numpy as np
from scipy import stats

# Each comparison wrongly fails with at most this probability.
LEVEL = 1e-4


def _as_pytree(function):
    """A built-in model's functions are pytrees already, which lets models share programs."""
    is_pytree = isinstance(function, jax.tree_util.Partial)
    return function if is_pytree else jax.tree_util.Partial(function)


@jax.jit
def _draw_seeds(draw, keys):
    return jax.vmap(draw)(keys)


@jax.jit
def _generate_releases(generate, theta, seeds):
    return jax.vmap(generate, (None, 0))(theta, seeds)


def build_simulator(model, count):
    """`simulate(theta)`: `count` releases in rows, from `simulate.seeds` at every `theta`."""

    def simulate(theta):
        with jax.enable_x64(True):
            arguments = _as_pytree(model.generate), np.asarray(theta, float), simulate.seeds
            return np.asarray(_generate_releases(*arguments))

    with jax.enable_x64(True):
        keys = jax.random.split(jax.random.key(0), count)
        simulate.seeds = _draw_seeds(_as_pytree(model.draw), keys)
    return simulate


def assert_same_distribution(actual, expected, level=LEVEL):
    """Kolmogorov-Smirnov tests of each coordinate, and of each pair's sum and difference."""
    actual, expected = (np.round(np.reshape(x, (len(x), -1)), 9) for x in (actual, expected))
    assert actual.shape[1] == expected.shape[1]
    assert np.isfinite(actual).all() and np.isfinite(expected).all()
    axes = np.eye(actual.shape[1]) / np.maximum(expected.std(axis=0), 1e-12)
    directions = list(axes) + [
        axes[i] + sign * axes[j] for i in range(len(axes)) for j in range(i) for sign in (1, -1)
    ]
    pvalues = [
        stats.ks_2samp(
            *(np.round(x @ direction, 7) for x in (actual, expected)), method="asymp"
        ).pvalue
        for direction in directions
    ]
    assert np.min(pvalues) > level / len(directions), pvalues
