"""Each depth and a written model, compiled as for users, against NumPy."""

import math
from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro._execution.compilation import compile_program
from tests.support import baselines
from tests.support.compilation import record_compilations, set_optimisations
from tests.support.example_models import REAL

pytestmark = pytest.mark.optimised

N_SEEDS = 120
JACOBIAN = np.array([[1.0, 0.6], [-0.4, 1.0]])
OBSERVED = np.array([0.3, -0.2])
THETAS = np.random.default_rng(0).uniform(-2.5, 2.5, (48, 2))


def create_linear_model(**options):
    return repro.Model(
        lambda theta, u: JACOBIAN @ theta + u,
        lambda key: jax.random.normal(key, (2,)),
        {"target": REAL, "nuisance": REAL},
        **options,
    )


def compute_targeted_depth(pool, theta):
    """For two coordinates, the target's direction is the one that the nuisance does not move.

    The model is linear, so the expansion is zero and the pool's size sets the weight.
    """
    projection = pool @ [JACOBIAN[1, 1], -JACOBIAN[0, 1]]
    target_distance = stats.zscore(projection, ddof=1) ** 2
    nuisance_distance = 1 / baselines.compute_mahalanobis_depth(pool) - 1 - target_distance
    excess = np.maximum(nuisance_distance - stats.chi2.isf(0.001, 1), 0)
    return -(target_distance + (20 / N_SEEDS) ** 2 * nuisance_distance + 0.8 * excess)


def break_ties(compute_depth, denominator):
    """A depth whose equal counts are ordered by the Mahalanobis depth, which is below 1."""
    return lambda pool, theta: (
        np.round(denominator * compute_depth(pool)) + baselines.compute_mahalanobis_depth(pool)
    )


def compute_user_depth(pool, theta):
    return -abs(pool[:, 0] - theta[0]) - pool[:, 1] ** 2


ORACLES = {
    "targeted": compute_targeted_depth,
    "mahalanobis": lambda pool, theta: baselines.compute_mahalanobis_depth(pool),
    "spatial": lambda pool, theta: baselines.compute_spatial_depth(pool),
    "halfspace": break_ties(baselines.compute_halfspace_depth, N_SEEDS + 1),
    "simplicial": break_ties(baselines.compute_simplicial_depth, math.comb(N_SEEDS + 1, 3)),
    compute_user_depth: compute_user_depth,
}


@pytest.mark.parametrize(
    ("depth", "options"),
    [*((depth, {}) for depth in ORACLES), ("targeted", {"mean_jacobian": lambda _: JACOBIAN})],
)
def test_pvalues_of_each_depth_equal_numpy(depth, options):
    model, expected = create_linear_model(**options), []
    seeds = model.draw_seeds(N_SEEDS, key=0)
    for theta in THETAS:
        depths = ORACLES[depth](np.vstack([OBSERVED, JACOBIAN @ theta + seeds]), theta)
        expected.append(np.mean(depths <= depths[0]))
    assert len(set(expected)) > 15
    actual = repro.pvalues(
        model, OBSERVED, THETAS, parameter="target", depth=depth, n_seeds=N_SEEDS, key=0
    )
    np.testing.assert_array_equal(actual, expected)


def test_the_interval_of_a_written_model_equals_a_grid_in_numpy():
    def generate(theta, u):
        return (theta[0] + u[1:]).clip(0, 3).mean() + 0.1 * u[0]

    model = repro.Model(generate, lambda key: jax.random.normal(key, (21,)), {"mu": REAL})
    seeds, grid = model.draw_seeds(N_SEEDS, key=0), np.linspace(-0.5, 2.5, 3001)
    simulated = (grid[:, None, None] + seeds[:, 1:]).clip(0, 3).mean(axis=2) + 0.1 * seeds[:, 0]
    pools = np.column_stack([np.ones_like(grid), simulated])
    distances = np.abs(pools - pools.mean(axis=1, keepdims=True))
    low, high = grid[np.mean(distances >= distances[:, :1], axis=1) > 0.05][[0, -1]]
    interval = repro.confidence_interval(model, 1.0, "mu", n_seeds=N_SEEDS, key=0)
    assert 0 <= low - interval.low < 0.01 * (high - low)
    assert 0 <= interval.high - high < 0.01 * (high - low)


def test_no_cache_serves_an_unoptimised_program():
    assert not jax.config.read("jax_disable_most_optimizations")

    def add_cache_marker(x):
        return x + 1

    program = compile_program(add_cache_marker)
    threshold = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        with record_compilations() as compilations:
            for enabled in (False, True, True):
                set_optimisations(enabled)
                program(np.ones(3))
    finally:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", threshold)
    assert len(compilations) == 2
    directory = Path(jax.config.jax_compilation_cache_dir)
    assert len(list(directory.glob("*add_cache_marker*-cache"))) == 2
