"""Releases made by OpenDP and diffprivlib themselves: their distribution, and coverage."""

import functools
from pathlib import Path

import numpy as np
import opendp.prelude as dp
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import models as m
from jaxrepro import noise
from tests.support.model_simulation import assert_same_distribution, build_simulator
from tests.support.opendp_cases import TRANSFORMATION_DEPRECATION
from tests.support.recorded import load_recording

dp.enable_features("contrib", "idealized-numerics")

N, RELEASE_COUNT, TEST_COUNT, CLAMP = 20, 1500, 150, (0.0, 3.0)
CANDIDATES = np.linspace(0, 3, 13).tolist()
EDGES = [0, 1, 2, 3]
# OpenDP's noise cannot be seeded, so a check must almost never fail by chance.
LEVEL = 1e-7


def get_input_space(kind, **size):
    atoms = dp.atom_domain(T=kind, nan=False) if kind is float else dp.atom_domain(T=kind)
    return dp.vector_domain(atoms, **size), dp.symmetric_distance()


def build_opendp_count():
    count = get_input_space(int) >> dp.t.then_count() >> dp.m.then_laplace(2.0)
    model = m.Proportion(N, noise.DiscreteLaplace(scale=2))
    return model, [0.3], lambda rng: count([1] * int(np.sum(rng.random(N) < 0.3)))


def build_opendp_histogram():
    counts = dp.t.then_count_by_categories(["a", "b"], MO=dp.L2Distance[int])
    histogram = get_input_space(str) >> counts >> dp.m.then_gaussian(1.5)
    population = m.Categorical(["a", "b", "other"])
    model = m.Release(population, m.Histogram(), N, noise.DiscreteGaussian(scale=1.5))
    probabilities = [0.5, 0.3, 0.1, 0.1]
    return (
        model,
        probabilities[:2],
        lambda rng: histogram(rng.choice(list("abcd"), N, p=probabilities).tolist()),
    )


def build_opendp_moments():
    clamped = get_input_space(float, size=N) >> dp.t.then_clamp(CLAMP)
    mean = clamped >> dp.t.then_mean() >> dp.m.then_laplace(0.075)
    variance = clamped >> dp.t.then_variance() >> dp.m.then_laplace(0.225)
    # OpenDP's own accounting must agree with the scales that the budget gives.
    assert mean.map(2) + variance.map(2) == pytest.approx(4)

    def release(rng):
        x = rng.normal(1, 1, N).tolist()
        return mean(x), variance(x)

    return m.ClampedNormal(N, CLAMP, noise.PureDP(4)), [1, 1], release


def build_opendp_quantile(measure, q, privacy_loss, mechanism):
    quantile = dp.m.make_private_quantile(
        *get_input_space(float, size=N), measure, CANDIDATES, q, 2.0
    )
    assert quantile.map(2) == pytest.approx(privacy_loss)
    model = m.Release(m.Exponential(), m.Quantile(q, candidates=CANDIDATES), N, mechanism)
    return model, [1.5], lambda rng: quantile(rng.exponential(1.5, N).tolist())


def build_opendp_pure_median():
    mechanism = noise.PermuteAndFlip(budget=noise.PureDP(1))
    return build_opendp_quantile(dp.max_divergence(), 0.5, 1, mechanism)


def build_opendp_zcdp_quartile():
    return build_opendp_quantile(dp.zero_concentrated_divergence(), 0.25, 1 / 8, noise.ZCDP(1 / 8))


def build_diffprivlib_count():
    return m.Proportion(N, noise.DiscreteLaplace(budget=noise.PureDP(0.3), clip=(0, N))), [0.3]


def build_diffprivlib_histogram():
    mechanism = noise.DiscreteLaplace(scale=1 / 0.5, clip=(0, np.inf))
    return m.Release(m.Normal(), m.Histogram(EDGES), N, mechanism), [1, 1]


def build_diffprivlib_moments():
    mechanisms = [
        noise.Laplace(budget=noise.PureDP(0.3), clip=CLAMP),
        noise.Laplace(budget=noise.PureDP(1), within=(0, 9 / 4)),
    ]
    statistics = [m.Mean(CLAMP), m.Variance(CLAMP, ddof=0)]
    return m.Release(m.Normal(), statistics, N, mechanisms), [1, 1]


def build_diffprivlib_median():
    return m.Release(m.Exponential(), m.Quantile(0.5, clamp=CLAMP), N, noise.PureDP(1)), [1.5]


def assert_distribution_and_coverage(model, truth, releases):
    assert_same_distribution(build_simulator(model, 4 * RELEASE_COUNT)(truth), releases, LEVEL)
    compute_pvalues = functools.partial(repro.pvalues, model, thetas=[truth], n_seeds=39)
    pvalues = np.array([compute_pvalues(releases[key], key=key)[0] for key in range(TEST_COUNT)])
    for alpha in (0.05, 0.5):
        assert np.sum(pvalues <= alpha) <= stats.binom.isf(LEVEL, TEST_COUNT, alpha)
    assert np.sum(pvalues <= 0.5) > TEST_COUNT / 10  # the test has some power


@pytest.mark.slow
@pytest.mark.filterwarnings(f"ignore:{TRANSFORMATION_DEPRECATION}:DeprecationWarning")
@pytest.mark.parametrize(
    "build_case",
    [
        build_opendp_count,
        build_opendp_histogram,
        build_opendp_moments,
        build_opendp_pure_median,
        build_opendp_zcdp_quartile,
    ],
)
def test_opendp_releases(build_case):
    model, truth, release = build_case()
    rng = np.random.default_rng(0)
    releases = np.array([release(rng) for _ in range(RELEASE_COUNT)], float)
    assert_distribution_and_coverage(model, truth, releases)


@pytest.mark.parametrize("name", ["count", "histogram", "moments", "median"])
def test_diffprivlib_releases(name):
    model, truth = globals()[f"build_diffprivlib_{name}"]()
    assert_distribution_and_coverage(model, truth, np.array(load_recording("diffprivlib")[name]))


@pytest.mark.parametrize(
    "recording", load_recording("opendp_polars")["quantiles"], ids=lambda item: str(item["q"])
)
def test_a_polars_quantile_has_its_reported_scale_over_the_denominator_of_q(recording):
    q, summary = recording["q"], recording["summary"]
    scale = summary["scale"] / q.as_integer_ratio()[1]
    mechanisms = {"ExponentialMin": noise.PermuteAndFlip, "GumbelMin": noise.ExponentialMechanism}

    def assert_scale_fits(scale):
        mechanism = mechanisms[summary["distribution"]](scale)
        model = m.Release(m.Exponential(), m.Quantile(q, candidates=CANDIDATES), N, mechanism)
        releases = build_simulator(model, 4 * RELEASE_COUNT)([1.5])
        assert_same_distribution(releases, recording["releases"])

    assert_scale_fits(scale)
    for factor in (0.5, 2):
        with pytest.raises(AssertionError):
            assert_scale_fits(factor * scale)


def test_the_manual_shows_the_recorded_release():
    manual = (Path(__file__).parents[2] / "docs" / "real-releases.md").read_text()
    for name, value in load_recording("diffprivlib")["manual_example"].items():
        assert f'"{name}": {value:.4f}' in manual
