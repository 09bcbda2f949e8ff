import collections
import datetime
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrepro._core import labels

NAMES = ("Mean", "Variance")
CONTAINERS = {
    "dict": dict,
    "namedtuple": lambda values: collections.namedtuple("Release", values)(**values),
    "Series": pd.Series,
    "pandas row": lambda values: pd.DataFrame([values]),
    "pandas column": lambda values: pd.Series(values).to_frame("value"),
    "pandas pairs": lambda values: pd.Series(values).reset_index(),
    "Polars row": lambda values: pl.DataFrame([values]),
    "Polars pairs": lambda values: pl.DataFrame({"name": list(values), "x": [*values.values()]}),
}


@pytest.mark.parametrize("container", CONTAINERS)
@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.data())
def test_order_and_letter_case_do_not_matter(container, data):
    names = ["alpha", "Beta", "GAMMA", "x1"][: data.draw(st.integers(1, 4))]
    change_case = data.draw(st.sampled_from([str, str.lower, str.upper]))
    order = data.draw(st.permutations(range(len(names))))
    labelled = CONTAINERS[container]({change_case(names[index]): index + 0.5 for index in order})
    assert labels.align_vector("x", labelled, names) == [i + 0.5 for i in range(len(names))]
    assert labels.to_dict("x", labelled, names) == {names[i]: i + 0.5 for i in order}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"Mean": 1.0, "sd": 2.0}, "match no name.*'sd'"),
        ({"a": 1.0, "b": 2.0}, "match no name.*'a', 'b'"),
        ({"Mean": 1.0}, "no value for 'Variance'"),
        ({"Mean": 1.0, "mean": 1.0, "Variance": 2.0}, "more than one value for 'Mean'"),
    ],
)
def test_mismatched_labels_are_refused_by_name(container, values, message):
    with pytest.raises(ValueError, match=message):
        labels.align_vector("x", CONTAINERS[container](values), NAMES)


def test_letter_case_matters_where_names_differ_only_in_it():
    assert labels.match_labels("x", ["A", "a"], ["a", "A"]) == [1, 0]
    with pytest.raises(ValueError, match="'AB'"):
        labels.match_labels("x", ["AB"], ["ab", "Ab"], partial=True)


def test_numbers_match_their_text():
    assert labels.match_labels("x", ["2", 0.1, "1.0", "nan"], [1, 2, "0.1", "NaN"]) == [1, 2, 0, 3]
    counts = pl.Series([2, 2, 1, 2]).value_counts()
    assert labels.align_vector("x", counts, ["1", "2"]) == [1, 3]


def test_default_index_is_positional_unless_the_names_are_those_numbers():
    series = pd.Series([5.0, 7.0])
    assert list(labels.align_vector("x", series, NAMES)) == [5, 7]
    assert list(labels.align_vector("x", series, [1, 2])) == [5, 7]
    assert labels.align_vector("x", series, [1, 0]) == [7, 5]
    with pytest.raises(ValueError, match="match no name"):
        labels.align_vector("x", series[::-1], NAMES)


def test_values_may_be_tracers():
    def get_mean(x):
        return labels.align_vector("x", {"variance": x, "mean": 3 * x}, NAMES)[0]

    assert jax.grad(get_mean)(1.0) == 3


def test_unlabelled_data_are_returned_unchanged():
    for data in ([1, 2], (1, 2), np.ones(2), jnp.ones(2), 1.0, None):
        assert labels.align_vector("x", data, NAMES) is data
        assert not labels.is_labelled(data)


def test_ranges_by_row_or_by_column():
    expected = {"mu": {"low": 0, "high": 1}, "sigma": {"low": 2, "high": 3}}
    frame = pd.DataFrame(expected)
    for table in (frame, frame.T, pl.DataFrame(frame.T.reset_index().to_dict("list"))):
        assert labels.to_dict("x", table, ["mu", "sigma"]) == expected
    assert labels.to_dict("x", pd.Series({"mu": (0, 1)})) == {"mu": (0, 1)}
    assert list(labels.to_dict("x", pl.DataFrame({"mu": [0, 1, 2]}))["mu"]) == [0, 1, 2]


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(["1", "2"]),
        pl.Series(["1", "2"], dtype=pl.Categorical),
        pl.Series(["1", "2"], dtype=pl.Enum(["1", "2"])),
        pl.Series([datetime.date(2020, 1, 1)] * 2),
        pl.Series([datetime.datetime(2020, 1, 1)] * 2),
        pl.Series([datetime.timedelta(1)] * 2),
        pd.Series(["1", "2"]),
        pd.Series(["1", 2], dtype=object),
        pd.Series([1, 2], dtype="category"),
        pd.Series(pd.to_datetime([1, 2])),
        pd.Series(pd.to_timedelta([1, 2])),
    ],
    ids=lambda column: str(column.dtype),
)
def test_non_numeric_columns_are_refused_by_name(column):
    library = pl if isinstance(column, pl.Series) else pd
    for data in (library.DataFrame({"x": [1, 2], "code": column}), column.rename("code")):
        with pytest.raises(ValueError, match=r"data\['code'\] has dtype"):
            labels.read_columns("data", data)


@pytest.mark.parametrize("library", [pd, pl])
def test_columns_are_read_and_rebuilt(library):
    frame = library.DataFrame({"a": [1, None], "b": [True, None], "c": [0.5, 2]})
    values, names = labels.read_columns("x", frame)
    np.testing.assert_array_equal(values, [[1, 1, 0.5], [np.nan, np.nan, 2]])
    assert names == ["a", "b", "c"]
    assert labels.read_columns("x", library.Series([1, 2]))[1] == [None]
    np.testing.assert_array_equal(labels.align_columns("x", frame, "CBA"), values[:, ::-1])
    assert labels.build_frame(frame["a"], {"c": values[:, 2]}).equals(frame[["c"]])
    assert labels.build_series(frame, "c", values[:, 2]).equals(frame["c"])


def test_pandas_index_is_kept_on_request():
    frame = pd.DataFrame({"a": [1.0, 2.0]}, index=["x", "y"])
    assert labels.build_frame(frame, {"a": np.array([1.0, 2])}, keep_index=True).equals(frame)
    assert labels.build_series(frame, "a", [1.0, 2.0], keep_index=True).equals(frame["a"])


def test_matrix_is_reordered_and_transposed():
    expected, rows, columns = np.arange(6).reshape(2, 3), ["a", "b"], ["x", "y", "z"]
    frame = pd.DataFrame(expected, index=rows, columns=columns).iloc[::-1, [1, 2, 0]]
    for table in (frame, frame.T, pl.DataFrame(frame.T.reset_index().to_dict("list"))):
        np.testing.assert_array_equal(labels.align_matrix("x", table, rows, columns), expected)
    with pytest.raises(ValueError, match="'b'"):
        labels.align_matrix("x", frame, ["a", "c"], columns)


def test_plain_input_imports_no_data_frame_library():
    script = (
        "import sys; from jaxrepro._core import labels; labels.align_vector('x', {'a': 1}, 'a');"
        "labels.align_vector('x', [1], 'a');"
        "assert not {'narwhals', 'pandas', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("transposed", [False, True])
def test_matrix_labels_that_pandas_stores_as_a_range_are_matched(transposed):
    table = pd.DataFrame([[1, 2], [3, 4]], columns=["a", "b"])
    aligned = labels.align_matrix("x", table.T if transposed else table, [1, 0], ["a", "b"])
    np.testing.assert_array_equal(aligned, [[3, 4], [1, 2]])
