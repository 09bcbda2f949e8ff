"""A study on workers equals the local one, or raises an error that says why it cannot."""

import contextlib
import os
import signal
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from distributed import Client, LocalCluster

import jaxrepro as repro
from jaxrepro._studies import schedule
from tests.support import study_examples
from tests.support.study_examples import (
    BOOTSTRAP,
    TRUTH,
    assert_studies_equal,
    compute_z_interval,
    create_mean_model,
    run_mean_study,
)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # The scheduler serves HTTP even with no dashboard, by default on a fixed port.
    options["scheduler_kwargs"] = {
        "dashboard": False,
        "dashboard_address": "127.0.0.1:0",
        "allowed_failures": 1,
    }
    options["local_directory"] = tmp_path_factory.mktemp("cluster")
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster,
        Client(cluster) as client,
    ):
        yield client


def create_fatal_method(should_kill):
    """`compute_z_interval`, which kills its worker on a large release if `should_kill()`."""
    client_process = os.getpid()

    def compute_interval(model, observed, *arguments, **options):
        if observed[0] > 2 and os.getpid() != client_process and should_kill():
            os.kill(os.getpid(), signal.SIGKILL)
        return compute_z_interval(model, observed, *arguments, **options)

    return compute_interval


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker(client, tmp_path, clamped_normal):
    with jax.enable_x64(True):
        offset = jnp.asarray(1e9 + 0.1)  # float32 would lose the noise beside this
    model = repro.Model(
        lambda theta, u: theta[0] + u + offset - 1e9, jax.random.normal, {"mu": (-9, 9)}
    )
    marker = tmp_path / "killed"
    fatal_once = create_fatal_method(lambda: not marker.exists() and not marker.touch())

    def run_studies(**options):
        options |= {"replications": 48, "key": 7}
        methods = {"fatal": fatal_once, "bootstrap": BOOTSTRAP}
        out = tmp_path / "study" if "client" in options else None
        truth = {"mu": 1, "sigma": 1}
        return [
            *repro.coverage_sweep(model, TRUTH, "mu", method=methods, out=out, **options).studies,
            repro.power_study(create_mean_model(), TRUTH, TRUTH, n_seeds=19, **options),
            repro.coverage_study(clamped_normal, truth, "mu", method=compute_z_interval, **options),
        ]

    expected, studies = run_studies(), run_studies(client=client)
    assert marker.exists()
    for study, local in zip(studies, expected, strict=True):
        assert_studies_equal(study, local)
    assert_studies_equal(repro.load_study(tmp_path / "study").studies[0], expected[0])


@pytest.mark.slow
def test_workers_and_threads_use_the_callers_random_stream(client, clamped_normal):
    options = {"model": clamped_normal, "truth": {"mu": 1, "sigma": 1}, "method": "bootstrap"}
    with jax.threefry_partitionable(False):
        local, remote = run_mean_study(**options), run_mean_study(client=client, **options)
        release = clamped_normal.simulate([1, 1], key=jax.random.fold_in(jax.random.key(7), 59))
    assert_studies_equal(remote, local)
    np.testing.assert_allclose(local.releases[59], release)
    assert not np.allclose(run_mean_study(**options).releases[59], release)


@pytest.mark.slow
@pytest.mark.parametrize("role", ["model", "assumed model", "method"])
def test_a_worker_with_another_global_is_refused(role, client, monkeypatch):
    model = repro.Model(study_examples.add_module_offset, jax.random.normal, {"mu": (-9, 9)})
    options = {
        "model": {"model": model},
        "assumed model": {"model": model, "data_model": create_mean_model()},
        "method": {"method": study_examples.compute_offset_interval},
    }[role]
    monkeypatch.setattr(study_examples, "OFFSET", 1.0)
    with pytest.raises(repro.WorkerError, match="another model or method"):
        run_mean_study(client=client, **options)


def test_an_executor_does_not_reuse_an_earlier_studys_model(monkeypatch):
    model = repro.Model(study_examples.add_module_offset, jax.random.normal, {"mu": (-9, 9)})
    with ThreadPoolExecutor(1) as executor:
        for offset in (0.0, 1.0):
            monkeypatch.setattr(study_examples, "OFFSET", offset)
            expected = run_mean_study(model=model)
            assert_studies_equal(run_mean_study(model=model, client=executor), expected)


@pytest.mark.slow
def test_repeatedly_lost_workers_say_how_to_resume(client, tmp_path):
    method = create_fatal_method(lambda: True)
    with pytest.raises(repro.WorkerError, match=r"KilledWorker.* of 60 .* saved in .* to resume"):
        run_mean_study(method=method, client=client, out=tmp_path)
    assert_studies_equal(run_mean_study(method=method, out=tmp_path), run_mean_study(method=method))


@pytest.mark.slow
def test_a_restart_says_that_nothing_is_saved(client, tmp_path):
    def restart_once_running():
        deadline = time.monotonic() + 60
        while not (tmp_path / "running").exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        # Dask raises this if its connection to the nanny drops, but it still removes the worker.
        with contextlib.suppress(TimeoutError):
            client.restart(wait_for_workers=False)

    client_process = os.getpid()

    def block_worker(*arguments, **options):
        if os.getpid() != client_process:
            (tmp_path / "running").touch()
            time.sleep(60)
        return 0, 1

    thread = threading.Thread(target=restart_once_running)
    thread.start()
    with pytest.raises(repro.WorkerError, match=r"restarted.*Nothing is saved: pass out="):
        run_mean_study(method=block_worker, client=client)
    thread.join()


@pytest.mark.parametrize(
    "executor_type", [ThreadPoolExecutor, pytest.param(ProcessPoolExecutor, marks=pytest.mark.slow)]
)
def test_any_executor_gives_the_local_study_and_its_exceptions(executor_type):
    failing_release = run_mean_study().releases[40]

    def fail_on_one_release(model, observed, *_, **__):
        return {}["from the method"] if observed == failing_release else (0, 1)

    with executor_type(1) as executor:
        assert_studies_equal(run_mean_study(client=executor), run_mean_study())
        with pytest.raises(KeyError, match="from the method"):
            run_mean_study(client=executor, method=fail_on_one_release)


def test_a_worker_with_another_version_is_refused(monkeypatch):
    software = schedule.describe_software()
    versions = iter([software | {"jax": "0.1"}])
    monkeypatch.setattr(schedule, "describe_software", lambda: next(versions, software))
    with ThreadPoolExecutor(1) as executor, pytest.raises(repro.WorkerError, match=r"has 0\.1\."):
        run_mean_study(client=executor)
