"""Plain SciPy and NumPy versions of the synthetic-data computations.

They share no code or algorithm with the library, so the tests also use them as oracles.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import integrate, optimize, special

# Unlike NumPy's default, this fails when both sides are NaN.
assert_close = functools.partial(np.testing.assert_allclose, equal_nan=False)


class AdaptiveQuadrature:
    """The pooled pivots, as expectations over `tau`, the synthesis variance over the true one."""

    def __init__(self, n: int, released_rows: int, prior_exponent: float | None) -> None:
        self.rows, self.k, self.q = released_rows, n - 1, released_rows - 1
        self.rho = released_rows / n
        self.nu = None if prior_exponent is None else n + prior_exponent - 3
        if self.nu is None:
            self.g, self.typical, self.spread = 1.0, 1.0, math.sqrt(2 / self.k)
            self.log_norm = self.k / 2 * math.log(self.k / 2) - math.lgamma(self.k / 2)
        else:
            self.g, self.typical = 1 + self.rho, self.k / self.nu
            self.spread = math.sqrt(2 / self.k + 2 / self.nu)
            self.log_norm = -special.betaln(self.k / 2, self.nu / 2)

    def compute_expectation(
        self, function: Callable[[float], float], breakpoints: Sequence[float] = ()
    ) -> float:
        """`E function(tau)`, over the logarithm. `breakpoints` locate any narrow peaks."""

        def evaluate_integrand(y: float) -> float:
            tau = math.exp(y)
            if self.nu is None:
                decay = self.k / 2 * tau
            else:
                decay = (self.k + self.nu) / 2 * math.log1p(tau)
            return function(tau) * math.exp(self.log_norm + self.k / 2 * y - decay)

        middle, half_width = math.log(self.typical), min(9 * self.spread + 40 * self.spread**2, 300)
        limits = middle - half_width, middle + half_width
        return integrate.quad(
            evaluate_integrand,
            *limits,
            points=[middle, *map(math.log, breakpoints)],
            epsabs=0,
            epsrel=1e-10,
            limit=200,
        )[0]

    def compute_t_tail(self, x: float) -> float:
        """`P(|t| > x)`."""
        return 2 * self.compute_expectation(
            lambda tau: special.stdtr(self.q, -x / math.sqrt(self.g + self.rho / tau))
        )

    def compute_v_cdf(self, v: float) -> float:
        """`P(V <= v)`."""
        return self.compute_expectation(lambda tau: special.gammainc(self.q / 2, v / tau / 2))

    def compute_v_pdf(self, v: float, breakpoints: Sequence[float] = ()) -> float:
        """The density of `V`."""
        return self.compute_expectation(
            lambda tau: self._compute_chi_square_pdf(v / tau) / tau, breakpoints
        )

    def _compute_chi_square_pdf(self, x: float) -> float:
        return math.exp(self.q / 2 * math.log(x / 2) - x / 2 - math.lgamma(self.q / 2)) / x

    def compute_joint_pdf(self, mean: float, squares: float) -> float:
        """The density of the released mean and sum of squares for a standard normal population."""

        def compute_conditional_pdf(tau: float) -> float:
            variance = (self.rho + self.g * tau) / self.rows
            normal = math.exp(-(mean**2) / variance / 2) / math.sqrt(2 * math.pi * variance)
            return normal * self._compute_chi_square_pdf(squares / tau) / tau

        return self.compute_expectation(compute_conditional_pdf)

    def compute_constants(self, level: float) -> tuple[float, float, float, float]:
        """`b`, `c`, `d` and `psi`, by Brent's method on the log scale."""
        typical, step = self.q * self.typical, math.hypot(self.spread, math.sqrt(2 / self.q))

        def find_root(increasing: Callable[[float], float], start: float) -> float:
            low, high = math.log(start) - step / 4, math.log(start) + step / 4
            while increasing(math.exp(low)) > 0:
                low, high = low - 2 * (high - low), low
            while increasing(math.exp(high)) < 0:
                low, high = high, high + 2 * (high - low)
            return math.exp(
                optimize.brentq(lambda y: increasing(math.exp(y)), low, high, xtol=1e-10)
            )

        def solve_upper_cutoff(c: float) -> float:
            height = c**2 * self.compute_v_pdf(c)
            return find_root(
                lambda d: (height - d**2 * self.compute_v_pdf(d)) / (d - c), typical**2 / c
            )

        def compute_score(psi: float) -> float:
            def compute_weight(tau: float) -> float:
                return (
                    self._compute_chi_square_pdf(psi / tau)
                    / tau
                    / math.sqrt(self.rho + self.g * tau)
                )

            return (
                self.compute_expectation(lambda tau: compute_weight(tau) * psi / tau)
                / self.compute_expectation(compute_weight)
                - self.rows
            )

        b = find_root(
            lambda x: 1 - level - self.compute_t_tail(x), 2 * math.sqrt(self.g + self.rho)
        )
        c = find_root(
            lambda c: level - self.compute_v_cdf(solve_upper_cutoff(c)) + self.compute_v_cdf(c),
            typical * math.exp(-2 * step),
        )
        return b, c, solve_upper_cutoff(c), find_root(compute_score, typical)


