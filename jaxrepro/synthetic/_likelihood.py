"""The density of a release's sufficient statistics, and its maximum.

Each is an integral over latent variables: the variance used for synthesis or, with
fresh draws, the confidential mean and sum of squares. The grids follow the integrand, so they
hold far from the fit and when the release is much smaller than the confidential sample.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm
from jax.typing import ArrayLike

from jaxrepro._core.precision import run_in_float64
from jaxrepro._numerics.roots import solve_increasing

from ._chi_square import LOG_CUTOFF, compute_log_density, compute_log_moment
from ._design import Design

_N_NODES = 256
# How far, on the log scale, an integrand's mass can lie outside the scales that set it.
_LOG_MARGIN = 60.0
_SINH_NODES = np.linspace(-9, 9, 128)
_CENTERING_STEPS = 12


class _DesignParameters(NamedTuple):
    """A design's numeric fields, as a pytree that compiled code accepts."""

    n: float
    n_coefficients: float
    confidential_dof: float
    posterior_dof: float | None
    released_dof: float
    synthesis_noise: float

    @classmethod
    def from_design(cls, design: Design) -> _DesignParameters:
        values = (getattr(design, name) for name in cls._fields)
        return cls._make(None if value is None else float(value) for value in values)

    @property
    def log_typical_tau(self) -> jax.Array:
        """Log of the typical ratio of the synthesis variance to the true one."""
        if self.posterior_dof is None:
            return jnp.zeros(())
        return jnp.log(self.confidential_dof / self.posterior_dof)


