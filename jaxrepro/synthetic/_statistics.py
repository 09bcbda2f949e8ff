"""Sufficient statistics of normal data, confidential or synthetic, with checks for degeneracy."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import scipy

# A block of this many rows of a narrow table stays in the cache.
_BLOCK_ROWS = 4096
_BLOCK_VALUES = 2**15
# A Cholesky factorisation loses about as many digits as this eigenvalue of the scaled Gram matrix.
_MIN_GRAM_EIGENVALUE = 1e-3
_EPSILON, _TINY = float(np.finfo(float).eps), float(np.finfo(float).tiny)


def has_full_column_rank(matrix: np.ndarray, n_rows: int = 0) -> bool:
    """Whether the columns are linearly independent, whatever their units.

    `matrix` may be the triangular factor of one with `n_rows`, whose rounding error it inherits.
    """
    scales = np.abs(matrix).max(axis=0)
    if len(matrix) < len(scales) or not scales.all():
        return False
    singular_values = np.linalg.svd(matrix / scales, compute_uv=False)
    return bool(singular_values[-1] > max(n_rows, len(matrix)) * _EPSILON * singular_values[0])


def check_sum_of_squares(squares: np.ndarray, subject: str) -> None:
    """Refuse sums of squares that have underflowed or overflowed."""
    if not (squares.min() >= _TINY and squares.max() < np.inf):
        raise ValueError(f"{subject} has a sum of squares beyond float64's range. Rescale it.")


def compute_mean_and_squares(values: np.ndarray, subject: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the centred sum of squares along the last axis."""
    size = values.shape[-1]
    samples = values.reshape(-1, size)
    means, squares = np.empty((2, len(samples)))
    for block in split_rows(len(samples), block_size=max(1, _BLOCK_VALUES // size)):
        # Relative to its first value, a constant sample is exactly zero. NumPy is fastest when
        # the longer axis is contiguous.
        order: Literal["F", "C"] = "F" if size**2 < _BLOCK_VALUES else "C"
        deviations = np.subtract(samples[block], samples[block, :1], order=order)
        offset = deviations.sum(axis=1) / size
        deviations -= offset[:, None]
        means[block] = samples[block, 0] + offset
        with np.errstate(over="ignore"):
            squares[block] = np.square(deviations, out=deviations).sum(axis=1)
    if squares.min() < _TINY and (samples == samples[:, :1]).all(axis=1).any():
        raise ValueError(f"{subject} is constant, so its sum of squares is zero.")
    check_sum_of_squares(squares, subject)
    return means.reshape(values.shape[:-1]), squares.reshape(values.shape[:-1])


def compute_mean_and_root(rows: np.ndarray, subject: str) -> tuple[np.ndarray, np.ndarray]:
    """The mean row, and a square `root` whose `root @ root.T` is the centred cross-products."""
    row_count, width = rows.shape
    # Relative to this origin, a constant variable is exactly zero.
    leading = rows[:_BLOCK_ROWS] - rows[0]
    origin = rows[0] + leading.sum(axis=0) / len(leading)

    def read_block(block: slice) -> np.ndarray:
        columns = np.empty((width + 1, len(rows[block])))
        np.subtract(rows[block].T, origin[:, None], out=columns[:width])
        columns[width] = 1
        return columns

    # The appended constant column gives the mean in the same pass over the rows.
    columns = _compress_rows(read_block, row_count, width + 1)
    offset = columns[:width] @ columns[width] / row_count
    root = compute_lower_root(columns[:width] - offset[:, None] * columns[width])
    if not has_full_column_rank(root.T, row_count):
        raise ValueError(
            f"{subject} has a singular covariance matrix: a variable is constant or is a linear "
            "function of the others."
        )
    return origin + offset, root


def split_rows(stop: int, start: int = 0, block_size: int = _BLOCK_ROWS) -> list[slice]:
    """Consecutive slices that cover the rows from `start` to `stop`."""
    return [slice(row, row + block_size) for row in range(start, stop, block_size)]


def _compress_rows(
    read_block: Callable[[slice], np.ndarray], row_count: int, width: int
) -> np.ndarray:
    """A shorter table with the same cross-products. It and `read_block(rows)` are transposed.

    The first block is kept unchanged, so that a QR factorisation keeps its signs. The other blocks
    are replaced by the Cholesky factor of their Gram matrix if that is well conditioned, and
    otherwise by their own triangular factors, which take about three times as long.
    """
    if row_count <= _BLOCK_ROWS or 32 * width > _BLOCK_ROWS:
        return read_block(slice(row_count))
    first, blocks = read_block(slice(_BLOCK_ROWS)), split_rows(row_count, _BLOCK_ROWS)
    with np.errstate(over="ignore", invalid="ignore"):
        if _is_well_conditioned(first @ first.T):
            gram = np.sum([columns @ columns.T for columns in map(read_block, blocks)], axis=0)
            if _is_well_conditioned(gram):
                return np.hstack([first, np.linalg.cholesky(gram)])
    return np.hstack([first, *map(compute_lower_root, map(read_block, blocks))])


def _is_well_conditioned(gram: np.ndarray) -> bool:
    norms = np.sqrt(np.diag(gram))
    if not np.all((norms > 1e-100) & (norms < 1e100)):
        return False
    return bool(np.linalg.eigvalsh(gram / np.outer(norms, norms))[0] > _MIN_GRAM_EIGENVALUE)


def compute_lower_root(rows: np.ndarray) -> np.ndarray:
    """A lower-triangular square root of `rows @ rows.T`, found without forming that product."""
    factors = scipy.linalg.lapack.dgeqrf(rows.T, lwork=64 * len(rows))[0]
    return np.triu(factors[: len(rows)]).T


def solve_lower(root: np.ndarray, right_side: np.ndarray, *, transpose: bool = False) -> np.ndarray:
    """Solve with a lower-triangular `root` of full rank, or with its transpose."""
    return scipy.linalg.lapack.dtrtrs(root, right_side, lower=True, trans=int(transpose))[0]


def invert_lower(root: np.ndarray) -> np.ndarray:
    """The inverse of a lower-triangular `root` of full rank."""
    return scipy.linalg.lapack.dtrtri(root, lower=True)[0]


class Projection(NamedTuple):
    """Responses projected on the columns of a full-rank `X = basis @ triangle`."""

    basis: np.ndarray  # of a compressed table, unless `keep_rows` was set
    triangle: np.ndarray
    coordinates: np.ndarray  # a row for each response
    squares: np.ndarray  # each response's residual sum of squares


def project_responses(
    responses: np.ndarray, predictors: np.ndarray, *, keep_rows: bool = False
) -> Projection:
    """Regress each row of `responses` on `predictors`, which is the user's `X`."""
    n, p = predictors.shape
    if n <= p:
        raise ValueError(f"X must have more rows than columns, got shape {predictors.shape}.")
    if responses.shape[1] != n:
        raise ValueError(f"The response has {responses.shape[1]} rows, but X has {n}.")
    if not keep_rows and n > _BLOCK_ROWS and len(responses) <= 4 * p:
        width = p + len(responses)

        def read_block(block: slice) -> np.ndarray:
            columns = np.empty((width, len(predictors[block])))
            columns[:p], columns[p:] = predictors[block].T, responses[:, block]
            return columns

        columns = _compress_rows(read_block, n, width)
        predictors, responses = columns[:p].T, columns[p:]
    basis, triangle = scipy.linalg.qr(predictors, mode="economic", check_finite=False)
    if not has_full_column_rank(triangle, n):
        raise ValueError("X must have full column rank. Drop its redundant columns.")
    coordinates = responses @ basis
    squares = np.square(responses - coordinates @ basis.T).sum(axis=1)
    tolerance = (32 + 8 * n**0.5) * _EPSILON
    if not np.all(squares > tolerance**2 * np.square(responses).sum(axis=1)):
        raise ValueError(
            "The response is constant or an exact linear function of X, so its residual sum "
            "of squares is zero."
        )
    return Projection(basis, triangle, coordinates, squares)
