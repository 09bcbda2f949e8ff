"""Reading data and parameter values from arrays, lists of copies and data frames."""

import numbers
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
lazy import narwhals as nw

from jaxrepro._core import labels
from jaxrepro._core.validation import validate_integer

from ._types import Copies, NamedValues, Selection

type Names = tuple[str, ...]


def has_columns(data: object) -> bool:
    """Whether `data` is a frame or a Series."""
    return labels.is_frame(data) or labels.is_series(data)


def read_data(argument: str, data: object) -> tuple[np.ndarray, list[Any] | None]:
    """`data` as a finite float64 array, and the column labels of a frame or Series."""
    column_labels = None
    if has_columns(data):
        values, column_labels = labels.read_columns(argument, data)
        if labels.is_series(data):
            values = values[:, 0]
        else:
            # In a frame, the empty string is a name like any other.
            column_labels = labels.get_column_labels(data) or column_labels
    else:
        values = _convert_to_floats(argument, data)
    if values.ndim == 1:
        # A column of a wide array is copied once, so that later passes read less memory.
        values = np.ascontiguousarray(values)
    if values.size == 0:
        raise ValueError(f"{argument} is empty.")
    _check_finite(argument, values)
    return values, column_labels


def read_finite_array(argument: str, data: object) -> np.ndarray:
    """`read_data`, for input whose labels the caller has already matched."""
    return read_data(argument, data)[0]


def _convert_to_floats(argument: str, data: Any) -> np.ndarray:
    if np.ma.is_masked(data):
        raise ValueError(f"{argument} has missing values (masked entries).")
    if has_labelled_items(data):
        raise ValueError(f"{argument} is a list of labelled rows. Combine them into one frame.")
    try:
        if getattr(getattr(data, "dtype", None), "kind", "") == "O" and data.dtype == "category":
            raise TypeError("found categorical data")
        values = np.asarray(data)
        if values.dtype.kind not in "biufO":
            raise TypeError(f"found {values.dtype}")
        for item_type in set(map(type, values.flat)) if values.dtype.kind == "O" else ():
            if not issubclass(item_type, numbers.Real | Decimal | np.bool_ | None):
                raise TypeError(f"found {item_type.__name__}")
        return values.astype(float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{argument} must be a rectangular array of real numbers ({error})."
        ) from None


def _check_finite(argument: str, values: np.ndarray) -> None:
    if values.ndim == 2 and values.size > 2**15 and not values.flags.forc:
        # NumPy is slow on short strided rows and BLAS is not. A finite sum has finite terms.
        with np.errstate(over="ignore", invalid="ignore"):
            if np.isfinite(values @ np.ones(values.shape[1])).all():
                return
    if not np.isfinite(values).all():
        index = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise ValueError(f"{argument} has missing or infinite values, first at position {index}.")


def has_labelled_items(data: object) -> bool:
    """Whether `data` is a list or tuple with a labelled item."""
    return isinstance(data, list | tuple) and any(
        labels.is_labelled(item) for item in data if not isinstance(item, float | int)
    )


def _list_copies(copies: Any, copy_ndim: int) -> dict[str, object]:
    """The items of a list of copies by argument name; empty for a list of rows or other input."""
    if not isinstance(copies, list | tuple) or not copies:
        return {}
    first = copies[0]
    ndim = len(first.shape) if has_columns(first) else np.ndim(first)
    return {f"copies[{i}]": copy for i, copy in enumerate(copies)} if ndim >= copy_ndim else {}


def _stack_copies(copies: Sequence[np.ndarray]) -> np.ndarray:
    shapes = sorted({copy.shape for copy in copies})
    if len(shapes) > 1:
        raise ValueError(f"The copies must all have one shape, got {shapes}.")
    return np.stack(copies) if len(copies) > 1 else copies[0][None]


