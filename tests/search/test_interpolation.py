"""Interpolated rounds: the maximiser alone, and whole searches against grids."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro._search.order_statistics import START_COUNT, Quadratics, maximize_order_statistic
from jaxrepro._search.region import Box

ORDER, FUNCTION_COUNT = 10, 200
# The search suite tolerates 1% of a width of four standard deviations.
TOLERANCE = 0.04
maximize = jax.jit(maximize_order_statistic)


def create_margins(generator):
    """Margins in a nuisance coordinate and an axis, along which they all fall."""
    slopes = generator.normal([[0], [-1]], 0.05, (2, FUNCTION_COUNT))
    curvatures = generator.normal([[-0.02], [-0.2]], 0.003, (2, FUNCTION_COUNT))
    values = generator.normal(-1.5, 1, FUNCTION_COUNT)
    return Quadratics(values, np.vstack([slopes, curvatures]))


def compute_statistics(margins, points):
    values = margins.values + np.hstack([points, points**2]) @ margins.coefficients
    return np.partition(values, -ORDER, axis=1)[:, -ORDER]


@pytest.mark.parametrize("is_extending", [False, True])
def test_the_maximum_of_an_order_statistic_matches_a_grid(is_extending):
    generator, axis = np.random.default_rng(0), np.array([False, is_extending])
    box = Box(np.array([-1.5, -1.0 * is_extending]), np.array([1.0, 1.0 * is_extending]))
    axes = [
        np.unique(np.linspace(*limits, size)) for *limits, size in zip(*box, (51, 401), strict=True)
    ]
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    starts = np.outer(np.linspace(-1.5, 1.5, START_COUNT), [1, 0])
    for _ in range(20):
        margins = create_margins(generator)
        (level,), statistics = (compute_statistics(margins, x) for x in (np.zeros((1, 2)), grid))
        with jax.enable_x64(True):
            point, gain = jax.device_get(maximize(margins, ORDER, level, starts, box, axis))
        (statistic,) = compute_statistics(margins, point[None])
        assert np.all((box.lower <= point) & (point <= box.upper))
        if is_extending:
            assert gain == point[1] and abs(statistic) < TOLERANCE / 4
            assert gain > grid[statistics >= 0, 1].max() - TOLERANCE / 2
        else:
            assert gain == pytest.approx(statistic - level, abs=TOLERANCE / 4)
            assert statistic > statistics.max() - TOLERANCE / 2


def test_a_smooth_model_needs_few_candidates_for_its_whole_set():
    def generate(theta, u):
        angle = (theta[1] + theta[2]) / 3
        return theta + 0.1 * (jnp.cos(angle) * u[0] + jnp.sin(angle) * u[1])

    bounds = dict.fromkeys("abc", (-np.inf, np.inf))
    model = repro.Model(generate, lambda key: jax.random.normal(key, (2, 3)), bounds)
    axes = np.linspace(0.15, 0.25, 51), *[np.linspace(-0.35, 0.35, 11)] * 2
    points = np.stack(np.meshgrid(np.append(-axes[0], axes[0]), *axes[1:]), axis=-1).reshape(-1, 3)
    evaluation_counts = []
    for key in range(4):
        options = {"n_seeds": 200, "key": key}
        interval = repro.confidence_interval(model, [0, 0, 0], "a", **options)
        accepted = points[
            repro.pvalues(model, [0, 0, 0], points, parameter="a", **options) > 0.05, 0
        ]
        misses = np.array([interval.low - accepted.min(), accepted.max() - interval.high])
        assert np.all(np.abs(misses) < 0.01 * interval.width)
        evaluation_counts.append(interval.evaluations)
    assert np.median(evaluation_counts) < 400


@pytest.mark.slow
@pytest.mark.optimised
def test_a_maximum_near_a_zero_variance_is_found():
    """Free fits end near sigma = 0.5, where the p-values are far lower."""
    model = models.LinearRegression(200, 2, noise.GDP(1))
    witnesses = {
        114: [0, -0.4883, 0.5054, 1.1678, 0.0485],
        143: [0, -0.492, 0.4193, 1.1246, 0.0644],
    }
    for key, witness in witnesses.items():
        observed = model.simulate([0.2, -0.5, 0.5, 1, 0.5], key=key)
        options = {"n_seeds": 200, "key": key}
        (known,) = repro.pvalues(model, observed, [witness], parameter="slope", **options)
        assert (
            repro.hypothesis_test(model, observed, {"slope": 0}, **options).pvalue >= known > 0.04
        )
