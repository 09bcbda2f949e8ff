"""Exact regression when the response and the predictors were all synthesized by plug-in sampling.

Take `N` released rows, `p` predictors, their released cross-products `Sxx`, and `r` contrasts `H`.
With `B = chi2(n - 1 - p)` and `C = chi2(N - 1 - p)`, the residual sum of squares is
`sigma**2 B C / (n - 1)`. Given the confidential predictors, with cross-products `Sx`, the slopes'
error is normal with covariance `sigma**2 (inv(Sx) + B inv(Sxx) / (n - 1))`, and
`inv(H inv(Sxx) H')` is Wishart with scale `inv(H inv(Sx) H') / (n - 1)`. So the usual F statistic
has the distribution of

    F(r, N - 1 - p) * (1 + A / B),    A = chi2(N - 1 - p + r)

whatever `Sx` is. The intercept's error also depends on the predictors' means, and has no pivot.
"""

import dataclasses

import numpy as np

from ._coefficients import CoefficientFit
from ._design import Design
from ._inputs import Names
from ._statistics import check_sum_of_squares, compute_lower_root


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class FullySyntheticRegressionFit(CoefficientFit):
    """The slopes of a regression on fully synthetic rows, from `MultivariateFit.regress`.

    The model has an intercept. It is not reported, because it has no exact interval or test.

    Attributes:
        coefficients: The least-squares slopes of the stacked copies, in the order of `names`.
        covariance: An unbiased estimate of their covariance, counting sampling and synthesis. It
            is infinite if the release has only two rows more than predictors.
        standard_errors: The square roots of its diagonal.
        variance: The unbiased estimate of the residual variance.
        sum_of_squares: The residual sum of squares of the stacked copies.
        names: The predictors' names.
        response: The response's name.
        design: The description of the synthesis.
    """

    def _format_assumptions(self) -> str:
        return (
            "Assumes that every column is synthetic, and that the errors are normal with one "
            "variance.\nThe intercept is fitted but not reported: it has no exact interval."
        )


def fit_slopes(design: Design, root: np.ndarray, names: Names) -> FullySyntheticRegressionFit:
    """Regress the last variable on the others; `root @ root.T` is their centred cross-products."""
    triangle = compute_lower_root(root)
    with np.errstate(over="ignore"):
        squares = np.square(triangle[-1, -1])
    check_sum_of_squares(squares, "The response")
    design = dataclasses.replace(design, n_coefficients=len(names), has_synthetic_predictors=True)
    return FullySyntheticRegressionFit._from_statistics(
        design, triangle[:-1, :-1], triangle[-1, :-1], squares, names[:-1], names[-1]
    )
