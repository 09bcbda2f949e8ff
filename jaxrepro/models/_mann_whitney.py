"""The private Mann-Whitney test."""

import math
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._core.validation import validate_integer
from jaxrepro._numerics.derivatives import attach_derivative
from jaxrepro._numerics.sorting import count_below, gather_rows
from jaxrepro._numerics.special import normal_quantile
from jaxrepro.noise import Laplace
from jaxrepro.noise._calibration import NoiseLike, calibrate, freeze_noise
from jaxrepro.noise._mechanism import StatisticSpec
from jaxrepro.noise._perturbation import Perturbation

from ._built_in import BuiltInModel
from ._population import POSITIVE
from ._records import get_padded_size, sample_sorted_uniforms
from ._statistic import MAX_RECORDS


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Generator:
    perturbation: Perturbation
    n: Any
    padded_size: int = field(metadata={"static": True})  # a random n of these are the records

    def draw(self, key: Array) -> tuple[Array, Array, Array]:
        value_key, order_key, noise_key = jax.random.split(key, 3)
        count = self.padded_size
        ordered = normal_quantile(sample_sorted_uniforms(value_key, count, count))
        permutation = jax.random.permutation(order_key, jnp.arange(count, dtype=jnp.int32))
        return ordered, permutation, self.perturbation.draw(noise_key)

    def generate(self, theta: Array, seed: tuple[Array, Array, Array]) -> Array:
        (shift, size), (ordered, permutation, noise) = theta, seed
        in_smaller = permutation < size
        in_larger = ~in_smaller & (permutation < self.n)
        larger_counts = jnp.pad(jnp.cumsum(in_larger, dtype=jnp.int32), (1, 0))
        exceeded_counts = gather_rows(larger_counts, count_below(ordered, ordered + shift))
        u = jnp.sum(jnp.where(in_smaller, exceeded_counts, 0), dtype=float)
        exact = jnp.stack([size, jnp.minimum(u, size * (self.n - size) - u)])
        exact = attach_derivative(_linearise_mean, lax.stop_gradient(exact), self, theta)
        return self.perturbation.apply(exact, noise)

    def mean_jacobian(self, theta: Array) -> Array:
        """At zero shift the true derivative vanishes; this uses its value for large samples."""
        shift, size = theta
        loss_probability = jax.scipy.special.ndtr(-shift / math.sqrt(2))
        shift_derivative = (
            -size * (self.n - size) * jnp.exp(-(shift**2) / 4) / math.sqrt(4 * math.pi)
        )
        return jnp.array([[0.0, 1.0], [shift_derivative, (self.n - 2 * size) * loss_probability]])


def _linearise_mean(release: Array, generator: _Generator, theta: Array) -> Array:
    return generator.mean_jacobian(lax.stop_gradient(theta)) @ theta


class MannWhitney(BuiltInModel):
    """The noisy size of the smaller of two groups, and their noisy `min(U1, U2)`, for `n` records.

    The parameters are `shift`, the distance between two unit normal populations, and the integer
    `size`. `null` is no shift; under it the model holds for any one continuous population.

    Args:
        n: The number of records in both groups together.
        noise: A mechanism or a budget, or one for each of `size` and `u`.

    Examples:
        >>> models.MannWhitney(100, noise.PureDP(1, weights={"size": 3, "u": 7})).null
        {'shift': 0.0}
    """

    def __init__(self, n: int, noise: NoiseLike) -> None:
        self.n = validate_integer("n", n, minimum=2, maximum=MAX_RECORDS)
        self.noise, self.null = freeze_noise(noise), {"shift": 0.0}
        specs = [
            StatisticSpec("size", 1.0, (1, self.n // 2), denominator=1),
            StatisticSpec("u", self.n, (0, self.n**2 // 8), denominator=1),
        ]
        calibration, padded_size = calibrate(self.noise, specs), get_padded_size(self.n)
        self._assemble(
            _Generator(Perturbation.from_calibration(calibration), np.int32(self.n), padded_size),
            {"shift": POSITIVE, "size": (1, self.n // 2)},
            ("size", "u"),
            work=4 * padded_size,
            summary=[f"n = {self.n}"],
            assumption="independent records: under the null from any one continuous population, "
            "and otherwise from two unit normal ones whose means differ by shift",
            calibrations=[calibration],
            integer="size",
        )

    def pivot(self, pool: Array, theta: Array) -> Array:
        """Awan and Wang's one-sided depth for testing `null`: pass `depth=model.pivot`.

        It standardises `u` by its approximate null mean and variance at the noisy size.

        Args:
            pool: The observed and the simulated releases, one in each row.
            theta: The parameters, which it does not use.

        Returns:
            The depth of each row.
        """
        size, u, n = pool[:, 0], pool[:, 1], self.n
        v, u_variance = (
            mechanism.scale**2 * (2 if isinstance(mechanism, Laplace) else 1)
            for mechanism in self._calibrations[0].mechanisms
        )
        k = jnp.clip(size, 1, n / 2)
        variance = k * (n - k) * (n + 1) / 12 + u_variance + (n - 2 * k) ** 2 * v / 4 + v**2 / 8
        return (u - size * (n - size) / 2 - v / 2) / jnp.sqrt(variance)
