"""Intervals and tests for regression coefficients, whichever columns were synthesized."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from jaxrepro._core.formatting import format_number, format_table
from jaxrepro._core.keys import KeyLike, resolve_key
from jaxrepro._core.ranks import rank_to_pvalue

from ._design import Design
from ._fresh_pivot import simulate_f_test
from ._inputs import Names, read_contrasts, read_named_vector
from ._inversion import validate_level
from ._linear_fit import LinearFit, estimate_variance
from ._pivots import build_joint_distribution, build_mean_distribution
from ._random import create_generator, validate_draw_count
from ._results import HypothesisTest, Interval, run_pivot_test
from ._statistics import (
    check_sum_of_squares,
    compute_lower_root,
    has_full_column_rank,
    invert_lower,
    solve_lower,
)
from ._types import Contrasts, Floats, NamedValues


@dataclass(frozen=True, repr=False, eq=False)
class CoefficientFit(LinearFit):
    """Inference on the coefficients of a linear regression."""

    coefficients: np.ndarray
    covariance: np.ndarray
    standard_errors: np.ndarray
    names: tuple[str, ...]
    response: str | None
    # This matrix times its transpose is the inverse of the predictors' cross-products.
    _inverse_root: np.ndarray

    @classmethod
    def _from_statistics(
        cls,
        design: Design,
        predictor_root: np.ndarray,
        coordinates: np.ndarray,
        sum_of_squares: Floats,
        names: Names,
        response: str | None,
    ) -> Self:
        """The fit whose coefficients solve `predictor_root.T @ coefficients = coordinates`."""
        inverse_root = invert_lower(predictor_root).T
        with np.errstate(over="ignore"):
            check_sum_of_squares(np.square(inverse_root).sum(axis=1), "A predictor")
        variance = estimate_variance(design, sum_of_squares)
        with np.errstate(invalid="ignore"):  # The inflation is infinite for a heavy-tailed pivot.
            covariance = variance * design.mean_variance_inflation * (inverse_root @ inverse_root.T)
        return cls(
            design=design,
            sum_of_squares=sum_of_squares,
            variance=variance,
            coefficients=solve_lower(predictor_root, coordinates, transpose=True),
            covariance=covariance,
            standard_errors=np.sqrt(covariance.diagonal()),
            names=names,
            response=response,
            _inverse_root=inverse_root,
        )

    def coefficient_intervals(self, *, confidence_level: float = 0.95) -> Interval:
        """The exact interval for each coefficient.

        Args:
            confidence_level: The coverage of each interval on its own.

        Returns:
            The intervals, in the order of `names`.
        """
        identity = np.eye(len(self.names))
        return self._compute_intervals("each coefficient", identity, self.names, confidence_level)

    def contrast_intervals(
        self, contrasts: Contrasts, *, confidence_level: float = 0.95
    ) -> Interval:
        """The exact interval for each linear combination of the coefficients.

        Args:
            contrasts: A matrix or frame with a row of weights for each combination; a mapping
                from names to weights, or a list of them; or coefficients' names. An omitted name
                has weight zero.
            confidence_level: The coverage of each interval on its own.

        Returns:
            An interval for each row of `contrasts`.
        """
        matrix, names = read_contrasts(contrasts, self.names)
        return self._compute_intervals("each contrast", matrix, names, confidence_level)

    def test_coefficients(
        self, null: NamedValues = 0.0, *, alternative: str = "two-sided"
    ) -> HypothesisTest:
        """A separate exact test for each coefficient.

        Args:
            null: A number, or one for each coefficient, in order or by name.
            alternative: "two-sided", "less" or "greater".

        Returns:
            The statistics and p-values, in the order of `names`.
        """
        identity = np.eye(len(self.names))
        return self._test_rows("each coefficient", identity, self.names, null, alternative)

    def test_contrasts(
        self, contrasts: Contrasts, null: NamedValues = 0.0, *, alternative: str = "two-sided"
    ) -> HypothesisTest:
        """A separate exact test for each linear combination of the coefficients.

        Args:
            contrasts: As in `contrast_intervals`.
            null: A number, or one for each row of `contrasts`, in order or by label.
            alternative: "two-sided", "less" or "greater".

        Returns:
            A statistic and a p-value for each row of `contrasts`.
        """
        matrix, names = read_contrasts(contrasts, self.names)
        return self._test_rows("each contrast", matrix, names, null, alternative)

    def test_joint(
        self,
        contrasts: Contrasts,
        null: NamedValues = 0.0,
        *,
        n_draws: int = 99_999,
        key: KeyLike | None = None,
    ) -> HypothesisTest:
        """The F-like test that `contrasts @ coefficients` equals `null` in every row.

        Several restrictions on several fresh posterior draws are tested by simulation. Every other
        case is deterministic.

        Args:
            contrasts: Linearly independent rows, as in `contrast_intervals`.
            null: A number, or one for each row of `contrasts`, in order or by label.
            n_draws: The size of the simulation, if there is one.
            key: Its seed. Fresh entropy by default.

        Returns:
            One statistic and its p-value.
        """
        matrix, names = read_contrasts(contrasts, self.names)
        values, n_draws = read_named_vector("null", null, names), validate_draw_count(n_draws)
        rank, design, root = len(matrix), self.design, matrix @ self._inverse_root
        if not has_full_column_rank(root.T):
            raise ValueError("The rows of contrasts must be linearly independent.")
        whitened = solve_lower(compute_lower_root(root), matrix @ self.coefficients - values)
        statistic = whitened @ whitened / rank / self._compute_pivot_scale(1.0) ** 2
        hypothesis = f"({', '.join(names)}) is {format_number(values)}"
        if design.is_pooled or rank == 1:
            distribution = build_joint_distribution(design, rank)
            return run_pivot_test(hypothesis, statistic, distribution, "greater")
        key = resolve_key(key)
        generator = create_generator(key, "null draws")
        pvalue, error, draws = simulate_f_test(design, rank, statistic, n_draws, generator)
        # A smaller probability depends on draws that the simulation is unlikely to contain.
        resolution = rank_to_pvalue(0, n_draws)
        pvalue = max(pvalue, resolution)
        return HypothesisTest(hypothesis, statistic, pvalue, resolution, error, key, draws)

    def _compute_intervals(
        self, subject: str, matrix: np.ndarray, names: Names, confidence_level: float
    ) -> Interval:
        level, estimates = validate_level(confidence_level), matrix @ self.coefficients
        margin = self._compute_margin(self._compute_unit_variances(matrix), level)
        return Interval(estimates - margin, estimates + margin, level, subject, names)

    def _test_rows(
        self, subject: str, matrix: np.ndarray, names: Names, null: NamedValues, alternative: str
    ) -> HypothesisTest:
        values = read_named_vector("null", null, names)
        scale = self._compute_pivot_scale(self._compute_unit_variances(matrix))
        return run_pivot_test(
            f"{subject} is as in {format_number(values)}",
            (matrix @ self.coefficients - values) / scale,
            build_mean_distribution(self.design),
            alternative,
            names,
        )

    def _compute_unit_variances(self, matrix: np.ndarray) -> np.ndarray:
        return np.square(matrix @ self._inverse_root).sum(axis=1)

    def _get_variable_name(self) -> str | None:
        return self.response

    @abstractmethod
    def _format_assumptions(self) -> str:
        """The last lines of the summary, which say which columns are taken to be synthetic."""

    def summary(self) -> str:
        tests, intervals = self.test_coefficients(), self.coefficient_intervals()
        pivots, low, high = np.array([tests.statistic, intervals.low, intervals.high])
        columns = self.coefficients, self.standard_errors, pivots, tests.format_pvalues(), low, high
        rows = zip(self.names, zip(*columns, strict=True), strict=True)
        header = ["", "coef", "std err", "pivot", "P>|pivot|", "[0.025", "0.975]"]
        variance = self.variance_interval()
        return (
            f"Regression{f' of {self.response}' if self.response else ''} ({self.design})\n"
            f"{format_table(header, rows)}\n"
            f"Residual variance {self.variance:.6g}, 95% interval "
            f"[{variance.low:.6g}, {variance.high:.6g}]{self._format_missing_variance_note()}\n"
            f"{self._format_assumptions()}"
        )
