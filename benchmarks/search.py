"""The whole search suite: completeness against the oracle, and the default depth's widths."""

from collections.abc import Iterator

import numpy as np

import jaxrepro as repro
from tests.support.known_ridges import RidgeProblem
from tests.support.periodic import create_periodic_model, find_accepted_points
from tests.support.search_suite.cases import CASES, Case
from tests.support.search_suite.check import N_SEEDS, compare_with_oracle, store_oracle_points

from . import models_cases
from .measure import Row


def select_cases(names: list[str]) -> dict[str, Case]:
    """The difficult models and the built-in ones, or just those named."""
    cases = {name: build() for name, build in CASES.items() if name in names or not names}
    for name, build in models_cases.CASES.items():
        if name in names or not names:
            cases[name] = Case(*build(), releases=10)
    return cases


def measure_completeness(quick: bool, *names: str) -> Iterator[Row]:
    excess, shortfall = [], []
    for name, case in select_cases(list(names)).items():
        result = compare_with_oracle(name, case, 5 if quick else None)
        excess.extend(result.excess)
        shortfall.extend(result.shortfall)
        yield Row(f"{name}: worst miss", 100 * result.excess.max(), "% of width")
        if misses := np.sum(result.excess > 0.01):
            yield Row(f"{name}: misses over 1%", misses, f"of {len(result.excess)}")
        if result.stale_count:
            yield Row(f"{name}: stale points", result.stale_count, "ends")
    for limit in (0.01, 0.05):
        misses = np.sum(np.greater(excess, limit))
        yield Row(f"intervals that miss by over {limit:.0%}", misses, f"of {len(excess)}")
    short_count = np.sum(np.greater(shortfall, 2))
    yield Row("small p-values over 2/(R+1) short", short_count, f"of {len(shortfall)}")


def measure_periodic_completeness(quick: bool) -> Iterator[Row]:
    generator, excess, is_covered = np.random.default_rng(1), [], []
    for key in range(20 if quick else 300):
        settings = 10 ** generator.uniform((-0.5, -1.7), (0.7, -0.5))
        truth = generator.choice([-1, 1]) * 10 ** generator.uniform(0, 3.3)
        model, options = create_periodic_model(*settings), {"n_seeds": N_SEEDS, "key": key}
        observed = model.simulate([truth], key=key)
        interval = repro.confidence_interval(model, observed, "t", **options)
        is_covered.append(interval.low <= truth <= interval.high)
        if len(accepted := find_accepted_points(*settings, observed, **options)):
            outside = max(interval.low - accepted.min(), accepted.max() - interval.high)
            excess.append(np.inf if interval.is_empty else outside / interval.width)
    yield Row("coverage", np.mean(is_covered), f"of {len(is_covered)}")
    yield Row(
        "intervals that miss by over 1%", np.sum(np.greater(excess, 0.01)), f"of {len(excess)}"
    )
    yield Row("worst miss", 100 * max(excess), "% of width")


def compare_depths(quick: bool, *names: str) -> Iterator[Row]:
    for name, case in select_cases(list(names)).items():
        count = 10 if quick else 3 * case.releases
        options = {"replications": count, "n_seeds": N_SEEDS, "key": 0, "progress": False}
        targeted, mahalanobis = (
            repro.coverage_study(case.model, case.truth, case.parameter, depth=depth, **options)
            for depth in ("targeted", "mahalanobis")
        )
        for statistic, unit in [("median_width", ""), ("n_unbounded", f"of {count}")]:
            values = getattr(targeted, statistic), unit, getattr(mahalanobis, statistic)
            yield Row(f"{name}: {statistic}", *values, "Mahalanobis")


def recompute_oracle_points(quick: bool, *names: str) -> list[Row]:
    """Rerun the oracle. Needed when the depth, a model or JAX's random streams change."""
    for name, case in select_cases(list(names)).items():
        store_oracle_points(name, case)
    return []


def measure_ridge_completeness(quick: bool) -> Iterator[Row]:
    cases = [("plateaus", 4, 7.5, 20), ("periodic", 5, 40.0, 20), ("periodic", 8, -300.0, 10)]
    cases += [("linear", 14, 0.5, 10), ("linear", 28, 0.5, 5), ("linear", 55, 0.5, 3)]
    for signal, size, target, count in cases[:2] if quick else cases:
        problem, label = RidgeProblem(signal, size), f"{signal}, {size} parameters"
        results = [problem.compare_with_ridge(target, key, 999) for key in range(count)]
        misses = sum(excess > 0.01 for _, excess in results)
        yield Row(f"{label}: misses over 1%", misses, f"of {count}")
        yield Row(f"{label}: candidates", np.median([x.evaluations for x, _ in results]), "")
