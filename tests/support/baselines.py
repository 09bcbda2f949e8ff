"""The published algorithm, on vectorised NumPy and SciPy.

It follows Awan & Wang: bisect the parameter, and test for each half whether L-BFGS-B, run on the
count plus the depth, reaches an accepted point in it. It starts at the truth, as theirs does.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

TOLERANCE = 1e-4


def _whiten(pool: np.ndarray) -> np.ndarray:
    centred = pool - pool.mean(axis=0)
    covariance = centred.T @ centred / (len(pool) - 1)
    return centred @ np.linalg.inv(np.linalg.cholesky(covariance)).T


def compute_mahalanobis_depth(pool: np.ndarray) -> np.ndarray:
    whitened = _whiten(pool)
    return 1 / (1 + np.einsum("ij,ij->i", whitened, whitened))


def compute_spatial_depth(pool: np.ndarray) -> np.ndarray:
    whitened = _whiten(pool).T
    offsets = whitened[:, :, None] - whitened[:, None]
    units = offsets / np.maximum(np.sqrt(np.sum(offsets**2, axis=0)), 1e-300)
    return 1 - np.linalg.norm(units.mean(axis=2), axis=0)


def _count_half_turns(pool: np.ndarray) -> np.ndarray:
    """Around each point, how many others lie within half a turn after each one."""
    size, points = len(pool), pool[:, 0] + 1j * pool[:, 1]
    others = (points - points[:, None])[~np.eye(size, dtype=bool)].reshape(size, -1)
    rows = np.sort(np.angle(others), axis=1)
    endpoints = [np.searchsorted(np.r_[row, row + 2 * np.pi], row + np.pi) for row in rows]
    return np.array(endpoints) - np.arange(1, size)


def compute_halfspace_depth(pool: np.ndarray) -> np.ndarray:
    return (1 + _count_half_turns(pool).min(axis=1)) / len(pool)


def compute_simplicial_depth(pool: np.ndarray) -> np.ndarray:
    counts, size = _count_half_turns(pool), len(pool)
    return 1 - 3 * np.sum(counts * (counts - 1), axis=1) / (size * (size - 1) * (size - 2))


@dataclass(frozen=True)
class Problem:
    """A release, and `simulate(theta)`, which gives a row for each seed."""

    observed: np.ndarray
    simulate: Callable[[np.ndarray], np.ndarray]
    box: np.ndarray
    depth: Callable[[np.ndarray], np.ndarray] = compute_mahalanobis_depth

    def compute_depths(self, theta: np.ndarray) -> np.ndarray:
        return self.depth(np.vstack([self.observed, self.simulate(theta)]))

    def compute_objective(self, theta: np.ndarray) -> float:
        """How many simulated releases are no deeper than the observed one, plus its depth."""
        depths = self.compute_depths(theta)
        return np.count_nonzero(depths[1:] <= depths[0]) + depths[0]

    def compute_ranks(self, thetas: np.ndarray) -> np.ndarray:
        """The ranks, by a loop over the candidates."""
        return np.floor([self.compute_objective(theta) for theta in thetas])

    def maximize(
        self, axis: int, low: float, high: float, start: np.ndarray, threshold: float
    ) -> tuple:
        """The best point with one parameter in a range, and the objective there."""
        box, start = self.box.copy(), np.array(start, float)
        box[axis], start[axis] = (low, high), np.clip(start[axis], low, high)
        if (value := self.compute_objective(start)) >= threshold:
            return start, value
        result = minimize(
            lambda t: -self.compute_objective(t), start, method="L-BFGS-B", bounds=box
        )
        return result.x, -result.fun

    def find_interval(self, axis: int, start: np.ndarray, n_seeds: int) -> tuple[float, float]:
        """The 95% interval for one parameter; NaN if nothing is accepted near `start`."""
        min_rank = np.floor(0.05 * (n_seeds + 1))
        centre, value = self.maximize(axis, *self.box[axis], start, min_rank)
        if value < min_rank:
            return np.nan, np.nan
        endpoints = []
        for outer in self.box[axis]:
            witness = centre
            while abs(outer - witness[axis]) > TOLERANCE:
                middle = (outer + witness[axis]) / 2
                result, value = self.maximize(axis, *sorted([middle, outer]), witness, min_rank)
                witness, outer = (witness, middle) if value < min_rank else (result, outer)
            endpoints.append(outer)
        return endpoints[0], endpoints[1]
