"""The statistics of studies and sweeps, against closed forms."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import ndtr

import jaxrepro as repro
from jaxrepro.comparators import Bootstrap
from tests.support.study_examples import (
    BOOTSTRAP,
    TRUTH,
    assert_rate,
    assert_studies_equal,
    compute_z_interval,
    compute_z_pvalue,
    create_mean_model,
    run_mean_study,
)

Z = 1.959963984540054


def test_coverage_and_its_error_follow_from_the_releases():
    study = run_mean_study(1000, method=compute_z_interval)
    coverage = np.mean(np.abs(study.releases[:, 0] - 0.5) <= Z)
    assert study.coverage == coverage
    assert study.coverage_se == pytest.approx(math.sqrt(coverage * (1 - coverage) / 1000))
    assert_rate(coverage, 0.95, 1000)
    assert (study.mean_width, study.median_width) == pytest.approx((2 * Z, 2 * Z))
    assert "no finite-sample guarantee" in str(study)


def test_power_matches_the_z_test():
    sweep = repro.power_sweep(
        create_mean_model(),
        {"mu": [0, 2]},
        {"mu": 0},
        method=compute_z_pvalue,
        replications=600,
        key=1,
    )
    for row in sweep.rows:
        power = ndtr(row["true_mu"] - Z) + ndtr(-row["true_mu"] - Z)
        assert_rate(row["rejection_rate"], power, 600)


def test_a_misspecified_model_loses_the_coverage_that_theory_predicts():
    study = run_mean_study(600, method=BOOTSTRAP, data_model=create_mean_model(scale=2.0))
    assert_rate(study.coverage, 2 * ndtr(Z / 2) - 1, 600)


def test_truth_gives_a_target_that_the_data_model_lacks():
    skewed = repro.Model(lambda theta, u: u / theta[0], jax.random.exponential, {"rate": (0, 9)})
    options = {"method": compute_z_interval, "data_model": skewed}
    study = run_mean_study(600, truth={"rate": 0.5, "mu": 2}, **options)
    assert_rate(study.coverage, math.exp(-(2 - Z) / 2) - math.exp(-(2 + Z) / 2), 600)
    with pytest.raises(ValueError, match="truth must also give the value of mu"):
        run_mean_study(truth={"rate": 0.5}, **options)


def test_empty_unbounded_and_failed_intervals_are_counted():
    outputs = iter([(0, 1), (1, 0), (-math.inf, 0), (math.nan, 1), repro.SearchError(), (2, 4)])

    def return_next_output(*_, **__):
        if isinstance(output := next(outputs), Exception):
            raise output
        return output

    with pytest.warns(RuntimeWarning, match="2 replication"):
        study = run_mean_study(6, method=return_next_output)
    assert (study.n_empty, study.n_unbounded, study.n_failed) == (1, 1, 2)
    assert study.coverage == 1 / 6
    np.testing.assert_equal(study.widths, [1, 0, math.inf, math.nan, math.nan, 2])
    assert (study.mean_width, study.median_width) == (math.inf, 1.5)
    assert "1 failed (the search did not converge)" in str(study)
    assert study.to_pandas()["failed"].tolist() == [False, False, False, True, True, False]


def test_non_finite_releases_and_simulations_are_failures():
    model = repro.Model(
        lambda theta, u: jnp.where(u > 2.5, jnp.nan, theta[0] + u),
        jax.random.normal,
        {"mu": (-9, 9)},
    )
    with pytest.warns(RuntimeWarning, match="failed"):
        study = repro.power_study(model, TRUTH, {"mu": 9}, n_seeds=99, replications=2000, key=0)
    failure_rate = ndtr(-2.5)
    assert_rate(study.failures["the release was not finite"] / 2000, failure_rate, 2000)
    assert_rate(study.n_failed / 2000, 1 - (1 - failure_rate) ** 100, 2000)
    np.testing.assert_equal(np.isnan(study.pvalues), study.failed)
    np.testing.assert_equal(study.rejected, ~study.failed)
    assert "could be 1.000" in str(study)


def test_a_model_that_never_gives_a_release_is_refused():
    model = repro.Model(
        lambda theta, u: jnp.log(theta[0] - 1) + u, jax.random.normal, {"mu": (0, 9)}
    )
    with pytest.raises(repro.SimulationError, match=r"'mu': 0\.5"):
        run_mean_study(model=model)


def test_a_sweep_is_the_table_of_its_single_studies_on_shared_releases():
    sweep = repro.coverage_sweep(
        create_mean_model,
        {"mu": np.array([0.0, 1.0])},
        "mu",
        settings={"scale": [1.0, 2.0]},
        method={"z <b>": compute_z_interval, "bootstrap": BOOTSTRAP},
        replications=40,
        key=7,
    )
    table = sweep.to_pandas()
    assert table[["scale", "true_mu", "method"]].to_numpy().tolist() == [
        [scale, mu, method]
        for scale in (1, 2)
        for mu in (0, 1)
        for method in ("z <b>", "bootstrap")
    ]
    single_study = run_mean_study(
        40, model=create_mean_model(2.0), truth={"mu": 1}, method=BOOTSTRAP
    )
    np.testing.assert_equal(sweep.studies[-1].low, single_study.low)
    np.testing.assert_equal(sweep.studies[-2].releases, single_study.releases)
    groups = sweep.replications_to_pandas().groupby(["scale", "true_mu", "method"], sort=False)
    np.testing.assert_allclose(groups["covered"].mean(), table["coverage"])
    np.testing.assert_allclose(groups["width"].sem(), table["mean_width_se"], atol=1e-12)
    assert "<b>" in str(sweep)
    assert "<b>" not in sweep._repr_html_()


def test_a_tuple_is_one_setting_and_a_list_of_truths_is_not_crossed():
    sweep = repro.coverage_sweep(
        lambda clamp: create_mean_model(clamp[1]),
        [{"mu": 0}, {"mu": [1, 2]}],
        "mu",
        settings={"clamp": (0, 1.0)},
        method=compute_z_interval,
        replications=2,
    )
    assert sweep.to_dict()["clamp"] == ["(0, 1.0)"] * 3
    assert sweep.to_dict()["true_mu"] == [0, 1, 2]


@pytest.mark.parametrize("chunk_size", [1, 7, 100])
def test_chunk_size_changes_nothing(chunk_size):
    expected = run_mean_study(method=BOOTSTRAP)
    assert_studies_equal(run_mean_study(method=BOOTSTRAP, chunk_size=chunk_size), expected)


def test_a_fresh_key_is_recorded_and_reruns():
    study = run_mean_study(5, key=None)
    assert_studies_equal(run_mean_study(5, key=study.key), study)
    assert run_mean_study(5, key=None).key != study.key


def test_progress_shows_the_time_remaining(capsys):
    run_mean_study(5, progress=True)
    assert "0/5 [00:00<" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "jackknife"}, "repro, bootstrap, debiased, dp-ci-erm"),
        ({"method": Bootstrap}, r"write Bootstrap\(\)"),
        ({"method": ["repro", "bootstrap"]}, "sweep"),
        ({"method": "bootstrap"}, "no plug-in estimate"),
        ({"method": "dp-ci-erm"}, "needs a LogisticRegression"),
        ({"method": lambda *_, **__: 3}, r"must return \(low, high\)"),
        ({"method": BOOTSTRAP, "n_seeds": 50}, "n_seeds would have no effect"),
        ({"method": "repro", "n_seeds": 10}, "least that can is 19"),
        ({"confidence_level": 95}, r"0\.95"),
        ({"truth": {"nu": 0}}, "match no name.*Expected 'mu'"),
        ({"replications": 2.5}, "whole number"),
        ({"replications": 1e12}, "limit"),
        ({"chunk_size": 0}, "chunk_size"),
        ({"client": "somewhere"}, r"distributed\.Client"),
        ({"data_model": create_mean_model}, "data_model must be"),
    ],
)
def test_bad_study_arguments_name_the_cause(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run_mean_study(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"scale": []}}, "lists no values"),
        ({"settings": {"alpha": [1]}}, "cannot be called alpha"),
        ({"settings": {"scale": range(10**9)}}, "limit"),
        ({"settings": {"scale": [1]}, "model": create_mean_model()}, "already built"),
        ({"method": [compute_z_pvalue, compute_z_pvalue]}, "distinct labels"),
        ({"method": lambda *_, **__: True}, "must return a p-value"),
        ({"method": "repro", "alpha": 1e-4}, "can never reject"),
        ({"null": {}}, "null must give"),
    ],
)
def test_bad_sweep_arguments_name_the_cause(options, message):
    arguments = {
        "model": create_mean_model,
        "truth": TRUTH,
        "null": {"mu": 0},
        "method": compute_z_pvalue,
    }
    with pytest.raises((TypeError, ValueError), match=message):
        repro.power_sweep(**arguments | options)
