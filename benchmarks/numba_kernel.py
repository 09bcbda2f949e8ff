"""The clamped normal kernel in threaded Numba: a lower bound on the time of direct simulation."""

import numba
import numpy as np


@numba.njit(parallel=True, fastmath=True)
def compute_ranks(
    observed: np.ndarray, data: np.ndarray, noise: np.ndarray, thetas: np.ndarray
) -> np.ndarray:
    """The rank by Mahalanobis depth at each row of `thetas`, for a clamp of (0, 3)."""
    n_seeds, n = data.shape
    ranks = np.empty(len(thetas))
    for k in numba.prange(len(thetas)):
        mu, sigma = thetas[k, 0], thetas[k, 1]
        means, variances = np.empty(n_seeds + 1), np.empty(n_seeds + 1)
        means[0], variances[0] = observed[0], observed[1]
        for i in range(n_seeds):
            total = squares = 0.0
            for j in range(n):
                value = min(max(mu + sigma * data[i, j], 0.0), 3.0)
                total += value
                squares += value * value
            means[i + 1] = total / n + noise[i, 0]
            variances[i + 1] = (squares - total * total / n) / (n - 1) + noise[i, 1]
        mean_centre, variance_centre = means.mean(), variances.mean()
        xx = xy = yy = 0.0
        for i in range(n_seeds + 1):
            means[i] -= mean_centre
            variances[i] -= variance_centre
            xx += means[i] ** 2
            xy += means[i] * variances[i]
            yy += variances[i] ** 2
        observed_distance, rank = 0.0, 0
        for i in range(n_seeds + 1):
            distance = (
                yy * means[i] ** 2 - 2 * xy * means[i] * variances[i] + xx * variances[i] ** 2
            )
            if i == 0:
                observed_distance = distance
            elif distance >= observed_distance:
                rank += 1
        ranks[k] = rank
    return ranks
