"""Exact inference on a multivariate normal population from plug-in synthetic data."""

import math
from dataclasses import dataclass

import numpy as np

from jaxrepro._core.formatting import format_number, format_percent, format_table
from jaxrepro._core.keys import KeyLike, resolve_key
from jaxrepro._core.precision import run_in_float64
from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._core.result import Result
from jaxrepro._core.validation import validate_integer

from . import _wishart
from ._chi_square import Factor, Product
from ._design import build_analysis_design, require_plugin
from ._full_regression import FullySyntheticRegressionFit, fit_slopes
from ._inflated_f import LogInflatedF
from ._inputs import (
    read_multivariate_copies,
    read_named_matrix,
    read_named_vector,
    read_parameter,
    resolve_indices,
)
from ._inversion import validate_level
from ._log_pivots import build_log_product
from ._pivots import Distribution, PositiveDistribution
from ._random import create_generator, validate_draw_count
from ._results import Fit, HypothesisTest, Interval, Tail, run_pivot_test
from ._statistics import compute_lower_root, compute_mean_and_root, solve_lower
from ._types import Copies, Data, NamedValues, Selection

_REGRESSION_STATISTICS = {
    "wilks": _wishart.compute_log_wilks,
    "determinant_ratio": _wishart.compute_log_determinant_ratio,
}


@dataclass(frozen=True, repr=False, eq=False)
class MeanRegion(Result):
    """The confidence ellipsoid `center + root @ u` with `|u| <= 1`.

    Attributes:
        center: The released mean, in the order of `names`.
        root: A lower-triangular matrix that gives the ellipsoid's shape.
        low: The ellipsoid's minimum along each variable.
        high: Its maximum. With `low`, it gives simultaneous intervals.
        confidence_level: The coverage.
        names: The variables' names.
    """

    center: np.ndarray
    root: np.ndarray
    low: np.ndarray
    high: np.ndarray
    confidence_level: float
    names: tuple[str, ...]

    def contains(self, mean: NamedValues) -> bool:
        """Test a point for membership.

        Args:
            mean: A mean vector, in order or by name.

        Returns:
            Whether `mean` lies in the ellipsoid.
        """
        offset = read_named_vector("mean", mean, self.names) - self.center
        return bool(np.linalg.norm(solve_lower(self.root, offset)) <= 1)

    def summary(self) -> str:
        rows = zip(self.names, zip(self.center, self.low, self.high, strict=True), strict=True)
        body = format_table(["", "center", "low", "high"], rows)
        return f"{format_percent(self.confidence_level)} ellipsoid for the mean\n{body}"


