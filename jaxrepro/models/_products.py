"""The sums of products of clamped variables: their names, their ranges, and reading them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy import narwhals as nw

from jaxrepro._core.labels import (
    align_matrix,
    count_matches,
    is_frame,
    match_labels,
    read_columns,
    split_matrix,
)
from jaxrepro._core.space import Floats
from jaxrepro.noise._settings import Range

_CONSTANT_LABELS = ("intercept", "const", "constant", "(intercept)", "1")


def compute_product_ranges(clamps: Mapping[str, Range]) -> dict[str, Range]:
    """The range of one record's term in each sum, by name and in the order of the release."""
    factors = {f"({name})" if "*" in name else name: clamp for name, clamp in clamps.items()}
    ranges = dict(factors)
    for first, second in itertools.combinations_with_replacement(factors, 2):
        products = np.outer(factors[first], factors[second])
        if first == second:
            products = np.square([*factors[first], np.clip(0, *factors[first])])
        ranges[f"{first}*{second}"] = float(products.min()), float(products.max())
    return ranges


def pack_matrix(matrix: Any) -> Any:
    """The upper triangle, row by row and without its first entry."""
    return matrix[np.triu_indices(len(matrix))][1:]


def get_matrix_indices(size: int) -> Any:
    """For each entry of the symmetric matrix, its index in `n` followed by the packed sums."""
    indices, upper = np.zeros((size, size), int), np.triu_indices(size)
    indices[upper] = indices.T[upper] = np.arange(len(upper[0]))
    return indices


def read_records(data: Any, names: Sequence[str]) -> Floats:
    """The columns `names` of a frame or of a mapping, as finite floats."""
    if not (is_frame(data) or isinstance(data, Mapping)):
        raise TypeError(f"data must be a data frame or a mapping of columns, got {type(data)}.")
    source: Any = nw.from_native(data, eager_only=True) if is_frame(data) else data
    labels, columns = list(source.columns if is_frame(data) else source), []
    for name in names:
        matches = [name] if name in labels else [x for x in labels if count_matches([x], [name])]
        if len(matches) != 1:
            raise ValueError(f"data must have one column {name!r}; its columns are {labels}.")
        if is_frame(data):
            column = read_columns("data", source.get_column(*matches).to_native())[0][:, 0]
        else:
            column = np.ma.filled(np.ma.asarray(source[matches[0]], float), np.nan)
        if missing_count := np.isnan(column).sum():
            raise ValueError(
                f"data[{name!r}] has {missing_count} missing value(s). Impute them: dropping "
                "records would make n depend on the data."
            )
        columns.append(column)
    return np.column_stack(columns)


def read_matrix(observed: Any, n: int, predictors: Sequence[str]) -> Any:
    """The packed sums, if `observed` is the whole matrix of them; otherwise `observed`."""
    size = len(predictors) + 2
    if is_frame(observed) and len(observed) == size:
        rows, columns, values = split_matrix("observed", observed)
        names = _order_labels(columns or rows, predictors) if values.shape[1] == size else None
        if names and rows is None:  # the rows of a symmetric matrix follow its columns
            order = np.argsort(match_labels("observed", columns or (), names))
            matrix = values[np.ix_(order, order)]
        elif names and columns is None:
            return read_matrix(observed.T, n, predictors)
        else:
            matrix = align_matrix("observed", observed, names, names) if names else values
    elif isinstance(observed, Sequence) or hasattr(observed, "__array__"):
        if np.shape(observed) != (size, size):
            return observed
        matrix = np.ma.filled(np.ma.asarray(observed, float), np.nan)
    else:
        return observed
    if matrix.shape != (size, size):
        raise ValueError(f"observed must have shape {size, size}, got {matrix.shape}.")
    if not np.allclose(matrix, matrix.T, rtol=1e-6, atol=0, equal_nan=True):
        raise ValueError(
            "observed must be a symmetric matrix, with one noise value for each pair of "
            "variables. If only one triangle was released, copy it to the other."
        )
    if not np.isclose(matrix[0, 0], n, rtol=1e-6):
        raise ValueError(
            f"observed must have n = {n} as the intercept's own entry, got {matrix[0, 0]:g}. It "
            f"holds sums, in the order intercept, {', '.join(predictors)}, response. If that "
            "entry was released with noise, replace it with n."
        )
    return pack_matrix(matrix)


def _order_labels(labels: Sequence[Any] | None, predictors: Sequence[str]) -> list[Any] | None:
    """The names of a matrix's variables, in which the response may have any other label."""
    if labels is None:
        return None
    others = [label for label in labels if not count_matches([label], predictors)]
    constants = [label for label in others if count_matches([label], _CONSTANT_LABELS)]
    if (len(others), len(constants)) != (2, 1):
        raise ValueError(
            f"observed must have the labels 'intercept' (or 'const'), {list(predictors)} and one "
            f"for the response; got {list(labels)}."
        )
    return [*constants, *predictors, *(label for label in others if label not in constants)]
