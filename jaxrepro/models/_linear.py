"""Simple linear regression from five noisy clamped moments."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._core.validation import as_floats, validate_integer, validate_positive_setting
from jaxrepro._numerics.derivatives import floor_scale
from jaxrepro._numerics.special import sample_normal
from jaxrepro.noise._calibration import NoiseLike, calibrate, freeze_noise
from jaxrepro.noise._mechanism import StatisticSpec
from jaxrepro.noise._perturbation import Perturbation
from jaxrepro.noise._settings import format_setting

from ._built_in import BuiltInModel
from ._continuous import Normal, compute_clamped_normal_jacobian
from ._population import POSITIVE, REAL
from ._records import clamp_values, get_padded_size, mask_records, reject_other_sizes
from ._samplers import PrefixSumSampler
from ._statistic import MAX_RECORDS

_NAMES = ("x", "y", "x_squared", "y_squared", "xy")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Generator:
    clamp: Any
    perturbation: Perturbation
    n: Any
    size: int = field(metadata={"static": True})  # n, with padding

    def _get_predictor_sampler(self) -> PrefixSumSampler:
        return PrefixSumSampler(
            np.empty(0), (self.clamp * np.array([-1.0, 1.0]),), Normal(), self.n, self.size
        )

    def draw(self, key: Array) -> tuple[Any, ...]:
        predictor_key, error_key, noise_key = jax.random.split(key, 3)
        errors = sample_normal(error_key, self.size)
        predictor = self._get_predictor_sampler().draw(predictor_key)
        return predictor, errors, self.perturbation.draw(noise_key), jnp.asarray(self.n)

    def generate(self, theta: Array, seed: tuple[Any, ...]) -> Array:
        (slope, intercept, x_mean, x_sd, sigma), c, n = theta, self.clamp, self.n
        predictor, errors, noise, seed_n = seed
        sample = self._get_predictor_sampler().sample(theta[2:4], n, predictor)
        centre, total, squares = sample.moments[0]
        x = x_mean + x_sd * predictor[0]
        y = intercept + slope * x_mean + slope * x_sd * predictor[0] + sigma * errors
        sum_x, sum_xx = n * centre + total, squares + centre * (2 * total + n * centre)
        y *= mask_records(self.size, n)  # every term of the padding is then 0
        terms = (
            clamp_values(y, -c, c),
            jnp.where(y * y > c * c, c * c, y * y),
            clamp_values(x * y, -c * c, c * c),
        )
        sum_y, sum_yy, sum_xy = lax.optimization_barrier([jnp.sum(term) for term in terms])
        sums = jnp.stack([sum_x, sum_y, sum_xx, sum_yy, sum_xy])
        return self.perturbation.apply(reject_other_sizes(sums / n, seed_n, n), noise)

    def mean_jacobian(self, theta: Array) -> Array:
        slope, intercept, x_mean, x_sd, sigma = theta
        clamp, identity = self.clamp * np.array([-1.0, 1.0]), np.eye(5)

        def compute_raw_moment_jacobian(normal: Array, gradients: Any) -> Array:
            mean, rows = compute_clamped_normal_jacobian(normal[0], normal[1], clamp)
            return jnp.stack([rows[0], rows[1] + 2 * mean * rows[0]]) @ gradients

        def compute_y_mean_sd(theta: Array) -> Array:
            variance = (theta[0] * theta[3]) ** 2 + theta[4] ** 2
            return jnp.stack([theta[1] + theta[0] * theta[2], jnp.sqrt(floor_scale(variance))])

        x_rows = compute_raw_moment_jacobian(theta[2:4], identity[2:4])
        y_rows = compute_raw_moment_jacobian(
            compute_y_mean_sd(theta), jax.jacfwd(compute_y_mean_sd)(theta)
        )

        # Given x, the product xy is normal, so one numerical integral is left.
        nodes = np.linspace(-3.9, 3.9, 32)
        weights = np.exp(-(nodes**2) / 2) / np.sum(np.exp(-(nodes**2) / 2))
        x = x_mean + x_sd * nodes
        fit = intercept + slope * x
        conditional = jax.vmap(compute_clamped_normal_jacobian, (0, 0, None))
        d_mean, d_sd = conditional(x * fit, jnp.abs(x) * sigma, self.clamp * clamp)[1][:, 0].T
        d_x = d_mean * (fit + slope * x) + d_sd * jnp.sign(x) * sigma
        terms = [d_mean * x * x, d_mean * x, d_x, d_x * nodes, d_sd * jnp.abs(x)]
        xy_rows = jnp.nan_to_num(jnp.stack(terms)) @ weights
        return jnp.stack([x_rows[0], y_rows[0], x_rows[1], y_rows[1], xy_rows])


class LinearRegression(BuiltInModel):
    """Five noisy moments of `n` pairs with `y = intercept + slope x + N(0, sigma^2)`.

    `x` is `N(x_mean, x_sd^2)`. With `c = clamp`, the release is the means of `x` and `y` clipped
    to `[-c, c]`, of `x^2` and `y^2` clipped to `[0, c^2]`, and of `x y` clipped to
    `[-c^2, c^2]`, in that order.

    Args:
        n: The number of pairs.
        clamp: The positive number `c`.
        noise: A mechanism or a budget, or one for each moment.

    Examples:
        >>> models.LinearRegression(100, 2, noise.GDP(1)).release_names
        ('x', 'y', 'x_squared', 'y_squared', 'xy')
    """

    def __init__(self, n: int, clamp: float, noise: NoiseLike) -> None:
        self.n = validate_integer("n", n, maximum=MAX_RECORDS)
        self.clamp, self.noise = validate_positive_setting("clamp", clamp), freeze_noise(noise)
        c = self.clamp
        ranges = (-c, c), (-c, c), (0, c * c), (0, c * c), (-c * c, c * c)
        specs = [
            StatisticSpec(name, (high - low) / self.n, (low, high))
            for name, (low, high) in zip(_NAMES, ranges, strict=True)
        ]
        calibration = calibrate(self.noise, specs)
        perturbation, size = Perturbation.from_calibration(calibration), get_padded_size(self.n)
        self._assemble(
            _Generator(as_floats(c), perturbation, np.int32(self.n), size),
            {"slope": REAL, "intercept": REAL, "x_mean": REAL, "x_sd": POSITIVE, "sigma": POSITIVE},
            _NAMES,
            work=size // 8 + 16,  # its sums are fused with their terms
            summary=[f"n = {self.n}, clamp = {format_setting(c)}"],
            assumption="independent pairs with a normal x and normal errors of equal variance. "
            "The parameters describe them before clamping",
            calibrations=[calibration],
        )