@dataclass(frozen=True, repr=False, eq=False)
class MultivariateFit(Fit):
    """A multivariate normal model fitted to plug-in synthetic copies, from `fit_multivariate`.

    Variables are selected by name or by index; an integer is always an index. Null values must not
    be computed from the confidential sample. The tests that take `n_draws` and `key` rank the
    statistic among simulated ones, which is valid at any `n_draws`.

    Attributes:
        mean: The unbiased estimate of the mean, in the order of `names`.
        covariance: The unbiased estimate of the covariance.
        log_generalized_variance: The log determinant of `covariance`.
        names: The variables' names.
        design: The description of the synthesis.
    """

    mean: np.ndarray
    covariance: np.ndarray
    log_generalized_variance: float
    names: tuple[str, ...]
    # Lower triangular; times its transpose, it is the stacked copies' centred cross-products.
    _root: np.ndarray

    def regress(
        self, response: str | int, predictors: Selection | None = None
    ) -> FullySyntheticRegressionFit:
        """Regress one variable on others, with an intercept.

        The inference is exact if the confidential response is linear in `predictors`, with
        independent normal errors of one variance. The predictors may have any distribution.

        Args:
            response: One variable.
            predictors: One or more other variables; by default all the rest.

        Returns:
            The fit, with exact intervals and tests for the slopes and the residual variance.

        Examples:
            >>> rows = np.array([[1, 0], [2, 1], [6, 2], [7, 3], [8, 4], [12, 5]])
            >>> fit = synthetic.fit_multivariate(rows, scheme="plugin", n=20).regress("x0", ["x1"])
            >>> fit.coefficients.round(2)
            array([2.11])
        """
        responses, predictors = self._resolve_blocks(response=response, predictors=predictors)
        if len(responses) > 1:
            raise ValueError("response must be one variable. test_regression takes several.")
        indices = predictors + responses
        return fit_slopes(self.design, self._root[indices], tuple(self.names[i] for i in indices))

    def _build_mean_pivot(self) -> tuple[Distribution, np.ndarray]:
        """The distribution of `|inv(root) @ (mean - truth)|**2`, and that `root`."""
        design, p = self.design, len(self.names)
        confidential_dof, released_dof = _wishart.get_bartlett_dofs(design, p)[:, -1].tolist()
        weight = design.size_ratio * design.confidential_dof / confidential_dof
        log_pivot = LogInflatedF(p, released_dof, 1.0, weight, confidential_dof)
        scale = math.sqrt(p / (design.m * design.n_synthetic * released_dof))
        return PositiveDistribution("the mean's pivot", log_pivot), scale * self._root

    def mean_region(self, *, confidence_level: float = 0.95) -> MeanRegion:
        """The exact confidence ellipsoid for the mean vector.

        Args:
            confidence_level: The coverage.

        Returns:
            The ellipsoid.
        """
        level = validate_level(confidence_level)
        distribution, root = self._build_mean_pivot()
        root = root * math.sqrt(distribution.ppf(level))
        margin = np.linalg.norm(root, axis=1)
        low, high = self.mean - margin, self.mean + margin
        return MeanRegion(self.mean, root, low, high, level, self.names)

    def test_mean(self, null: NamedValues) -> HypothesisTest:
        """The exact test that the mean vector is `null`.

        Args:
            null: A number, or one for each variable, in order or by name.

        Returns:
            One statistic and its p-value.
        """
        values = read_named_vector("null", null, self.names)
        distribution, root = self._build_mean_pivot()
        statistic = np.square(solve_lower(root, self.mean - values)).sum()
        hypothesis = f"the mean is {format_number(values)}"
        return run_pivot_test(hypothesis, statistic, distribution, "greater")

    def log_generalized_variance_pivot(self) -> Distribution:
        """The pivot for the log determinant of the covariance.

        Returns:
            The distribution of `log_generalized_variance` minus its true value.
        """
        dofs = _wishart.get_bartlett_dofs(self.design, len(self.names))
        factors = tuple(Factor(dof) for dof in dofs.ravel().tolist())
        error = build_log_product(Product(factors, float(np.log(dofs / dofs[:, :1]).sum())))
        return Distribution(f"the error in the log generalized variance ({self.design})", error)

    def log_generalized_variance_interval(self, *, confidence_level: float = 0.95) -> Interval:
        """The exact equal-tailed interval for the log determinant of the covariance.

        Args:
            confidence_level: The coverage.

        Returns:
            The interval.
        """
        level, pivot = validate_level(confidence_level), self.log_generalized_variance_pivot()
        low = self.log_generalized_variance - pivot.ppf((1 + level) / 2)
        high = self.log_generalized_variance - pivot.ppf((1 - level) / 2)
        return Interval(low, high, level, "the log generalized variance")

    def test_log_generalized_variance(
        self, null: NamedValues, *, alternative: str = "two-sided"
    ) -> HypothesisTest:
        """The exact test that the log determinant of the covariance is `null`.

        Args:
            null: A log determinant, or an array of them.
            alternative: "two-sided", "less" or "greater".

        Returns:
            The statistic and the p-value at each value of `null`.
        """
        values = read_parameter("null", null, "log_generalized_variance")
        return run_pivot_test(
            f"the log generalized variance is {format_number(values)}",
            self.log_generalized_variance - values,
            self.log_generalized_variance_pivot(),
            alternative,
        )

    def test_sphericity(self, *, n_draws: int = 9999, key: KeyLike | None = None) -> HypothesisTest:
        """Test that the covariance is a multiple of the identity.

        Args:
            n_draws: The size of the simulation.
            key: Its seed. Fresh entropy by default.

        Returns:
            The statistic, its p-value and the simulated statistics.
        """
        validate_integer("The number of variables", len(self.names), minimum=2)
        hypothesis, statistic = "the covariance is spherical", _wishart.compute_log_sphericity
        return self._run_rank_test(hypothesis, statistic, self._root, 0, n_draws, key)

    def test_independence(
        self,
        first: Selection,
        second: Selection | None = None,
        *,
        n_draws: int = 9999,
        key: KeyLike | None = None,
    ) -> HypothesisTest:
        """Test that two blocks of variables are independent.

        Args:
            first: One or more variables.
            second: One or more other variables; by default all the rest.
            n_draws: The size of the simulation.
            key: Its seed. Fresh entropy by default.

        Returns:
            The statistic, its p-value and the simulated statistics.
        """
        first, second = self._resolve_blocks(first=first, second=second)
        hypothesis = f"{self._format_block(first)} and {self._format_block(second)} are independent"
        root, statistic = self._root[second + first], _wishart.compute_log_wilks
        return self._run_rank_test(hypothesis, statistic, root, len(second), n_draws, key)

    def test_regression(
        self,
        responses: Selection,
        predictors: Selection | None = None,
        *,
        null: Data = 0.0,
        statistic: str = "wilks",
        n_draws: int = 9999,
        key: KeyLike | None = None,
    ) -> HypothesisTest:
        """Test that the slopes of one block on another equal `null`.

        Args:
            responses: One or more variables.
            predictors: One or more other variables; by default all the rest.
            null: A number, or a matrix or frame with a row for each response and a column for each
                predictor.
            statistic: "wilks", or "determinant_ratio" (Klein, Moura and Sinha, 2021), which needs
                as many predictors as responses and is weak against a departure of low rank.
            n_draws: The size of the simulation.
            key: Its seed. Fresh entropy by default.

        Returns:
            The statistic, its p-value and the simulated statistics.
        """
        responses, predictors = self._resolve_blocks(responses=responses, predictors=predictors)
        if statistic not in _REGRESSION_STATISTICS:
            raise ValueError(
                f"statistic must be one of {list(_REGRESSION_STATISTICS)}, got {statistic!r}."
            )
        if statistic == "determinant_ratio" and len(responses) > len(predictors):
            raise ValueError("'determinant_ratio' needs at least as many predictors as responses.")
        names = ([self.names[index] for index in block] for block in (responses, predictors))
        slopes = read_named_matrix("null", null, *names)
        # Under the null, the residuals from these slopes are independent of the predictors.
        residual_root = self._root[responses] - slopes @ self._root[predictors]
        root = np.vstack([self._root[predictors], residual_root])
        blocks = " on ".join(map(self._format_block, (responses, predictors)))
        hypothesis, function = (
            f"the slopes of {blocks} are as given",
            _REGRESSION_STATISTICS[statistic],
        )
        return self._run_rank_test(hypothesis, function, root, len(predictors), n_draws, key)

    def _resolve_blocks(self, **selections: Selection | None) -> tuple[list[int], list[int]]:
        """Indices of two disjoint blocks, keyed by argument name. None selects all the rest."""
        (first_argument, first), (second_argument, second) = selections.items()
        first = resolve_indices(first_argument, () if first is None else first, self.names)
        if second is None:
            second = [index for index in range(len(self.names)) if index not in first]
        second = resolve_indices(second_argument, second, self.names)
        if set(first) & set(second):
            raise ValueError(f"{first_argument} and {second_argument} must not share a variable.")
        return first, second

    def _format_block(self, block: list[int]) -> str:
        if len(block) > 4:
            return f"{len(block)} variables"
        return f"({', '.join(self.names[index] for index in block)})"

    @run_in_float64
    def _run_rank_test(
        self,
        hypothesis: str,
        statistic: _wishart.Statistic,
        root: np.ndarray,
        n_predictors: int,
        n_draws: int,
        key: KeyLike | None,
    ) -> HypothesisTest:
        n_draws, key = validate_draw_count(n_draws), resolve_key(key)
        dofs = _wishart.get_bartlett_dofs(self.design, len(root))
        generator = create_generator(key, "null draws")
        draws = _wishart.simulate_null_statistics(statistic, n_predictors, dofs, n_draws, generator)
        value = float(
            _wishart.evaluate_statistic(statistic, n_predictors, compute_lower_root(root))
        )
        tail: Tail = "upper" if statistic is _wishart.compute_log_determinant_ratio else "lower"
        is_less_extreme = draws < value if tail == "upper" else draws > value
        pvalue = rank_to_pvalue(int(np.sum(~is_less_extreme)), n_draws)
        error = math.sqrt(pvalue * (1 - pvalue) / n_draws)
        with np.errstate(over="ignore"):
            value, draws = np.exp(value), np.exp(draws)
        return HypothesisTest(hypothesis, value, pvalue, 0.0, error, key, draws, tail)

    def summary(self) -> str:
        rows = zip(self.names, zip(self.mean, np.diag(self.covariance), strict=True), strict=True)
        return (
            f"Multivariate normal model ({self.design})\n"
            f"{format_table(['', 'mean', 'variance'], rows)}\n"
            f"Log generalized variance {self.log_generalized_variance:.6g}"
        )


