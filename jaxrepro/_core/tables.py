"""Splitting a table of releases into its rows."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
lazy import narwhals as nw

from .labels import Labels, count_matches, get_column_labels, get_row_labels, is_frame, is_series


def split_rows(argument: str, table: Any, names: Labels) -> tuple[list[Any] | None, list[Any]]:
    """The labels of the rows, if there are any, and each row as a release with these `names`.

    A frame's labels are its text index and columns, or else its index. A mapping holds columns if
    its keys are among `names`, and otherwise labelled rows.
    """
    if is_frame(table):
        return _split_frame(table, names)
    if is_series(table):
        return get_row_labels(table), _read_column(nw.from_native(table, series_only=True))
    if isinstance(table, Mapping):
        if not count_matches(table, names):
            return list(table), list(table.values())
        return _split_columns(argument, table)
    if isinstance(table, str | set) or not isinstance(table, Iterable):
        raise TypeError(f"{argument} must have a row for each release, got {table!r}.")
    return None, list(table)


def _split_frame(table: Any, names: Labels) -> tuple[list[Any] | None, list[Any]]:
    columns = list(nw.from_native(table, eager_only=True).iter_columns())
    keys = [
        column
        for column in columns
        if not (column.dtype.is_numeric() or count_matches([column.name], names))
    ]
    values = {x.name: _read_column(x) for x in columns if not any(x is key for key in keys)}
    labels = get_row_labels(table)
    if keys:
        parts = [labels] if labels and isinstance(labels[0], str) else []
        parts += [key.to_list() for key in keys]
        labels = list(zip(*parts, strict=True)) if len(parts) > 1 else parts[0]
    rows: list[Any] = [*map(list, zip(*values.values(), strict=True))]
    if get_column_labels(table, names) is not None and not len(columns) == len(names) == 1:
        rows = [dict(zip(values, row, strict=True)) for row in rows]
    return labels, rows


def _split_columns(argument: str, table: Mapping[Any, Any]) -> tuple[list[Any] | None, list[Any]]:
    splits = [split_rows(f"{argument}[{name!r}]", column, ()) for name, column in table.items()]
    labels, first = splits[0]
    if any(other != labels or len(rows) != len(first) for other, rows in splits):
        raise ValueError(f"The columns of {argument} must have equal lengths and equal row labels.")
    rows = zip(*(column for _, column in splits), strict=True)
    return labels, [dict(zip(table, row, strict=True)) for row in rows]


def _read_column(column: nw.Series[Any]) -> list[Any]:
    """The values, with float32 ones keeping the type that shows their rounding."""
    if column.dtype in (nw.Float32, nw.Float16):
        return list(column.to_numpy())
    is_null = column.is_null().to_list()
    return [np.nan if null else x for x, null in zip(column.to_list(), is_null, strict=True)]
