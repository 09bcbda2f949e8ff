"""Regression populations, their releases record by record in NumPy, and the Wald interval."""

import numpy as np
from scipy import stats
from statsmodels import datasets

from jaxrepro import models, noise
from jaxrepro._execution.candidates import compute_pvalues
from jaxrepro._inference.config import InferenceConfig
from jaxrepro._tracing.state import run_eagerly

# The clamps of three predictors, and then of the response.
REAL_CLAMPS = {
    "randhie": {"lncoins": (0, 5), "physlm": (0, 1), "disea": (0, 30), "mdvis": (0, 15)},
    "fair": {"rate_marriage": (1, 5), "age": (17, 42), "religious": (1, 4), "affairs": (0, 5)},
    "anes96": {"selfLR": (1, 7), "age": (18, 91), "educ": (1, 7), "PID": (0, 6)},
}


def load_population(name):
    """The clamped rows of a statsmodels data set, with the response last."""
    clamps = REAL_CLAMPS[name]
    rows = getattr(datasets, name).load_pandas().data[list(clamps)].to_numpy(float)
    return np.clip(rows, *np.transpose(list(clamps.values())))


def create_model(clamps, n, mu=1.0, errors="bounded", centered=True):
    *predictors, (_, response) = clamps.items()
    return models.MultipleRegression(n, dict(predictors), response, noise.GDP(mu), centered, errors)


def add_intercept(columns):
    return np.column_stack([np.ones(len(columns)), columns])


def fit_least_squares(rows):
    return np.linalg.lstsq(add_intercept(rows[:, :-1]), rows[:, -1])[0]


def _get_offsets(model):
    return np.mean([*model.predictors.values(), model.response], axis=1) * model.centered


def release_sums(model, rows, rng):
    """The sums of products of `rows`, which are within their clamps, with Gaussian noise."""
    columns = add_intercept(rows - _get_offsets(model)).T
    sums = [first @ second for index, first in enumerate(columns) for second in columns[index:]]
    return rng.normal(sums[1:], list(model.noise_scales.values()))


@run_eagerly
def prepare_true_pvalues(model, coefficients):
    """A function for each coefficient's `p(theta)` at its true value and the sample's own nuisance.

    An interval contains the truth if this one point is accepted, so it bounds coverage from below.
    """
    config = InferenceConfig.from_arguments(model, n_seeds=199)
    procedures = [config.prepare_interval(name, 0.95)[0] for name in model.coefficients]
    half_width, size = np.ptp(model.response) / 2, len(coefficients)
    unit = half_width if model.errors == "bounded" else 1

    @run_eagerly
    def compute_true_pvalues(rows, observed, rng):
        data = dict(zip([*model.predictors, "response"], rows.T, strict=True))
        theta = np.array([[*model.fit_parameters(model.compute_sums(data)).values()]])
        design, pvalues = add_intercept(rows[:, :-1]), []
        arguments = observed, int(rng.integers(2**31)), model._space, 1, theta.__getitem__
        for index, procedure in enumerate(procedures):
            beta = np.array(coefficients, float)
            if model.errors == "bounded":
                is_free, residuals = np.arange(size) != index, rows[:, -1] - design @ beta
                beta[is_free] += np.linalg.lstsq(design[:, is_free], residuals)[0]
            sigma = np.sqrt(np.mean((rows[:, -1] - design @ beta) ** 2))
            theta[0, : size + 1] = [*beta, min(sigma, half_width) / unit]
            pvalues.append(compute_pvalues(procedure, *arguments))
        return np.ravel(pvalues)

    return compute_true_pvalues


def compute_wald_intervals(model, observed):
    """95% limits by the delta method, for equal variances and Gaussian noise; NaN if undefined."""
    size, offsets = len(model.coefficients), _get_offsets(model)
    upper = np.triu_indices(size + 1)
    units = np.zeros((len(upper[0]), size + 1, size + 1))
    units[np.arange(len(units)), *upper] = units[np.arange(len(units)), *upper[::-1]] = 1
    matrix = np.tensordot([model.n, *observed], units, 1)
    gram = matrix[:-1, :-1]
    if np.linalg.eigvalsh(gram)[0] <= 0:
        return np.full((2, size), np.nan)
    beta = np.linalg.solve(gram, matrix[-1, :-1])
    weights = np.append(-beta, 1)
    variance = max(weights @ matrix @ weights, 0) / (model.n - size)
    effects = (units[1:, :-1] @ weights).T * list(model.noise_scales.values())
    uncentring = np.vstack([[1, *-offsets[:-1]], np.eye(size)[1:]])
    slopes = uncentring @ np.linalg.inv(gram)
    errors = np.sqrt(np.diag(slopes @ (variance * gram + effects @ effects.T) @ slopes.T))
    estimates = uncentring @ beta + offsets[-1] * np.eye(size)[0]
    return estimates + np.outer([-1, 1], stats.norm.ppf(0.975) * errors)
