"""What the normal model and the regressions share: one variance, and t-like pivots."""

import math
from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from jaxrepro._core.formatting import format_number

from ._design import Design
from ._inputs import read_parameter
from ._inversion import validate_level
from ._log_pivots import build_variance_pivot
from ._pivots import build_variance_distribution, compute_mean_cutoff, compute_variance_cutoffs
from ._results import Fit, HypothesisTest, Interval, run_pivot_test
from ._types import Floats, NamedValues


@dataclass(frozen=True, repr=False, eq=False)
class LinearFit(Fit):
    """Inference on the error variance."""

    sum_of_squares: Floats
    variance: Floats

    def variance_interval(
        self, *, confidence_level: float = 0.95, method: str = "equal_tailed"
    ) -> Interval:
        """The exact interval for the variance.

        Args:
            confidence_level: The coverage.
            method: "equal_tailed", which agrees with `test_variance`, or "shortest".

        Returns:
            The interval.
        """
        level = validate_level(confidence_level)
        c, d = compute_variance_cutoffs(self.design, level, method)
        return Interval(self.sum_of_squares / d, self.sum_of_squares / c, level, "the variance")

    def test_variance(self, null: NamedValues, *, alternative: str = "two-sided") -> HypothesisTest:
        """The exact test that the variance is `null`.

        Args:
            null: A variance, or an array of them.
            alternative: "two-sided", "less" or "greater".

        Returns:
            The statistic and the p-value at each value of `null`.
        """
        variances = self._read_variances("null", null)
        return run_pivot_test(
            f"the variance is {format_number(variances)}",
            self.sum_of_squares / variances,
            build_variance_distribution(self.design),
            alternative,
        )

    @abstractmethod
    def _get_variable_name(self) -> str | None:
        """The name of the variable whose variance is estimated, if it has one."""

    def _read_variances(self, argument: str, values: NamedValues) -> np.ndarray:
        variances = read_parameter(argument, values, "variance", self._get_variable_name())
        if not np.all(variances > 0):
            raise ValueError(f"{argument} must be positive, got {format_number(variances)}.")
        return variances

    def _compute_pivot_scale(self, unit_variance: Floats) -> Floats:
        """The denominator of the pivot; `unit_variance` is `1 / n` or `c' inv(X'X) c`."""
        return np.sqrt(self.sum_of_squares * (unit_variance / self.design.pivot_divisor))

    def _compute_margin(self, unit_variance: Floats, level: float) -> Floats:
        return compute_mean_cutoff(self.design, level) * self._compute_pivot_scale(unit_variance)

    def _format_missing_variance_note(self) -> str:
        if build_variance_pivot(self.design).has_moment(1):
            return ""
        return "\nThe sum of squares has no mean under this prior, so no unbiased variance exists."


def compute_geometric_mean(squares: np.ndarray) -> Floats:
    """The geometric mean along the last axis, without rounding if that has one entry."""
    return squares[..., 0][()] if squares.shape[-1] == 1 else np.exp(np.log(squares).mean(axis=-1))


def estimate_variance(design: Design, sum_of_squares: Floats) -> Floats:
    """The sum of squares over its expectation at unit variance, or NaN if that is infinite."""
    expected = build_variance_pivot(design).compute_moment(1)
    return sum_of_squares / (expected if expected < math.inf else math.nan)
