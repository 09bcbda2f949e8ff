"""Labels on releases, parameters and settings are matched to names, or refused."""

import collections
import functools
import pickle

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jaxrepro as repro
from jaxrepro import models, noise

LAPLACE = noise.DiscreteLaplace(2)
ROWS, COLUMNS, CELLS = ["f", "m"], ["yes", "no", "maybe"], np.arange(1, 7).reshape(2, 3)


@functools.cache
def get_normal_model():
    return models.ClampedNormal(100, (0, 3), noise.Gaussian((0.03, 0.09)))


def compute_pvalues(observed=(1, 0.75), thetas=((0.9, 1.1), (1.1, 0.9)), **options):
    return repro.pvalues(get_normal_model(), observed, thetas, n_seeds=199, key=0, **options)


def get_scales(model):
    return [item.scale for part in model._calibrations for item in part.mechanisms]


@pytest.mark.parametrize(
    "observed",
    [
        pd.Series({"Variance": 0.75, "Mean": 1.0}),
        pd.Series([1, 0.75]),
        pl.Series([1.0, 0.75]),
        {"VARIANCE": 0.75, "mean": 1},
        collections.namedtuple("Release", ["variance", "mean"])(0.75, 1),
        pd.DataFrame({"variance": [0.75], "mean": [1]}),
        pl.DataFrame({"variance": [0.75], "mean": [1]}),
        pl.DataFrame({"statistic": ["variance", "mean"], "value": [0.75, 1]}),
    ],
)
def test_a_release_is_matched_by_label(observed):
    np.testing.assert_array_equal(compute_pvalues(observed), compute_pvalues())
    assert not np.array_equal(compute_pvalues([0.75, 1]), compute_pvalues())


def test_a_release_with_other_labels_is_refused():
    with pytest.raises(ValueError, match=r"'spread', 'average'.*'mean', 'variance'"):
        compute_pvalues(pd.Series({"spread": 0.75, "average": 1.0}))


@pytest.mark.parametrize(
    "thetas",
    [
        pl.DataFrame({"sigma": [1.1, 0.9], "mu": [0.9, 1.1]}),
        pd.DataFrame({"Sigma": [1.1, 0.9], "MU": [0.9, 1.1]}, index=[7, 3]),
        pd.DataFrame({"a": [1.1, 0.9], "b": [0.9, 1.1]}, index=["sigma", "mu"]),
        pd.DataFrame([[0.9, 1.1], [1.1, 0.9]]),
        {"sigma": [1.1, 0.9], "mu": pl.Series([0.9, 1.1])},
        [{"sigma": 1.1, "mu": 0.9}, collections.namedtuple("Point", ["sigma", "mu"])(0.9, 1.1)],
    ],
)
def test_points_are_matched_by_label(thetas):
    np.testing.assert_array_equal(compute_pvalues(thetas=thetas), compute_pvalues())
    assert len(set(compute_pvalues())) == 2


@pytest.mark.parametrize("library", [pd, pl])
def test_points_with_other_labels_are_refused(library):
    with pytest.raises(ValueError, match="'sd'"):
        compute_pvalues(thetas=library.DataFrame({"sd": [1.0, 2.0], "mu": [1.0, 2.0]}))


@pytest.mark.parametrize(
    "ranges",
    [
        pd.Series({"Sigma": (1, 2), "mu": 0.5}),
        {"sigma": pd.Series({"max": 2, "min": 1}), "mu": 0.5},
        pd.DataFrame({"high": [2, 0.5], "low": [1, 0.5]}, index=["sigma", "mu"]),
        pl.DataFrame({"sigma": [1, 2], "mu": [0.5, 0.5]}),
    ],
)
def test_ranges_are_matched_by_label(ranges):
    space = get_normal_model()._space.restrict(ranges, "null")
    assert (space.lower.tolist(), space.upper.tolist()) == ([0.5, 1], [0.5, 2])


