"""The constants and the pivots' distributions, against reference values and adaptive quadrature."""

import math

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

from jaxrepro import synthetic
from jaxrepro.synthetic._chi_square import compute_log_moment
from tests.support.synthetic_oracles import AdaptiveQuadrature, assert_close

PLUGIN, SHARED, FRESH = "plugin", "posterior_shared", "posterior_fresh"

# scheme, n, m, prior exponent, level, then b, c, d and psi
REFERENCE = [
    (PLUGIN, 4, 1, None, 0.95, 5.877161133, 0.12306966148, 77.287529588, 3.5937579367),
    (PLUGIN, 10, 1, None, 0.95, 3.4330267713, 2.0893198618, 48.255546062, 9.5371400126),
    (PLUGIN, 10, 5, None, 0.95, 5.5419853449, 16.512960301, 163.17538715, 52.762540358),
    (PLUGIN, 25, 2, None, 0.9, 2.9843264758, 27.940291692, 96.658214625, 50.024359326),
    (PLUGIN, 50, 1, None, 0.99, 3.8483458315, 22.939889442, 107.04001227, 49.507477263),
    (PLUGIN, 6, 100, None, 0.95, 25.81992357, 135.81469445, 2643.7826733, 716.20850659),
    (PLUGIN, 1000, 10, None, 0.95, 6.5083083413, 9126.8009127, 10972.934414, 10007.279487),
    (PLUGIN, 10**7, 1, None, 0.95, 2.7718081374, 9987612.4941, 10012404.311, 9999999.5),
    (SHARED, 4, 1, 2, 0.95, 6.6346394418, 0.12359343344, 6333119.7856, 4.1834489318),
    (SHARED, 10, 1, 2, 0.95, 4.1134770231, 1.8915414774, 152.01170526, 10.063789203),
    (SHARED, 10, 1, 4, 0.95, 4.2905877746, 1.5721915166, 96.31368338, 8.2163994325),
    (SHARED, 20, 1, 1, 0.9, 3.0198355546, 8.8327708781, 80.315998034, 21.150189947),
    (SHARED, 50, 1, 6, 0.99, 4.7607520819, 19.127273013, 128.15238209, 46.229690054),
    (SHARED, 15, 5, 2, 0.95, 6.8905541929, 27.814799899, 385.58543928, 78.924725086),
    (SHARED, 1000, 1, 2, 0.95, 3.4001701923, 861.98397599, 1169.2281013, 1000.000593),
    (SHARED, 10**7, 3, 4, 0.95, 5.1855779755, 29959865.51, 30040200.191, 29999995.714),
]


@pytest.mark.parametrize("row", REFERENCE, ids=lambda row: "-".join(map(str, row[:5])))
def test_reference_constants(row):
    scheme, n, m, exponent, level, *expected = row
    actual = synthetic.constants(scheme, n, m=m, prior_exponent=exponent, confidence_level=level)
    assert_close([actual.b, actual.c, actual.d, actual.psi], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("n", "m", "expected"),
    [
        (5, 2, (4.242305994, 0.4384030202, 217.4531129)),
        (10, 5, (2.712897109, 2.877115031, 38.22344815)),
    ],
)
def test_reference_constants_for_fresh_draws(n, m, expected):
    actual = synthetic.constants(FRESH, n, m=m)
    assert_close([actual.b, actual.c, actual.d], expected, rtol=1e-9)
    assert actual.psi is None


@pytest.mark.parametrize("n", [5, 7, 33, 400, 6000, 10**5])
@pytest.mark.parametrize(("scheme", "exponent"), [(PLUGIN, None), (SHARED, 2.5)])
def test_constants_match_adaptive_quadrature(scheme, exponent, n):
    actual = synthetic.constants(scheme, n, m=2, n_synthetic=n + 1, prior_exponent=exponent)
    expected = AdaptiveQuadrature(n, 2 * (n + 1), exponent).compute_constants(0.95)
    assert_close([actual.b, actual.c, actual.d, actual.psi], expected, rtol=1e-8)


@pytest.mark.parametrize("n", [10**6, 10**7, 10**10])
@pytest.mark.parametrize(
    ("scheme", "inflation"), [(PLUGIN, 4 / 3), (SHARED, 7 / 3), (FRESH, 5 / 3)]
)
def test_large_samples_approach_the_normal_limit_at_rate_one_over_n(scheme, inflation, n):
    actual = synthetic.constants(scheme, n, m=3)
    per_row = 1 if scheme == FRESH else 3
    limit = stats.norm.ppf(0.975) * math.sqrt(per_row * inflation)
    assert_close(actual.b, limit, rtol=4 / n)
    assert_close(math.log(actual.d / actual.c) / 2, limit * math.sqrt(2 / n / per_row), rtol=20 / n)


