"""What a design implies before any data are seen: constants, pivots and precision."""

import math
from dataclasses import dataclass

from jaxrepro._core.formatting import format_percent, format_table
from jaxrepro._core.result import Result
from jaxrepro._core.validation import validate_positive

from ._design import REFERENCE_PRIOR, Design, build_analysis_design
from ._inversion import validate_level
from ._likelihood import compute_mle_divisor
from ._log_pivots import build_variance_pivot
from ._pivots import (
    Distribution,
    build_mean_distribution,
    build_variance_distribution,
    compute_mean_cutoff,
    compute_variance_cutoffs,
)


@dataclass(frozen=True, repr=False, eq=False)
class Constants(Result):
    """Klein and Sinha's constants for the normal model.

    Attributes:
        b: The two-sided cut-off of the mean's pivot.
        c: The lower cut-off of the variance's pivot for the shortest interval `[S / d, S / c]`.
        d: The upper cut-off.
        psi: `S / psi` is the maximum-likelihood variance. None for several fresh draws.
        confidence_level: The coverage of the intervals.
        design: The description of the synthesis.
    """

    b: float
    c: float
    d: float
    psi: float | None
    confidence_level: float
    design: Design

    def summary(self) -> str:
        psi = "" if self.psi is None else f", psi = {self.psi:.10g}"
        return (
            f"Constants at {format_percent(self.confidence_level)} ({self.design})\n"
            f"b = {self.b:.10g}, c = {self.c:.10g}, d = {self.d:.10g}{psi}"
        )


def constants(
    scheme: str,
    n: int,
    *,
    m: int = 1,
    n_synthetic: int | None = None,
    prior_exponent: float | None = REFERENCE_PRIOR,
    confidence_level: float = 0.95,
) -> Constants:
    """The constants `b`, `c`, `d` and `psi` of exact inference under the normal model.

    Args:
        scheme: "plugin", "posterior_shared" or "posterior_fresh"; "posterior" for one copy.
        n: The size of the confidential sample.
        m: The number of copies.
        n_synthetic: The rows in each copy; `n` by default.
        prior_exponent: `a` in the prior `sigma**-a` of the posterior schemes.
        confidence_level: The coverage of the intervals.

    Returns:
        The four constants.

    Examples:
        >>> round(synthetic.constants("plugin", 10).b, 4)
        3.433
    """
    design = build_analysis_design(scheme, n, m, n_synthetic, prior_exponent)
    level = validate_level(confidence_level)
    c, d = compute_variance_cutoffs(design, level, "shortest")
    psi = compute_mle_divisor(design) if design.is_pooled else None
    return Constants(compute_mean_cutoff(design, level), c, d, psi, level, design)


@dataclass(frozen=True, repr=False, eq=False)
class Pivots(Result):
    """The distributions of the normal model's pivots.

    Attributes:
        mean: That of the t-like pivot for the mean.
        variance: That of the sum of squares over the variance.
    """

    mean: Distribution
    variance: Distribution

    def summary(self) -> str:
        return f"{self.mean}\n{self.variance}"


def pivots(
    scheme: str,
    n: int,
    *,
    m: int = 1,
    n_synthetic: int | None = None,
    prior_exponent: float | None = REFERENCE_PRIOR,
) -> Pivots:
    """The distributions of the pivots for the mean and the variance of the normal model.

    Args:
        scheme: As in `constants`.
        n: The size of the confidential sample.
        m: The number of copies.
        n_synthetic: The rows in each copy; `n` by default.
        prior_exponent: As in `constants`.

    Returns:
        The two distributions, each with `pdf`, `cdf`, `sf` and `ppf`.

    Examples:
        >>> print(f"{synthetic.pivots('plugin', 10).mean.ppf(0.975):.4f}")
        3.4330
    """
    design = build_analysis_design(scheme, n, m, n_synthetic, prior_exponent)
    return Pivots(build_mean_distribution(design), build_variance_distribution(design))