def test_a_written_model_without_names_warns_that_it_reads_in_order():
    model = repro.Model(lambda t, u: t + u, lambda key: jax.random.normal(key, (2,)), {"t": (0, 1)})
    assert list(model._read_release({"s[1]": 2, "s[0]": 1})) == [1, 2]
    with pytest.warns(UserWarning, match="release_names"):
        assert list(model._read_release(pd.Series({"b": 1, "a": 2}))) == [1, 2]
    with pytest.raises(ValueError, match="release_names"):
        model._read_release({"b": 1, "a": 2})


@pytest.mark.parametrize(
    "mechanism",
    [
        noise.Laplace(pd.Series({"Variance": 0.09, "mean": 0.06})),
        noise.Laplace(pl.DataFrame({"variance": [0.09], "mean": [0.06]})),
        noise.Laplace(pd.Series([0.06, 0.09])),
        noise.PureDP(1.5, weights=pd.Series({"variance": 2, "mean": 1})),
        {"variance": noise.PureDP(1), "Mean": noise.Laplace(0.06)},
        pd.Series({"variance": noise.PureDP(1), "Mean": noise.Laplace(0.06)}),
    ],
)
def test_noise_is_matched_by_label(mechanism):
    assert get_scales(models.ClampedNormal(100, (0, 3), mechanism)) == pytest.approx([0.06, 0.09])


def test_scales_are_matched_to_cells_and_groups():
    scale = pd.Series({0: 3.0, 1: 5.0})
    assert get_scales(models.GoodnessOfFit(9, {1: 0.4, 0: 0.6}, noise.Laplace(scale))) == [(5, 3)]
    by_cell = noise.Laplace({"failures": 3, "successes": 5})
    assert get_scales(models.TwoProportions(None, by_cell)) == [(5, 3), (5, 3)]
    model = models.TwoProportions({"n_2": 20, "n_1": 10}, noise.Laplace(dict(count_2=3, count_1=5)))
    assert (model.n, get_scales(model)) == ((10, 20), [5, 3])


def test_settings_are_matched_by_label():
    assert models.Mean(pd.Series({"max": 3, "min": 0})).clamp == (0, 3)
    probabilities = pl.DataFrame({"label": ["b", "a"], "probability": [0.75, 0.25]})
    assert models.GoodnessOfFit(9, probabilities, LAPLACE).null == {"p_b": 0.75}


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.ClampedNormal(9, (0, 3), noise.Laplace(pd.Series({"a": 1, "mean": 2}))),
        lambda: models.ClampedNormal(9, (0, 3), noise.GDP(1, weights={"a": 1, "mean": 2})),
        lambda: models.LinearRegression(9, 2, {"a": noise.GDP(1)}),
        lambda: models.TwoProportions(pd.Series({"a": 10, "b": 20}), LAPLACE),
        lambda: models.Mean(pd.Series({"a": 0, "b": 1})),
    ],
)
def test_settings_with_other_labels_are_refused(build):
    with pytest.raises(ValueError, match=r"labels that match no name.*'a'"):
        build()


def test_a_crosstab_is_matched_in_any_layout():
    model = models.Independence(21, ROWS, COLUMNS, LAPLACE)
    frame = pd.DataFrame(CELLS, index=["F", "M"], columns=COLUMNS).iloc[::-1, [2, 0, 1]]
    wide, long = (
        pl.DataFrame(x.reset_index().to_dict("list"))
        for x in (frame.T, frame.stack().rename("len"))
    )
    rows = [frame.loc["F"], frame.loc["M"]]
    for table in (frame, frame.T, frame.stack(), frame.T.stack(), wide, long, rows, CELLS):
        np.testing.assert_array_equal(model._read_release(table), CELLS.ravel())
    with pytest.raises(ValueError, match="'male'"):
        model._read_release(frame.rename(index={"M": "male"}))


def test_a_square_crosstab_is_transposed_by_its_labels():
    frame = pd.DataFrame(CELLS[:, :2], index=ROWS, columns=COLUMNS[:2])
    model = models.Independence(12, ROWS, COLUMNS[:2], LAPLACE)
    assert list(model._read_release(frame.T)) == [1, 2, 4, 5]
    with pytest.warns(UserWarning, match="read in order"):
        assert list(models.Independence(12, 2, 2, LAPLACE)._read_release(frame)) == [1, 2, 4, 5]