def fit_multivariate(copies: Copies, *, scheme: str, n: int) -> MultivariateFit:
    """Fit a multivariate normal model to copies in which every column is synthetic.

    Args:
        copies: A table of rows by variables, a list of tables, or an array of shape
            `(m, n_synthetic, n_variables)`. The columns of frames are matched by name.
        scheme: How the copies were made. The exact procedures exist for "plugin" only.
        n: The size of the confidential sample.

    Returns:
        The fit, with exact procedures for the mean, the covariance and regressions.

    Examples:
        >>> rows = np.array([[1, 0], [2, 1], [6, 2], [7, 3], [8, 4], [12, 5]])
        >>> fit = synthetic.fit_multivariate(rows, scheme="plugin", n=20)
        >>> fit.mean_region().contains([6, 2.5])
        True
    """
    require_plugin(scheme)
    values, names = read_multivariate_copies(copies)
    m, n_synthetic, p = values.shape
    design = build_analysis_design(scheme, n, m, n_synthetic, None)
    if min(design.n, m * n_synthetic) <= p:
        raise ValueError(
            f"Too few rows for {p} variables: both n and the number of released rows must exceed "
            f"{p} ({design})."
        )
    mean, root = compute_mean_and_root(values.reshape(-1, p), "The release")
    scaled = root / math.sqrt(design.released_dof)
    log_determinant = 2 * float(np.log(np.abs(scaled.diagonal())).sum())
    return MultivariateFit(design, mean, scaled @ scaled.T, log_determinant, names, root)
