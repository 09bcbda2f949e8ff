"""Exact inference on the mean and the variance of one normal variable."""

import functools
from dataclasses import dataclass

import numpy as np

from jaxrepro._core.formatting import format_number, format_table
from jaxrepro._core.result import Result

from ._design import build_release_design
from ._inputs import check_same_index, read_parameter, read_univariate_copies
from ._inversion import validate_level
from ._likelihood import compute_log_likelihood, compute_mle_divisor, maximize_fresh_likelihood
from ._linear_fit import LinearFit, compute_geometric_mean, estimate_variance
from ._pivots import build_mean_distribution
from ._results import HypothesisTest, Interval, run_pivot_test
from ._statistics import compute_mean_and_squares
from ._types import Copies, Floats, NamedValues


@dataclass(frozen=True, repr=False, eq=False)
class MaximumLikelihood(Result):
    """The parameters that maximise the likelihood.

    Attributes:
        mean: The maximum-likelihood mean.
        variance: The maximum-likelihood variance.
    """

    mean: Floats
    variance: Floats

    def summary(self) -> str:
        mean, variance = format_number(self.mean), format_number(self.variance)
        return f"Maximum likelihood: mean {mean}, variance {variance}"


@dataclass(frozen=True, repr=False, eq=False)
class NormalFit(LinearFit):
    """A normal model fitted to synthetic copies; values are arrays for a batch of releases.

    Attributes:
        mean: The mean of all released rows, which is unbiased.
        mean_se: Its estimated standard error, counting both sampling and synthesis.
        variance: The unbiased estimate; NaN if `sum_of_squares` has no finite mean.
        sum_of_squares: That of the stacked copies or, with fresh draws, the geometric mean of the
            copies' own.
        name: The variable's name, if the copies had one.
        design: The description of the synthesis.
    """

    mean: Floats
    mean_se: Floats
    name: str | None
    # The sufficient statistics: one pair for each copy with fresh draws, otherwise a single pair.
    _group_means: np.ndarray
    _group_squares: np.ndarray

    def mean_interval(self, *, confidence_level: float = 0.95) -> Interval:
        """The exact interval for the mean.

        Args:
            confidence_level: The coverage.

        Returns:
            The interval.
        """
        level = validate_level(confidence_level)
        margin = self._compute_margin(1 / self.design.n, level)
        return Interval(self.mean - margin, self.mean + margin, level, "the mean")

    def test_mean(self, null: NamedValues, *, alternative: str = "two-sided") -> HypothesisTest:
        """The exact test that the mean is `null`.

        Args:
            null: A mean, or an array of them.
            alternative: "two-sided", "less" or "greater".

        Returns:
            The statistic and the p-value at each value of `null`.
        """
        means = read_parameter("null", null, "mean", self.name)
        return run_pivot_test(
            f"the mean is {format_number(means)}",
            (self.mean - means) / self._compute_pivot_scale(1 / self.design.n),
            build_mean_distribution(self.design),
            alternative,
        )

    def log_likelihood(self, mean: NamedValues, variance: NamedValues) -> Floats:
        """The log of the sufficient statistics' joint density.

        Those statistics are the stacked mean and sum of squares or, with fresh draws, each copy's.

        Args:
            mean: One or more population means.
            variance: One or more population variances, which broadcast against `mean`.

        Returns:
            The log likelihood at each pair.
        """
        check_same_index("mean and variance", mean, variance)
        errors = self._group_means - read_parameter("mean", mean, "mean", self.name)[..., None]
        evaluate = np.vectorize(
            functools.partial(compute_log_likelihood, self.design), signature="(j),(j),()->()"
        )
        return evaluate(errors, self._group_squares, self._read_variances("variance", variance))[()]

    def maximum_likelihood(self) -> MaximumLikelihood:
        """The maximum-likelihood estimates. With fresh draws they are found by a search.

        Returns:
            The estimates of the mean and the variance.
        """
        if self.design.is_pooled:
            return MaximumLikelihood(
                self.mean, self.sum_of_squares / compute_mle_divisor(self.design)
            )
        search = np.vectorize(
            functools.partial(maximize_fresh_likelihood, self.design), signature="(j),(j)->(),()"
        )
        mean, variance = search(self._group_means, self._group_squares)
        return MaximumLikelihood(mean[()], variance[()])

    def _get_variable_name(self) -> str | None:
        return self.name

    def summary(self) -> str:
        title = f"Normal model{f' for {self.name}' if self.name else ''} ({self.design})"
        if np.ndim(self.mean) > 0:
            return f"{title}\nA batch of releases, of shape {np.shape(self.mean)}"
        mean, variance = self.mean_interval(), self.variance_interval()
        rows = {
            "mean": [self.mean, mean.low, mean.high],
            "variance": [self.variance, variance.low, variance.high],
        }
        body = format_table(["", "estimate", "[0.025", "0.975]"], rows.items())
        return f"{title}\n{body}{self._format_missing_variance_note()}"


def fit_normal(
    copies: Copies, *, scheme: str, n: int, prior_exponent: float | None = None
) -> NormalFit:
    """Fit a normal model to synthetic copies of one variable.

    Args:
        copies: One copy, a list of copies, or an array of shape `(m, n_synthetic)`. Further
            leading axes of an array hold separate releases, which are fitted at once.
        scheme: How the copies were made: "plugin", "posterior_shared" or "posterior_fresh";
            "posterior" for one copy.
        n: The size of the confidential sample.
        prior_exponent: `a` in the synthesizer's prior `sigma**-a`. The posterior schemes need it.

    Returns:
        The fit, with exact intervals and tests for the mean and the variance.

    Examples:
        >>> fit = synthetic.fit_normal([3, 1, 4, 1, 5, 9, 2, 6, 5, 4], scheme="plugin", n=10)
        >>> interval = fit.mean_interval()
        >>> print(f"{interval.low:.2f} {interval.high:.2f}")
        1.34 6.66
    """
    values, name = read_univariate_copies(copies)
    design = build_release_design(scheme, n, values.shape, prior_exponent, n_coefficients=1)
    if getattr(copies, "ndim", 1) == 2 and design.m == design.n != design.n_synthetic:
        raise ValueError(
            f"copies has n = {design.n} rows and {design.n_synthetic} columns, but an array's rows "
            "are read as its copies. Transpose it, or pass a list if there really are n copies."
        )
    if design.is_pooled:
        means, squares = compute_mean_and_squares(
            values.reshape(*values.shape[:-2], 1, -1), "The release"
        )
    else:
        means, squares = compute_mean_and_squares(values, "A copy")
    sum_of_squares = compute_geometric_mean(squares)
    variance = estimate_variance(design, sum_of_squares)
    mean = means.sum(axis=-1) / means.shape[-1]
    mean_se = np.sqrt(variance * (design.mean_variance_inflation / design.n))
    return NormalFit(design, sum_of_squares, variance, mean, mean_se, name, means, squares)
