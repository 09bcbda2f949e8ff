"""Models of any size whose ridge is known, so that a scan along one line replaces brute force.

The first coordinates depend on the target `t` alone. The others are an invertible, nonlinear
function of the nuisance parameters for each `t`, so the nuisance can always fit them exactly.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxrepro as repro
from tests.support.search_suite.check import compute_excess

_SCAN_POINTS = 4096

# The mean of the target's coordinates, in standard deviations.
SIGNALS = {
    "linear": lambda t: [10 * t],
    "periodic": lambda t: [50 * jnp.sin(t), t / 10],
    "plateaus": lambda t: [t + jax.lax.stop_gradient(jnp.floor(t) - t)],
}


class RidgeProblem:
    def __init__(self, signal, size):
        self.compute_signal = lambda t: jnp.stack(SIGNALS[signal](t))
        self.signal_size = len(SIGNALS[signal](0.0))
        generator = np.random.default_rng(size)
        mixing = np.eye(size - 1) + generator.normal(size=(size - 1, size - 1)) / (3 * size**0.5)
        self.mixing = 20 * mixing

        def compute_mean(theta):
            nuisance = self.mixing @ (jnp.sinh(theta[1:]) + jnp.arctan(theta[0]))
            return jnp.concatenate([self.compute_signal(theta[0]), nuisance])

        self.model = repro.Model(
            lambda theta, seed: compute_mean(theta) + seed,
            lambda key: jax.random.normal(key, (self.signal_size + size - 1,)),
            dict.fromkeys(["t", *(f"w{index}" for index in range(1, size))], (-np.inf, np.inf)),
            mean_jacobian=jax.jacfwd(compute_mean),
        )

    def compare_with_ridge(self, target, key, n_seeds):
        """The interval at a random truth, and how far the ridge's accepted points exceed it."""
        nuisance = np.random.default_rng(key).normal(size=len(self.mixing))
        observed = self.model.simulate([target, *nuisance], key=key)
        options = {"n_seeds": n_seeds, "key": key}
        interval = repro.confidence_interval(self.model, observed, "t", **options)

        grid = target + np.linspace(-80, 80, 400_001)
        with jax.enable_x64(True):
            signals = np.asarray(self.compute_signal(grid)).T
        grid = grid[np.linalg.norm(signals - observed[: self.signal_size], axis=1) < 4]
        grid = grid[np.linspace(0, len(grid) - 1, _SCAN_POINTS).astype(int)]
        latent = np.linalg.solve(self.mixing, observed[self.signal_size :])
        ridge = np.column_stack([grid, np.arcsinh(latent - np.arctan(grid)[:, None])])
        accepted = grid[repro.pvalues(self.model, observed, ridge, parameter="t", **options) > 0.05]
        return interval, max((compute_excess(interval, t) for t in accepted), default=0.0)
