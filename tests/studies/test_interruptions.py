"""After any interruption, a rerun gives the result of an uninterrupted run."""

import errno
import os
import signal
import time

import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro._studies.store import StudyStore
from tests.support.study_examples import (
    BOOTSTRAP,
    RandomInterval,
    assert_studies_equal,
    run_mean_study,
)

SCRIPT_HEADER = """
        import resource, sys, time
        import jaxrepro
        from tests.support.study_examples import RandomInterval, run_mean_study
        out = sys.argv[1]
"""
# It waits for a line once it has compiled, and then spends most of its time saving.
SAVING_SCRIPT = f"""{SCRIPT_HEADER}
        jaxrepro._studies.run.SAVE_AFTER_SECONDS = 0
        run_mean_study(1, out=out + "-warm-up")
        print("ready")
        input()
        print(run_mean_study(int(sys.argv[2]), out=out, key=None).key)
"""


def start_together(processes):
    for process in processes:
        assert process.stdout.readline() == "ready\n", process.stderr.read()
    for process in processes:
        process.stdin.write("\n")
        process.stdin.flush()


def count_chunks(out):
    return len(list(out.glob("chunks/*.npz")))


@pytest.mark.slow
def test_sigkill_at_random_moments(start_python, tmp_path):
    out = tmp_path / "study"
    saved_counts = [0]
    # The first process is killed at about the time when it defines the study.
    for new_chunks in (0, *np.random.default_rng(0).integers(5, 50, 2)):
        process = start_python(SAVING_SCRIPT, out, 600)
        start_together([process])
        while not out.exists() or count_chunks(out) < saved_counts[-1] + new_chunks:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.001)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        saved_counts.append(count_chunks(out))
    assert 0 < saved_counts[2] < saved_counts[3] < 600
    resumed = run_mean_study(600, out=out, key=None)
    assert_studies_equal(resumed, run_mean_study(600, key=resumed.key))


def test_work_is_saved_while_the_study_runs(start_python, tmp_path):
    script = f"""{SCRIPT_HEADER}
        def hook(calls):
            if calls == 20:
                time.sleep(jaxrepro._studies.run.SAVE_AFTER_SECONDS)
            if calls == 21:
                print("blocked")
                input()
        run_mean_study(out=out, method=RandomInterval(hook))
    """
    process, method = start_python(script, tmp_path), RandomInterval()
    assert process.stdout.readline() == "blocked\n", process.stderr.read()
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert_studies_equal(repro.load_study(tmp_path, replications=14), run_mean_study(14))
    assert_studies_equal(run_mean_study(out=tmp_path, method=method), run_mean_study())
    assert method.calls < 60


@pytest.mark.slow
def test_two_runs_on_one_directory(start_python, tmp_path):
    out = tmp_path / "study"
    processes = [start_python(SAVING_SCRIPT, out, count) for count in (300, 200)]
    start_together(processes)
    keys, errors = zip(*(process.communicate() for process in processes), strict=True)
    assert keys[0] == keys[1] != "", errors
    assert_studies_equal(repro.load_study(out), run_mean_study(300, key=int(keys[0])))


def test_a_run_adopts_a_definition_that_was_written_concurrently(tmp_path, monkeypatch):
    define = StudyStore.define

    def define_after_another_run(directory, *arguments):
        monkeypatch.undo()
        run_mean_study(5, out=tmp_path, key=11)
        return define(directory, *arguments)

    monkeypatch.setattr(StudyStore, "define", define_after_another_run)
    assert_studies_equal(run_mean_study(out=tmp_path, key=None), run_mean_study(key=11))


@pytest.mark.slow
def test_a_write_that_exceeds_the_file_size_limit(start_python, tmp_path):
    script = f"""{SCRIPT_HEADER}
        jaxrepro._studies.run.SAVE_AFTER_SECONDS = 0
        def hook(calls):
            if calls == 30:
                resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        run_mean_study(out=out, method=RandomInterval(hook))
    """
    _, errors = start_python(script, tmp_path).communicate()
    assert "rerun to resume" in errors
    assert not list(tmp_path.rglob(".partial*"))
    assert_studies_equal(repro.load_study(tmp_path, replications=23), run_mean_study(23))
    assert_studies_equal(run_mean_study(out=tmp_path), run_mean_study())


@pytest.mark.parametrize("max_file_count", [0, 1, 2, 4])
def test_a_full_disk(tmp_path, monkeypatch, save_every_chunk, max_file_count):
    capacity = iter(range(max_file_count))

    def fsync(descriptor):
        if next(capacity, None) is None:
            os.ftruncate(descriptor, 10)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        with pytest.raises(OSError, match="rerun to resume"):
            run_mean_study(out=tmp_path, method=BOOTSTRAP)
    assert_studies_equal(
        run_mean_study(out=tmp_path, method=BOOTSTRAP), run_mean_study(method=BOOTSTRAP)
    )
