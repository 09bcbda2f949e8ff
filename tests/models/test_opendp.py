"""`from_opendp` on core measurements and Context queries."""

import warnings
from pathlib import Path

import numpy as np
import opendp.prelude as dp
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import jaxrepro as repro
from jaxrepro import models, noise
from tests.support.model_simulation import build_simulator
from tests.support.opendp_cases import (
    CANDIDATES,
    CLAMP,
    CORE_CASES,
    PURE,
    TRANSFORMATION_DEPRECATION,
    N,
    assert_law_matches,
    get_space,
)

pytestmark = pytest.mark.filterwarnings(f"ignore:{TRANSFORMATION_DEPRECATION}:DeprecationWarning")

T, M = dp.t, dp.m
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", TRANSFORMATION_DEPRECATION, DeprecationWarning)
    SIZED = get_space(float, N) >> T.then_clamp(CLAMP)
    UNSIZED = get_space(float) >> T.then_clamp(CLAMP)
    MEAN = SIZED >> T.then_mean() >> M.then_laplace(0.5)
    SIZED_COUNT = get_space(float, N) >> T.then_count() >> M.then_laplace(2.0)
    SUM = UNSIZED >> T.then_sum() >> M.then_laplace(3.0)
    COUNT = get_space(float) >> T.then_count() >> M.then_laplace(2.0)
    RESIZED = UNSIZED >> T.then_resize(N, 0.0) >> T.then_mean() >> M.then_laplace(0.5)
MEDIAN = M.then_private_quantile(PURE, CANDIDATES, 0.5, 1.0)
BINS = T.then_count_by_categories([0, 1, 2])


def create_context(contributions=1, **options):
    unit, loss = dp.unit_of(contributions=contributions), dp.loss_of(epsilon=2.0)
    return dp.Context.compositor([1, 2, 3], unit, loss, split_evenly_over=2, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sum and count",
        "Context mean after resize",
        "bins",
        "integer quantile, zCDP",
    ],
)
def test_the_law_matches_real_releases(name):
    assert_law_matches(CORE_CASES[name])


def test_context_queries_keep_their_scales_after_the_release():
    context = create_context()
    total = context.query().clamp((0, 5)).sum().laplace()
    observed = [total.release()]
    count = context.query().count().laplace()
    observed.append(count.release())
    model = models.from_opendp([total, count])
    assert model.statistics == (models.Sum((0, 5)), models.SampleSize())
    assert [type(item) for item in model.noise] == [noise.DiscreteLaplace] * 2
    assert [item.scale for item in model.noise] == pytest.approx([5, 1])  # epsilon is 1 for each
    assert model._read_release(observed).tolist() == observed


def test_the_readme_shows_the_example_that_the_manual_runs():
    root = Path(__file__).parents[2]
    example = (root / "README.md").read_text().split("```py\n")[1].split("```")[0]
    assert "from_opendp" in example
    assert f"```py\n{example}" in (root / "docs" / "real-releases.md").read_text()


def test_nested_outputs_are_read_and_selected():
    histogram = get_space(float, N) >> T.then_find_bin([1.0, 2.0]) >> BINS >> M.then_laplace(2.0)
    source = dp.c.make_composition([dp.c.make_composition([histogram, SIZED_COUNT]), MEAN])
    observed = [[[5, 6, 7, 0], 21], 1.25]
    joint = models.from_opendp(source, population=models.Normal())
    for release in (observed, [5, 6, 7, 0, 1.25], np.array([5, 6, 7, 0, 1.25])):
        assert joint._read_release(release).tolist() == [5, 6, 7, 0, 1.25]
    mean = models.from_opendp(source, outputs=2)
    for release in (observed, 1.25, {"Mean": 1.25}):
        assert mean._read_release(release).tolist() == [1.25]
    with pytest.raises(ValueError, match="contradicts n = 20"):
        joint._read_release([[[5, 6, 7, 0], 500], 1.25])
    with pytest.raises(ValueError, match="select the counts with outputs="):
        models.from_opendp(source)