def simulate_independence_in_loop(
    n: int, p: int, n_first: int, n_draws: int, generator: np.random.Generator
) -> np.ndarray:
    """The independence statistic under the null, for one plug-in copy, one draw at a time."""
    dofs, below = n - 1 - np.arange(p), np.tril_indices(p, -1)

    def draw_bartlett_factor() -> np.ndarray:
        factor = np.diag(np.sqrt(generator.chisquare(dofs)))
        factor[below] = generator.standard_normal(len(below[0]))
        return factor

    draws = np.empty(n_draws)
    for index in range(n_draws):
        find_root = draw_bartlett_factor() @ draw_bartlett_factor()
        products = find_root @ find_root.T
        first, second = products[:n_first, :n_first], products[n_first:, n_first:]
        draws[index] = np.linalg.det(products) / (np.linalg.det(first) * np.linalg.det(second))
    return draws


def compute_mean_intervals(releases: np.ndarray, cutoff: float) -> tuple[np.ndarray, np.ndarray]:
    """The interval for the mean of each row, given the constant `b`."""
    mean = releases.mean(axis=1)
    margin = cutoff * releases.std(axis=1, ddof=1) / math.sqrt(releases.shape[1])
    return mean - margin, mean + margin


def synthesize_copy(rows: np.ndarray) -> np.ndarray:
    """One plug-in copy of a table."""
    generator = np.random.default_rng(0)
    return generator.multivariate_normal(rows.mean(axis=0), np.cov(rows.T), len(rows))


