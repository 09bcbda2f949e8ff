"""The search against the oracle's stored points.

The current kernel ranks each stored point again, and points between the two ends. So stale points
can weaken the check, which `Comparison.stale_count` shows, but cannot cause a false failure.
"""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import numpy as np

import jaxrepro as repro
from jaxrepro._inference.config import InferenceConfig
from tests.support.search_suite.cases import Case
from tests.support.search_suite.oracle import Oracle

N_SEEDS = 200
_STORE = Path(__file__).with_name("answers")


def store_oracle_points(name: str, case: Case) -> None:
    """Run the oracle on each of a case's releases, and save the points that it finds."""
    lines = []
    with jax.enable_x64(True):
        for key in range(case.releases):
            observed = case.model.simulate(case.truth, key=key)
            interval_oracle, test_oracle = _create_oracles(case, observed, key)
            points = test_oracle.find_maximum(), *interval_oracle.find_endpoints()
            lines.append(json.dumps([point.tolist() for point in points]) + "\n")
    _STORE.mkdir(exist_ok=True)
    (_STORE / f"{name}.jsonl").write_text("".join(lines))


@dataclass(frozen=True)
class Comparison:
    """The errors of the search over a case's releases."""

    excess: np.ndarray  # for each release, the furthest accepted point outside, in widths
    shortfall: np.ndarray  # for each p-value below 0.2, the oracle's rank less the search's
    stale_count: int  # stored endpoints that are no longer accepted


def compare_with_oracle(name: str, case: Case, release_count: int | None = None) -> Comparison:
    """Compare the public functions, at their default effort, with the stored points."""
    model, column = case.model, list(case.model.parameters).index(case.parameter)
    lines = (_STORE / f"{name}.jsonl").read_text().splitlines()[:release_count]
    excess, shortfall, stale_count = [], [], 0
    for key, line in enumerate(lines):
        maximum, *endpoints = np.array(json.loads(line))
        observed, options = model.simulate(case.truth, key=key), {"n_seeds": N_SEEDS, "key": key}
        interval = repro.confidence_interval(model, observed, case.parameter, **options)
        test = repro.hypothesis_test(model, observed, case.null, **options)
        with jax.enable_x64(True):
            interval_oracle, test_oracle = _create_oracles(case, observed, key)
            min_rank = interval_oracle.task.min_rank
            accepted = [
                x for x in endpoints if _compute_nearby_rank(interval_oracle, x) >= min_rank
            ]
            rank = _compute_nearby_rank(test_oracle, maximum)
            stale_count += len(endpoints) - len(accepted)
            if len(endpoints) == 2:
                fractions = np.geomspace(1e-5, 0.3, 128)[:, None]
                chord = np.vstack(
                    [x + fractions * (y - x) for x, y in (endpoints, endpoints[::-1])]
                )
                chord, ranks = interval_oracle.compute_ranks(chord)
                accepted += list(chord[ranks >= min_rank])
        excess.append(max((compute_excess(interval, x[column]) for x in accepted), default=0.0))
        assert 0 < test.pvalue <= 1, f"{name}, key {key}: the p-value is {test.pvalue}"
        if test.pvalue < 0.2:
            shortfall.append(round(1 + rank - test.pvalue * (N_SEEDS + 1)))
    return Comparison(np.array(excess), np.array(shortfall), stale_count)


def _create_oracles(case: Case, observed: np.ndarray, key: int) -> tuple[Oracle, Oracle]:
    """The oracles of the case's interval and of its test. Call it in float64 mode."""
    config = InferenceConfig.from_arguments(case.model, n_seeds=N_SEEDS)
    return (
        Oracle(case, *config.prepare_interval(case.parameter, 0.95), observed, key),
        Oracle(case, *config.prepare_test(case.null), observed, key),
    )


def _compute_nearby_rank(oracle: Oracle, theta: np.ndarray) -> float:
    """The highest rank within rounding of `theta`: the oracle gets that close to a boundary."""
    perturbations = 1e-12 * np.random.default_rng(0).normal(size=(64, len(theta)))
    return float(oracle.compute_ranks(np.vstack([theta, theta * (1 + perturbations)]))[1].max())


def compute_excess(interval: repro.ConfidenceInterval, value: float) -> float:
    """How far `value` is outside, in widths. It is infinite if the interval is empty or invalid."""
    low, high = interval.low, interval.high
    if low <= value <= high:
        return 0.0
    if not high - low >= 0:
        return np.inf
    endpoint = low if value < low else high
    # An infinite width would hide any error, so a half-line is scaled by its finite endpoint.
    return abs(value - endpoint) / max(high - low if high - low < np.inf else abs(endpoint), 1e-300)
