"""Halfspace, simplicial and spatial depth against brute force."""

import itertools
import math

import jax
import numpy as np
import pytest

from jaxrepro._engine.geometric import Spatial, halfspace_counts, simplicial_counts
from jaxrepro._engine.pool import build_pool
from jaxrepro._execution.compilation import compile_program
from tests.support import baselines


def sample_points(kind, dimension, size=22):
    rng = np.random.default_rng(dimension)
    if kind == "lattice":  # full of duplicates and collinear triples
        return rng.integers(-2, 3, (size, dimension)).astype(float)
    points = rng.normal(size=(size, dimension))
    return points[:, :1] * np.ones(dimension) if kind == "line" else points


def apply_to_whitened(function, points):
    with jax.enable_x64(True):
        return np.asarray(jax.jit(lambda x: function(build_pool(x).whitened))(points.T))


def compute_cross_product(a, b):
    return a[0] * b[1] - a[1] * b[0]


def count_halfspace_directly(point, points):
    offsets = np.pad(points - point, ((0, 0), (0, 2 - points.shape[1])))
    critical = np.arctan2(offsets[:, 1], offsets[:, 0])
    angles = (critical[:, None] + np.pi / 2 * np.array([1, -1]))[..., None] + [1e-7, -1e-7]
    directions = np.stack([np.cos(angles.ravel()), np.sin(angles.ravel())])
    return np.min(np.sum(offsets @ directions >= 0, axis=0))


def contains_origin(corners):
    if corners.shape[1] == 1:
        return corners.min() <= 0 <= corners.max()
    turns = np.array([compute_cross_product(corners[i], corners[i - 1]) for i in range(3)])
    if not turns.any():
        return np.min(corners @ corners.T) <= 0
    return np.all(turns >= 0) or np.all(turns <= 0)


@pytest.mark.parametrize("kind", ["normal", "lattice", "line"])
@pytest.mark.parametrize("dimension", [1, 2])
def test_counts_are_exact(kind, dimension):
    points = sample_points(kind, dimension)
    halfspace = [count_halfspace_directly(point, points) for point in points]
    np.testing.assert_array_equal(apply_to_whitened(halfspace_counts, points), halfspace)
    simplices = np.array(list(itertools.combinations(points, dimension + 1)))
    simplicial = [sum(map(contains_origin, simplices - point)) for point in points]
    np.testing.assert_array_equal(apply_to_whitened(simplicial_counts, points), simplicial)


@pytest.mark.parametrize("size", [2, 3, 128, 301])
def test_counts_of_any_pool_size_match_a_sweep_in_numpy(size):
    points = sample_points("normal", 2, size)
    count_both = compile_program(lambda x: (halfspace_counts(x), simplicial_counts(x)))
    with jax.enable_x64(True):
        halfspace, simplicial = jax.device_get(count_both(points.T))
    np.testing.assert_allclose(halfspace, size * baselines.compute_halfspace_depth(points))
    if size > 2:
        np.testing.assert_allclose(
            simplicial, math.comb(size, 3) * baselines.compute_simplicial_depth(points)
        )


def test_random_directions_bound_the_halfspace_depth_closely():
    points = sample_points("normal", 3, 60)
    projections = points @ np.random.default_rng(1).normal(size=(3, 40_000))
    finer = np.array([np.min(np.sum(projections >= row, axis=0)) for row in projections])
    excess = apply_to_whitened(halfspace_counts, points) - finer
    assert excess.min() >= 0 and excess.mean() < 1


@pytest.mark.parametrize("kind", ["normal", "lattice"])
@pytest.mark.parametrize("dimension", [1, 2, 4])
def test_spatial_depth(kind, dimension):
    points = sample_points(kind, dimension)
    whitened = points @ np.linalg.cholesky(np.linalg.inv(np.atleast_2d(np.cov(points.T))))
    offsets = whitened[:, None] - whitened
    lengths = np.linalg.norm(offsets, axis=2, keepdims=True)
    expected = np.linalg.norm(np.mean(offsets / np.where(lengths > 0, lengths, 1), axis=1), axis=1)
    with jax.enable_x64(True):
        scores = jax.jit(lambda x: Spatial().compute_outlyingness(None, None, build_pool(x)))(
            points.T
        )
    np.testing.assert_allclose(np.asarray(scores) - 1, expected, atol=1e-7)
