"""Exact inference in a linear regression whose response alone was synthesized."""

from dataclasses import dataclass

import numpy as np

from jaxrepro._core.validation import validate_integer

from ._coefficients import CoefficientFit
from ._design import build_release_design
from ._inputs import check_response_rows, read_table, read_univariate_copies
from ._likelihood import compute_mle_divisor
from ._linear_fit import compute_geometric_mean
from ._statistics import project_responses
from ._types import Copies, Data, Floats

_FULL_SYNTHESIS_ADVICE = "If the predictors are synthetic too, use fit_multivariate(...).regress."


@dataclass(frozen=True, repr=False, eq=False)
class RegressionFit(CoefficientFit):
    """A linear regression fitted to synthetic copies of its response, from `fit_regression`.

    Attributes:
        coefficients: The mean of the copies' least-squares estimates, in the order of `names`.
        covariance: An unbiased estimate of their covariance, counting sampling and synthesis.
        standard_errors: The square roots of its diagonal.
        variance: The unbiased residual variance; NaN if `sum_of_squares` has no finite mean.
        sum_of_squares: The residual sum of squares of the stacked copies or, with fresh draws, the
            geometric mean of the copies' own.
        names: The names of the columns of `X`.
        response: The response's name, if the copies had one.
        design: The description of the synthesis.
    """

    def maximum_likelihood_variance(self) -> Floats:
        """The maximum-likelihood residual variance.

        Returns:
            The estimate.

        Raises:
            ValueError: If the copies come from several fresh posterior draws.
        """
        if not self.design.is_pooled:
            raise ValueError(
                "A regression with several fresh draws has no maximum-likelihood variance here. "
                "Use the unbiased estimate, `variance`."
            )
        return self.sum_of_squares / compute_mle_divisor(self.design)

    def _format_assumptions(self) -> str:
        return f"Assumed real, not synthesized: {', '.join(self.names)}.\n{_FULL_SYNTHESIS_ADVICE}"


def fit_regression(
    copies: Copies,
    X: Data,
    *,
    scheme: str,
    n: int | None = None,
    prior_exponent: float | None = None,
) -> RegressionFit:
    """Fit a linear regression whose response was synthesized and whose predictors are real.

    If the predictors were synthesized too, its intervals are wrong: use `MultivariateFit.regress`.

    Args:
        copies: One copy of the response, a list of copies, or an array of shape `(m, n)`.
        X: The confidential sample's predictors, as used in the synthesis. No intercept is added.
        scheme: As in `fit_normal`.
        n: The size of the confidential sample. If given, `X` must have that many rows.
        prior_exponent: As in `fit_normal`.

    Returns:
        The fit, with exact intervals and tests for the coefficients and the residual variance.

    Examples:
        >>> X = np.column_stack([np.ones(6), np.arange(6)])
        >>> fit = synthetic.fit_regression([1, 2, 6, 7, 8, 12], X, scheme="plugin", n=6)
        >>> fit.coefficients.round(2)
        array([0.71, 2.11])
    """
    responses, response = read_univariate_copies(copies)
    if responses.ndim != 2:
        raise ValueError(f"copies must have shape (n,) or (m, n), got {responses.shape}.")
    predictors, names = read_table("X", X)
    row_count = len(predictors)
    if n is not None and (n := validate_integer("n", n)) != row_count:
        raise ValueError(
            f"X has {row_count:,} rows but n = {n:,}, so X is not the confidential sample's "
            f"predictors, as fit_regression assumes. {_FULL_SYNTHESIS_ADVICE} If several copies "
            "of the response are stacked, pass them as a list, with X once."
        )
    _, triangle, coordinates, squares = project_responses(responses, predictors)
    check_response_rows(copies, X)
    design = build_release_design(scheme, row_count, responses.shape, prior_exponent, len(names))
    mean_coordinates = coordinates.mean(axis=0)
    if design.is_pooled:
        sum_of_squares = squares.sum() + np.square(coordinates - mean_coordinates).sum()
    else:
        sum_of_squares = compute_geometric_mean(squares)
    return RegressionFit._from_statistics(
        design, triangle.T, mean_coordinates, sum_of_squares, names, response
    )
