"""Each supported OpenDP call, with data from a known population, and a test of its law.

`build(factor)` makes the call with its noise scales multiplied by `factor`. The data are few, so
that the noise dominates and a wrong scale shows.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import opendp.prelude as dp
import polars as pl
from opendp.mod import _EXPECTED_POLARS_VERSION
from scipy import stats

import jaxrepro as repro
from jaxrepro import models
from tests.support.model_simulation import build_simulator

dp.enable_features("contrib", "idealized-numerics")  # make_variance needs the second

# OpenDP deprecates its transformations of vectors, which `from_opendp` reads. This is not a global
# filter, so that a deprecated call in the manual fails its test.
TRANSFORMATION_DEPRECATION = (
    r"Call to deprecated function \(or staticmethod\) make_\w+\. \(Use Polars.* version 0\.17\.0"
)

HAS_OPENDP_POLARS = pl.__version__ == _EXPECTED_POLARS_VERSION
N, CLAMP, CANDIDATES = 20, (0.0, 3.0), np.linspace(0, 3, 13).tolist()
PURE, CONCENTRATED = dp.max_divergence(), dp.zero_concentrated_divergence()


class Case(NamedTuple):
    build: Callable[[float], Any]
    sample: Callable[[np.random.Generator, int], np.ndarray]  # that many records
    truth: dict[str, float]  # the first parameter is the target
    options: dict[str, Any] = {}  # noqa: RUF012
    row_count: int = N
    kind: str = "vector"  # or "responses", "dict", "select" or "group_by"

    def build_model(self, factor=1.0):
        return models.from_opendp(self.build(factor), **self.options)

    def release(self, rng, count):
        """`count` independent releases by OpenDP, fewer if some are suppressed, as vectors."""
        measurement, model = self.build(1.0), self.build_model()
        data = self.sample(rng, count * self.row_count).reshape(count, -1)
        keys = np.repeat(np.arange(count), self.row_count)
        if self.kind == "responses":
            released = [[*map(measurement, row)] for row in data.tolist()]
        elif self.kind == "select":
            released = [measurement(pl.LazyFrame({"x": row})).collect() for row in data]
        elif self.kind == "vector":
            released = [*map(measurement, data.tolist())]
        else:
            frame = self.kind == "group_by" and pl.LazyFrame({"g": keys, "x": data.ravel()})
            released = model._split_rows(measurement(keys.tolist() if frame is False else frame))[2]
        return np.array([model._read_release(item) for item in released])


def compare_laws(model, truth, releases, simulation_count):
    """The Bonferroni p-value of two-sample tests of location, spread, shape and dependence."""
    theta = [truth[name] for name in model.parameters]
    pool = np.round(np.vstack([releases, build_simulator(model, simulation_count)(theta)]), 9)
    centred = (stats.rankdata(pool, axis=0) - 0.5) / len(pool) - 0.5
    # Functions of pooled ranks are bounded, so their means are normal far into the tails.
    features = [*centred.T, *(centred**2).T, *(centred**4).T, *(centred**8).T]
    features += [a * b for a, b in itertools.combinations(centred.T, 2)]
    count, total = len(releases), len(pool)
    scores = [
        (x[:count].mean() - x.mean()) / np.sqrt(x.var() * (1 / count - 1 / total))
        for x in features
        if x.var() > 1e-20
    ]
    pvalues = [*(2 * stats.norm.sf(np.abs(scores)))]
    pvalues += [stats.ks_2samp(x[:count], x[count:], method="asymp").pvalue for x in pool.T]
    return min(1.0, min(pvalues) * len(pvalues))


def assert_law_matches(case):
    releases = case.release(np.random.default_rng(0), 1000)
    # OpenDP's noise cannot be seeded. The level leaves a margin for the normal approximation.
    assert compare_laws(case.build_model(), case.truth, releases, 5000) > 1e-11


def compute_truth_pvalues(model, truth, releases, n_seeds):
    """`p(truth)` for each release. Where it exceeds alpha, the target's interval covers."""
    options = {"parameter": next(iter(truth)), "n_seeds": n_seeds}
    thetas = [[truth[name] for name in model.parameters]]
    return np.array(
        [repro.pvalues(model, x, thetas, key=key, **options)[0] for key, x in enumerate(releases)]
    )


def get_space(kind, size=None):
    atoms = dp.atom_domain(T=kind, nan=False) if kind is float else dp.atom_domain(T=kind)
    return dp.vector_domain(atoms, size=size), dp.symmetric_distance()


def _sample_ends(rng, count):
    return 3.0 * (rng.random(count) < 0.3)


def _sample_integer_ends(rng, count):
    return _sample_ends(rng, count).astype(np.int64)


def _sample_normal(rng, count):
    return rng.normal(1, 1, count)


def _sample_exponential(rng, count):
    return rng.exponential(1.5, count)


def _sample_poisson(rng, count):
    return rng.poisson(2, count)


def _sample_letters(rng, count):
    return rng.choice(list("abc"), count, p=[0.5, 0.3, 0.2])


