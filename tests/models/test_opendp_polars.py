"""`from_opendp` on Polars queries. They need the dependency group `opendp-polars`."""

import functools
import re
from pathlib import Path

import numpy as np
import opendp.prelude as dp
import polars as pl
import pytest

from jaxrepro import models, noise
from tests.support.opendp_cases import HAS_OPENDP_POLARS, POLARS_CASES, assert_law_matches

if not HAS_OPENDP_POLARS:
    pytest.skip("OpenDP pins another Polars version", allow_module_level=True)

X, K, CLAMP = pl.col("x"), pl.col("k"), (0.0, 10.0)
LENGTH, MEAN = dp.len(signed=True), X.dp.mean(CLAMP)
NORMAL = {"population": models.Normal(), "max_n": 500}


ROWS = pl.LazyFrame({"g": list("aab") * 100, "x": np.arange(300.0), "k": np.arange(300) % 3})
MARGIN = dp.polars.Margin(max_length=5000, max_groups=1)


def create_query(**unit):
    loss = dp.loss_of(epsilon=1.0)
    return dp.Context.compositor(ROWS, dp.unit_of(**unit), loss, 1, margins=[MARGIN]).query()


def build_measurement(plan, *margins, **options):
    """A given scale avoids a Context query's slow search for one."""
    domain = functools.reduce(dp.with_margin, [MARGIN, *margins], dp.domain_of(ROWS, infer=True))
    measure = dp.approximate(dp.max_divergence())
    return dp.m.make_private_lazyframe(
        domain, dp.symmetric_distance(), measure, plan, 2.0, **options
    )


@pytest.mark.parametrize(
    "name",
    [
        "unsigned sum and len, zCDP",
        "quantile and len",
        "mean and len, Laplace threshold",
    ],
)
def test_the_law_matches_real_releases(name):
    assert_law_matches(POLARS_CASES[name])


@pytest.mark.slow
def test_the_polars_examples_in_the_manual_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "real-releases.md").read_text()
    examples = re.findall(r"^```py\n(import opendp.*?)^```", page, re.DOTALL | re.MULTILINE)
    assert examples
    for example in examples:
        exec(example, {"__name__": "example"})
        assert capsys.readouterr().out


def test_a_release_is_read_by_column_and_stays_available():
    source = build_measurement(ROWS.select(LENGTH, K.dp.n_unique(signed=True), MEAN))
    model, release = models.from_opendp(source, outputs=["X", "len"]), source(ROWS)
    actual, frame = model._read_release(release), release.collect()
    assert actual[0] == frame["len"].item() and model.release_names == ("len", "x")
    for observed in (release, frame, frame[::, ::-1], frame.to_pandas(), frame.to_dicts()[0]):
        np.testing.assert_array_equal(model._read_release(observed), actual)
    assert model._read_release({"len": 0, "x": -np.inf}).tolist() == [0, -10]
    for observed, message in [({"len": 9}, "no value"), ({"len": 9, "x": np.nan}, "finite")]:
        with pytest.raises(ValueError, match=message):
            model._read_release(observed)


def test_groups_are_split_by_their_keys():
    plan = ROWS.group_by("g", "k").agg(LENGTH, K.dp.sum((0, 2)).alias("sum"))
    model = models.from_opendp(build_measurement(plan, threshold=30), groups=[("a", 0), ["c", 0]])
    assert model.min_count == 31
    frame = pl.DataFrame({"sum": [5, 70], "k": [0, 1], "G": ["a", "b"], "len": [60, 65]})
    for releases in (frame, frame.to_pandas(), frame.to_pandas().set_index(["G", "k"])):
        labels, row_models, rows = model._split_rows(releases)
        assert labels == [("a", 0), ("b", 1), ("c", 0)]
        assert row_models[1]._read_release(rows[1]).tolist() == [65, 70]
    with pytest.raises(ValueError, match="confidence_intervals"):
        model._read_release(frame)


