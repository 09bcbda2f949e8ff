"""The pivots of the normal and regression models as distributions, and their cut-offs."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from jaxrepro._core.precision import run_in_float64

from ._design import Design
from ._fresh_pivot import build_fresh_log_pivot
from ._inflated_f import LogInflatedF
from ._inversion import MIN_TAIL_PROBABILITY, SpectralDistribution, solve_shortest_cutoffs
from ._log_pivots import build_log_product, build_pooled_log_pivot, build_variance_pivot
from ._types import Floats

_FRESH_RESOLUTION = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Distribution:
    """The distribution of a pivot, with the methods of a frozen SciPy distribution.

    Attributes:
        name: What the pivot is, in words.
        resolution: A bound on the absolute error of a probability.
    """

    name: str
    _base: SpectralDistribution | LogInflatedF
    resolution: float = 1e-12

    def pdf(self, x: ArrayLike) -> Floats:
        """The probability density function.

        Args:
            x: One or more values of the pivot.

        Returns:
            The density, in the shape of `x`.
        """
        return self._compute_pdf(np.asarray(x, dtype=float))[()]

    def cdf(self, x: ArrayLike) -> Floats:
        """The cumulative distribution function.

        Args:
            x: One or more values of the pivot.

        Returns:
            `P(pivot <= x)`, in the shape of `x`.
        """
        return self._compute_cdf(np.asarray(x, dtype=float))[()]

    def sf(self, x: ArrayLike) -> Floats:
        """The survival function.

        Args:
            x: One or more values of the pivot.

        Returns:
            `P(pivot > x)`, in the shape of `x`.
        """
        return 1 - self.cdf(x)

    def ppf(self, q: ArrayLike) -> Floats:
        """The quantile function.

        Args:
            q: One or more probabilities, at least 1e-10 away from 0 and 1.

        Returns:
            The quantiles, in the shape of `q`.
        """
        q = np.asarray(q, dtype=float)
        if not np.all((q >= MIN_TAIL_PROBABILITY) & (q <= 1 - MIN_TAIL_PROBABILITY)):
            raise ValueError(
                f"q must be between {MIN_TAIL_PROBABILITY:g} and 1 - {MIN_TAIL_PROBABILITY:g}."
            )
        return self._compute_ppf(q)[()]

    def _compute_pdf(self, x: np.ndarray) -> np.ndarray:
        return self._base.pdf(x)

    def _compute_cdf(self, x: np.ndarray) -> np.ndarray:
        return self._base.cdf(x)

    def _compute_ppf(self, q: np.ndarray) -> np.ndarray:
        return self._base.ppf(q)

    def __repr__(self) -> str:
        return f"Distribution of {self.name}"


class PositiveDistribution(Distribution):
    """A pivot whose logarithm follows the stored distribution."""

    def _compute_pdf(self, x: np.ndarray) -> np.ndarray:
        return self._base.pdf(_compute_log(x)) / np.where(x <= 0, 1, x)

    def _compute_cdf(self, x: np.ndarray) -> np.ndarray:
        return self._base.cdf(_compute_log(x))

    def _compute_ppf(self, q: np.ndarray) -> np.ndarray:
        return _compute_exp(self._base.ppf(q))


class SymmetricDistribution(Distribution):
    """A pivot symmetric about zero, whose log square follows the stored distribution."""

    def _compute_pdf(self, x: np.ndarray) -> np.ndarray:
        # The density is flat at zero, where changing variables would divide by zero.
        size = np.maximum(np.abs(x), 1e-5 * math.exp(self._base.shift / 2))
        return self._base.pdf(2 * np.log(size)) / size

    def _compute_cdf(self, x: np.ndarray) -> np.ndarray:
        return (1 + np.sign(x) * self._base.cdf(2 * _compute_log(np.abs(x)))) / 2

    def _compute_ppf(self, q: np.ndarray) -> np.ndarray:
        central_mass = np.where(q == 0.5, 0.5, np.abs(2 * q - 1))
        return np.sign(q - 0.5) * _compute_exp(self._base.ppf(central_mass) / 2)


def _compute_log(x: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(np.maximum(x, 0))


def _compute_exp(y: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.exp(y)


def build_mean_distribution(design: Design) -> Distribution:
    """The distribution of the t-like pivot for a mean or a coefficient."""
    name = f"the mean's pivot ({design})"
    if design.is_pooled:
        return SymmetricDistribution(name, build_pooled_log_pivot(design, 1))
    return SymmetricDistribution(name, build_fresh_log_pivot(design), _FRESH_RESOLUTION)


def build_joint_distribution(design: Design, rank: int) -> Distribution:
    """The distribution of the F-like pivot. With several fresh draws, `rank` must be 1."""
    name = f"the joint pivot ({design})"
    if design.is_pooled:
        return PositiveDistribution(name, build_pooled_log_pivot(design, rank))
    assert rank == 1
    return PositiveDistribution(name, build_fresh_log_pivot(design), _FRESH_RESOLUTION)


def build_variance_distribution(design: Design) -> Distribution:
    """The distribution of the sum of squares over the variance."""
    return PositiveDistribution(
        f"the variance's pivot ({design})", build_log_product(build_variance_pivot(design))
    )


@functools.lru_cache(maxsize=128)
def compute_mean_cutoff(design: Design, level: float) -> float:
    """`b`, with `P(|pivot| <= b) = level`."""
    return float(build_mean_distribution(design).ppf((1 + level) / 2))


@functools.lru_cache(maxsize=128)
@run_in_float64
def compute_variance_cutoffs(design: Design, level: float, method: str) -> tuple[float, float]:
    """`c` and `d`, with `P(c <= pivot <= d) = level`."""
    if method not in ("equal_tailed", "shortest"):
        raise ValueError(f"method must be 'equal_tailed' or 'shortest', got {method!r}.")
    pivot = build_variance_pivot(design)
    distribution = build_log_product(pivot)
    if method == "equal_tailed":
        logs = distribution.ppf([(1 - level) / 2, (1 + level) / 2])
    elif pivot.has_moment(1):
        logs = np.asarray(
            solve_shortest_cutoffs(distribution, build_log_product(pivot.apply_size_bias()), level)
        )
    else:
        # v**2 f(v) is increasing, so the shortest interval for the variance starts at zero.
        logs = np.array([distribution.ppf(1 - level), np.inf])
    c, d = _compute_exp(logs).tolist()
    return c, d
