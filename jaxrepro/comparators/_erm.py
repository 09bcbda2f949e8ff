"""DP-CI-ERM (Wang, Kifer and Lee): private intervals for logistic regression's coefficients."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.nn import sigmoid, softplus

from jaxrepro._core.space import Bounds
from jaxrepro._engine.simulator import SEED_STREAM
from jaxrepro._execution.batches import choose_lane_count, run_batch
from jaxrepro._methods.protocol import (
    APPLY_METHOD,
    MethodOutput,
    PreparedMethod,
    Request,
    describe_bounds,
)
from jaxrepro.models import LogisticRegression
from jaxrepro.models._built_in import BuiltInModel
from jaxrepro.models._model import Model

from ._comparator import CompiledComparator
from ._resampling import ResampleSummary, validate_resample_count

COEFFICIENTS = ("slope", "intercept")
# The coefficients' share of epsilon; the Hessian and the covariance split the rest evenly.
_FIT_SHARE = 0.5
# Of that share, the part that pays for the perturbation rather than for the ridge.
_PERTURBATION_SHARE = 0.85
_STEP_LENGTHS = 0.25 ** np.arange(12)
_MOST_NEWTON_STEPS = 200
_UPPER_TRIANGLE, _SYMMETRIC = np.triu_indices(2), np.array([[0, 1], [1, 2]])


def _spherical(key: Array, shape: tuple[int, ...]) -> Array:
    """Vectors along the last axis with density proportional to `exp(-length)`."""
    direction_key, length_key = jax.random.split(key)
    direction = jax.random.normal(direction_key, shape)
    length = jnp.sum(jax.random.exponential(length_key, shape), axis=-1, keepdims=True)
    return direction * length / jnp.linalg.norm(direction, axis=-1, keepdims=True)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Mechanism:
    """Works on the features `(x, 1) / sqrt(2)`, whose norm is at most 1."""

    epsilon: Any
    n: int = field(metadata={"static": True})

    @property
    def ridge(self) -> Array:
        return 1 / (8 * self.n * jnp.expm1((1 - _PERTURBATION_SHARE) * _FIT_SHARE * self.epsilon))

    def perturbations(self, key: Array, shape: tuple[int, ...]) -> Array:
        return _spherical(key, shape) * 2 / (_PERTURBATION_SHARE * _FIT_SHARE * self.epsilon)

    def draw(self, key: Array) -> Array:
        # No search runs on this release, so the seed may simply be a key.
        return jax.random.key_data(key)

    def generate(self, theta: Array, seed: Array) -> Array:
        slope, intercept, a, b = theta
        keys, n = jax.random.split(jax.random.wrap_key_data(seed), 5), self.n
        x = 2 * jax.random.beta(keys[0], a, b, (n,)) - 1
        signs = jnp.where(jax.random.bernoulli(keys[1], sigmoid(intercept + slope * x)), 1, -1)
        signed = signs * jnp.stack([x, jnp.ones(n)]) / math.sqrt(2)
        weights = self._minimiser(signed, self.perturbations(keys[2], (2,)) / n)
        gradients = signed * sigmoid(-weights @ signed)
        covariance = gradients @ gradients.T / n - 4 * self.ridge**2 * jnp.outer(weights, weights)
        covariance_sensitivity = 2 * sigmoid(jnp.linalg.norm(weights)) ** 2 / n
        return jnp.concatenate(
            [
                weights,
                self._privatised(self._hessian(signed, weights), 1 / (2 * n), keys[3]),
                self._privatised(covariance, covariance_sensitivity, keys[4]),
            ]
        )

    def _hessian(self, signed: Array, weights: Array) -> Array:
        margins = weights @ signed
        curvature = (signed * sigmoid(margins) * sigmoid(-margins)) @ signed.T / self.n
        return curvature + 2 * self.ridge * jnp.eye(2)

    def _minimiser(self, signed: Array, tilt: Array) -> Array:
        """Newton's method with a line search; NaN if it does not converge."""

        def objective(weights: Array) -> Array:
            loss = jnp.mean(softplus(-weights @ signed))
            return loss + self.ridge * weights @ weights + tilt @ weights

        def improve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            weights, _, steps = state
            gradient = jax.grad(objective)(weights)
            move = jnp.linalg.solve(self._hessian(signed, weights), gradient)
            trials = weights - _STEP_LENGTHS[:, None] * move
            # Next to the minimum the objective's changes are rounding, and the full step is right.
            close = gradient @ move < 1e-11
            best = jnp.where(close, 0, jnp.argmin(jax.vmap(objective)(trials)))
            return trials[best], close, steps + 1

        weights, converged, _ = lax.while_loop(
            lambda state: ~state[1] & (state[2] < _MOST_NEWTON_STEPS),
            improve,
            (jnp.zeros(2), jnp.asarray(False), jnp.asarray(0)),
        )
        return jnp.where(converged, weights, jnp.nan)

    def _privatised(self, matrix: Array, sensitivity: Any, key: Array) -> Array:
        scale = sensitivity / ((1 - _FIT_SHARE) / 2 * self.epsilon)
        noisy = matrix + scale * _spherical(key, (4,)).reshape(2, 2)
        values, vectors = jnp.linalg.eigh((noisy + noisy.T) / 2)
        return ((vectors * jnp.maximum(values, 2 * self.ridge)) @ vectors.T)[_UPPER_TRIANGLE]