def read_univariate_copies(copies: Copies) -> tuple[np.ndarray, str | None]:
    """An array of shape `(..., m, n_synthetic)`, and the variable's name if it has one."""
    items = _list_copies(copies, 1)
    if not items and not has_columns(copies):
        values = np.atleast_2d(read_finite_array("copies", copies))
        if values.shape[-1] > 1:
            return values, None
        if values.ndim > 2:
            raise ValueError(f"The last axis must hold each copy's rows, got shape {values.shape}.")
    columns, name = [], None
    for argument, copy in (items or {"copies": copies}).items():
        values, column_labels = read_data(argument, copy)
        if values.ndim > 2 or (values.ndim == 2 and values.shape[1] > 1):
            raise ValueError(
                f"{argument} must hold one variable, got shape {values.shape}. Select a column; "
                "give several copies as a list, and several variables to fit_multivariate."
            )
        if column_labels and (label := column_labels[0]) is not None:
            name = str(label) if name is None else name
            if not labels.count_matches([str(label)], [name]):
                raise ValueError(
                    f"{argument} is the column {label!r}, but an earlier copy is {name!r}. If "
                    "they are copies of one variable, give them one name or pass arrays."
                )
        columns.append(values.ravel())
    return _stack_copies(columns), name


def read_table(argument: str, data: object) -> tuple[np.ndarray, Names]:
    """A matrix of rows by variables, and the variables' names: `x0`, `x1`, ... by default."""
    values, column_labels = read_data(argument, data)
    if values.ndim != 2:
        raise ValueError(
            f"{argument} must be a table of rows by variables, got shape {values.shape}."
        )
    if column_labels is None:
        return values, tuple(f"x{index}" for index in range(values.shape[1]))
    names = tuple(map(str, column_labels))
    if len(set(names)) < len(names):
        raise ValueError(f"{argument} has repeated column names: {names}.")
    return values, names


def read_multivariate_copies(copies: Any) -> tuple[np.ndarray, Names]:
    """An array of shape `(m, n_synthetic, n_variables)`, with the first copy's column order."""
    items = _list_copies(list(copies) if getattr(copies, "ndim", 2) == 3 else copies, 2)
    tables: list[np.ndarray] = []
    names: Names = ()
    for argument, copy in (items or {"copies": copies}).items():
        values, copy_names = read_table(argument, copy)
        names = names or copy_names
        if copy_names != names:
            values = values[:, np.argsort(labels.match_labels(argument, copy_names, names))]
        tables.append(values)
    return _stack_copies(tables), names


def _get_index(data: Any) -> Any:
    return (
        nw.maybe_get_index(nw.from_native(data, allow_series=True)) if has_columns(data) else None
    )


def check_same_index(description: str, first: object, second: object) -> None:
    """Refuse two pandas objects with different indexes, as their rows are paired by position."""
    left, right = _get_index(first), _get_index(second)
    if left is not None and right is not None and not left.equals(right):
        raise ValueError(f"{description} have different indexes. Align their rows first.")


def check_response_rows(responses: object, predictors: object) -> None:
    """Refuse pandas responses whose row labels contradict those of `X` or of another copy."""
    copies = list(_list_copies(responses, 1).values()) or [responses]
    indexed = [(copy, index) for copy in copies if (index := _get_index(copy)) is not None]
    for copy, index in indexed:
        check_same_index("The response and X", copy, predictors)
        # Slices of one stacked frame share no label, so their indexes cannot be compared.
        if not index.equals(indexed[0][1]) and index.isin(indexed[0][1]).any():
            check_same_index("The copies", copy, indexed[0][0])


def read_named_vector(argument: str, values: NamedValues, names: Sequence[str]) -> np.ndarray:
    """One number for each of `names`: from a scalar, a sequence in order, or by label."""
    vector = read_finite_array(argument, labels.align_vector(argument, values, names))
    if vector.shape not in ((), (len(names),)):
        raise ValueError(f"{argument} must have one value for each of {list(names)}.")
    return np.full(len(names), vector)


