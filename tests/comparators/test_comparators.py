"""The comparators, against plain NumPy, closed forms and their published results."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxrepro as repro
from jaxrepro._engine.simulator import Simulator
from jaxrepro._experiments import linear, logistic, normal
from jaxrepro._inference.config import InferenceConfig
from jaxrepro.comparators import DPCIERM, Bootstrap, Debiased
from jaxrepro.comparators._debiased import _create_fit_task, _IndirectBootstrap
from jaxrepro.comparators._plug_in import compute_slope_statistic, get_plug_in_estimator
from tests.support.study_examples import create_mean_model

PUBLISHED_REPLICATIONS = 1000
FALSE_POSITIVE_RATE = 1e-4
SLOW_AND_OPTIMISED = [pytest.mark.slow, pytest.mark.optimised]


def assert_published_rate(rate, published, replications):
    spread = published * (1 - published) * (1 / replications + 1 / PUBLISHED_REPLICATIONS)
    assert abs(rate - published) <= 3.5 * math.sqrt(spread)


def assert_published_interval(study, published):
    coverage, width = published
    assert_published_rate(study.coverage, coverage, study.replications)
    error = study.mean_width_se * math.sqrt(1 + study.replications / PUBLISHED_REPLICATIONS)
    assert abs(study.mean_width - width) <= 3.5 * error + 0.0005


@pytest.mark.parametrize(
    ("method", "replications"),
    [("bootstrap", 500), pytest.param("debiased", 32, marks=SLOW_AND_OPTIMISED)],
)
def test_the_published_normal_rows(clamped_normal, method, replications):
    sweep = repro.coverage_sweep(
        clamped_normal,
        normal.TRUTH,
        ["mu", "sigma"],
        method=method,
        replications=replications,
        key=0,
    )
    for study in sweep.studies:
        assert_published_interval(study, normal.PUBLISHED[method, study.parameter])


@pytest.mark.parametrize(
    "method",
    [Bootstrap(), pytest.param(Debiased(), marks=SLOW_AND_OPTIMISED)],
    ids=lambda x: x.name,
)
def test_a_replication_is_the_comparators_single_call(clamped_normal, method):
    study = repro.coverage_study(
        clamped_normal, normal.TRUTH, "sigma", method=method, replications=3, key=0
    )
    key = jax.random.fold_in(jax.random.key(0), 2)
    single_call = method.confidence_interval(clamped_normal, study.releases[2], "sigma", key=key)
    assert (single_call.low, single_call.high) == (study.low[2], study.high[2])
    assert not single_call.guaranteed
    assert "no finite-sample guarantee" in str(single_call)


def test_percentile_and_basic_intervals_and_tests_match_the_closed_form():
    # The estimator is biased by 1, so its replicates are N(5, 1) and their reflections N(3, 1).
    count = 20_000
    quantile_error = math.sqrt(0.025 * 0.975 / count) / stats.norm.pdf(1.96)
    for interval, centre in ("percentile", 5), ("basic", 3):
        method = Bootstrap(interval=interval, n_seeds=count, estimator=lambda s: {"mu": s[0] + 1})
        result = method.confidence_interval(create_mean_model(), 3.0, "mu", key=0)
        expected = stats.norm.interval(0.95, centre)
        assert (result.low, result.high) == pytest.approx(expected, abs=4 * quantile_error)
        tail = special.ndtr(-1)
        for null, sides in (centre - 1, 2), ((centre + 1, math.inf), 1):
            pvalue = method.hypothesis_test(create_mean_model(), 3.0, {"mu": null}, key=0).pvalue
            assert pvalue / sides == pytest.approx(tail, abs=4 * math.sqrt(tail / count))


def test_a_negative_noisy_variance_gives_a_finite_bootstrap_interval(clamped_normal):
    result = Bootstrap().confidence_interval(clamped_normal, (1, -0.05), "mu", key=0)
    # With sigma = 0, only the noise of scale 0.03 is left. A quantile of 200 is good to 0.19 sd.
    assert (result.low, result.high) == pytest.approx((1 - 0.0588, 1 + 0.0588), abs=4 * 0.19 * 0.03)


def test_plug_in_estimates_and_the_f_statistic_match_scipy():
    generator, noise = np.random.default_rng(0), repro.noise.GDP(1)
    x = generator.normal(0.5, 1, 50)
    y = 0.3 * x + generator.normal(-0.5, 0.5, 50)
    fit, z = stats.linregress(x, y), stats.beta(2, 5)
    sigma = np.std(y - fit.slope * x, ddof=2)
    with jax.enable_x64(True):
        moments = jnp.array([x, y, x * x, y * y, x * y]).mean(axis=1)
        assert 48 * float(compute_slope_statistic(moments)) == pytest.approx(
            (fit.slope / fit.stderr) ** 2
        )
        for model, release, expected in [
            (
                linear.create_model(50),
                moments,
                [fit.slope, fit.intercept, x.mean(), x.std(ddof=1), sigma],
            ),
            (repro.models.LogisticRegression(50, 1), [1, 3, z.mean(), z.moment(2)], [3, 1, 2, 5]),
            (repro.models.Proportion(50, noise), [10.0], [0.2]),
        ]:
            np.testing.assert_allclose(get_plug_in_estimator(model)(jnp.asarray(release)), expected)


@pytest.mark.slow
@pytest.mark.optimised
def test_the_published_alabi_vadhan_rates():
    # Clamping at 1 inflates the size already at an n that is quick to simulate.
    for clamp, slope in (1, 0.0), (2, 0.2):
        model, truth = linear.create_model(300, clamp), {"slope": slope} | linear.NUISANCE
        study = repro.power_study(
            model, truth, linear.NULL, method="bootstrap", replications=400, key=0
        )
        (published,) = linear.PUBLISHED["bootstrap", clamp, slope, 300]
        assert_published_rate(study.rejection_rate, published, 400)
    impossible = Bootstrap().hypothesis_test(model, (1, 0, 0.5, 1, 0.9), linear.NULL, key=0)
    assert impossible.pvalue == 1


@pytest.mark.parametrize("release", [(1.1, 0.6), (1.0, -0.2)], ids=["inside", "on a bound"])
def test_the_indirect_estimate_minimises_the_mahalanobis_distance(release, monkeypatch):
    samples = np.random.default_rng(0).normal(size=(50, 22))
    monkeypatch.setattr(Simulator, "draw_seeds", lambda *_: jnp.asarray(samples))

    def generate(theta, u, xp=jnp):
        x = xp.clip(theta[0] + theta[1] * u[2:], 0, 3)
        return xp.stack([x.mean(), x.var()]) + 0.05 * u[:2]

    def compute_distance(theta):
        simulated = np.array([generate(theta, u, np) for u in samples])
        residual = release - simulated.mean(axis=0)
        return residual @ np.linalg.solve(np.cov(simulated.T), residual)

    @jax.jit
    def fit_indirectly(simulator, task, release, key):
        start = jnp.array([0.8, 0.5])
        bootstrap = _IndirectBootstrap(simulator, task, None, n_seeds=2, n_matched=50, work=1)
        theta, _, has_converged = bootstrap.estimate(release, key, start, 0.01 * start)
        return theta, has_converged

    space = {"mu": (-9, 9), "sigma": (0.3, 9)}
    model = repro.Model(generate, lambda key: jax.random.normal(key, (22,)), space)
    with jax.enable_x64(True):
        task = _create_fit_task(InferenceConfig.from_arguments(model).create_task(model._space))
        arguments = model._trace().simulator, task, np.array(release), jax.random.key(0)
        theta, has_converged = jax.device_get(fit_indirectly(*arguments))
    best = optimize.minimize(
        compute_distance, [0.8, 0.5], bounds=space.values(), method="Nelder-Mead"
    )
    assert has_converged
    assert compute_distance(theta) <= 1.01 * best.fun + 1e-3


def simulate_erm_release(generator, n, epsilon):
    def sample_spherical(size, scale):
        direction = generator.normal(size=size)
        return direction / np.linalg.norm(direction) * generator.gamma(size, scale)

    def add_matrix_noise(matrix, sensitivity):
        noisy = matrix + sample_spherical(4, sensitivity / (epsilon / 4)).reshape(2, 2)
        values, vectors = np.linalg.eigh((noisy + noisy.T) / 2)
        return (vectors @ np.diag(np.maximum(values, 2 * c)) @ vectors.T)[np.triu_indices(2)]

    x = 2 * generator.beta(0.5, 0.5, n) - 1
    y = np.where(generator.random(n) < special.expit(0.5 + 2 * x), 1, -1)
    f = np.column_stack([x, np.ones(n)]) / math.sqrt(2)
    c, v = (
        1 / (8 * n * math.expm1(0.15 * epsilon / 2)),
        sample_spherical(2, 2 / (0.85 * epsilon / 2)),
    )
    w = optimize.root(
        lambda w: -(y * special.expit(-y * (f @ w))) @ f / n + 2 * c * w + v / n, np.zeros(2)
    ).x
    p, error_rates = special.expit(f @ w), special.expit(-y * (f @ w))
    hessian = (f.T * p * (1 - p)) @ f / n + 2 * c * np.eye(2)
    covariance = (f.T * error_rates**2) @ f / n - 4 * c**2 * np.outer(w, w)
    sensitivity = 2 * special.expit(np.linalg.norm(w)) ** 2 / n
    return [*w, *add_matrix_noise(hessian, 1 / (2 * n)), *add_matrix_noise(covariance, sensitivity)]


@pytest.mark.slow
@pytest.mark.optimised
def test_dp_ci_erm_has_its_published_coverage_and_the_distribution_of_a_numpy_release():
    model, method = repro.models.LogisticRegression(500, 1), DPCIERM(bounds=logistic.AUTHORS_BOUNDS)
    study = repro.coverage_study(
        model, logistic.TRUTH, "slope", method=method, replications=500, key=0
    )
    assert_published_interval(study, logistic.PUBLISHED["dp-ci-erm", 1, 500])
    generator = np.random.default_rng(0)
    expected = [simulate_erm_release(generator, 500, 1) for _ in range(2000)]
    # Rounding merges the two copies of the atom at the eigenvalues' floor.
    pvalues = stats.ks_2samp(study.releases.round(10), np.round(expected, 10)).pvalue
    assert pvalues.min() > FALSE_POSITIVE_RATE

    key = jax.random.fold_in(jax.random.key(0), 0)
    assert (
        method.confidence_interval(model, study.releases[0], "slope", key=key).low == study.low[0]
    )
    assert "hessian_slope" in repr(method.release_model(model))
    with pytest.raises(ValueError, match="slope and intercept, not a"):
        method.confidence_interval(model, study.releases[0], "a")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Bootstrap(interval="bca"), "percentile or basic"),
        (Bootstrap(n_seeds=0), "n_seeds"),
        (Bootstrap(estimator=lambda release: release[0]), "each of mu, sigma"),
        (Bootstrap(estimator=np.sqrt), r"jax\.numpy"),
        (Debiased(n_matched=3), "at least 4"),
        (Debiased(bounds={"nu": (0, 1)}), "match no name.*'mu', 'sigma'"),
    ],
)
def test_bad_settings_name_the_cause(clamped_normal, method, message):
    with pytest.raises((TypeError, ValueError), match=message):
        method.confidence_interval(clamped_normal, (1, 0.75), "mu")


def test_an_undefined_estimate_is_an_error_and_never_an_interval():
    with pytest.raises(repro.SearchError, match="no usable number"):
        Bootstrap(estimator=jnp.sqrt).confidence_interval(create_mean_model(), 1.0, "mu", key=0)
