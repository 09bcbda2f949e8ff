"""Studies: how they scale, and the published results of the comparators."""

import json
import sys
import tempfile
from collections.abc import Callable
from unittest import mock

import jaxrepro as repro
from jaxrepro._experiments import linear, logistic, normal
from jaxrepro._studies import run
from jaxrepro._studies.store import StudyStore

from .measure import Row, get_peak_memory_gib, run_in_subprocess, run_timed, time_call

_PUBLISHED = "published"


def _record_times(function: Callable[..., object], times: list[float]) -> Callable[..., object]:
    def call_function(*arguments: object) -> object:
        seconds, result = run_timed(lambda: function(*arguments))
        times.append(seconds)
        return result

    return call_function


def _measure_studies(counts: list[int]) -> list[dict[str, float]]:
    """Saved normal studies of these sizes, in order, after one that compiles everything."""

    def measure_study(count: int) -> dict[str, float]:
        saving: list[float] = []
        with (
            tempfile.TemporaryDirectory() as out,
            mock.patch.object(
                StudyStore, "save_chunks", _record_times(StudyStore.save_chunks, saving)
            ),
            mock.patch.object(run, "open_study", _record_times(run.open_study, saving)),
        ):
            options = {"replications": count, "n_seeds": 200, "key": 0, "out": out}
            total = time_call(lambda: repro.coverage_study(model, normal.TRUTH, "mu", **options))
        return {"seconds": total, "saving": sum(saving), "peak": 1024 * get_peak_memory_gib()}

    model = normal.create_model()
    measure_study(32)
    return [measure_study(count) for count in counts]


def measure_scaling(quick: bool) -> list[Row]:
    """Peak memory and time of a long study against a short one, and the cost of saving."""
    small_count, large_count = 1000, 5000 if quick else 100_000
    short, long = json.loads(run_in_subprocess("-m", __name__, str(small_count), str(large_count)))
    baseline_name = f"{small_count:,} replications"
    return [
        Row(
            f"peak memory, {large_count:,} replications",
            long["peak"],
            "MiB",
            short["peak"],
            baseline_name,
        ),
        Row(
            f"time for each of {large_count:,} replications",
            1000 * long["seconds"] / large_count,
            "ms",
            1000 * short["seconds"] / small_count,
            baseline_name,
        ),
        Row("time spent on checkpoints", 100 * long["saving"] / long["seconds"], "%"),
    ]


def _create_interval_rows(
    name: str, study: repro.CoverageStudy, published: tuple[float, float]
) -> list[Row]:
    coverage, width = published
    return [
        Row(
            f"{name}: coverage (se {study.coverage_se:.3f})",
            study.coverage,
            "",
            coverage,
            _PUBLISHED,
        ),
        Row(
            f"{name}: width (se {study.mean_width_se:.3f})", study.mean_width, "", width, _PUBLISHED
        ),
        *([Row(f"{name}: failed", study.n_failed, "")] if study.n_failed else []),
    ]


def measure_comparators(quick: bool) -> list[Row]:
    """The comparators in the published settings, on 1,000 replications (100 if `quick`)."""
    options = {"replications": 100 if quick else 1000, "key": 0}
    rows = []
    methods = ["bootstrap", "debiased"]
    sweep = repro.coverage_sweep(
        normal.create_model(), normal.TRUTH, ["mu", "sigma"], method=methods, **options
    )
    for study in sweep.studies:
        published = normal.PUBLISHED[study.method, study.parameter]
        rows += _create_interval_rows(f"{study.method}, {study.parameter}", study, published)

    truth = linear.NULL | linear.NUISANCE
    test = repro.power_study(
        linear.create_model(5000), truth, linear.NULL, method="bootstrap", **options
    )
    (size,) = linear.PUBLISHED["bootstrap", 2, 0.0, 5000]
    name = f"bootstrap test, n = 5,000: size (se {test.rejection_se:.3f})"
    rows.append(Row(name, test.rejection_rate, "", size, _PUBLISHED))

    model, method = repro.models.LogisticRegression(500, 1), "dp-ci-erm"
    study = repro.coverage_study(
        model, logistic.TRUTH, "slope", method=method, bounds=logistic.AUTHORS_BOUNDS, **options
    )
    published = logistic.PUBLISHED[method, 1, 500]
    return rows + _create_interval_rows("DP-CI-ERM, n = 500, epsilon = 1", study, published)


if __name__ == "__main__":
    print(json.dumps(_measure_studies([int(count) for count in sys.argv[1:]])))
