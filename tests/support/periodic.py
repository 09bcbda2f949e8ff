"""A periodic release with a weak trend, and its confidence set by brute force."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrepro as repro

_SINE_NOISE = 0.02
_GRID_BATCH = 16_384


def create_periodic_model(frequency, trend_noise):
    def generate(theta, seed):
        sine = jnp.sin(frequency * theta[0]) + _SINE_NOISE * seed[0]
        return jnp.array([sine, theta[0] / 100 + trend_noise * seed[1]])

    return repro.Model(generate, lambda key: jax.random.normal(key, (2,)), {"t": (-np.inf, np.inf)})


def find_accepted_points(frequency, trend_noise, observed, **options):
    """The points of a fine grid that are accepted at 95%."""
    # Four standard deviations of either coordinate contain every accepted point.
    grid = 100 * (observed[1] + trend_noise * np.linspace(-4, 4, 100_000))
    grid = grid[np.abs(np.sin(frequency * grid) - observed[0]) < 4 * _SINE_NOISE]
    grid = np.resize(grid, _GRID_BATCH * (1 + len(grid) // _GRID_BATCH))
    model = create_periodic_model(frequency, trend_noise)
    return grid[repro.pvalues(model, observed, grid, **options) > 0.05]