def _refine_grid(
    compute_log_integrand: Callable[[jax.Array], jax.Array], reference_points: list[ArrayLike]
) -> jax.Array:
    """Equally spaced nodes that cover a unimodal integrand near `reference_points`."""

    def shrink_grid(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        nodes, _ = state
        values = compute_log_integrand(nodes)
        is_significant = values >= values.max() - (LOG_CUTOFF + 5)
        step = nodes[1] - nodes[0]
        low = nodes.min(where=is_significant, initial=jnp.inf) - step
        high = nodes.max(where=is_significant, initial=-jnp.inf) + step
        return jnp.linspace(low, high, _N_NODES), high - low < step * _N_NODES / 8

    points = jnp.asarray(reference_points)
    initial_nodes = jnp.linspace(points.min() - _LOG_MARGIN, points.max() + _LOG_MARGIN, _N_NODES)
    return jax.lax.while_loop(
        lambda state: state[1], shrink_grid, (initial_nodes, jnp.asarray(True))
    )[0]


def _discretize_pooled_integral(
    parameters: _DesignParameters, log_ratio: jax.Array, squared_error: ArrayLike
) -> tuple[jax.Array, jax.Array]:
    """Nodes for the log of the released chi-square, and the log of each one's mass.

    `log_ratio` is the log of the variance pivot over its typical value, and `squared_error` is
    `n * (released mean - mean)**2 / variance`.
    """

    def compute_log_integrand(x: jax.Array) -> jax.Array:
        y = log_ratio - x
        log_inflation = jax.nn.softplus(
            jnp.log(parameters.synthesis_noise) + parameters.log_typical_tau + y
        )
        return (
            compute_log_density(x, parameters.released_dof)
            + compute_log_density(y, parameters.confidential_dof, parameters.posterior_dof)
            - (parameters.n_coefficients * log_inflation + squared_error * jnp.exp(-log_inflation))
            / 2
        )

    nodes = _refine_grid(
        compute_log_integrand, [0.0, log_ratio, log_ratio - jnp.log1p(squared_error)]
    )
    return nodes, compute_log_integrand(nodes) + jnp.log((nodes[-1] - nodes[0]) / (_N_NODES - 1))


@jax.jit
def _compute_pooled_log_likelihood(
    parameters: _DesignParameters, error: jax.Array, sum_of_squares: jax.Array, variance: jax.Array
) -> jax.Array:
    log_ratio = (
        jnp.log(sum_of_squares / variance / parameters.released_dof) - parameters.log_typical_tau
    )
    _, log_masses = _discretize_pooled_integral(
        parameters, log_ratio, parameters.n * error**2 / variance
    )
    constant = jnp.log(parameters.n / (2 * jnp.pi * variance)) / 2 - jnp.log(sum_of_squares)
    return logsumexp(log_masses) + constant


@jax.jit
def _solve_mle_divisor(parameters: _DesignParameters) -> jax.Array:
    dof = parameters.released_dof

    def compute_score(log_ratio: jax.Array) -> tuple[jax.Array, jax.Array]:
        nodes, log_masses = _discretize_pooled_integral(parameters, log_ratio, 0.0)
        weights, excess = jax.nn.softmax(log_masses), jnp.expm1(nodes)
        mean = weights @ excess
        slope = 1 + mean - dof / 2 * weights @ (excess - mean) ** 2
        return mean - parameters.n_coefficients / dof, slope

    return dof * jnp.exp(
        parameters.log_typical_tau + solve_increasing(compute_score, -_LOG_MARGIN, _LOG_MARGIN, 0.0)
    )


@functools.lru_cache(maxsize=128)
@run_in_float64
def compute_mle_divisor(design: Design) -> float:
    """`psi`: the pooled sum of squares over the maximum-likelihood variance."""
    return float(_solve_mle_divisor(_DesignParameters.from_design(design)))


@jax.jit
def _compute_fresh_log_likelihood(
    parameters: _DesignParameters,
    errors: jax.Array,
    sums_of_squares: jax.Array,
    variance: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """The log likelihood, and its gradient in the mean and the log variance.

    `errors` are the copies' means minus the population mean. Given the confidential sum of squares
    `u` and mean `x`, each copy's sum of squares is a scaled F and its mean a Student variable.
    """
    assert parameters.posterior_dof is not None
    n, k = parameters.n, parameters.confidential_dof
    nu, dof = parameters.posterior_dof, parameters.released_dof
    # Work in units of the population's standard deviation.
    errors, squares = errors / jnp.sqrt(variance), sums_of_squares / variance
    harmonic_rows = n * (dof + 1) / (n + dof + 1)
    tail_exponent = nu + dof + 1
    log_constant = compute_log_moment(nu + dof, 0.5) + jnp.log((nu + dof) / (2 * jnp.pi)) / 2

    def discretize_slice(log_u: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Nodes for `x` and their log masses, at one value of `log(u / k)`."""
        u = k * jnp.exp(log_u)
        squared_scales = (u + squares) / harmonic_rows

        def update_center(
            _: int, state: tuple[jax.Array, jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            precisions = tail_exponent / (squared_scales + (errors - state[0]) ** 2)
            total = n + precisions.sum()
            return precisions @ errors / total, total

        start = errors.mean(), jnp.zeros(())
        center, precision = jax.lax.fori_loop(0, _CENTERING_STEPS, update_center, start)
        x = center + np.sinh(_SINH_NODES) / jnp.sqrt(precision)
        steps = np.gradient(_SINH_NODES) * np.cosh(_SINH_NODES) / jnp.sqrt(precision)
        log_ratios = jnp.log(squares * nu / (u * dof))
        squares_term = compute_log_density(log_ratios, dof, nu) - jnp.log(squares)
        means_term = -tail_exponent / 2 * jnp.log1p((errors - x[:, None]) ** 2 / squared_scales)
        return x, (
            compute_log_density(log_u, k)
            + norm.logpdf(x, scale=n**-0.5)
            + (squares_term + log_constant - jnp.log(squared_scales) / 2).sum()
            + means_term.sum(axis=1)
            + jnp.log(steps)
        )

    def discretize_slices(log_u: jax.Array) -> tuple[jax.Array, jax.Array]:
        return jax.lax.map(discretize_slice, log_u, batch_size=16)

    log_u = _refine_grid(
        lambda nodes: logsumexp(discretize_slices(nodes)[1], axis=1),
        [0.0, jnp.log(squares / dof).mean(), jnp.log1p(errors**2).max()],
    )
    x, log_masses = discretize_slices(log_u)
    weights = jax.nn.softmax(log_masses, axis=None)
    scores = n * x / jnp.sqrt(variance), (k * jnp.expm1(log_u)[:, None] + n * x**2 - 1) / 2
    log_step = jnp.log((log_u[-1] - log_u[0]) / (_N_NODES - 1))
    value = logsumexp(log_masses) + log_step - 1.5 * len(errors) * jnp.log(variance)
    return value, jnp.stack([(weights * score).sum() for score in scores])


@run_in_float64
def compute_log_likelihood(
    design: Design, errors: np.ndarray, sums_of_squares: np.ndarray, variance: float
) -> float:
    """The log density of the groups' sums of squares and `errors`, their means minus the mean."""
    parameters = _DesignParameters.from_design(design)
    if design.is_pooled:
        return float(
            _compute_pooled_log_likelihood(parameters, errors[0], sums_of_squares[0], variance)
        )
    return float(_compute_fresh_log_likelihood(parameters, errors, sums_of_squares, variance)[0])


@run_in_float64
def maximize_fresh_likelihood(
    design: Design, means: np.ndarray, sums_of_squares: np.ndarray
) -> tuple[float, float]:
    """The mean and the variance that maximise the likelihood of copies with fresh draws."""
    parameters = _DesignParameters.from_design(design)
    center = float(means.mean())
    log_scale = np.log(sums_of_squares / design.released_dof).mean() - float(
        parameters.log_typical_tau
    )
    sd = math.exp(log_scale / 2)
    # Approximate standard errors, so that the objective is well conditioned for any design.
    inverse_dof = 1 / design.confidential_dof + 1 / (design.m * design.released_dof)
    units = np.sqrt([(1 + design.synthesis_noise) / design.n, 2 * inverse_dof])

    def compute_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        mean, log_variance = units * point
        value, gradient = _compute_fresh_log_likelihood(
            parameters, (means - center) / sd - mean, sums_of_squares / sd**2, np.exp(log_variance)
        )
        return -float(value), -units * np.asarray(gradient)

    # The objective is flat at its optimum, so a root of the score refines that solution.
    initial_solution = scipy.optimize.minimize(
        compute_loss, np.zeros(2), jac=True, method="L-BFGS-B"
    ).x
    root = scipy.optimize.root(
        lambda step: compute_loss(initial_solution + step - 1)[1], np.ones(2), tol=1e-10
    )
    if not np.abs(root.fun).max() < 1e-5:
        raise RuntimeError(f"The likelihood's maximum was not found for this release ({design}).")
    mean, log_variance = units * (initial_solution + root.x - 1)
    return center + sd * mean, sd**2 * math.exp(log_variance)
