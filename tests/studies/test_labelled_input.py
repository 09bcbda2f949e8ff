"""Labelled containers give the results of dicts in studies, sweeps, grids and comparators."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrepro as repro
from jaxrepro.comparators import Bootstrap
from tests.support.containers import RANGES, VECTORS, change_labels
from tests.support.example_models import REAL, create_normal_model
from tests.support.study_examples import assert_studies_equal, compute_z_interval

TRUTH = {"mu": 0.8, "sigma": 1.3}
NULL = {"mu": 1.0, "sigma": 1.2}
BOUNDS = {"mu": (0.9, 1.1), "sigma": (0.2, 0.7)}
RELEASE = {"mean": 1.0, "variance": 0.75}
OPTIONS = {"replications": 8, "key": 0}
Z_INTERVAL = OPTIONS | {"method": compute_z_interval}

for_each_vector = pytest.mark.parametrize("convert", VECTORS.values(), ids=VECTORS)
for_each_range = pytest.mark.parametrize("convert", RANGES.values(), ids=RANGES)


@for_each_vector
def test_truth_and_null_of_a_study(clamped_normal, convert):
    expected = repro.power_study(clamped_normal, TRUTH, NULL, n_seeds=200, **OPTIONS)
    truth, null = (convert(change_labels(each)) for each in (TRUTH, NULL))
    assert len(set(expected.pvalues)) > 1
    assert_studies_equal(
        repro.power_study(clamped_normal, truth, null, n_seeds=200, **OPTIONS), expected
    )


@for_each_vector
def test_a_saved_study_resumes_with_another_container(clamped_normal, convert, tmp_path):
    expected = repro.coverage_study(clamped_normal, TRUTH, "mu", out=tmp_path, **Z_INTERVAL)
    truth = convert(change_labels(TRUTH))
    resumed = repro.coverage_study(clamped_normal, truth, "mu", out=tmp_path, **Z_INTERVAL)
    assert_studies_equal(resumed, expected)


@for_each_range
def test_bounds_of_a_study(clamped_normal, convert):
    def run_study(bounds):
        return repro.coverage_study(
            clamped_normal, TRUTH, "sigma", method="bootstrap", bounds=bounds, **OPTIONS
        )

    expected = run_study(BOUNDS)
    assert np.all(expected.high == 0.7)
    assert_studies_equal(run_study(convert(change_labels(BOUNDS))), expected)


@for_each_range
def test_release_null_and_bounds_of_a_comparator(clamped_normal, convert):
    null = {"mu": (0.9, 0.95)}
    expected = Bootstrap(bounds=BOUNDS).hypothesis_test(clamped_normal, RELEASE, null, key=0)
    method = Bootstrap(bounds=convert(change_labels(BOUNDS)))
    observed, null = pd.Series(change_labels(RELEASE)), convert(change_labels(null))
    assert 0.01 < expected.pvalue < 1
    actual = method.hypothesis_test(clamped_normal, observed, null, key=0)
    assert actual.to_dict() == expected.to_dict()


@pytest.mark.parametrize("convert", [dict, pd.Series, pd.DataFrame, pl.DataFrame])
def test_the_grid_of_a_confidence_set(clamped_normal, convert):
    grid, options = {"mu": [0.7, 0.9, 1.1], "sigma": [1.0, 1.2, 1.5]}, {"n_seeds": 200, "key": 0}
    expected = repro.confidence_set(clamped_normal, RELEASE, grid, **options)
    actual = repro.confidence_set(clamped_normal, RELEASE, convert(change_labels(grid)), **options)
    assert list(actual.grid) == ["sigma", "mu"]
    np.testing.assert_equal(actual.project("mu", "sigma").to_dict(), expected.to_dict())


@pytest.mark.parametrize("create_frame", [pd.DataFrame, pl.DataFrame])
def test_each_row_of_a_frame_is_one_combination(create_frame):
    truths = [TRUTH, NULL]
    settings = [{"n": 100, "scale": (0.03, 0.09)}, {"n": 100, "scale": (0.5, 0.2)}]
    expected = repro.coverage_sweep(
        create_normal_model, truths, "mu", settings=settings, **Z_INTERVAL
    )
    truths, settings = create_frame([*map(change_labels, truths)]), create_frame(settings)
    actual = repro.coverage_sweep(
        create_normal_model, truths, "mu", settings=settings[["scale", "n"]], **Z_INTERVAL
    )
    assert actual.to_dict() == expected.to_dict()
    for study, expected_study in zip(actual.studies, expected.studies, strict=True):
        assert_studies_equal(study, expected_study)


def test_a_series_is_swept_like_a_dict():
    def run_sweep(truth, settings):
        return repro.coverage_sweep(
            create_normal_model, truth, "mu", settings=settings, **Z_INTERVAL
        ).to_dict()

    truth, settings = {"mu": [0.5, 1], "sigma": 2}, {"clamp": (0, 2), "scale": [0.1, 0.2]}
    expected = run_sweep(truth, settings)
    assert len(expected["coverage"]) == 4
    assert run_sweep(pd.Series(change_labels(truth)), pd.Series(settings)) == expected
    assert run_sweep(truth | {"mu": pl.Series(truth["mu"], dtype=float)}, settings) == expected


def test_letter_case_in_truth_does_not_split_a_column(clamped_normal):
    truths = [{"mu": 0, "sigma": 1}, {"SIGMA": 2, "Mu": [1, 2]}]
    table = repro.coverage_sweep(clamped_normal, truths, "mu", **Z_INTERVAL).to_dict()
    truth_columns = {name: column for name, column in table.items() if name.startswith("true_")}
    assert truth_columns == {"true_mu": [0, 1, 2], "true_sigma": [1, 2, 2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"truth": pd.Series({"mu": 1, "sgma": 1})}, "truth has labels that match no name.*sgma"),
        ({"truth": pl.DataFrame({"mu": [1, 2]})}, "truth has no value for 'sigma'"),
        ({"truth": {"mu": [1, 2], "MU": 1, "sigma": 1}}, "more than one value for 'mu'"),
        ({"truth": pd.Series([1, 1])}, "truth must be a mapping by name"),
        ({"null": pd.Series({"mean": 1})}, "null has labels that match no name.*mean"),
        ({"bounds": pl.DataFrame({"sd": [0, 1]})}, "bounds has labels that match no name.*sd"),
        ({"settings": pd.Series({"SCALE": 1})}, "unexpected keyword argument 'SCALE'"),
    ],
)
def test_unmatched_labels_are_refused(change, message):
    arguments = {"model": create_normal_model, "truth": TRUTH, "null": NULL} | change
    with pytest.raises((TypeError, ValueError), match=message):
        repro.power_sweep(**arguments)


def create_named_model(**offsets):
    """Each named coordinate is `mu` plus its offset, plus the same noise."""
    return repro.Model(
        lambda theta, u: theta[0] + u + jnp.array([*offsets.values()], float),
        jax.random.normal,
        {"mu": REAL},
        release_names=list(offsets),
    )


def run_misspecified_study(data_model=None, **options):
    model = create_named_model(a=0, b=10, c=20)
    return repro.coverage_study(model, [0], "mu", data_model=data_model, **Z_INTERVAL, **options)


@pytest.mark.parametrize(
    "offsets",
    [
        {"b": 10, "c": 20, "a": 0},
        {"B": 10, "C": 20, "A": 0},
        {"c": 20, "x": 0, "y": 10},
        {"x": 0, "y": 10, "z": 20},
    ],
    ids=["permuted", "upper case", "partly shared", "unrelated"],
)
def test_the_release_of_a_data_model_is_matched_by_name(offsets):
    actual = run_misspecified_study(create_named_model(**offsets))
    assert_studies_equal(actual, run_misspecified_study())


def test_a_saved_study_refuses_another_order_of_the_release(tmp_path):
    run_misspecified_study(create_named_model(a=0, b=10, c=20), out=tmp_path)
    with pytest.raises(repro.StudyFolderError, match=r"order \[0, 1, 2\], not \[1, 0, 2\]"):
        run_misspecified_study(create_named_model(b=0, a=10, c=20), out=tmp_path)
