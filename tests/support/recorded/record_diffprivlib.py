# /// script
# requires-python = ">=3.12,<3.14"
# dependencies = ["diffprivlib==0.6.6", "scikit-learn<1.8"]
# ///
"""Record diffprivlib's releases and calibrations in diffprivlib.json: `uv run` this file.

diffprivlib needs an older scikit-learn, so it cannot share the tests' environment.
"""

import json
from pathlib import Path

import diffprivlib
import numpy as np
from diffprivlib import tools
from diffprivlib.mechanisms import GaussianAnalytic, LaplaceBoundedDomain

N, RELEASE_COUNT, CLAMP = 20, 1500, (0.0, 3.0)
rng = np.random.default_rng(0)
options = {"random_state": np.random.RandomState(1)}


def release_count():
    return tools.count_nonzero(rng.random(N) < 0.3, 0.3, **options)


def release_histogram():
    return tools.histogram(rng.normal(1, 1, N), 0.5, bins=3, range=CLAMP, **options)[0]


def release_moments():
    records = rng.normal(1, 1, N)
    return tools.mean(records, 0.3, CLAMP, **options), tools.var(records, 1, CLAMP, **options)


def release_median():
    return tools.median(rng.exponential(1.5, N), 1, CLAMP, **options)


def release_manual_example():
    incomes = np.random.default_rng(0).normal(50, 15, 400)
    return {
        "mean": tools.mean(incomes, epsilon=0.5, bounds=(0, 100), random_state=1),
        "variance": tools.var(incomes, epsilon=0.5, bounds=(0, 100), random_state=2),
    }


def calibrate_gaussian(**settings):
    return settings | {"scale": GaussianAnalytic(**settings).variance(0) ** 0.5}


def calibrate_bounded_laplace(**settings):
    return settings | {"scale": LaplaceBoundedDomain(**settings)._find_scale()}


recorded = {
    "version": diffprivlib.__version__,
    "manual_example": release_manual_example(),
    "gaussian": [
        calibrate_gaussian(epsilon=epsilon, delta=delta, sensitivity=2)
        for epsilon, delta in [(0.01, 1e-3), (1, 1e-5), (8, 1e-9), (0.5, 0.4)]
    ],
    "bounded_laplace": [
        calibrate_bounded_laplace(epsilon=epsilon, sensitivity=sensitivity, lower=0, upper=2.25)
        for epsilon, sensitivity in [(0.05, 0.1), (1, 0.4), (20, 0.01), (1, 2.25)]
    ],
}
for release in (release_count, release_histogram, release_moments, release_median):
    releases = np.round([release() for _ in range(RELEASE_COUNT)], 5)
    recorded[release.__name__.removeprefix("release_")] = releases.tolist()
Path(__file__).with_name("diffprivlib.json").write_text(
    json.dumps(recorded, separators=(",", ":")) + "\n"
)