def test_responses_are_tallied_in_any_container():
    model = models.from_opendp(M.make_randomized_response(["b", "a", "c"], 0.6), n=5)
    responses = list("abacA")
    for observed in (responses, np.array(responses), pd.Series(responses, index=list("vwxyz"))):
        assert model._read_release(observed).tolist() == [1, 3, 1]
    assert model._read_release({"a": 3, "b": 1, "c": 1}).tolist() == [1, 3, 1]
    for observed, message in [(list("abab"), "4 responses"), (list("ababz"), "'z'")]:
        with pytest.raises(ValueError, match=message):
            model._read_release(observed)


def test_a_category_named_other_keeps_its_name():
    counts = get_space(str, N) >> T.then_count_by_categories(["other", "a"]) >> M.then_laplace(1.0)
    assert models.from_opendp(counts).release_names == ("other", "a", "other_")


def test_dropped_rows_make_a_public_n_private():
    present = get_space(str, N) >> T.then_cast(float) >> T.then_drop_null()
    count = present >> T.then_count() >> M.then_laplace(1.0)
    total = present >> T.then_clamp(CLAMP) >> T.then_sum() >> M.then_laplace(3.0)
    assert models.from_opendp(count).parameters == {"p": (0, 1)}
    assert models.from_opendp([total, count]).parameters["n"] == (0, N)


def test_sizes_beyond_what_opendp_sums_are_refused():
    with pytest.raises(ValueError, match="samples the rows"):
        models.from_opendp([SUM, COUNT])._read_release([1e6, 2_000_000])
    with pytest.raises(ValueError, match="beyond 1048576"):
        models.from_opendp(SUM, n=2_000_000)
    total = get_space(int) >> T.then_clamp((0, 10**6)) >> T.then_sum() >> M.then_laplace(1e6)
    with pytest.raises(ValueError, match="overflows"):
        models.from_opendp(total, n=3000)


NORMAL = {"population": models.Normal()}
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", TRANSFORMATION_DEPRECATION, DeprecationWarning)
    REFUSALS = {
        "make_count_distinct": (
            get_space(int) >> T.then_count_distinct() >> M.then_laplace(1.0),
            {},
        ),
        "make_impute_uniform_float": (
            (dp.vector_domain(dp.atom_domain(T=float)), dp.symmetric_distance())
            >> T.then_impute_uniform_float(CLAMP)
            >> T.then_count()
            >> M.then_laplace(1.0),
            {},
        ),
        "make_laplace with k=-2": (SIZED >> T.then_mean() >> M.then_laplace(0.5, k=-2), {}),
        "make_geometric with bounds": (
            get_space(int) >> T.then_count() >> M.then_geometric(1.0, bounds=(0, 9)),
            {},
        ),
        "make_laplace alone": (M.make_laplace(*dp.space_of(int), 1.0), {}),
        "type f32": (get_space(int) >> T.then_count(TO="f32") >> M.then_laplace(1.0), {}),
        "make_resize to 20 rows: it pads": (RESIZED, {"n": N - 1}),
        "make_resize to 20 rows for several": ([RESIZED, RESIZED], {"n": N + 1}),
        "number of rows, which is not released": (SUM, {}),
        "pass population=": (get_space(float, N) >> MEDIAN, {}),
        "make_clamp under Normal": (SIZED >> MEDIAN, NORMAL),
        "make_cast_default under Normal": (
            get_space(float, N)
            >> T.then_cast_default(int)
            >> T.then_clamp((0, 9))
            >> T.then_sum()
            >> M.then_laplace(1.0),
            NORMAL,
        ),
        "integers tie": (
            get_space(int, N) >> T.then_find_bin([1, 2]) >> BINS >> M.then_laplace(1.0),
            NORMAL,
        ),
        "different variables": (
            [MEAN, SIZED >> T.then_clamp((1.0, 2.0)) >> T.then_mean() >> M.then_laplace(1.0)],
            {},
        ),
        "different inputs": ([MEAN, COUNT], {}),
        "contradicts the size": (MEAN, {"n": N + 1}),
        "only counts all rows": (SIZED_COUNT, {}),
        "privacy unit of 3 rows": (create_context(3).query().count().laplace(), {}),
        "nested compositor": (
            create_context().query().resize(5, 0).compositor(1).release().query().count().laplace(),
            {},
        ),
        "needs n=": (M.make_randomized_response_bool(0.75), {}),
        "there is none": (MEAN, {"groups": ["a"]}),
        "OpenDP measurement or query": (1.5, {}),
    }