def test_a_polars_pivot_with_numeric_labels_is_matched():
    table = pl.DataFrame({"code": [2, 1], "1": [5, 2], "0": [4, 1]})
    model = models.Independence(12, [1, 2], [0, 1], LAPLACE)
    assert list(model._read_release(table)) == [1, 2, 4, 5]


def test_labelled_scales_may_be_traced():
    def compute_release(scale):
        model = models.ClampedNormal(9, (0, 3), noise.Laplace({"variance": scale, "mean": 0.0}))
        return model.generate(np.ones(2), model.draw(jax.random.key(0)))

    mean_derivative, variance_derivative = jax.jit(jax.jacfwd(compute_release))(0.5)
    assert mean_derivative == 0 < abs(variance_derivative)


def test_bernoulli_counts_are_matched_by_value():
    model = models.Proportion(None, LAPLACE)
    for records in (pd.Series([0, 0, 0, 1]), pl.Series([False, False, False, True])):
        assert list(model._read_release(records.value_counts())) == [1, 3]
    with pytest.raises(ValueError, match="positions or record values"):
        model._read_release(pd.Series({0: 3, 1: 1}))


def build_histogram_model(population, edges, closed):
    return models.Release(population, models.Histogram(edges, closed=closed), 50, LAPLACE)


@pytest.mark.filterwarnings("ignore:`cut` is deprecated")
@pytest.mark.parametrize("closed", ["left", "right"])
def test_counts_from_cut_are_matched_to_bins(closed):
    records, edges = np.random.default_rng(0).poisson(4, 50), [-np.inf, 2, 4, np.inf]
    expected = np.bincount(np.digitize(records, [2, 4], right=closed == "right"))
    model = build_histogram_model(models.Poisson(), edges, closed)
    opposite = build_histogram_model(
        models.Poisson(), edges, "left" if closed == "right" else "right"
    )
    shifted = build_histogram_model(models.Poisson(), [-np.inf, 2, 5, np.inf], closed)
    for bins in (
        pd.Series(pd.cut(records, edges, right=closed == "right")),
        pl.Series(records).cut([2, 4], left_closed=closed == "left"),
    ):
        np.testing.assert_array_equal(model._read_release(bins.value_counts()[::-1]), expected)
        with pytest.raises(ValueError, match=f'closed="{closed}"'):
            opposite._read_release(bins.value_counts())
        with pytest.raises(ValueError, match="same records"):
            shifted._read_release(bins.value_counts())


def test_bins_match_if_they_hold_the_same_records():
    counts = {"(4, inf]": 20, "(-inf, 4]": 30}
    model = build_histogram_model(models.Exponential(), [0, 4, np.inf], "right")
    assert list(model._read_release(counts)) == [30, 20]
    with pytest.raises(ValueError, match=r"same records.*\(0, 4\], \(4, inf\]"):
        build_histogram_model(models.Poisson(), [0, 4, np.inf], "right")._read_release(counts)
    edges = [1, 4 / 3, 2]
    counts = pd.cut([1, 1.5, 2], edges, include_lowest=True).value_counts()
    assert list(build_histogram_model(models.Normal(), edges, "right")._read_release(counts)) == [
        1,
        2,
    ]


def test_the_summary_prints_each_bin_with_its_brackets():
    for closed, bins in [("left", "[0, 4), bin_1 [4, 9]"), ("right", "(0, 4], bin_1 (4, 9]")]:
        assert f"bin_0 {bins}" in repr(build_histogram_model(models.Poisson(), [0, 4, 9], closed))


@pytest.mark.parametrize(
    "build",
    [
        get_normal_model,
        lambda: pickle.loads(pickle.dumps(models.Independence(21, ROWS, COLUMNS, LAPLACE))),
        lambda: models.MannWhitney(10, LAPLACE),
        lambda: models.LinearRegression(10, 2, noise.GDP(1)),
        lambda: models.LogisticRegression(10, 1),
    ],
)
def test_a_built_model_is_immutable(build):
    model = build()
    for name in ("n", "noise", "generate", "release_names", "misspelt"):
        with pytest.raises(AttributeError, match="immutable"):
            setattr(model, name, 500)
    with pytest.raises(AttributeError, match="immutable"):
        del model.n
