"""The search by gradients against the one without, and planning against an exhaustive grid."""

import itertools
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro._inference.optimizers import get_adam
from tests.support.search_suite.cases import create_network_case

from .measure import Row, run_timed

N_SEEDS = 200


def compare_searches(quick: bool, *sizes: str) -> Iterator[Row]:
    """Each measurement with gradients, beside the same without. Tests are at an interval's end."""
    for size in map(int, sizes or ((2, 16) if quick else (2, 6, 10, 16, 32, 50))):
        case, edges, measurements = create_network_case(size), {}, []
        keys = range(2 if quick or size > 16 else 6)
        for optimizer, key in itertools.product((get_adam(0.2), None), keys):
            given = case.model, case.model.simulate(case.truth, key=key)
            options = {"n_seeds": N_SEEDS, "key": key, "optimizer": optimizer}
            test = partial(repro.hypothesis_test, *given, **options)
            if key == 0:
                test({"w0": (-1e3, 1e3)})  # to compile
            interval_seconds, interval = run_timed(
                partial(repro.confidence_interval, *given, "w0", **options)
            )
            test_seconds, result = run_timed(
                partial(test, {"w0": edges.setdefault(key, interval.high)})
            )
            measurements.append(
                (interval_seconds, interval.width, test_seconds, (N_SEEDS + 1) * result.pvalue)
            )
        names = ("interval", "s"), ("width", ""), ("test", "s"), ("(R + 1) p", "")
        means = np.reshape(measurements, (2, len(keys), -1)).mean(axis=1).T
        for (name, unit), (with_gradients, without_gradients) in zip(names, means, strict=True):
            yield Row(
                f"{size} parameters: {name}",
                with_gradients,
                unit,
                without_gradients,
                "no gradients",
            )


def measure_size(quick: bool) -> Iterator[Row]:
    case, replications = create_network_case(32), 16 if quick else 200
    options = {"replications": replications, "n_seeds": N_SEEDS, "key": 0, "progress": False}
    study = repro.power_study(case.model, case.truth, {"w0": case.truth["w0"]}, **options)
    yield Row("size with 31 nuisance parameters", study.rejection_rate, f"of {replications}")


def _create_normal_model(lower: float, upper: float, share: float) -> repro.Model:
    return models.ClampedNormal(100, (lower, upper), noise.GDP(2**0.5, weights=(share, 1 - share)))


# The design, the truth, and each setting's start and grid. The grid's ends are its range.
_PLANS: dict[str, tuple[Any, dict[str, float], dict[str, tuple[float, Any]]]] = {
    "exponential": (
        lambda upper: models.ClampedExponential(100, (0, upper), noise.PureDP(1)),
        {"mean": 10},
        {"upper": (100, np.arange(10, 101, 5))},
    ),
    "poisson": (
        lambda upper: models.ClampedPoisson(100, (0, upper), noise.GDP(1)),
        {"mean": 10},
        {"upper": (30, np.arange(10, 31))},
    ),
    "normal": (
        _create_normal_model,
        {"mu": 1, "sigma": 1},
        {
            "lower": (0, np.linspace(-1.5, 0.5, 5)),
            "upper": (3, np.linspace(1.5, 3.5, 5)),
            "share": (0.5, np.linspace(0.1, 0.9, 5)),
        },
    ),
}


def compare_plans(quick: bool, *names: str) -> Iterator[Row]:
    """The grid's time is scaled to 1,000 replications a cell, the size of a plan's studies."""
    for name in names or _PLANS:
        design, truth, axes = _PLANS[name]
        parameter, replications = next(iter(truth)), 16 if quick else 200
        options = {"n_seeds": N_SEEDS, "progress": False}
        start = {setting: initial for setting, (initial, _) in axes.items()}
        grid = {setting: values for setting, (_, values) in axes.items()}
        ranges = {setting: (values[0], values[-1]) for setting, values in grid.items()}
        plan = partial(
            repro.plan_design, design, truth, parameter, start=start, ranges=ranges, **options
        )
        sweep = partial(repro.coverage_sweep, design, truth, parameter, **options)

        times, plans = zip(
            *(run_timed(partial(plan, key=k, replications=2)) for k in range(4)), strict=True
        )
        descent = statistics.median(times[1:])
        exhaustive, table = run_timed(
            partial(sweep, settings=grid, replications=replications, key=0)
        )
        exhaustive, cells = exhaustive * 1000 / replications, table.studies
        best = min(cells, key=lambda study: study.mean_width).settings
        designs = [best, start, *(each.settings for each in plans)]
        fresh = sweep(settings=designs, replications=5 * replications, key=1).studies
        best_width, initial, *chosen = (study.mean_width for study in fresh)
        yield Row(f"{name}: descent", descent, "s", exhaustive, f"grid of {len(cells)}")
        yield Row(f"{name}: widest of 4 plans", max(chosen), "", best_width, "grid's best")
        yield Row(f"{name}: widest of 4 plans", max(chosen), "", initial, "start")
        for setting, value in plans[0].settings.items():
            yield Row(f"{name}: {setting}", value, "", best[setting], "grid's best")
