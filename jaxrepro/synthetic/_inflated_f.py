"""An F variable times a random inflation factor: the pivot for means and coefficients."""

import functools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from numpy.typing import ArrayLike
from scipy import special

from jaxrepro._core.precision import run_in_float64

from ._chi_square import LOG_CUTOFF, Factor, Product, build_trapezoid_rule, compute_log_kernel
from ._inversion import (
    SpectralDistribution,
    choose_frequency_count,
    choose_grid_size,
    compute_phase_factors,
    compute_product_spectrum,
)

# Beyond this many evaluations of the F distribution function, Fourier inversion is faster.
_MAX_QUADRATURE_EVALUATIONS = 2**14
_EVALUATIONS_PER_QUANTILE = 12


@dataclass(frozen=True)
class LogInflatedF:
    """The distribution of `log(F(rank, residual_dof) * (offset + weight / tau))`.

    `tau` is `chi2(dof) / dof`, divided by `chi2(divisor_dof) / divisor_dof` if that is given.
    A few probabilities or quantiles are computed by the trapezoid rule over `log(tau)`, which
    needs no compilation. Densities and large arrays use Fourier inversion.
    """

    rank: int
    residual_dof: float
    offset: float
    weight: float
    dof: float
    divisor_dof: float | None = None

    @property
    def shift(self) -> float:
        """The logarithm of the inflation factor at `tau = 1`."""
        return math.log(self.offset + self.weight)

    def pdf(self, y: ArrayLike) -> np.ndarray:
        """The density."""
        return build_spectral_form(self).pdf(y)

    def cdf(self, y: ArrayLike) -> np.ndarray:
        """The distribution function."""
        y = np.asarray(y, dtype=float)
        rule = _build_quadrature_rule(self)
        if rule is None or y.size * len(rule[0]) > _MAX_QUADRATURE_EVALUATIONS:
            return build_spectral_form(self).cdf(y)
        with np.errstate(over="ignore"):
            return self._integrate_cdf(y[..., None], *rule)

    def ppf(self, q: ArrayLike) -> np.ndarray:
        """Quantiles at probabilities strictly between 0 and 1."""
        q = np.asarray(q, dtype=float)
        rule, evaluation_count = _build_quadrature_rule(self), q.size * _EVALUATIONS_PER_QUANTILE
        if rule is None or evaluation_count * len(rule[0]) > _MAX_QUADRATURE_EVALUATIONS:
            return build_spectral_form(self).ppf(q)
        with np.errstate(over="ignore"):
            return np.reshape(
                [self._solve_quantile(probability, *rule) for probability in q.flat], q.shape
            )

    def _integrate_cdf(
        self, y: np.ndarray | float, log_inflation: np.ndarray, weights: np.ndarray
    ) -> np.ndarray:
        conditional = special.fdtr(self.rank, self.residual_dof, np.exp(y - log_inflation))
        return (conditional * weights).sum(axis=-1) / weights.sum()

    def _solve_quantile(self, q: float, log_inflation: np.ndarray, weights: np.ndarray) -> float:
        # The quantile of a mixture lies between those of its extreme components.
        start = math.log(special.fdtri(self.rank, self.residual_dof, q))
        return scipy.optimize.brentq(
            lambda y: self._integrate_cdf(y, log_inflation, weights) - q,
            start + log_inflation[-1] - 0.01,
            start + log_inflation[0] + 0.01,
            xtol=1e-14,
            maxiter=500,
        )


@functools.lru_cache(maxsize=128)
def _build_quadrature_rule(pivot: LogInflatedF) -> tuple[np.ndarray, np.ndarray] | None:
    """Decreasing log inflation factors and unnormalised weights; None to use inversion instead."""
    # SciPy's `fdtr` has errors of 5e-9 for F(1, 1), and of about 1e-17 times `residual_dof` when
    # both degrees of freedom are even and `rank` exceeds 2.
    if pivot.rank == pivot.residual_dof == 1 or (pivot.rank > 2 and pivot.residual_dof > 1e4):
        return None
    inverse_dof, inverse_divisor_dof = 1 / pivot.dof, 1 / (pivot.divisor_dof or math.inf)
    half_width = math.sqrt(4 * LOG_CUTOFF) * (inverse_dof**0.5 + inverse_divisor_dof**0.5)
    low = -half_width - 2 * LOG_CUTOFF * inverse_dof
    high = half_width + 2 * LOG_CUTOFF * inverse_divisor_dof
    # The step must resolve both the density of `tau` and the distribution function of F.
    step = 1 / (
        4
        + (inverse_dof + inverse_divisor_dof) ** -0.5
        + (1 / pivot.rank + 1 / pivot.residual_dof) ** -0.5
    )
    if high - low > step * _MAX_QUADRATURE_EVALUATIONS:
        return None
    log_tau = step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)
    log_weights = compute_log_kernel(log_tau, pivot.dof, pivot.divisor_dof)
    is_significant = log_weights > -LOG_CUTOFF
    log_inflation = np.logaddexp(
        math.log(pivot.offset), math.log(pivot.weight) - log_tau[is_significant]
    )
    return log_inflation, np.exp(log_weights[is_significant])


@functools.lru_cache(maxsize=128)
@run_in_float64
def build_spectral_form(pivot: LogInflatedF) -> SpectralDistribution:
    """The same distribution, as a sampled characteristic function."""
    f_ratio = Product((Factor(pivot.rank), Factor(pivot.residual_dof, -1)))
    divisor = () if pivot.divisor_dof is None else (Factor(pivot.divisor_dof, -1),)
    tau_span = Product((Factor(pivot.dof), *divisor)).compute_span()
    required_size = (tau_span[1] - tau_span[0]) * (4 + 1.4 / f_ratio.compute_log_sd())
    n_nodes = choose_grid_size(required_size, minimum=384, maximum=384 * 2**6)
    log_shares = np.log([pivot.offset, pivot.weight]) - pivot.shift
    inflation_span = np.logaddexp(log_shares[0], log_shares[1] - np.array(tau_span))[::-1]
    low, high = (inflation_span + f_ratio.compute_span()).tolist()
    count = choose_frequency_count(f_ratio, high - low)
    f_spectrum = compute_product_spectrum(f_ratio.table, high - low, count)
    spectrum = _apply_inflation(
        f_spectrum, high - low, log_shares, tau_span, n_nodes, pivot.dof, pivot.divisor_dof
    )
    return SpectralDistribution(np.asarray(spectrum), low, high, pivot.shift)


@functools.partial(jax.jit, static_argnames="n_nodes")
def _apply_inflation(
    spectrum: jax.Array,
    period: float,
    log_shares: np.ndarray,
    tau_span: tuple[float, float],
    n_nodes: int,
    dof: float,
    divisor_dof: float | None,
) -> jax.Array:
    log_tau, weights = build_trapezoid_rule(tau_span, n_nodes, dof, divisor_dof)
    log_inflation = jnp.logaddexp(log_shares[0], log_shares[1] - log_tau)
    coarse, fine = compute_phase_factors(log_inflation, period, len(spectrum))
    return spectrum * ((weights * coarse.T) @ fine).ravel()
