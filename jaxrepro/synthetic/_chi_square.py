"""Logarithms of chi-square variables, accurate at any degrees of freedom.

Throughout, a chi-square is divided by its degrees of freedom, so its logarithm is near zero.
JAX's incomplete gamma and beta functions lose accuracy at large shapes and are not used.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from scipy import special

from jaxrepro._core.precision import run_in_float64

# Mass or amplitude below exp(-LOG_CUTOFF) is lost in float64 rounding.
LOG_CUTOFF = 37.0

# Orders to try, as multiples of the one that is best for a normal distribution.
_CHERNOFF_ORDERS = 2.0 ** np.arange(-3, 7)
_MAX_EXPONENT = 700.0
_STIRLING_MIN_SHAPE = 16
_STIRLING_SERIES = np.array([1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12])
# Taylor coefficients of ((1 + z) log1p(z) - z) / z**2, highest first.
_ENTROPY_SERIES = np.array([(-1) ** j / (j * (j - 1)) for j in range(15, 1, -1)])


def _compute_stirling_remainder(z: jax.Array) -> jax.Array:
    inverse = 1 / z
    return inverse * jnp.polyval(_STIRLING_SERIES, inverse * inverse)


def compute_log_moment(dof: ArrayLike, power: ArrayLike) -> jax.Array:
    """`log E (chi2(dof) / dof)**power`, up to a multiple of 2 pi i for complex powers.

    A difference of log-gammas would cancel at large `dof`, so the shape is raised by recurrence
    and Stirling's series is differenced term by term.
    """
    shape, power = jnp.asarray(dof) / 2, jnp.asarray(power)
    raised = shape + _STIRLING_MIN_SHAPE
    z = power / raised
    log1p = jnp.log1p(z)
    entropy = jnp.where(
        z.real**2 + z.imag**2 < 0.01, z * z * jnp.polyval(_ENTROPY_SERIES, z), (1 + z) * log1p - z
    )
    recurrence = math.prod(1 + power * (1 / (shape + j)) for j in range(_STIRLING_MIN_SHAPE))
    return (
        raised * entropy
        - log1p / 2
        + _compute_stirling_remainder(raised + power)
        - _compute_stirling_remainder(raised)
        + power * jnp.log1p(_STIRLING_MIN_SHAPE / shape)
        - jnp.log(recurrence)
    )


def _compute_log_peak_density(dof: ArrayLike) -> jax.Array:
    shape = jnp.asarray(dof) / 2
    return jnp.where(
        shape < _STIRLING_MIN_SHAPE,
        shape * jnp.log(shape) - shape - gammaln(shape),
        jnp.log(shape / (2 * jnp.pi)) / 2 - _compute_stirling_remainder(shape),
    )


def compute_log_kernel(y: Any, dof: Any, divisor_dof: Any = None) -> Any:
    """`compute_log_density` minus its maximum, for a NumPy or a JAX array `y`."""
    xp = y.__array_namespace__()
    if divisor_dof is None:
        return -dof / 2 * (xp.expm1(y) - y)
    # The ratio is inverted where that avoids overflow, and elsewhere where it avoids cancellation.
    is_inverted = xp.where(xp.abs(y) > _MAX_EXPONENT, y > 0, divisor_dof < dof)
    numerator_dof, z = xp.where(is_inverted, divisor_dof, dof), xp.where(is_inverted, -y, y)
    total = dof + divisor_dof
    return (numerator_dof * z - total * xp.log1p(numerator_dof / total * xp.expm1(z))) / 2


def compute_log_density(
    y: jax.Array, dof: ArrayLike, divisor_dof: ArrayLike | None = None
) -> jax.Array:
    """Log density at `y` of the logarithm of a chi-square, or of a ratio of two."""
    peak = _compute_log_peak_density(dof)
    if divisor_dof is not None:
        peak += _compute_log_peak_density(divisor_dof)
        peak -= _compute_log_peak_density(dof + divisor_dof)
    return peak + compute_log_kernel(y, dof, divisor_dof)


def build_trapezoid_rule(
    span: tuple[float, float], count: int, dof: ArrayLike, divisor_dof: ArrayLike | None = None
) -> tuple[jax.Array, jax.Array]:
    """Nodes and weights for expectations over the distribution of `compute_log_density`."""
    nodes = jnp.linspace(*span, count)
    return nodes, jax.nn.softmax(compute_log_kernel(nodes, dof, divisor_dof))


class Factor(NamedTuple):
    """The product of `repeats` independent variables `(chi2(dof) / dof)**power`."""

    dof: float
    power: float = 1.0
    repeats: int = 1


@jax.jit
def compute_product_log_moment(factors: ArrayLike, power: ArrayLike) -> jax.Array:
    """`log E product**power`, where each row of `factors` is a `Factor`."""
    dof, factor_power, repeats = jnp.asarray(factors).T
    return (repeats * compute_log_moment(dof, jnp.asarray(power)[..., None] * factor_power)).sum(-1)


class Product(NamedTuple):
    """`exp(log_scale)` times independent powers of chi-squares."""

    factors: tuple[Factor, ...]
    log_scale: float = 0.0

    @property
    def table(self) -> np.ndarray:
        """The factors as the rows of an array."""
        return np.array(self.factors, dtype=float)

    def has_moment(self, order: float) -> bool:
        """Whether `E product**order` is finite."""
        return all(factor.dof + 2 * order * factor.power > 0 for factor in self.factors)

    @run_in_float64
    def compute_moment(self, order: float) -> float:
        """`E product**order`, which may be infinite."""
        if not self.has_moment(order):
            return math.inf
        return math.exp(
            order * self.log_scale + compute_product_log_moment(self.table, float(order)).item()
        )

    def apply_size_bias(self) -> Product:
        """The distribution whose density is proportional to `v` times this one's."""
        dof, power, repeats = self.table.T
        shift = float(np.sum(repeats * power * np.log1p(2 * power / dof)))
        factors = tuple(
            factor._replace(dof=factor.dof + 2 * factor.power) for factor in self.factors
        )
        return Product(factors, self.log_scale + shift)

    def compute_log_sd(self) -> float:
        """Standard deviation of the logarithm."""
        dof, power, repeats = self.table.T
        return math.sqrt(np.sum(repeats * power**2 * special.zeta(2, dof / 2)))

    def compute_span(self) -> tuple[float, float]:
        """Chernoff bounds on the logarithm, less `log_scale`, that omit negligible mass."""
        dof, power, _ = self.table.T
        signs = np.array([[-1.0], [1.0]])
        # Moments are finite only short of the nearest pole on each side.
        poles = np.where(signs * power < 0, dof / 2 / np.abs(power), np.inf)
        orders = math.sqrt(2 * LOG_CUTOFF) / self.compute_log_sd() * _CHERNOFF_ORDERS
        orders = np.minimum(orders, 0.97 * poles.min(axis=1, keepdims=True))
        bounds = ((self._approximate_log_moment(signs * orders) + LOG_CUTOFF) / orders).min(axis=1)
        return -float(bounds[0]), float(bounds[1])

    def is_spectrum_negligible(self, frequency: float) -> bool:
        """Whether the logarithm's characteristic function is negligible from a frequency on."""
        return bool(self._approximate_log_moment(np.array(1j * frequency)) < -LOG_CUTOFF)

    def _approximate_log_moment(self, orders: np.ndarray) -> np.ndarray:
        """The real part of `compute_product_log_moment`, accurate enough to size a grid."""
        dof, power, repeats = self.table.T
        shape, shift = dof / 2, orders[..., None] * power
        terms = special.loggamma(shape + shift) - special.gammaln(shape) - shift * np.log(shape)
        return terms.real @ repeats