class ERMRelease(BuiltInModel):
    """The private coefficients, Hessian and gradient covariance that DP-CI-ERM releases."""

    def __init__(self, model: LogisticRegression) -> None:
        self.n, self.epsilon = model.n, model.epsilon
        self._mechanism = _Mechanism(np.float64(self.epsilon), self.n)
        entries = ("slope", "cross", "intercept")
        self._assemble(
            self._mechanism,
            model.parameters,
            [f"weight_{name}" for name in COEFFICIENTS]
            + [f"{matrix}_{entry}" for matrix in ("hessian", "covariance") for entry in entries],
            work=len(_STEP_LENGTHS) * self.n,
            summary=[f"n = {self.n}, epsilon = {self.epsilon:g}"],
        )


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Sandwich:
    mechanism: _Mechanism
    reading: ResampleSummary
    n_seeds: int = field(metadata={"static": True})

    def __call__(self, observed: Array, key: Array) -> MethodOutput:
        weights, hessian, covariance = jnp.split(observed, [2, 5])
        n, shape = self.mechanism.n, (self.n_seeds, 2)
        sampling_key, noise_key = jax.random.split(jax.random.fold_in(key, SEED_STREAM))
        root = jnp.linalg.cholesky(covariance[_SYMMETRIC] / n)
        forces = jax.random.normal(sampling_key, shape) @ root.T
        forces += self.mechanism.perturbations(noise_key, shape) / n
        copies = (weights + forces @ jnp.linalg.inv(hessian[_SYMMETRIC])) / math.sqrt(2)
        estimate = weights / math.sqrt(2)
        return MethodOutput(
            self.reading(estimate, copies), jnp.asarray(0), estimate[self.reading.axis]
        )


@dataclass(frozen=True, kw_only=True)
class DPCIERM(CompiledComparator):
    """Percentiles of the large-sample law of a perturbed logistic fit, for either coefficient.

    It spends the `epsilon` of a `LogisticRegression` on a release of its own, which
    `release_model(model)` simulates.

    Args:
        n_seeds: How many draws are taken from that law.
        bounds: `{name: (low, high)}`, to which the interval is clipped.
    """

    n_seeds: int = 10_000
    bounds: Bounds | None = None

    name = "dp-ci-erm"

    def release_model(self, model: Model) -> ERMRelease:
        if not isinstance(model, LogisticRegression):
            raise TypeError(f"DP-CI-ERM needs a LogisticRegression, got {type(model).__name__}.")
        return ERMRelease(model)

    def _prepare(self, model: Model, question: Request) -> PreparedMethod:
        mechanism = self.release_model(model)._mechanism
        space = model._space.restrict(self.bounds, "bounds")
        reading = ResampleSummary.from_request(space, question, reflects=False)
        if (name := space.names[reading.axis]) not in COEFFICIENTS:
            raise ValueError(f"DP-CI-ERM covers {' and '.join(COEFFICIENTS)}, not {name}.")
        sandwich = _Sandwich(mechanism, reading, validate_resample_count("n_seeds", self.n_seeds))
        options = {"n_seeds": sandwich.n_seeds, "bounds": describe_bounds(model, space)}
        lane_count = choose_lane_count(16 * sandwich.n_seeds)
        return PreparedMethod(
            lambda *items: run_batch(APPLY_METHOD, sandwich, items, lane_count), options, lane_count
        )
