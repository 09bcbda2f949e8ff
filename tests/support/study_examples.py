"""A model and a procedure with closed forms, which compile almost nothing."""

import math

import jax
import numpy as np
from scipy.special import ndtr, ndtri

import jaxrepro as repro
from jaxrepro.comparators import Bootstrap

OFFSET = 0.0
TRUTH = {"mu": 0.5}
BOOTSTRAP = Bootstrap(estimator=lambda release: release)


def add_module_offset(theta, u):
    return theta[0] + u + OFFSET


def compute_offset_interval(model, observed, parameter, *, confidence_level, key):
    return observed[0] + OFFSET - 1, observed[0] + OFFSET + 1


def create_mean_model(scale=1.0, sampler=jax.random.normal):
    """The release is `mu` plus noise of this scale."""
    return repro.Model(
        lambda theta, u: theta[0] + scale * u,
        lambda key: sampler(key),
        {"mu": (-math.inf, math.inf)},
    )


def compute_z_interval(model, observed, parameter, *, confidence_level, key):
    radius = ndtri(0.5 + confidence_level / 2)
    return observed[0] - radius, observed[0] + radius


def compute_z_pvalue(model, observed, null, *, key):
    return 2 * ndtr(-abs(observed[0] - null["mu"]))


class RandomInterval:
    """A procedure that uses its key, and calls `hook(calls)` before each result."""

    def __init__(self, hook=lambda calls: None):
        self.hook, self.calls = hook, 0

    def __call__(self, model, observed, parameter, *, confidence_level, key):
        self.calls += 1
        self.hook(self.calls)
        radius = np.random.default_rng(np.asarray(jax.random.key_data(key))).uniform(1, 2)
        return observed[0] - radius, observed[0] + radius


def run_mean_study(replications=60, *, method=None, model=None, truth=TRUTH, key=7, **options):
    return repro.coverage_study(
        model or create_mean_model(),
        truth,
        "mu",
        method=method or RandomInterval(),
        replications=replications,
        key=key,
        **options,
    )


def assert_studies_equal(study, expected):
    """Every field is equal, to the last bit."""
    np.testing.assert_equal(study.to_dict(), expected.to_dict())


def assert_rate(rate, expected, replications):
    """Within four standard errors."""
    assert abs(rate - expected) <= 4 * math.sqrt(expected * (1 - expected) / replications)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
