"""Studies of repro samples are the single calls, however they are batched."""

import json

import jax
import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro._core.status import Status
from jaxrepro._methods import repro as methods
from tests.support.study_examples import BOOTSTRAP, assert_rate, create_mean_model, run_mean_study

TRUTH = {"mu": 1, "sigma": 1}
OPTIONS = {"n_seeds": 200, "key": 3}
# Other batchings round differently, which can send the search along another path.
SEARCH_TOLERANCE = 0.03


def get_replication_key(index):
    return jax.random.fold_in(jax.random.key(OPTIONS["key"]), index)


def assert_same_intervals(low, high, expected):
    errors = np.abs([low - expected.low, high - expected.high]) / expected.widths
    assert np.all(expected.widths > 0) and errors.max() <= SEARCH_TOLERANCE


@pytest.fixture(scope="module")
def study(clamped_normal):
    return repro.coverage_study(clamped_normal, TRUTH, "mu", replications=40, **OPTIONS)


def test_each_interval_is_the_single_call(clamped_normal, study):
    assert study.guaranteed
    for index in (0, 17, 39):
        key = get_replication_key(index)
        release = clamped_normal.simulate(TRUTH, key=key)
        np.testing.assert_allclose(study.releases[index], release, rtol=1e-13)
        single_call = repro.confidence_interval(
            clamped_normal, study.releases[index], "mu", n_seeds=200, key=key
        )
        assert (study.low[index], study.high[index]) == (single_call.low, single_call.high)


@pytest.mark.parametrize("null", [{"mu": 0.8}, {"mu": 0.8, "sigma": 1}])
def test_each_pvalue_is_the_single_call(clamped_normal, null):
    power = repro.power_study(clamped_normal, TRUTH, null, replications=18, **OPTIONS)
    for index in (0, 17):
        key, release = get_replication_key(index), power.releases[index]
        single_call = repro.hypothesis_test(clamped_normal, release, null, n_seeds=200, key=key)
        assert power.pvalues[index] == single_call.pvalue


def test_a_point_null_has_exactly_its_size():
    # 1 - 0.9 is just below the attainable p-value 2 / 20, which must still reject.
    power = repro.power_study(
        create_mean_model(),
        {"mu": 0},
        {"mu": 0},
        alpha=1 - 0.9,
        n_seeds=19,
        replications=4000,
        key=0,
    )
    assert_rate(power.rejection_rate, 0.1, 4000)


def test_an_unconverged_search_is_a_failure(clamped_normal, study, monkeypatch):
    search_releases = methods.search_releases

    def fail_large_means(procedure, task, releases, *arguments):
        result = search_releases(procedure, task, releases, *arguments)
        return result._replace(
            status=np.where(releases[:, 0] < 1.1, Status.OK, Status.NOT_CONVERGED)
        )

    monkeypatch.setattr(methods, "search_releases", fail_large_means)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        partial_study = repro.coverage_study(
            clamped_normal, TRUTH, "mu", replications=40, **OPTIONS
        )
    failed = study.releases[:, 0] >= 1.1
    np.testing.assert_equal(partial_study.failed, failed)
    np.testing.assert_equal(partial_study.low, np.where(failed, np.nan, study.low))
    assert (partial_study.coverage, partial_study.n_empty) == (np.mean(study.covered & ~failed), 0)


@pytest.mark.slow
def test_several_devices_and_the_vectorized_form_agree_with_one_device(start_python, study):
    # The search runs as on accelerators: vectorised on each device.
    script = """
        import json
        import jax
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        import jaxrepro as repro
        from jaxrepro._execution import lanes
        from jaxrepro.models import _model
        from tests.support.study_examples import BOOTSTRAP, run_mean_study

        devices, device_get = [], jax.device_get

        def record_devices(tree):
            arrays = [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]
            devices.extend(array.device.id for array in arrays)
            return device_get(tree)

        jax.device_get = record_devices
        sequential = run_mean_study(method=BOOTSTRAP).low
        lanes.choose_lane_count = _model.choose_lane_count = lambda elements: 20
        model = repro.models.ClampedNormal(100, (0, 3), repro.noise.Gaussian(scale=(0.03, 0.09)))
        truth = {"mu": 1, "sigma": 1}
        study = repro.coverage_study(model, truth, "mu", replications=40, n_seeds=200, key=3)
        vectorized = run_mean_study(method=BOOTSTRAP).low
        outputs = study.low, study.high, devices, sequential, vectorized
        print(json.dumps([list(output) for output in outputs]))
    """
    output, errors = start_python(script).communicate()
    assert output, errors
    low, high, devices, *bootstraps = map(np.array, json.loads(output))
    assert_same_intervals(low, high, study)
    assert set(devices) == {0, 1}
    np.testing.assert_allclose(bootstraps, [run_mean_study(method=BOOTSTRAP).low] * 2, atol=1e-12)
