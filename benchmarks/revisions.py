"""The search's speed beside that of another checkout, each case in a process of its own.

Run as a script, this file times one case with whichever `jaxrepro` is in the working directory.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_OPTIONS = {"n_seeds": 200}
_CASES = (
    *("normal interval", "normal test", "normal coverage study", "normal power study"),
    *("linear test", "logistic study", "500 proportions"),
)


def compare_revisions(quick: bool, checkout: str = ".", *names: str) -> Iterator:
    """`--cases` gives the other checkout's directory, and then perhaps some cases."""
    from .measure import Row

    for name in names or _CASES[: 2 if quick else None]:
        (cold, warm), (other_cold, other_warm) = (
            json.loads(subprocess.check_output([sys.executable, "-P", __file__, name], cwd=path))
            for path in (Path(__file__).parents[1], checkout)
        )
        yield Row(f"{name}: first call", cold, "s", other_cold, checkout)
        yield Row(f"{name}: each release", 1e3 * warm, "ms", 1e3 * other_warm, checkout)


def _create_case(name: str) -> tuple[Callable[[int], object], int]:
    """A function that processes a number of releases, and the number to time."""
    import numpy as np

    import jaxrepro as repro
    from jaxrepro import models, noise

    normal = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
    linear = models.LinearRegression(1000, 2, noise.GDP(1))
    linear_truth = {"slope": 0.1, "intercept": -0.5, "x_mean": 0.5, "x_sd": 1, "sigma": 0.5}

    def repeat_call(
        function: Callable, model: repro.Model, truth: object, request: object
    ) -> Callable[[int], object]:
        return lambda count: [
            function(model, model.simulate(truth, key=key), request, key=key, **_OPTIONS)
            for key in range(count)
        ]

    def run_study(function: Callable, *arguments: object) -> Callable[[int], object]:
        return lambda count: function(*arguments, replications=count, key=0, **_OPTIONS)

    def run_proportions(count: int) -> object:
        sizes = np.random.default_rng(0).integers(50, 5000, count)
        by_size = [models.Proportion(int(n), noise.Laplace(scale=1)) for n in sizes]
        options = {"n_seeds": 999, "key": 0}
        if hasattr(repro, "confidence_intervals"):
            return repro.confidence_intervals(by_size, 0.3 * sizes, "p", **options)
        rows = zip(by_size, 0.3 * sizes, strict=True)
        return [repro.confidence_interval(*row, "p", **options) for row in rows]

    logistic = models.LogisticRegression(500, 1), [2, 0.5, 0.5, 0.5], "slope"
    cases = [
        (repeat_call(repro.confidence_interval, normal, [1, 1], "mu"), 200),
        (repeat_call(repro.hypothesis_test, normal, [1, 1], {"mu": 0.75}), 200),
        (run_study(repro.coverage_study, normal, [1, 1], "mu"), 1000),
        (run_study(repro.power_study, normal, [1, 1], {"mu": 0.75}), 1000),
        (repeat_call(repro.hypothesis_test, linear, linear_truth, {"slope": 0}), 40),
        (run_study(repro.coverage_study, *logistic), 6),
        (run_proportions, 500),
    ]
    return cases[_CASES.index(name)]


if __name__ == "__main__":
    sys.path.insert(0, ".")
    start = time.perf_counter()
    run, release_count = _create_case(sys.argv[1])
    run(1)
    middle = time.perf_counter()
    run(release_count)
    print(json.dumps([middle - start, (time.perf_counter() - middle) / release_count]))
