"""Making synthetic copies of confidential data."""

from typing import Any

import numpy as np

from jaxrepro._core import labels
from jaxrepro._core.keys import KeyLike, resolve_key
from jaxrepro._core.validation import validate_integer

from ._design import FRESH, REFERENCE_PRIOR, Design, build_synthesis_design, require_plugin
from ._inputs import check_response_rows, read_data, read_table
from ._random import create_generator
from ._statistics import (
    compute_mean_and_root,
    compute_mean_and_squares,
    project_responses,
    split_rows,
)
from ._types import Data

_MAX_VALUES = 10**9


def _draw_parameters(
    design: Design, squares: np.ndarray, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Standard deviations for synthesis, and shifts of the fit in an orthonormal basis.

    Both have the axes of `squares`, then one for the draws, then one that broadcasts over a draw.
    """
    squares = np.asarray(squares)[..., None, None]
    shape = (*squares.shape[:-2], design.m if design.scheme == FRESH else 1)
    if design.posterior_dof is None:
        return np.sqrt(squares / design.confidential_dof), np.zeros((*shape, design.n_coefficients))
    with np.errstate(divide="ignore", over="ignore"):
        sd = np.sqrt(squares / generator.chisquare(design.posterior_dof, (*shape, 1)))
    if not np.isfinite(sd).all():
        raise ValueError("The posterior draw of the variance overflowed. Raise prior_exponent.")
    return sd, sd * generator.standard_normal((*shape, design.n_coefficients))


def _check_size(design: Design, n_variables: int) -> None:
    size = design.m * design.n_synthetic * n_variables
    validate_integer("The number of synthetic values", size, maximum=_MAX_VALUES)


def draw_normal_copies(
    design: Design, samples: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """From confidential samples of shape `(..., n)` to copies of shape `(..., m, n_synthetic)`."""
    mean, squares = compute_mean_and_squares(samples, "data")
    sd, shift = _draw_parameters(design, squares, generator)
    noise = generator.standard_normal((*mean.shape, design.m, design.n_synthetic))
    return mean[..., None, None] + shift / np.sqrt(design.n) + sd * noise


def _draw_multivariate_copies(
    design: Design, rows: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    require_plugin(design.scheme)
    validate_integer("The number of confidential rows", design.n, minimum=rows.shape[1] + 1)
    mean, root = compute_mean_and_root(rows, "data")
    factor = root.T / np.sqrt(design.confidential_dof)
    copies = np.empty((design.m * design.n_synthetic, len(mean)))
    # Blocks stay in the cache, and a tiled mean avoids broadcasting over short rows.
    blocks = split_rows(len(copies))
    tiled_mean = np.tile(mean, (len(copies[blocks[0]]), 1))
    for block in blocks:
        noise = generator.standard_normal(copies[block].shape)
        np.add(noise @ factor, tiled_mean[: len(copies[block])], out=copies[block])
    return copies


def _wrap_copies(
    template: Data, copies: np.ndarray, column_labels: list[Any] | None, *, keep_index: bool
) -> list[Any]:
    """Each copy in the container type of `template`."""
    if column_labels is None:
        return list(copies)
    if labels.is_series(template):
        name = column_labels[0]
        return [labels.build_series(template, name, copy, keep_index=keep_index) for copy in copies]
    tables = (dict(zip(column_labels, copy.T, strict=True)) for copy in copies)
    return [labels.build_frame(template, columns, keep_index=keep_index) for columns in tables]


def synthesize(
    data: Data,
    *,
    scheme: str,
    m: int = 1,
    n_synthetic: int | None = None,
    prior_exponent: float | None = REFERENCE_PRIOR,
    key: KeyLike | None = None,
) -> list[Any]:
    """Draw synthetic copies of a normal sample.

    Args:
        data: The confidential values, or a table of rows by variables (plug-in sampling only).
        scheme: "plugin", "posterior_shared" or "posterior_fresh"; "posterior" for one copy.
        m: The number of copies.
        n_synthetic: The rows in each copy; by default as many as `data` has.
        prior_exponent: `a` in the prior `sigma**-a` of the posterior schemes.
        key: Fresh entropy by default. It is not recorded on the copies, because whoever knows it
            can recover the confidential mean and variance from them.

    Returns:
        A list of `m` copies. Those of a pandas or Polars object have its type and its names, but
        not its index.

    Examples:
        >>> copies = synthetic.synthesize([3, 1, 4, 1, 5], scheme="plugin", m=2, n_synthetic=8)
        >>> [copy.shape for copy in copies]
        [(8,), (8,)]
    """
    values, column_labels = read_data("data", data)
    if values.ndim not in (1, 2):
        raise ValueError(f"data must be a vector or a table, got shape {values.shape}.")
    design = build_synthesis_design(scheme, len(values), m, n_synthetic, prior_exponent)
    _check_size(design, values[0].size)
    generator = create_generator(resolve_key(key), "synthesis")
    if values[0].size > 1:
        copies = _draw_multivariate_copies(design, values, generator)
    else:
        copies = draw_normal_copies(design, values.ravel(), generator)
    shape = (design.m, design.n_synthetic, *values.shape[1:])
    return _wrap_copies(data, copies.reshape(shape), column_labels, keep_index=False)


def synthesize_response(
    y: Data,
    X: Data,
    *,
    scheme: str,
    m: int = 1,
    prior_exponent: float | None = REFERENCE_PRIOR,
    key: KeyLike | None = None,
) -> list[Any]:
    """Draw synthetic copies of the response in a linear regression.

    Args:
        y: The confidential response.
        X: The predictors, which are released unchanged. No intercept is added.
        scheme: As in `synthesize`.
        m: The number of copies.
        prior_exponent: As in `synthesize`.
        key: As in `synthesize`. Keep it secret.

    Returns:
        A list of `m` copies of `y`. Those of a Series have its type, its name and its index.

    Examples:
        >>> X = np.column_stack([np.ones(6), np.arange(6)])
        >>> (copy,) = synthetic.synthesize_response([1, 2, 6, 7, 8, 12], X, scheme="plugin")
        >>> copy.shape
        (6,)
    """
    response, column_labels = read_data("y", y)
    if response.ndim != 1:
        raise ValueError(f"y must be a vector, got shape {response.shape}.")
    projection = project_responses(response[None], read_table("X", X)[0], keep_rows=True)
    n, n_coefficients = projection.basis.shape
    design = build_synthesis_design(scheme, n, m, None, prior_exponent, n_coefficients)
    _check_size(design, 1)
    check_response_rows(y, X)
    generator = create_generator(resolve_key(key), "synthesis")
    sd, shift = _draw_parameters(design, projection.squares[0], generator)
    noise = generator.standard_normal((design.m, n))
    copies = (projection.coordinates + shift) @ projection.basis.T + sd * noise
    return _wrap_copies(y, copies, column_labels, keep_index=True)