def test_a_threshold_of_the_user_is_read():
    plan = ROWS.group_by("g").agg(LENGTH).filter(pl.col("len") > 40)
    model = models.from_opendp(build_measurement(plan, threshold=30))
    assert model.min_count == 41 and model.noise.scale == 2


def test_public_keys_give_proportions_or_one_histogram():
    keys = pl.DataFrame({"g": ["b", "a", "c"]})
    query = create_query(contributions=1).group_by("g").agg(LENGTH).with_keys(keys)
    proportion, source = models.from_opendp(query, n=300), query.resolve()
    assert proportion.parameters == {"p": (0, 1)} and proportion.noise[0].scale == pytest.approx(1)
    joint = models.from_opendp(source, n=300, population=models.Categorical(["a", "b", "c"]))
    frame = source(ROWS).collect()
    assert joint._read_release(frame).tolist() == frame.sort("g")["len"].to_list()


def test_rows_are_the_same_after_equivalent_filters():
    total = X.drop_nulls().dp.sum(CLAMP)
    plan = ROWS.filter(K > 0).select(total, X.dp.count(signed=False).alias("count"))
    model = models.from_opendp(build_measurement(plan), **NORMAL)
    assert model.noise[1] == noise.DiscreteLaplace(2, clip=(0, np.inf))
    assert model.parameters["n"] == (0, 500)


@pytest.mark.parametrize(
    "key",
    [K, K.cast(pl.String), K.cast(pl.String, strict=False), K.cut([1]), (K > 0).alias("g")],
    ids=str,
)
def test_a_quantile_scale_does_not_depend_on_the_margin_of_the_keys(key):
    plan = ROWS.group_by(key).agg(X.dp.quantile(0.3, [0.0, 1.0, 2.0]), LENGTH)
    source = build_measurement(plan, dp.polars.Margin(by=[key], max_length=2000), threshold=30)
    # The scale is global_scale times the sensitivity, max(q, 1 - q).
    assert models.from_opendp(source, **NORMAL).noise[0].scale == pytest.approx(2 * 0.7)


REFUSALS = {
    "type UInt8": ROWS.select(X.cut([1, 2]).to_physical().dp.sum((0, 2)), LENGTH),
    "dp.n_unique": ROWS.select(X.dp.n_unique(signed=True)),
    "BinaryExpr": ROWS.select(X.dp.sum(CLAMP) / LENGTH),
    "type Float32": ROWS.select(X.cast(pl.Float32).dp.sum(CLAMP), LENGTH),
    "number of rows, which is not released": ROWS.select(MEAN),
    "different variables": ROWS.select(MEAN, K.dp.sum((0, 2)), LENGTH),
    "different variables or rows": ROWS.select(MEAN, X.dp.count(signed=True).alias("c")),
    "the same noise": ROWS.select(MEAN, X.dp.len(signed=False).alias("c")),
    "selection by": ROWS.filter(X > 3).select(MEAN, LENGTH),
    r"\*.* under Normal": ROWS.with_columns(X * 2).select(MEAN, LENGTH),
    "cast.* under Normal": ROWS.select(X.cast(pl.Int64).dp.sum((0, 9)), LENGTH),
    "integers tie": ROWS.select(K.dp.median([0, 1, 2]), LENGTH),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_an_unknown_law_is_refused_by_name(message):
    options = {} if "not released" in message else NORMAL
    with pytest.raises(ValueError, match=message):
        models.from_opendp(build_measurement(REFUSALS[message]), **options)


def test_several_rows_for_one_person_are_refused():
    with pytest.raises(ValueError, match="privacy unit of 2 rows"):
        models.from_opendp(create_query(contributions=2).select(LENGTH))
    query = create_query(contributions=1, identifier="g").truncate_per_group(5)
    with pytest.raises(ValueError, match="SymmetricIdDistance"):
        models.from_opendp(query.select(LENGTH))
