"""Labels are matched or refused, for pandas and Polars alike."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxrepro import synthetic
from tests.support.synthetic_oracles import assert_close

TABLE = np.random.default_rng(0).normal(size=(8, 3))
COLUMNS = dict(zip("abc", TABLE.T, strict=True))
Y = np.random.default_rng(1).normal(size=8)
PLUGIN = {"scheme": "plugin"}
SIZES = {"n": 8, "n_synthetic": 8}
DIGITS = list("31415926")
DATES = [datetime.date(2020, 1, 1 + int(digit)) for digit in DIGITS]

for_each_library = pytest.mark.parametrize("library", [pd, pl], ids=["pandas", "polars"])


def build_series(library, name, values):
    return library.DataFrame({name: values})[name]


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(DIGITS, name="code"),
        pd.Series(DIGITS, name="code", dtype=object),
        pd.Series(map(int, DIGITS), name="code", dtype="category"),
        pd.Series(pd.to_datetime(DATES), name="code"),
        pl.Series("code", DIGITS),
        pl.Series("code", DIGITS, pl.Categorical),
        pl.Series("code", DATES),
    ],
    ids=lambda column: f"{type(column).__module__[:6]}-{column.dtype}",
)
def test_a_column_that_is_not_numeric_is_refused_by_name(column):
    frame = (pd if isinstance(column, pd.Series) else pl).DataFrame({**COLUMNS, "code": column})
    regression = synthetic.fit_regression(Y, TABLE, **PLUGIN)
    for call in (
        lambda: synthetic.fit_multivariate(frame, n=8, **PLUGIN),
        lambda: synthetic.fit_normal(column, n=8, **PLUGIN),
        lambda: synthetic.fit_normal([column, column], n=8, **PLUGIN),
        lambda: synthetic.fit_regression(Y, frame, **PLUGIN),
        lambda: synthetic.fit_regression(column, TABLE, **PLUGIN),
        lambda: synthetic.synthesize(frame, **PLUGIN),
        lambda: synthetic.synthesize_response(Y, frame, **PLUGIN),
        lambda: synthetic.reiter_interval(frame, frame, **SIZES),
        lambda: regression.test_variance(column),
        lambda: regression.test_joint(frame[:1]),
    ):
        with pytest.raises(ValueError, match=r"'code'.*not numeric"):
            call()


@pytest.mark.parametrize("values", [np.array(DIGITS, object), pd.Categorical(map(int, DIGITS))])
def test_an_array_that_is_not_numeric_is_refused(values):
    with pytest.raises(ValueError, match="real numbers"):
        synthetic.fit_normal(values, n=8, **PLUGIN)


@for_each_library
def test_copies_with_different_names_are_not_pooled(library):
    frame = library.DataFrame(COLUMNS)
    for copies in [frame["a"], frame["b"]], [frame[["a"]], Y, frame[["b"]]]:
        with pytest.raises(ValueError, match=r"'b', but an earlier copy is 'a'"):
            synthetic.fit_normal(copies, n=8, **PLUGIN)
        with pytest.raises(ValueError, match=r"'b', but an earlier copy is 'a'"):
            synthetic.fit_regression(copies, TABLE[:, 2:], **PLUGIN)
    assert synthetic.fit_normal([frame["a"], frame["a"] + 1], n=8, **PLUGIN).name == "a"


@for_each_library
def test_copies_have_the_type_and_the_names_of_their_input(library):
    frame, options = library.DataFrame(COLUMNS), {"m": 2, "key": 0, **PLUGIN}
    for synthesize, data in (
        (synthetic.synthesize, frame),
        (synthetic.synthesize, frame[["b"]]),
        (synthetic.synthesize, frame["b"]),
        (synthetic.synthesize, library.DataFrame({"": Y, **COLUMNS})),
        (synthetic.synthesize, library.Series(Y)),
        (
            lambda y, **options: synthetic.synthesize_response(y, frame, **options),
            build_series(library, "y", Y),
        ),
    ):
        copies = synthesize(data, **options)
        assert_close([copy.to_numpy() for copy in copies], synthesize(data.to_numpy(), **options))
        assert type(copies[1]) is type(data)
        if len(data.shape) == 2:
            assert list(copies[1].columns) == list(data.columns)
        else:
            assert copies[1].name == data.name


@for_each_library
@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(order=st.permutations("abc"))
def test_the_order_of_labels_does_not_matter(library, order):
    def reorder_columns(matrix):
        columns = dict(zip("abc", np.transpose(matrix), strict=True))
        return library.DataFrame({name: columns[name] for name in order})

    copies = [library.DataFrame(COLUMNS)[:4], reorder_columns(TABLE[4:])]
    model, reference = (synthetic.fit_multivariate(x, n=8, **PLUGIN) for x in (copies, TABLE))
    null, contrasts = [0.3, -0.2, 0.0], [[1.0, -1.0, 0.0], [0.5, 0.0, 2.0]]
    assert_close(
        model.test_mean(reorder_columns([null])).statistic, reference.test_mean(null).statistic
    )

    fit = synthetic.fit_regression(Y, library.DataFrame(COLUMNS), **PLUGIN)
    assert_close(
        fit.test_coefficients(reorder_columns([null])).pvalue, fit.test_coefficients(null).pvalue
    )
    assert_close(
        fit.test_joint(reorder_columns(contrasts)).pvalue, fit.test_joint(contrasts).pvalue
    )

    combined = synthetic.reiter_interval(
        library.DataFrame(COLUMNS), reorder_columns(TABLE**2), **SIZES
    )
    assert combined.names == ("a", "b", "c")
    assert_close(combined.low, synthetic.reiter_interval(TABLE, TABLE**2, **SIZES).low)


def test_contrasts_are_read_by_name_in_every_form():
    fit = synthetic.fit_regression(Y, pd.DataFrame(COLUMNS), **PLUGIN)
    expected = fit.test_contrasts([[1, 0, -1], [0, 2, 0]], [0.5, 0]).pvalue
    weights = {"c": [-1, 0], "b": [0, 2], "a": [1, 0]}
    for contrasts, null in (
        ([{"c": -1, "a": 1}, {"b": 2}], [0.5, 0]),
        ([pd.Series({"c": -1, "b": 0, "a": 1}), [0, 2, 0]], [0.5, 0]),
        (pd.DataFrame(weights, index=["gap", "double"]), pd.Series({"double": 0, "gap": 0.5})),
        (pl.DataFrame({"name": ["gap", "double"], **weights}), {"double": 0, "gap": 0.5}),
    ):
        assert_close(fit.test_contrasts(contrasts, null).pvalue, expected)
    assert_close(fit.test_contrasts({"c": -1, "a": 1}, 0.5).pvalue, expected[:1])
    assert fit.contrast_intervals(pd.Series(["c", "a"], index=[4, 2])).names == ("c", "a")


@pytest.mark.parametrize(
    "null",
    [
        pd.DataFrame({"c": [0.5], "b": [-1.0]}, index=["a"]),
        pd.DataFrame({"a": [0.5, -1.0]}, index=["c", "b"]),
        pl.DataFrame({"c": [0.5], "b": [-1.0]}),
        pl.DataFrame({"response": ["a"], "c": [0.5], "b": [-1.0]}),
    ],
)
def test_null_slopes_are_matched_by_name(null):
    model = synthetic.fit_multivariate(pd.DataFrame(COLUMNS), n=8, **PLUGIN)
    actual, expected = (
        model.test_regression("a", null=slopes, n_draws=19, key=0) for slopes in (null, [[-1, 0.5]])
    )
    assert_close(actual.statistic, expected.statistic)


def test_default_pandas_labels_name_numbered_variables():
    model = synthetic.fit_multivariate(pd.DataFrame(TABLE), n=8, **PLUGIN)
    actual, expected = (
        model.test_regression([1, 0], null=slopes, n_draws=19, key=0)
        for slopes in (pd.DataFrame({2: [0.5, -1]}), [[-1], [0.5]])
    )
    assert_close(actual.statistic, expected.statistic)


def test_reiters_rule_matches_a_list_of_series_by_label():
    estimates = [pd.Series(row, index=list("abc")) for row in TABLE]
    estimates[3] = estimates[3][::-1]
    combined = synthetic.reiter_interval(estimates, [row[::-1] ** 2 for row in estimates], **SIZES)
    assert_close(combined.low, synthetic.reiter_interval(TABLE, TABLE**2, **SIZES).low)


def test_a_null_for_one_variable_must_not_name_another():
    fit = synthetic.fit_normal(pd.Series(Y, name="y"), n=8, **PLUGIN)
    assert_close(fit.test_mean(pd.Series({"y": 0.5})).pvalue, fit.test_mean(0.5).pvalue)
    for null in pd.Series({"x": 0.5}), pl.DataFrame({"x": [0.5, 1.0], "y": [2.0, 3.0]}):
        for test in fit.test_mean, fit.test_variance:
            with pytest.raises(ValueError, match="match no name, or more than one: 'x'"):
                test(null)


def test_labels_that_cannot_be_matched_are_refused():
    frame, y = pd.DataFrame(COLUMNS), pd.Series(Y)
    fit = synthetic.fit_regression(Y, frame, **PLUGIN)
    normal = synthetic.fit_normal(Y, n=8, **PLUGIN)
    rows = [row for _, row in frame.iterrows()]
    for call, message in (
        (lambda: fit.test_joint(pl.DataFrame({"a": [1], "d": [1]})), "'d'"),
        (lambda: fit.test_joint(pl.DataFrame({"a": ["1"], "b": [1]})), "'a'.*not numeric"),
        (lambda: fit.test_coefficients(pl.DataFrame({"a": [1], "b": [1]})), "no value for 'c'"),
        (lambda: synthetic.fit_regression([y, y[::-1]], TABLE, **PLUGIN), "different indexes"),
        (lambda: synthetic.fit_multivariate(rows, n=8, **PLUGIN), "list of labelled rows"),
        (lambda: synthetic.fit_multivariate([frame, TABLE], n=8, **PLUGIN), "match no name"),
        (lambda: normal.log_likelihood(y, y[::-1] ** 2), "different indexes"),
        (lambda: synthetic.reiter_interval(frame.T, frame.T**2, **SIZES), "Transpose"),
        (lambda: synthetic.reiter_interval(y[1:3], y[2:4] ** 2, **SIZES), "row labels"),
        (lambda: synthetic.reiter_interval([rows[0], [1, 2, 3]], TABLE[:2], **SIZES), "no labels"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
