"""The distribution of the mean's pivot when each copy has its own posterior draw.

With every chi-square divided by its degrees of freedom, `A` from the confidential sample, `B_j`
from the posterior and `C_j` from copy `j`, and `GM` the geometric mean over copies,

    pivot**2 = chi2(1) * W,    W = Z * GM(B) / GM(C),    Z = sampling / A + noise * sum(1 / B_j)

Writing `Z**s` as an integral of `exp(-lam * Z)` over `lam` makes the copies factorise.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxrepro._core.precision import run_in_float64

from ._chi_square import LOG_CUTOFF, Factor, Product, build_trapezoid_rule, compute_log_moment
from ._design import Design
from ._inversion import (
    SpectralDistribution,
    choose_grid_size,
    compute_frequencies,
    compute_phase_factors,
    compute_product_spectrum,
)

# The factor chi2(1) damps every higher frequency below 1e-13.
_BANDWIDTH = 20.0
# The widest steps, on the log scale, at which the trapezoid rules resolve that frequency.
_LAMBDA_STEP = 0.15
_CHI_SQUARE_STEP = 0.165


def _get_mixture_terms(design: Design) -> tuple[float, float, float]:
    """The posterior's degrees of freedom, and `sampling` and `noise` in `Z`."""
    assert design.posterior_dof is not None
    nu = design.posterior_dof
    return nu, nu / design.confidential_dof, design.synthesis_noise / design.m


@functools.lru_cache(maxsize=128)
@run_in_float64
def build_fresh_log_pivot(design: Design) -> SpectralDistribution:
    """The distribution of `log(pivot**2)`."""
    k, m = design.confidential_dof, design.m
    nu, sampling, noise = _get_mixture_terms(design)
    student = (Factor(1), Factor(design.released_dof, -1 / m, m))

    # Z * GM(B) is at least m * noise, and at most twice the larger of its two parts.
    low = math.log(m * noise) + Product(student).compute_span()[0]
    sampling_part = Product((*student, Factor(k, -1), Factor(nu, 1 / m, m)))
    noise_part = Product((*student, Factor(nu, 1 / m - 1), Factor(nu, 1 / m, m - 1)))
    high = math.log(2) + max(
        math.log(sampling) + sampling_part.compute_span()[1],
        math.log(m * noise) + noise_part.compute_span()[1],
    )
    count = choose_grid_size((high - low) * _BANDWIDTH / (2 * math.pi), minimum=512, maximum=2048)
    period = 2 * math.pi * count / _BANDWIDTH

    spans = Product((Factor(k),)).compute_span(), Product((Factor(nu),)).compute_span()
    n_nodes = choose_grid_size(
        max(b - a for a, b in spans) / _CHI_SQUARE_STEP, minimum=256, maximum=4096
    )
    lambda_span = (
        min(-LOG_CUTOFF, spans[0][0], spans[1][0]),
        math.log(LOG_CUTOFF) + max(spans[0][1], spans[1][1]),
    )
    n_lambdas = choose_grid_size(
        (lambda_span[1] - lambda_span[0]) / _LAMBDA_STEP, minimum=320, maximum=2560
    )

    scale = sampling + m * noise
    shares = sampling / scale, noise / scale
    spectrum = _apply_scale_mixture(
        compute_product_spectrum(Product(student).table, period, count),
        period, (k, nu), spans, shares, m, lambda_span, n_nodes, n_lambdas,
    )  # fmt: skip
    shift = math.log(scale)
    return SpectralDistribution(np.asarray(spectrum), low - shift, low - shift + period, shift)


@functools.partial(jax.jit, static_argnames=("n_nodes", "n_lambdas"))
def _apply_scale_mixture(
    spectrum: jax.Array,
    period: float,
    dofs: tuple[float, float],
    spans: tuple[tuple[float, float], tuple[float, float]],
    shares: tuple[float, float],
    m: int,
    lambda_span: tuple[float, float],
    n_nodes: int,
    n_lambdas: int,
) -> jax.Array:
    """Multiply a spectrum by `E (Z * GM(B))**s` at `s = i * frequency`, with `Z` near 1."""
    count = len(spectrum)

    def compute_phases(y: jax.Array) -> jax.Array:
        coarse, fine = compute_phase_factors(y, period, count)
        return (coarse[:, :, None] * fine[:, None, :]).reshape(len(y), count)

    log_lambda, step = jnp.linspace(*lambda_span, n_lambdas, retstep=True)
    lam = jnp.exp(log_lambda)
    log_a, weight_a = build_trapezoid_rule(spans[0], n_nodes, dofs[0])
    log_b, weight_b = build_trapezoid_rule(spans[1], n_nodes, dofs[1])
    laplace_a = jnp.exp(-shares[0] * jnp.outer(lam, jnp.exp(-log_a))) @ weight_a
    damped_b = jnp.exp(-shares[1] * jnp.outer(lam, jnp.exp(-log_b))) * weight_b
    powers_b = compute_phases(log_b / m)
    laplace_b = _raise_to_power(
        jax.lax.complex(damped_b @ powers_b.real, damped_b @ powers_b.imag), m
    )

    # The integral diverges at lam = 0 for imaginary s. Subtracting the case Z = 1, whose value is
    # known, removes that: Z**s = 1 + integral of lam**-s (exp(-lam Z) - exp(-lam)) / Gamma(-s).
    at_zero = _raise_to_power(weight_b @ powers_b, m)
    excess = laplace_a[:, None] * laplace_b - jnp.exp(-lam)[:, None] * at_zero
    integral = step * (compute_phases(-log_lambda) * excess).sum(axis=0)
    s = 1j * compute_frequencies(period, count)
    # Gamma(1 - s) is a moment of chi2(2) / 2.
    return spectrum * (at_zero - s * jnp.exp(-compute_log_moment(2.0, -s)) * integral)


def _raise_to_power(base: jax.Array, exponent: int) -> jax.Array:
    """An integer power by repeated squaring, far cheaper than a complex logarithm."""
    top_bit = 63 - jax.lax.clz(jnp.asarray(exponent, jnp.int64))

    def apply_next_bit(bit_index: jax.Array, power: jax.Array) -> jax.Array:
        return power * power * jnp.where((exponent >> (top_bit - 1 - bit_index)) & 1, base, 1)

    return jax.lax.fori_loop(0, top_bit, apply_next_bit, base)


def simulate_f_test(
    design: Design, rank: int, statistic: float, n_draws: int, generator: np.random.Generator
) -> tuple[float, float, np.ndarray]:
    """`P(chi2(rank) * W / rank > statistic)`, its standard error, and draws of that pivot."""
    nu, sampling, noise = _get_mixture_terms(design)

    def draw_chi_square(dof: float) -> np.ndarray:
        return np.maximum(generator.chisquare(dof, n_draws) / dof, np.finfo(float).tiny ** 0.5)

    z, log_ratio = sampling / draw_chi_square(design.confidential_dof), np.zeros(n_draws)
    for _ in range(design.m):
        posterior = draw_chi_square(nu)
        z += noise / posterior
        log_ratio += np.log(posterior / draw_chi_square(design.released_dof)) / design.m
    # Averaging conditional probabilities is more precise than counting draws.
    scale = z * np.exp(log_ratio)
    tails = special.chdtrc(rank, rank * statistic / scale)
    error = float(tails.std(ddof=1) / math.sqrt(n_draws))
    return float(tails.mean()), error, scale * draw_chi_square(rank)
