"""How a release was synthesized, and the degrees of freedom that follow from it."""

import math
from dataclasses import dataclass

from jaxrepro._core.validation import validate_integer, validate_number

PLUGIN, SHARED, FRESH = "plugin", "posterior_shared", "posterior_fresh"
REFERENCE_PRIOR = 2.0

_MAX_ROWS = 10**10
# Rounding error in the distribution of the fresh-draw pivot grows with the number of copies.
_MAX_FRESH_COPIES = 10_000


@dataclass(frozen=True)
class Design:
    """A validated description of a synthesis.

    `n_coefficients` is 1 for the normal model and the number of columns of `X` in a regression.
    With `has_synthetic_predictors`, the predictors were synthesized along with the response, and
    `n_coefficients` counts the slopes and the intercept.
    """

    scheme: str
    n: int
    m: int
    n_synthetic: int
    prior_exponent: float | None
    n_coefficients: int = 1
    has_synthetic_predictors: bool = False

    @property
    def is_pooled(self) -> bool:
        """Whether all rows come from one normal distribution, so that the copies can be stacked."""
        return self.scheme != FRESH or self.m == 1

    @property
    def confidential_dof(self) -> float:
        """Degrees of freedom of the confidential sum of squares."""
        return float(self.n - self.n_coefficients)

    @property
    def posterior_dof(self) -> float | None:
        """Degrees of freedom of the posterior of the variance; None under plug-in sampling."""
        if self.prior_exponent is None:
            return None
        return self.confidential_dof + self.prior_exponent - 2

    @property
    def released_dof(self) -> float:
        """Degrees of freedom of the stacked sum of squares, or of each copy's if not pooled."""
        return float(self.n_synthetic * (self.m if self.is_pooled else 1) - self.n_coefficients)

    @property
    def size_ratio(self) -> float:
        """Released rows for each confidential row."""
        return self.m * self.n_synthetic / self.n

    @property
    def synthesis_noise(self) -> float:
        """Variance that synthesis adds to the mean, in units of (synthesis variance) / n."""
        if self.scheme == PLUGIN:
            return 1 / self.size_ratio
        return 1 / self.size_ratio + (1 if self.is_pooled else 1 / self.m)

    @property
    def mean_variance_inflation(self) -> float:
        """Variance of the released mean over that of the confidential mean.

        For coefficients, it is their covariance over `sigma**2 * inv(X'X)`, with the released `X`.
        """
        if self.has_synthetic_predictors:
            total_dof = self.confidential_dof + self.released_dof - 1
            return total_dof / (self.n - 1) if self.released_dof > 1 else math.inf
        if self.posterior_dof is None:
            return 1 + self.synthesis_noise
        if self.posterior_dof <= 2:
            return math.inf
        return 1 + self.synthesis_noise * self.confidential_dof / (self.posterior_dof - 2)

    @property
    def pivot_divisor(self) -> float:
        """The mean's pivot is `(mean - truth) / sqrt(sum_of_squares / (n * pivot_divisor))`."""
        if self.has_synthetic_predictors or not self.is_pooled:
            return self.released_dof
        return self.released_dof * self.size_ratio

    def __str__(self) -> str:
        prior = "" if self.prior_exponent is None else f", prior exponent {self.prior_exponent:g}"
        copies = "1 copy" if self.m == 1 else f"{self.m:,} copies"
        return f"{self.scheme}{prior}, n = {self.n:,}, {copies} of {self.n_synthetic:,} rows"


def build_synthesis_design(
    scheme: str,
    n: int,
    m: int,
    n_synthetic: int | None,
    prior_exponent: float | None,
    n_coefficients: int = 1,
) -> Design:
    """A design that can be synthesized. Plug-in sampling ignores `prior_exponent`."""
    m = validate_integer("m", m, maximum=_MAX_FRESH_COPIES if scheme == FRESH else _MAX_ROWS)
    scheme = _resolve_scheme(scheme, m)
    n = validate_integer("n", n, minimum=n_coefficients + 1, maximum=_MAX_ROWS)
    rows = n if n_synthetic is None else validate_integer("n_synthetic", n_synthetic)
    validate_integer("m * n_synthetic", m * rows, maximum=100 * _MAX_ROWS)
    if scheme == PLUGIN:
        return Design(scheme, n, m, rows, None, n_coefficients)
    if prior_exponent is None:
        raise ValueError(
            f"scheme {scheme!r} needs prior_exponent, the a of the prior sigma**-a that the "
            "synthesizer used. It cannot be inferred from the data; 2 is the usual reference prior."
        )
    exponent = validate_number("prior_exponent", prior_exponent)
    if abs(exponent) > _MAX_ROWS:
        raise ValueError(f"prior_exponent must be within {_MAX_ROWS:.0e} of 0, got {exponent}.")
    if n + exponent <= n_coefficients + 2:
        raise ValueError(
            f"Too few rows for the prior: the posterior is proper only if n + prior_exponent > "
            f"{n_coefficients + 2}, but n = {n} and prior_exponent = {exponent:g}."
        )
    return Design(scheme, n, m, rows, exponent, n_coefficients)


def build_analysis_design(
    scheme: str,
    n: int,
    m: int,
    n_synthetic: int | None,
    prior_exponent: float | None,
    n_coefficients: int = 1,
) -> Design:
    """A design that releases enough rows to estimate a variance."""
    design = build_synthesis_design(scheme, n, m, n_synthetic, prior_exponent, n_coefficients)
    if design.released_dof < 1:
        scope = "in all" if design.is_pooled else "in each copy"
        raise ValueError(
            f"Too few synthetic rows: at least {n_coefficients + 1} are needed {scope} ({design})."
        )
    return design


def build_release_design(
    scheme: str, n: int, shape: tuple[int, ...], prior_exponent: float | None, n_coefficients: int
) -> Design:
    """The design of a release whose last two axes are its copies and their rows."""
    if scheme == PLUGIN and prior_exponent is not None:
        raise ValueError(
            "Plug-in sampling has no prior. Drop prior_exponent, or name a posterior scheme."
        )
    return build_analysis_design(scheme, n, shape[-2], shape[-1], prior_exponent, n_coefficients)


def _resolve_scheme(scheme: str, m: int) -> str:
    if scheme == "posterior":
        if m > 1:
            raise ValueError(
                f"scheme 'posterior' is ambiguous for {m} copies, and the wrong choice gives wrong "
                f"coverage. Pass {FRESH!r} if each copy had its own posterior draw, or {SHARED!r} "
                "if one draw was shared by all."
            )
        return SHARED
    if scheme not in (PLUGIN, SHARED, FRESH):
        raise ValueError(
            f"scheme must be {PLUGIN!r}, {SHARED!r} or {FRESH!r} (or 'posterior' for one copy), "
            f"got {scheme!r}."
        )
    return scheme


def require_plugin(scheme: str) -> None:
    """Refuse the schemes that have no exact multivariate procedure here."""
    if scheme != PLUGIN:
        raise ValueError(
            f"Multivariate data need scheme={PLUGIN!r}, got {scheme!r}. The library has no exact "
            "procedure for any other synthesis of several columns."
        )