def read_parameter(argument: str, values: NamedValues, *aliases: str | None) -> np.ndarray:
    """Any number of values of one parameter. A text label must be one of `aliases`."""
    if labels.is_frame(values):
        value_labels = labels.get_column_labels(values)
    else:
        value_labels, values = labels.split_labels(argument, values)
    names = list(dict.fromkeys(alias for alias in aliases if alias is not None))
    text_labels = [label for label in value_labels or () if isinstance(label, str)]
    labels.match_labels(argument, text_labels, names, partial=True)
    return read_finite_array(argument, values)


def read_named_matrix(
    argument: str, data: Any, row_names: Sequence[str], column_names: Sequence[str]
) -> np.ndarray:
    """A matrix with the given rows and columns: from a scalar, an array in order, or by label."""
    matrix = read_finite_array(
        argument, labels.align_matrix(argument, data, row_names, column_names)
    )
    if matrix.shape not in ((), shape := (len(row_names), len(column_names))):
        raise ValueError(f"{argument} must be a number or have shape {shape}, got {matrix.shape}.")
    return np.broadcast_to(matrix, shape)


def resolve_indices(argument: str, selection: Selection, names: Sequence[str]) -> list[int]:
    """The indices in `names` of one or more variables. An integer is always an index."""
    indices = [
        labels.match_labels(argument, [item], names, partial=True)[0]
        if isinstance(item, str)
        else validate_integer(f"An index in {argument}", item, minimum=0, maximum=len(names) - 1)
        for item in (
            selection if np.iterable(selection) and not isinstance(selection, str) else [selection]
        )
    ]
    if not indices or len(set(indices)) < len(indices):
        raise ValueError(f"{argument} must list at least one variable, and none twice.")
    return indices


def read_contrasts(contrasts: Any, names: Names) -> tuple[np.ndarray, Names]:
    """A matrix with a row for each contrast and a column for each of `names`, and row names."""
    row_labels, rows = None, contrasts
    if labels.is_frame(contrasts):
        row_labels, _, rows = labels.split_matrix("contrasts", contrasts)
        if (column_labels := labels.get_column_labels(contrasts, names)) is not None:
            # A leading text column holds the row labels, unless it is named after a coefficient.
            if labels.count_matches(column_labels[: -rows.shape[1]], names):
                rows = read_finite_array("contrasts", contrasts)
            rows = _scatter_columns(column_labels[-rows.shape[1] :], rows, names)
    elif all(isinstance(item, str) for item in np.asarray(contrasts, dtype=object).flat):
        indices = resolve_indices("contrasts", contrasts, names)
        return np.eye(len(names))[indices], tuple(names[index] for index in indices)
    elif labels.is_labelled(contrasts) or has_labelled_items(contrasts):
        items = [contrasts] if labels.is_labelled(contrasts) else contrasts
        rows = [_read_contrast_row(item, names) for item in items]
    matrix = read_finite_array("contrasts", rows)
    if matrix.ndim != 2 or matrix.shape[1] != len(names):
        raise ValueError(
            f"contrasts must be names or a matrix with a column for each of {list(names)}, got "
            f"shape {matrix.shape}."
        )
    if not matrix.any(axis=1).all():
        raise ValueError("contrasts has a row of zeros.")
    default_labels = (f"contrast {index}" for index in range(len(matrix)))
    return matrix, tuple(map(str, row_labels or default_labels))


def _read_contrast_row(row: NamedValues, names: Names) -> NamedValues:
    row_labels, weights = labels.split_labels("contrasts", row, names)
    if row_labels is None:
        return weights
    return _scatter_columns(row_labels, read_finite_array("contrasts", weights), names)


def _scatter_columns(column_labels: list[Any], weights: np.ndarray, names: Names) -> np.ndarray:
    """`weights` with its last axis in the order of `names`, and zero for an omitted name."""
    if weights.shape[-1] != len(column_labels):
        raise ValueError("contrasts must give one number for each name.")
    matrix = np.zeros((*weights.shape[:-1], len(names)))
    matrix[..., labels.match_labels("contrasts", column_labels, names, partial=True)] = weights
    return matrix
