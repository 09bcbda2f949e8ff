"""The distribution of each pivot's logarithm under a design."""

import functools
import math

import numpy as np

from jaxrepro._core.precision import run_in_float64

from ._chi_square import Factor, Product
from ._design import Design
from ._inflated_f import LogInflatedF
from ._inversion import SpectralDistribution, choose_frequency_count, compute_product_spectrum


@functools.lru_cache(maxsize=128)
@run_in_float64
def build_log_product(product: Product) -> SpectralDistribution:
    """The distribution of the logarithm of a product of chi-square powers."""
    low, high = product.compute_span()
    spectrum = compute_product_spectrum(
        product.table, high - low, choose_frequency_count(product, high - low)
    )
    return SpectralDistribution(np.asarray(spectrum), low, high, product.log_scale)


def build_variance_pivot(design: Design) -> Product:
    """The sum of squares over the variance; with fresh draws, the copies' geometric mean."""
    draws = 1 if design.is_pooled else design.m
    factors = (Factor(design.confidential_dof), Factor(design.released_dof, 1 / draws, draws))
    if design.has_synthetic_predictors:
        # The synthesizer divides the confidential residual sum of squares by `n - 1`.
        scale = design.released_dof * design.confidential_dof / (design.n - 1)
        return Product(factors, math.log(scale))
    if design.posterior_dof is None:
        return Product(factors, math.log(design.released_dof))
    return Product(
        (*factors, Factor(design.posterior_dof, -1 / draws, draws)),
        math.log(design.released_dof * design.confidential_dof / design.posterior_dof),
    )


def build_pooled_log_pivot(design: Design, rank: int) -> LogInflatedF:
    """The logarithm of the F-like pivot for `rank` contrasts. Rank 1 is `t**2`."""
    dof, released_dof = design.confidential_dof, design.released_dof
    if design.has_synthetic_predictors:
        # The inflation factor is `1 + chi2(released_dof + rank) / chi2(dof)`.
        offset, weight, divisor_dof = 1.0, 1.0, released_dof + rank
    else:
        offset, weight = design.size_ratio * design.synthesis_noise, design.size_ratio
        if design.posterior_dof is None:
            return LogInflatedF(rank, released_dof, offset, weight, dof)
        divisor_dof = design.posterior_dof
    return LogInflatedF(rank, released_dof, offset, weight * divisor_dof / dof, dof, divisor_dof)