def _build_sum(space, clamp, noise):
    return space >> dp.t.then_clamp(clamp) >> dp.t.then_sum() >> noise


def _build_moments(factor):
    clamped = get_space(float, N) >> dp.t.then_clamp(CLAMP)
    return dp.c.make_composition(
        [
            clamped >> dp.t.then_mean() >> dp.m.then_laplace(0.6 * factor),
            clamped >> dp.t.then_variance(ddof=0) >> dp.m.then_laplace(0.9 * factor),
        ]
    )


def _build_context_mean(factor):
    context = dp.Context.compositor(
        data=[0.0],
        privacy_unit=dp.unit_of(contributions=1),
        privacy_loss=dp.loss_of(epsilon=0.3 / factor, delta=1e-7),
        split_evenly_over=1,
    )
    query = context.query().impute_constant(0.0).clamp(CLAMP).resize(size=N, constant=0.0)
    return query.mean().gaussian().resolve()


def _build_sum_and_count(factor):
    count = get_space(int) >> dp.t.then_count() >> dp.m.then_laplace(3.0 * factor)
    total = _build_sum(get_space(int), (0, 3), dp.m.then_laplace(15.0 * factor))
    return dp.c.make_composition([total, count])


def _build_quantile(kind, measure, candidates, q, scale):
    space = get_space(kind, N)
    return lambda f: dp.m.make_private_quantile(*space, measure, candidates, q, scale * f)


def _build_histogram(space, noise, categories, **options):
    return lambda f: space >> dp.t.then_count_by_categories(categories, **options) >> noise(3.0 * f)


def _build_bins(factor):
    bins = get_space(int, N) >> dp.t.then_find_bin([1, 2, 4])
    return _build_histogram(bins, dp.m.then_laplace, [1, 2])(factor)


def _build_threshold(noise):
    return lambda f: get_space(int) >> dp.t.then_count_by() >> noise(4.0 * f, 21)


def _compute_keep(odds, category_count, factor):
    """The probability of a truthful response, when epsilon is `log(odds) / factor`."""
    return 1 / (1 + (category_count - 1) * math.exp(-math.log(odds) / factor))


_ENDS, _NORMAL = {"mean": 0.9, "shape": 0.5}, {"mu": 1, "sigma": 1}
_LETTERS = {"p_a": 0.5, "p_b": 0.3}
_EXPONENTIAL, _POISSON = {"population": models.Exponential()}, {"population": models.Poisson()}

CORE_CASES = {
    "count": Case(
        lambda f: get_space(int) >> dp.t.then_count() >> dp.m.then_laplace(2.0 * f),
        _sample_poisson,
        {"n": N},
    ),
    "count, unsigned": Case(
        lambda f: get_space(int) >> dp.t.then_count(TO="u32") >> dp.m.then_geometric(15.0 * f),
        _sample_poisson,
        {"n": N},
    ),
    "integer sum, discrete Gaussian": Case(
        lambda f: _build_sum(get_space(int, N), (0, 3), dp.m.then_gaussian(15.0 * f)),
        _sample_integer_ends,
        _ENDS,
    ),
    "float sum": Case(
        lambda f: _build_sum(get_space(float), CLAMP, dp.m.then_noise(PURE, 15.0 * f)),
        _sample_ends,
        _ENDS,
        {"n": N},
    ),
    "sum and count": Case(_build_sum_and_count, _sample_integer_ends, _ENDS | {"n": N}),
    "mean and variance": Case(
        _build_moments, _sample_normal, _NORMAL, {"population": models.Normal()}
    ),
    "Context mean after resize": Case(_build_context_mean, _sample_ends, _ENDS, {"n": 30}, 30),
    "categories": Case(
        _build_histogram(get_space(str), dp.m.then_gaussian, ["a", "b"], MO=dp.L2Distance[int]),
        _sample_letters,
        _LETTERS | {"n": N},
    ),
    "categories without other": Case(
        _build_histogram(get_space(str, N), dp.m.then_laplace, ["b", "a"], null_category=False),
        _sample_letters,
        _LETTERS,
    ),
    "bins": Case(
        _build_bins,
        _sample_poisson,
        {"mean": 2},
        _POISSON,
    ),
    "median, pure DP": Case(
        _build_quantile(float, PURE, CANDIDATES, 0.5, 2.0),
        _sample_exponential,
        {"mean": 1.5},
        _EXPONENTIAL,
    ),
    "integer quantile, zCDP": Case(
        _build_quantile(int, CONCENTRATED, [*range(8)], 0.3, 5.0),
        _sample_poisson,
        {"mean": 2},
        _POISSON,
    ),
    "randomized response, Boolean": Case(
        lambda f: dp.m.make_randomized_response_bool(_compute_keep(4, 2, f)),
        lambda rng, count: rng.random(count) < 0.1,
        {"p": 0.1},
        {"n": 8},
        8,
        "responses",
    ),
    "randomized response": Case(
        lambda f: dp.m.make_randomized_response(["b", "a", "c"], _compute_keep(6, 3, f)),
        lambda rng, count: rng.choice(list("abc"), count, p=[0.8, 0.15, 0.05]),
        {"p_a": 0.8, "p_b": 0.15},
        {"n": 8},
        8,
        "responses",
    ),
    "count_by, Laplace threshold": Case(
        _build_threshold(dp.m.then_laplace_threshold), _sample_poisson, {"n": N}, kind="dict"
    ),
}