@pytest.mark.parametrize(
    ("n", "rows", "exponent"),
    [(2, 2, None), (2, 900, None), (3000, 2, None), (2, 2, 2), (6, 40, -2.8), (4, 4, 500)],
)
def test_distributions_match_adaptive_quadrature_at_extreme_sizes(n, rows, exponent):
    scheme = PLUGIN if exponent is None else SHARED
    distributions = synthetic.pivots(scheme, n, n_synthetic=rows, prior_exponent=exponent)
    oracle = AdaptiveQuadrature(n, rows, exponent)
    for q in (0.6, 0.975, 0.9999):
        assert_close(oracle.compute_t_tail(distributions.mean.ppf(q)), 2 * (1 - q), rtol=1e-8)
    for q in (1e-4, 0.3, 0.9):
        v = distributions.variance.ppf(q)
        assert_close(oracle.compute_v_cdf(v), q, rtol=1e-8)
        assert_close(
            distributions.variance.pdf(v),
            oracle.compute_v_pdf(v, breakpoints=v / rows * np.array([0.7, 1, 1.4])),
            rtol=1e-8,
        )


@pytest.mark.parametrize("level", [1e-3, 0.2, 0.5, 0.999, 1 - 1e-8])
@pytest.mark.parametrize(("scheme", "n"), [(PLUGIN, 2), (PLUGIN, 12), (SHARED, 4), (FRESH, 300)])
def test_shortest_cutoffs_cover_and_cannot_be_shortened(scheme, n, level):
    actual = synthetic.constants(scheme, n, m=2, confidence_level=level)
    distribution = synthetic.pivots(scheme, n, m=2).variance
    below = distribution.cdf(actual.c)
    assert_close(distribution.cdf(actual.d) - below, level, rtol=0, atol=1e-12)
    lower_tails = (1 - level) * np.linspace(0.02, 0.98, 15)
    alternative_lengths = 1 / distribution.ppf(lower_tails) - 1 / distribution.ppf(
        lower_tails + level
    )
    assert 1 / actual.c - 1 / actual.d <= alternative_lengths.min() * (1 + 1e-9)


def test_shortest_interval_starts_at_zero_when_the_sum_of_squares_has_no_mean():
    actual = synthetic.constants("posterior", 3)
    assert actual.d == math.inf
    assert_close(AdaptiveQuadrature(3, 3, 2).compute_v_cdf(actual.c), 0.05, rtol=1e-9)


@pytest.mark.parametrize("scheme", [PLUGIN, FRESH])
def test_pdf_cdf_and_ppf_agree(scheme):
    distributions = synthetic.pivots(scheme, 6, m=2)
    for distribution, grid in (
        (distributions.mean, np.linspace(-2, 4, 601)),
        (distributions.variance, np.linspace(1, 9, 601)),
    ):
        mass = integrate.simpson(distribution.pdf(grid), x=grid)
        assert_close(mass, distribution.cdf(grid[-1]) - distribution.cdf(grid[0]), rtol=1e-8)
        q = np.array([[1e-6, 0.3], [0.5, 0.99]])
        assert_close(distribution.cdf(distribution.ppf(q)), q, rtol=0, atol=1e-12)
        assert_close(distribution.sf([-np.inf, np.inf]), [1, 0])
        assert np.isnan([distribution.cdf(np.nan), distribution.pdf(np.nan)]).all()
    assert (
        distributions.variance.pdf(-1)
        == distributions.variance.cdf(0)
        == distributions.mean.ppf(0.5)
        == 0
    )


def test_the_three_posterior_names_agree_for_one_copy():
    actual = [
        synthetic.constants(scheme, 9, n_synthetic=4) for scheme in ("posterior", SHARED, FRESH)
    ]
    assert len({(result.b, result.c, result.d, result.psi) for result in actual}) == 1


def test_log_moment_is_accurate_at_every_size():
    dofs = np.geomspace(0.1, 1e12, 40)
    with jax.enable_x64(True):
        actual = np.asarray(jax.jit(compute_log_moment)(dofs, 2.0))
        oscillating = np.exp(jax.jit(compute_log_moment)(dofs[:12], 3j))
    assert_close(actual, np.log1p(2 / dofs), rtol=0, atol=5e-15)
    shapes = dofs[:12] / 2
    expected = special.loggamma(shapes + 3j) - special.gammaln(shapes) - 3j * np.log(shapes)
    assert_close(oscillating, np.exp(expected), rtol=1e-11)


@pytest.mark.parametrize("scheme", [PLUGIN, SHARED, FRESH])
def test_a_new_design_compiles_nothing(scheme, caplog):
    synthetic.constants(scheme, 11, m=2)
    with jax.log_compiles():
        for n, m, level in (4, 2, 0.9), (4, 50, 0.8), (17, 7, 0.99), (9_999_999, 4, 0.95):
            synthetic.constants(scheme, n, m=m, confidence_level=level)
        assert not caplog.records
        jax.jit(lambda x: x + 1)(1)
        assert caplog.records, "the log must record a compilation"


def test_the_callers_precision_is_unchanged():
    with jax.enable_x64(False):
        assert type(synthetic.constants(PLUGIN, 123).b) is float
        assert synthetic.pivots(PLUGIN, 123).mean.cdf([1.0]).dtype == np.float64
        assert not jax.config.jax_enable_x64
