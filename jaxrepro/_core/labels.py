"""Reading labelled containers. Labels are matched to the expected names or refused, never dropped.

A labelled container is a mapping, a namedtuple, a pandas Series, or a data frame that narwhals
reads. Every function takes the name of the caller's `argument`, for its error messages.
"""

import numbers
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw

type Labels = Sequence[Hashable]

# These types are recognised without importing narwhals, which takes tens of milliseconds.
_PLAIN_TYPES = (list, tuple, dict, int, float, str, np.ndarray, np.generic, jax.Array, type(None))
_MAX_LABELS_SHOWN = 12
RANGE_LABELS = (("low", "high"), ("lower", "upper"), ("min", "max"))


def is_frame(data: object) -> bool:
    """Whether `data` is an eager data frame."""
    return not isinstance(data, _PLAIN_TYPES) and nw.dependencies.is_into_dataframe(data)


def is_series(data: object) -> bool:
    """Whether `data` is one column of a data frame library."""
    return not isinstance(data, _PLAIN_TYPES) and nw.dependencies.is_into_series(data)


def is_labelled(data: object) -> bool:
    """Whether `data` carries labels. A Series needs an index other than the default one."""
    if is_series(data):
        return get_row_labels(data) is not None
    return isinstance(data, Mapping) or _is_namedtuple(data) or is_frame(data)


def match_labels(
    argument: str, labels: Iterable[Hashable], names: Labels, *, partial: bool = False
) -> list[int]:
    """The index in `names` of each of `labels`.

    A label matches an equal name, or else the only name that differs from it in letter case or
    as a number differs from its text. Unless `partial`, every name must have a label.
    """
    labels = list(labels)
    indices = _find_indices(labels, names)
    expected = f"Expected {'some of ' if partial else ''}{_format_labels(names)}."
    if unknown := [label for label, index in zip(labels, indices, strict=True) if index < 0]:
        raise ValueError(
            f"{argument} has labels that match no name, or more than one: "
            f"{_format_labels(unknown)}. {expected}"
        )
    counts = Counter(indices)
    if repeated := [names[index] for index, count in counts.items() if count > 1]:
        raise ValueError(f"{argument} has more than one value for {_format_labels(repeated)}.")
    if not partial and len(counts) < len(names):
        missing = [name for index, name in enumerate(names) if index not in counts]
        raise ValueError(f"{argument} has no value for {_format_labels(missing)}. {expected}")
    return indices


def count_matches(labels: Iterable[Hashable], names: Labels) -> int:
    """The number of `labels` that match one of `names`."""
    return sum(index >= 0 for index in _find_indices(labels, names))


def split_labels(argument: str, data: Any, names: Labels = ()) -> tuple[list[Any] | None, Any]:
    """The labels and the values of a vector, or `(None, data)` if it has no labels.

    A frame is a vector if it has one row, one column, or label columns beside one value column
    (whose labels are tuples if there are several). The expected `names` decide whether a default
    pandas index counts as labels. Values are not converted, so they may be tracers.
    """
    if isinstance(data, Mapping):
        return list(data), list(data.values())
    if _is_namedtuple(data):
        return list(data._fields), list(data)
    if is_series(data):
        series = nw.from_native(data, series_only=True)
        return get_row_labels(data, names), _read_values(argument, series)
    if not is_frame(data):
        return None, data
    frame = _wrap_frame(argument, data)
    columns = list(frame.iter_columns())
    numeric = [column for column in columns if _is_numeric(column, allow_boolean=False)]
    row_labels = get_row_labels(data, names)
    if len(columns) == 1 and (
        len(frame) > 1
        or count_matches(row_labels or (), names) > count_matches(frame.columns, names)
    ):
        return row_labels, _read_values(argument, columns[0])
    if len(frame) == 1 and (len(numeric) == len(columns) or count_matches(frame.columns, names)):
        return frame.columns, [_read_values(argument, column)[0] for column in columns]
    if not numeric or len(columns) < 2:
        raise ValueError(
            f"{argument} must be a frame with one row, or with label columns and one numeric "
            f"column; got shape {frame.shape} with the columns {_format_labels(frame.columns)}."
        )
    keys = [column.to_list() for column in columns if column is not numeric[-1]]
    labels = keys[0] if len(keys) == 1 else list(zip(*keys, strict=True))
    return labels, _read_values(argument, numeric[-1])


def align_vector(argument: str, data: Any, names: Labels) -> Any:
    """The values of a labelled vector as a list in the order of `names`; other data unchanged."""
    labels, values = split_labels(argument, data, names)
    if labels is None:
        return values
    return [values[index] for index in np.argsort(match_labels(argument, labels, names))]


def align_to_any(argument: str, data: Any, options: Sequence[Labels]) -> Any:
    """`align_vector`, with whichever of several lists of names matches the most labels."""
    labels, values = split_labels(argument, data)
    if labels is None:
        return values
    return align_vector(
        argument, data, max(options, key=lambda names: count_matches(labels, names))
    )


