"""Discrete populations in plain NumPy: their releases, and the matching member of `Bounded()`."""

import numpy as np


def compute_central_moments(points, weights):
    """The mean, and the second, third and fourth central moments."""
    mean = weights @ points
    return mean, *(weights @ (points - mean) ** power for power in (2, 3, 4))


def match_three_points(points, weights, clamp):
    """`(mean, sd, shape)` of the member with the population's first three moments."""
    mean, variance, third, _ = compute_central_moments(points, weights)
    below, above = max(mean - clamp[0], 1e-300), max(clamp[1] - mean, 1e-300)
    # The extremes are the two-point populations that include the lower and the upper end.
    min_third = variance * (variance / below - below)
    max_third = variance * (above - variance / above)
    shape = (third - min_third) / max(max_third - min_third, 1e-300)
    return np.array([mean, np.sqrt(variance), np.clip(shape, 0, 1)])


def solve_three_points(theta, clamp):
    """The points and probabilities at `(mean, sd, shape)`, by solving the moment equations."""
    (mean, sd, shape), (low, high) = theta, clamp
    middle = mean + (1 - shape) * sd**2 / (mean - low) - shape * sd**2 / (high - mean)
    points = np.array([low, middle, high])
    weights = np.linalg.solve(np.vander(points - mean, increasing=True).T, [1, 0, sd**2])
    return points, np.maximum(weights, 0)