def _build_frame_call(aggregate, scale, measure=PURE, dtype=float, margin=None, **options):
    """`aggregate(frame)` as a measurement, on the columns `x` and, for a `margin` by it, `g`."""
    margin = {"max_length": 10**6} | (margin or {})
    dtypes = {"g": int, "x": dtype} if "by" in margin else {"x": dtype}

    def build(factor):
        frame = pl.LazyFrame(schema=dtypes)
        domain = dp.with_margin(dp.domain_of(frame, infer=True), dp.polars.Margin(**margin))
        space = domain, dp.symmetric_distance()
        plan = aggregate(frame)
        return dp.m.make_private_lazyframe(*space, measure, plan, scale * factor, **options)

    return build


def _build_select(get_expressions, scale, **options):
    return _build_frame_call(lambda frame: frame.select(get_expressions()), scale, **options)


def _build_group_by(get_expressions, scale, invariant="keys", **options):
    margin = {"by": ["g"], "invariant": invariant, "max_groups": 10**5, "max_length": 5000}
    return _build_frame_call(
        lambda frame: frame.group_by("g").agg(get_expressions()), scale, margin=margin, **options
    )


def _list_mean_and_length():
    return [_X.dp.mean(CLAMP), dp.len(signed=False)]


def _count_bins(frame):
    labels = ["(-inf, 1]", "(1, 2]", "(2, inf]"]
    keys = pl.LazyFrame({"x": labels}, {"x": pl.Enum(labels)})
    counts = frame.group_by(_X.cut([1, 2])).agg(dp.len(signed=True))
    return keys.join(counts, on="x", how="left")


_X, _PRIVATE_ENDS = pl.col("x"), _ENDS | {"n": N}

POLARS_CASES = {
    "len, unsigned": Case(
        _build_group_by(lambda: dp.len(signed=False), 15.0), _sample_ends, {"n": N}, kind="group_by"
    ),
    "filtered len and len": Case(
        _build_group_by(lambda: [_X.filter(_X > 1).dp.len(signed=True), dp.len(signed=True)], 5.0),
        _sample_ends,
        {"p": 0.3, "n": N},
        kind="group_by",
    ),
    "unsigned sum and len, zCDP": Case(
        _build_group_by(
            lambda: [_X.cast(pl.UInt32).dp.sum((0, 3)), dp.len(signed=True)],
            6.0,
            measure=CONCENTRATED,
        ),
        _sample_ends,
        _PRIVATE_ENDS,
        kind="group_by",
    ),
    "mean and len": Case(
        _build_select(_list_mean_and_length, 6.0), _sample_ends, _PRIVATE_ENDS, kind="select"
    ),
    "mean and len by group": Case(
        _build_group_by(_list_mean_and_length, 6.0), _sample_ends, _PRIVATE_ENDS, kind="group_by"
    ),
    "integer mean, public n": Case(
        _build_select(lambda: _X.dp.mean((0, 3)), 5.0, dtype=int),
        _sample_integer_ends,
        _ENDS,
        {"n": N},
        kind="select",
    ),
    "mean, invariant lengths": Case(
        _build_group_by(
            lambda: [_X.dp.mean(CLAMP, scale=15.0), dp.len(signed=True)], 1.0, "lengths"
        ),
        _sample_ends,
        _PRIVATE_ENDS,
        kind="group_by",
    ),
    "quantile and len": Case(
        _build_group_by(lambda: [_X.dp.quantile(0.3, CANDIDATES), dp.len(signed=True)], 3.0),
        _sample_exponential,
        {"mean": 1.5, "n": N},
        _EXPONENTIAL | {"max_n": 40},
        kind="group_by",
    ),
    "median, zCDP": Case(
        _build_select(lambda: _X.dp.median(CANDIDATES), 4.0, measure=CONCENTRATED),
        _sample_exponential,
        {"mean": 1.5},
        _EXPONENTIAL | {"n": N},
        kind="select",
    ),
    "cut": Case(
        _build_frame_call(_count_bins, 4.0, dtype=int),
        _sample_poisson,
        {"mean": 2},
        _POISSON | {"n": N},
        kind="select",
    ),
    "len, Gaussian threshold": Case(
        _build_group_by(
            lambda: dp.len(signed=True),
            4.0,
            None,
            measure=dp.approximate(CONCENTRATED),
            threshold=21,
        ),
        _sample_ends,
        {"n": N},
        kind="group_by",
    ),
    "mean and len, Laplace threshold": Case(
        _build_group_by(
            _list_mean_and_length, 4.0, None, measure=dp.approximate(PURE), threshold=21
        ),
        _sample_ends,
        _PRIVATE_ENDS,
        kind="group_by",
    ),
}