def to_dict(argument: str, data: Any, names: Labels | None = None) -> dict[Any, Any]:
    """A labelled container as a dict, in its own order.

    With `names`, each key is replaced by the name that it matches; names may be left out. A frame
    of several rows gives one entry for each column, unless its index or its first column holds
    the labels. A row of several values is then a dict by column.
    """
    if not is_labelled(data):
        raise TypeError(f"{argument} must be a mapping, Series or frame by name, got {data!r}.")
    labels, values = (
        _split_table(argument, data, names or ())
        if is_frame(data)
        else split_labels(argument, data, names or ())
    )
    assert labels is not None
    return build_dict(argument, labels, values, names)


def build_dict(
    argument: str, labels: Labels, values: Iterable[Any], names: Labels | None = None
) -> dict[Any, Any]:
    """The `values` by label, or by the one of `names` that it matches. Duplicates are refused."""
    names = list(dict.fromkeys(labels)) if names is None else names
    indices = match_labels(argument, labels, names, partial=True)
    return {names[index]: value for index, value in zip(indices, values, strict=True)}


def read_columns(argument: str, data: Any) -> tuple[NDArray[np.float64], list[Any]]:
    """A frame or Series as a `(rows, columns)` float array, and its column labels.

    Missing values become NaN, and an unnamed Series has the label None. A column that is neither
    numeric nor Boolean is refused by name.
    """
    if is_series(data):
        columns = [nw.from_native(data, series_only=True)]
    else:
        columns = list(_wrap_frame(argument, data).iter_columns())
    if not columns:
        raise ValueError(f"{argument} has no columns.")
    values = np.column_stack([_read_floats(argument, column) for column in columns])
    return values, [None if column.name == "" else column.name for column in columns]


def align_columns(argument: str, data: Any, names: Labels) -> NDArray[np.float64]:
    """A frame as a float array whose columns follow `names`. Default labels keep their order."""
    values, _ = read_columns(argument, data)
    labels = get_column_labels(data, names)
    return (
        values if labels is None else values[:, np.argsort(match_labels(argument, labels, names))]
    )


def split_matrix(
    argument: str, data: Any
) -> tuple[list[Any] | None, list[Any] | None, NDArray[np.floating]]:
    """The row labels, column labels and float values of a frame; None for default labels.

    The row labels are the pandas index, or else a first column that is not numeric. The values
    are float64, unless all of them are float32.
    """
    frame, row_labels = _wrap_frame(argument, data), get_row_labels(data)
    first = frame.get_column(frame.columns[0])
    if row_labels is None and not _is_numeric(first, allow_boolean=False):
        row_labels, data = first.to_list(), frame[:, 1:].to_native()
    values = read_columns(argument, data)[0]
    is_float32 = all(dtype == nw.Float32 for dtype in frame.schema.dtypes()[-values.shape[1] :])
    return row_labels, get_column_labels(data), values.astype(np.float32) if is_float32 else values


def align_matrix(argument: str, data: Any, row_names: Labels, column_names: Labels) -> Any:
    """A frame as an array with the given rows and columns; other data unchanged.

    The frame is transposed if its labels match only that way.
    """
    if not is_frame(data):
        return data
    rows, columns, values = split_matrix(argument, data)
    names = list(dict.fromkeys([*row_names, *column_names]))
    has_extra_column = values.size - len(values) == len(row_names) * len(column_names)
    if rows is None and columns and has_extra_column and not count_matches(columns[:1], names):
        rows, columns, values = values[:, 0].tolist(), columns[1:], values[:, 1:]  # numeric labels

    def count_axis_matches(row_labels: Labels | None, column_labels: Labels | None) -> int:
        return count_matches(row_labels or (), row_names) + count_matches(
            column_labels or (), column_names
        )

    readers = [get_row_labels, get_column_labels]
    if count_axis_matches(columns, rows) > count_axis_matches(rows, columns):
        rows, columns, values, readers = columns, rows, values.T, readers[::-1]
    if values.shape != (shape := (len(row_names), len(column_names))):
        raise ValueError(f"{argument} must have shape {shape}, got {values.shape}.")
    for axis, (labels, axis_names) in enumerate([(rows, row_names), (columns, column_names)]):
        # pandas stores the labels 0, 1, ... as it does a default index.
        if (labels := labels or readers[axis](data, axis_names)) is not None:
            values = values.take(np.argsort(match_labels(argument, labels, axis_names)), axis)
    return values


def get_index(data: Any) -> list[Any] | None:
    """The pandas index of `data`, even a default one; None for any other container."""
    if not (is_frame(data) or is_series(data)):
        return None
    index = nw.maybe_get_index(nw.from_native(data, allow_series=True))
    return None if index is None else list(index)


def get_row_labels(data: Any, names: Labels = ()) -> list[Any] | None:
    """The pandas index of a frame or Series. A default index counts only if it matches `names`."""
    index = nw.maybe_get_index(nw.from_native(data, allow_series=True))
    return None if index is None else _read_index(index, names)