@pytest.mark.parametrize("message", REFUSALS)
def test_an_unknown_law_is_refused_by_name(message):
    source, options = REFUSALS[message]
    with pytest.raises((TypeError, ValueError), match=message):
        models.from_opendp(source, **options)


def test_postprocessing_is_refused():
    dp.enable_features("honest-but-curious")
    try:
        with pytest.raises(ValueError, match="make_chain_pm"):
            models.from_opendp(MEAN >> (lambda value: max(value, 0.0)))
    finally:
        dp.disable_features("honest-but-curious")


def test_min_count_is_the_smallest_count_that_opendp_releases():
    # At this scale, the probability of nonzero noise is below 1e-40.
    counts = get_space(int) >> T.then_count_by() >> M.then_laplace_threshold(0.01, 5)
    released = counts([size for size in range(1, 10) for _ in range(size)])
    assert models.from_opendp(counts).min_count == min(released.values())


@pytest.fixture(scope="module")
def thresholded():
    counts = get_space(str) >> T.then_count_by() >> M.then_laplace_threshold(2.0, 29)
    return models.from_opendp(counts, groups=["shown", "absent"])


@pytest.mark.parametrize("n", [1, 28, 34])
def test_a_shown_count_has_the_conditional_law(thresholded, n):
    counts = build_simulator(thresholded, 20_000)([n])[:, 0]
    values = np.arange(30, 45)
    expected = stats.dlaplace.sf(values - 1 - n, 0.5) / stats.dlaplace.sf(29 - n, 0.5)
    actual = np.mean(counts[:, None] >= values, axis=0)
    # By the Dvoretzky-Kiefer-Wolfowitz inequality, at the level 1e-4.
    assert np.max(np.abs(actual - expected)) < np.sqrt(np.log(2e4) / 40_000)
    assert counts.min() == 30


@pytest.mark.optimised
def test_an_absent_group_accepts_the_sizes_that_are_often_suppressed(thresholded):
    labels, row_models, rows = thresholded._split_rows({"Shown": 31, "unnamed": 50})
    assert labels == ["Shown", "unnamed", "absent"] and row_models[:2] == [thresholded] * 2
    sizes = np.arange(80)
    pvalues = repro.pvalues(row_models[2], rows[2], sizes[:, None], n_seeds=199, key=0)
    np.testing.assert_array_equal(pvalues > 0.05, stats.dlaplace.cdf(29 - sizes, 0.5) > 0.001)
    with pytest.raises(ValueError, match="suppresses counts below 30"):
        thresholded._read_release(29)


@pytest.mark.slow
def test_a_table_of_groups_agrees_with_enumeration(thresholded):
    releases, options = {"shown": 31, "unnamed": 50}, {"n_seeds": 200, "key": 0}
    table = repro.confidence_intervals(thresholded, releases, "n", **options)
    _, row_models, rows = thresholded._split_rows(releases)
    for interval, model, row in zip(table, row_models, rows, strict=True):
        sizes = np.arange(model.parameters["n"][0], 100)
        accepted = sizes[repro.pvalues(model, row, sizes[:, None], **options) > 0.05]
        assert (interval.low, interval.high) == (accepted.min(), accepted.max())
    labels = repro.plots.forest(table, ax=Figure().subplots()).get_yticklabels()
    assert [label.get_text() for label in labels] == ["shown", "unnamed", "absent"]