def compute_mean_interval(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% interval for the mean of the first column of one plug-in copy."""
    distribution = AdaptiveQuadrature(len(rows), len(rows), None)
    cutoff = optimize.brentq(lambda x: distribution.compute_t_tail(x) - 0.05, 2, 5, xtol=1e-10)
    return compute_mean_intervals(rows.T[:1], cutoff)


def compute_coefficient_pvalues(rows: np.ndarray) -> list[float]:
    """Tests of the first column's slopes on the others, for one plug-in copy of it."""
    y, X = rows[:, 0], rows[:, 1:]
    coefficients, squares, *_ = np.linalg.lstsq(X, y)
    dof = len(X) - X.shape[1]
    errors = np.sqrt(squares / dof * np.diag(np.linalg.inv(X.T @ X)))
    return list(
        map(
            AdaptiveQuadrature(dof + 1, dof + 1, None).compute_t_tail, np.abs(coefficients / errors)
        )
    )


def compute_mean_vector_pvalue(rows: np.ndarray) -> float:
    """The test of a zero mean, for one plug-in copy."""
    (n, p), mean = rows.shape, rows.mean(axis=0)
    statistic = n * (n - p) / (p * (n - 1)) * mean @ np.linalg.solve(np.cov(rows.T), mean)
    return AdaptiveQuadrature(n - p + 1, n, None).compute_expectation(
        lambda tau: special.fdtrc(p, n - p, statistic / (1 + (n - 1) / (n - p) / tau))
    )


def compute_slope_tail(statistic: float, n: int, rows: int, p: int, rank: int = 1) -> float:
    """The upper tail of the usual F statistic on fully synthetic rows, by adaptive quadrature.

    The statistic is an F variable over an independent beta variable, integrated over its logit.
    """
    dof = rows - 1 - p
    a, b = (n - 1 - p) / 2, (dof + rank) / 2
    log_norm, mode, sd = special.betaln(a, b), math.log(a / b), math.sqrt(1 / a + 1 / b)

    def evaluate_integrand(logit: float) -> float:
        log_density = a * special.log_expit(logit) + b * special.log_expit(-logit) - log_norm
        return special.fdtrc(rank, dof, statistic * special.expit(logit)) * math.exp(log_density)

    limits = mode - 9 * sd - 40 / a, mode + 9 * sd + 40 / b
    options = {"points": [mode], "epsabs": 0, "epsrel": 1e-10, "limit": 200}
    return integrate.quad(evaluate_integrand, *limits, **options)[0]


def compute_slope_cutoff(n: int, rows: int, p: int, level: float = 0.95) -> float:
    """The two-sided cut-off of the usual t statistic on fully synthetic rows."""

    def compute_residual(log_cutoff: float) -> float:
        return compute_slope_tail(math.exp(2 * log_cutoff), n, rows, p) - (1 - level)

    start = math.log(-special.ndtri((1 - level) / 2))
    return math.exp(optimize.brentq(compute_residual, start, start + 20, xtol=1e-11))


def fit_least_squares(tables: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first column's slopes on the others, its residual sum of squares, and `inv(Sxx)`."""
    centered = tables - tables.mean(axis=-2, keepdims=True)
    products = centered.mT @ centered
    inverse = np.linalg.inv(products[..., 1:, 1:])
    slopes = np.matvec(inverse, products[..., 1:, 0])
    return slopes, products[..., 0, 0] - np.vecdot(slopes, products[..., 1:, 0]), inverse


def compute_slope_intervals(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The 95% intervals for the first column's slopes, for one plug-in copy of every column."""
    slopes, squares, inverse = fit_least_squares(rows)
    n, p = len(rows), len(slopes)
    margin = compute_slope_cutoff(n, n, p) * np.sqrt(squares / (n - 1 - p) * np.diag(inverse))
    return slopes - margin, slopes + margin


def draw_regression_samples(
    distribution: str, n: int, slopes: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """Up to `count` tables: a response with error variance 4, then correlated predictors.

    The predictors are "binary" or "skewed". A table whose predictors are collinear is discarded.
    """
    latent = generator.standard_normal((count, n, len(slopes)))
    latent += generator.standard_normal((count, n, 1))
    predictors = (latent > 0.5).astype(float) if distribution == "binary" else np.exp(latent)
    has_full_rank = np.linalg.matrix_rank(predictors - predictors[:, :1]) == len(slopes)
    response = 3 + predictors @ slopes + 2 * generator.standard_normal((count, n))
    return np.dstack([response, predictors])[has_full_rank]


def synthesize_tables(samples: np.ndarray, rows: int, generator: np.random.Generator) -> np.ndarray:
    """`rows` plug-in rows for each confidential table of shape `(n, n_variables)` in `samples`."""
    count, n, width = samples.shape
    means = samples.mean(axis=1, keepdims=True)
    roots = np.linalg.cholesky((samples - means).mT @ (samples - means) / (n - 1))
    return means + generator.standard_normal((count, rows, width)) @ roots.mT
