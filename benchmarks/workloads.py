"""The models that are timed, each beside the same distribution in vectorised NumPy and SciPy."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special, stats

import jaxrepro as repro
from jaxrepro import models, noise
from tests.support.baselines import Problem
from tests.support.search_suite import cases

Simulator = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Workload:
    """`create_simulator(rng, n_seeds)` draws seeds. Inference is for the first parameter."""

    model: repro.Model
    truth: dict[str, float]
    null: float
    create_simulator: Callable[[np.random.Generator, int], Simulator]

    @property
    def parameter(self) -> str:
        return next(iter(self.truth))

    @property
    def theta(self) -> np.ndarray:
        return np.array(list(self.truth.values()), float)

    def create_baseline(
        self, observed: np.ndarray, n_seeds: int, key: int, **options: Any
    ) -> Problem:
        """The baseline's problem, in the published box of 10 on each side."""
        box = np.clip(np.add(list(self.model.parameters.values()), [1e-6, 0]), -10, 10)
        simulate = self.create_simulator(np.random.default_rng(key), n_seeds)
        return Problem(observed, simulate, box, **options)


def create_normal_simulator(data: np.ndarray, noises: np.ndarray) -> Simulator:
    def simulate(theta: np.ndarray) -> np.ndarray:
        clamped = np.clip(theta[0] + theta[1] * data, 0, 3)
        return np.column_stack([clamped.mean(axis=1), clamped.var(axis=1, ddof=1)]) + noises

    return simulate


def draw_normal_seeds(
    n: int, rng: np.random.Generator, count: int
) -> tuple[np.ndarray, np.ndarray]:
    return rng.standard_normal((count, n)), rng.standard_normal((count, 2)) * [3 / n, 9 / n]


def create_normal_workload(n: int, written: bool = False) -> Workload:
    """The published design, built in or written as a user would."""

    def draw(key: Array) -> tuple[Array, Array]:
        data, noise = jax.random.split(key)
        return jax.random.normal(data, (n,)), jnp.array([3, 9]) / n * jax.random.normal(noise, (2,))

    def generate(theta: Array, u: tuple[Array, Array]) -> Array:
        x = jnp.clip(theta[0] + theta[1] * u[0], 0, 3)
        return jnp.array([x.mean(), x.var(ddof=1)]) + u[1]

    model: repro.Model = models.ClampedNormal(n, (0, 3), noise.GDP(2**0.5))
    if written:
        model = repro.Model(generate, draw, {"mu": (-inf, inf), "sigma": (0, inf)})
    truth, null = {"mu": 1.0, "sigma": 1.0}, 1 - 2.5 / n**0.5
    return Workload(
        model, truth, null, lambda *args: create_normal_simulator(*draw_normal_seeds(n, *args))
    )


def create_count_workload(n: int) -> Workload:
    def create_simulator(rng: np.random.Generator, size: int) -> Simulator:
        uniforms, noises = rng.random((size, 1)), rng.laplace(size=(size, 1))
        return lambda theta: stats.binom.ppf(uniforms, n, theta[0]) + noises

    return Workload(
        models.Proportion(n, noise.PureDP(1)), {"p": 0.3}, 0.3 + n**-0.5, create_simulator
    )


def create_poisson_workload(n: int) -> Workload:
    def create_simulator(rng: np.random.Generator, size: int) -> Simulator:
        uniforms, noises = rng.random((size, n)), rng.normal(0, 9 / n, (size, 1))

        def simulate(theta: np.ndarray) -> np.ndarray:
            values = np.searchsorted(special.pdtr(np.arange(9), theta[0]), uniforms)
            return values.mean(axis=1, keepdims=True) + noises

        return simulate

    return Workload(
        models.ClampedPoisson(n, (0, 9), noise.GDP(1)), {"mean": 4.0}, 4.2, create_simulator
    )


def create_linear_workload(n: int) -> Workload:
    def create_simulator(rng: np.random.Generator, size: int) -> Simulator:
        predictors, errors = rng.standard_normal((2, size, n))
        noises = rng.standard_normal((size, 5)) * np.array([4, 4, 4, 4, 8]) * 5**0.5 / n

        def simulate(theta: np.ndarray) -> np.ndarray:
            x = theta[2] + theta[3] * predictors
            y = theta[1] + theta[0] * x + theta[4] * errors
            terms = x.clip(-2, 2), y.clip(-2, 2), *(z.clip(-4, 4) for z in (x * x, y * y, x * y))
            return np.column_stack([term.mean(axis=1) for term in terms]) + noises

        return simulate

    truth = {"slope": 0.1, "intercept": -0.5, "x_mean": 0.5, "x_sd": 1.0, "sigma": 0.5}
    return Workload(models.LinearRegression(n, 2, noise.GDP(1)), truth, 0.0, create_simulator)


def create_logistic_workload(n: int) -> Workload:
    """The baseline's noise is Laplace of about the right size, which costs the same."""

    def create_simulator(rng: np.random.Generator, size: int) -> Simulator:
        (levels, responses), noises = rng.random((2, size, n)), rng.laplace(size=(size, 4))

        def simulate(theta: np.ndarray) -> np.ndarray:
            z = special.betaincinv(theta[2], theta[3], levels)
            features = np.stack([np.ones_like(z), 2 * z - 1], axis=1)
            y = responses < special.expit(theta[1] + theta[0] * features[:, 1])
            fit = np.zeros((size, 2))
            for _ in range(6):
                p = special.expit(np.einsum("ri,rin->rn", fit, features))
                slope = np.einsum("rin,rn->ri", features, p - y) + 3.5 * fit + 4 * noises[:, :2]
                curvature = features * (p * (1 - p))[:, None] @ features.mT + 3.5 * np.eye(2)
                fit -= np.linalg.solve(curvature, slope[..., None])[..., 0]
            moments = np.column_stack([z.mean(axis=1), (z * z).mean(axis=1)])
            return np.hstack([fit, moments + 12 / n * noises[:, 2:]])

        return simulate

    truth = {"slope": 2.0, "intercept": 0.5, "a": 0.5, "b": 0.5}
    return Workload(models.LogisticRegression(n, 1), truth, 1.5, create_simulator)


def create_network_workload(size: int) -> Workload:
    """The search suite's user-written model with many parameters."""
    case, mixing = cases.create_network_case(size), cases.create_mixing_matrix(size)

    def create_simulator(rng: np.random.Generator, count: int) -> Simulator:
        first, second = 0.05 * rng.standard_normal((2, count, size + 2))

        def simulate(theta: np.ndarray) -> np.ndarray:
            centre = (mixed := mixing @ theta) + 0.3 * np.tanh(2 * mixed)
            angle = 3 * np.arcsinh(centre / 1.5).sum() / np.sqrt(size + 2)
            return centre + np.cos(angle) * first + np.sin(angle) * second

        return simulate

    return Workload(case.model, case.truth, case.null["w0"], create_simulator)