def get_column_labels(data: Any, names: Labels = ()) -> list[Any] | None:
    """The column labels of a frame. Default pandas labels count only if they match `names`."""
    if nw.dependencies.is_pandas_like_dataframe(data):
        return _read_index(data.columns, names)
    return nw.from_native(data, eager_only=True).columns


def build_frame(template: Any, columns: Mapping[Any, Any], *, keep_index: bool = False) -> Any:
    """A frame of `columns` in the library of `template`, optionally with its pandas index."""
    source = nw.from_native(template, allow_series=True)
    frame = nw.from_dict(dict(columns), backend=source.implementation).to_native()
    if keep_index and (index := nw.maybe_get_index(source)) is not None:
        frame.index = index
    return frame


def build_series(template: Any, name: Any, values: Any, *, keep_index: bool = False) -> Any:
    """A Series of `values` in the library of `template`, optionally with its pandas index."""
    source = nw.from_native(template, allow_series=True)
    series = nw.new_series(name, values, backend=source.implementation).to_native()
    if keep_index and (index := nw.maybe_get_index(source)) is not None:
        series.index = index
    return series


def _is_namedtuple(data: object) -> bool:
    return isinstance(data, tuple) and hasattr(data, "_fields")


def _wrap_frame(argument: str, data: Any) -> nw.DataFrame[Any]:
    try:
        return nw.from_native(data, eager_only=True)
    except nw.exceptions.DuplicateError:
        repeated = [label for label, count in Counter(data.columns).items() if count > 1]
        raise ValueError(f"{argument} has repeated columns: {_format_labels(repeated)}.") from None


def _split_table(argument: str, data: Any, names: Labels) -> tuple[list[Any], list[Any]]:
    """The entries of a frame for `to_dict`: its labelled rows, or else its columns."""
    labels = _wrap_frame(argument, data).columns
    row_labels, _, values = split_matrix(argument, data)
    has_label_column = values.shape[1] < len(labels)
    columns = list(labels[has_label_column:])
    by_row = count_matches(row_labels or (), names) - count_matches(columns, names)
    if row_labels is not None and (by_row > 0 or (by_row == 0 and has_label_column)):
        row_labels, columns, values = columns, row_labels, values.T
    if len(values) == 1:
        return columns, values[0].tolist()
    if row_labels is not None and all(isinstance(label, str) for label in row_labels):
        return columns, [dict(zip(row_labels, line.tolist(), strict=True)) for line in values.T]
    return columns, list(values.T)


def _read_index(index: Any, names: Labels) -> list[Any] | None:
    is_default = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    if is_default and not 0 < len(names) == len(index) == count_matches(index, names):
        return None
    return list(index)


def _is_numeric(column: nw.Series[Any], *, allow_boolean: bool = True) -> bool:
    if column.dtype == nw.Object:
        return all(isinstance(value, numbers.Real | Decimal) for value in column.drop_nulls())
    return column.dtype.is_numeric() or (allow_boolean and column.dtype == nw.Boolean)


def _read_floats(argument: str, column: nw.Series[Any]) -> NDArray[np.float64]:
    if not _is_numeric(column):
        subject = argument if column.name in (None, "") else f"{argument}[{column.name!r}]"
        raise ValueError(
            f"{subject} has dtype {type(column.dtype).__name__}, which is not numeric. Encode it "
            "as numbers, or leave it out."
        )
    values = column.to_numpy()
    if values.dtype == object:
        values = np.where(column.is_null().to_numpy(), np.nan, values)
    return values.astype(float, copy=False)


def _read_values(argument: str, column: nw.Series[Any]) -> Any:
    """A column as an array of its own dtype, or as a list if it holds objects such as pairs."""
    if column.dtype in (nw.Object, nw.List, nw.Array):
        return column.to_list()
    floats = _read_floats(argument, column)
    return column.to_numpy() if column.dtype in (nw.Float32, nw.Float16) else floats


def _find_indices(labels: Iterable[Hashable], names: Labels) -> list[int]:
    """The index in `names` of each label, or -1."""
    exact = {name: index for index, name in enumerate(names)}
    labels = list(labels)
    if all(label in exact for label in labels):
        return [exact[label] for label in labels]
    loose: dict[Hashable, int] = {}
    for index, key in enumerate(map(_normalise_label, names)):
        loose[key] = -1 if key in loose else index
    return [exact.get(label, loose.get(_normalise_label(label), -1)) for label in labels]


def _normalise_label(label: Hashable) -> Hashable:
    if isinstance(label, tuple):
        return tuple(map(_normalise_label, label))
    text = str(label).casefold()
    try:
        number = Decimal({"false": "0", "true": "1"}.get(text, text))
    except InvalidOperation:
        return text
    return text if number.is_nan() else number


def _format_labels(labels: Labels) -> str:
    shown = [repr(x) if isinstance(x, str) else str(x) for x in labels[:_MAX_LABELS_SHOWN]]
    return ", ".join(shown) + (", ..." if len(labels) > _MAX_LABELS_SHOWN else "")