@dataclass(frozen=True, repr=False, eq=False)
class Precision(Result):
    """Sampling properties of the normal model's estimates and intervals.

    A value is infinite when its moment is. It is NaN when the estimate does not exist (the unbiased
    variance, if the sum of squares has no mean) or has no formula (the MLE with fresh draws).

    Attributes:
        mean_variance: The variance, and mean squared error, of the released mean.
        unbiased_variance: The variance, and mean squared error, of the unbiased variance.
        mle_bias: The bias of the maximum-likelihood variance.
        mle_variance: Its variance.
        mle_mse: Its mean squared error.
        mean_length: The expected length of the interval for the mean.
        shortest_length: That of the shortest interval for the variance.
        equal_tailed_length: That of the equal-tailed interval for the variance.
        sigma: The population's standard deviation.
        confidence_level: The coverage of the intervals.
        design: The description of the synthesis.
    """

    mean_variance: float
    unbiased_variance: float
    mle_bias: float
    mle_variance: float
    mle_mse: float
    mean_length: float
    shortest_length: float
    equal_tailed_length: float
    sigma: float
    confidence_level: float
    design: Design

    def summary(self) -> str:
        estimates = {
            "mean": [0.0, self.mean_variance, self.mean_variance],
            "variance, unbiased": [0.0, self.unbiased_variance, self.unbiased_variance],
            "variance, MLE": [self.mle_bias, self.mle_variance, self.mle_mse],
        }
        intervals = {
            "mean": [self.mean_length],
            "variance, shortest": [self.shortest_length],
            "variance, equal-tailed": [self.equal_tailed_length],
        }
        return (
            f"Precision at sigma = {self.sigma:g} ({self.design})\n"
            f"{format_table(['estimate', 'bias', 'variance', 'MSE'], estimates.items())}\n"
            + format_table(
                [f"{format_percent(self.confidence_level)} interval", "expected length"],
                intervals.items(),
            )
        )


def precision(
    scheme: str,
    n: int,
    *,
    m: int = 1,
    n_synthetic: int | None = None,
    prior_exponent: float | None = REFERENCE_PRIOR,
    confidence_level: float = 0.95,
    sigma: float = 1.0,
) -> Precision:
    """Exact variances, mean squared errors and expected lengths under the normal model.

    Args:
        scheme: As in `constants`.
        n: The size of the confidential sample.
        m: The number of copies.
        n_synthetic: The rows in each copy; `n` by default.
        prior_exponent: As in `constants`.
        confidence_level: The coverage of the intervals.
        sigma: The population's standard deviation.

    Returns:
        The sampling properties of the estimates and the intervals.

    Examples:
        >>> round(synthetic.precision("plugin", 10, sigma=2).mean_variance, 6)
        0.8
    """
    design = build_analysis_design(scheme, n, m, n_synthetic, prior_exponent)
    level = validate_level(confidence_level)
    sigma = validate_positive("sigma", sigma)
    pivot = build_variance_pivot(design)
    expected = sigma**2 * pivot.compute_moment(1)
    relative_variance = pivot.compute_moment(2) / pivot.compute_moment(1) ** 2 - 1
    psi = compute_mle_divisor(design) if design.is_pooled else math.nan
    mle_bias = expected / psi - sigma**2
    mle_variance = (expected / psi) ** 2 * (relative_variance if pivot.has_moment(1) else 1)
    mean_scale = sigma * pivot.compute_moment(0.5) / math.sqrt(design.n * design.pivot_divisor)

    def compute_variance_length(method: str) -> float:
        c, d = compute_variance_cutoffs(design, level, method)
        return expected * (1 / c - 1 / d)

    return Precision(
        mean_variance=sigma**2 * design.mean_variance_inflation / design.n,
        unbiased_variance=sigma**4 * relative_variance,
        mle_bias=mle_bias,
        mle_variance=mle_variance,
        mle_mse=mle_variance + mle_bias**2,
        mean_length=2 * compute_mean_cutoff(design, level) * mean_scale,
        shortest_length=compute_variance_length("shortest"),
        equal_tailed_length=compute_variance_length("equal_tailed"),
        sigma=sigma,
        confidence_level=level,
        design=design,
    )
