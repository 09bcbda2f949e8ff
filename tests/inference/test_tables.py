"""Many releases in one call."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrepro as repro
from tests.support.compilation import record_compilations
from tests.support.example_models import create_normal_model

OPTIONS = {"n_seeds": 200, "key": 4}
RELEASES = np.array([[1.0, 0.75], [1.5, 0.5], [0.75, 0.625]])
FRAME = pd.DataFrame(RELEASES, ["x", "y", "z"], ["mean", "variance"])


@pytest.fixture(scope="module")
def row_models():
    return [create_normal_model(n, (0, high)) for n, high in [(100, 3), (99, 4), (101, 2.5)]]


@pytest.fixture(scope="module")
def expected_low(row_models):
    return [
        repro.confidence_interval(model, release, "mu", **OPTIONS).low
        for model, release in zip(row_models, RELEASES, strict=True)
    ]


@pytest.mark.parametrize(
    ("releases", "labels"),
    [
        (RELEASES, None),
        (RELEASES.tolist(), None),
        (pd.DataFrame(RELEASES), None),
        (FRAME[["variance", "mean"]].rename(columns=str.upper), "xyz"),
        (FRAME.reset_index(), "xyz"),
        (pl.DataFrame(FRAME.reset_index().to_dict("list")), "xyz"),
        (dict(zip("xyz", RELEASES, strict=True)), "xyz"),
        ({"variance": RELEASES[:, 1], "mean": RELEASES[:, 0]}, None),
    ],
)
def test_each_row_equals_its_single_call(row_models, expected_low, releases, labels):
    with record_compilations() as compilations:
        table = repro.confidence_intervals(row_models, releases, "mu", **OPTIONS)
    assert table.low.tolist() == expected_low == table.to_pandas()["low"].tolist()
    assert table.labels == (labels and tuple(labels)) and not compilations


def test_labelled_models_are_matched_to_rows(row_models, expected_low):
    by_label = dict(zip("zyx", row_models[::-1], strict=True))
    for models in (by_label, pd.Series(by_label)):
        assert (
            repro.confidence_intervals(models, FRAME, "mu", **OPTIONS).low.tolist() == expected_low
        )


def test_a_series_of_models_follows_the_index_if_there_is_one(row_models, expected_low):
    models, frame, order = pd.Series(row_models), FRAME.reset_index(), [2, 0, 1]
    for inputs in [
        (models, frame.iloc[order]),
        (models.iloc[order], frame.iloc[order]),
        (models.iloc[order], RELEASES[order]),
    ]:
        low = repro.confidence_intervals(*inputs, "mu", **OPTIONS).low
        assert low.tolist() == [expected_low[index] for index in order]


def test_a_key_column_is_never_taken_for_the_release():
    model = repro.models.Proportion(1000, repro.noise.PureDP(1))
    frame = pd.DataFrame({"district": [11, 12], "noisy_count": ["100.3", "suppressed"]})
    with pytest.raises(ValueError, match="district"):
        repro.confidence_intervals(model, frame, "p")


@pytest.mark.parametrize("null", [{"mu": 0.8}, {"mu": 0.8, "sigma": 1.2}])
def test_pvalues_equal_those_of_single_calls(clamped_normal, null):
    expected = [repro.hypothesis_test(clamped_normal, x, null, **OPTIONS).pvalue for x in RELEASES]
    assert (
        repro.hypothesis_tests(clamped_normal, FRAME, null, **OPTIONS).pvalues.tolist() == expected
    )


def test_a_failed_row_is_reported_and_loses_no_other(clamped_normal, expected_low):
    releases = {"valid": RELEASES[0], "<b>missing": [np.nan, 1], "impossible": [9, 9]}
    table = repro.confidence_intervals(clamped_normal, releases, "mu", **OPTIONS)
    assert table.low[0] == expected_low[0] and np.isnan(table.low[1:]).all()
    assert table.failed.tolist() == [False, True, False]
    assert table.is_empty.tolist() == [False, False, True]
    assert "1 failed" in table.summary() and "<b>" not in table._repr_html_()
    with pytest.raises(ValueError, match="Row 1 has no result: observed must be finite"):
        table[1]


@pytest.mark.parametrize(
    ("model_count", "releases", "message"),
    [
        (2, RELEASES, "2 models for 3 releases"),
        (0, RELEASES, "it is empty"),
        (3, FRAME.assign(n=100), "labels that match no name"),
        (2, RELEASES[0], r"2 number\(s\)"),
        (1, 1.0, "a row for each release"),
    ],
)
def test_invalid_tables(clamped_normal, model_count, releases, message):
    with pytest.raises((TypeError, ValueError), match=message):
        repro.confidence_intervals([clamped_normal] * model_count, releases, "mu", **OPTIONS)
