"""Repro samples on a synthesis must reproduce the exact inference for it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro

N = 10


def generate_plugin_synthesis(theta, u):
    confidential = theta[0] + theta[1] * u[0]
    copy = confidential.mean() + confidential.std(ddof=1) * u[1]
    return jnp.array([copy.mean(), copy.std(ddof=1)])


def compute_pivot_depth(pool, theta):
    return -jnp.abs(pool[:, 0] - theta[0]) / pool[:, 1]


@pytest.mark.optimised
@pytest.mark.slow
def test_repro_intervals_approach_the_exact_one():
    copy = repro.synthetic.synthesize(
        np.random.default_rng(0).normal(5, 2, N), scheme="plugin", key=0
    )[0]
    fit = repro.synthetic.fit_normal(copy, scheme="plugin", n=N)
    exact = fit.mean_interval()
    model = repro.Model(
        generate_plugin_synthesis,
        lambda key: jax.random.normal(key, (2, N)),
        {"mean": (-np.inf, np.inf), "sd": (0.1, 100)},
    )
    errors = []
    for n_seeds in (99, 3999):
        # The cut-off is an order statistic of the pivot, so its exact tail has a beta distribution.
        rank = (n_seeds + 1) // 20
        min_pvalue, max_pvalue = stats.beta.ppf([1e-4, 1 - 1e-4], rank, n_seeds + 1 - rank)
        relative_errors = []
        for key in range(4):
            interval = repro.confidence_interval(
                model,
                [copy.mean(), copy.std(ddof=1)],
                "mean",
                depth=compute_pivot_depth,
                n_seeds=n_seeds,
                key=key,
            )
            for witness in interval.witnesses:
                assert min_pvalue < fit.test_mean(witness["mean"]).pvalue < max_pvalue
            relative_errors.append(abs(interval.width / (exact.high - exact.low) - 1))
        errors.append(np.mean(relative_errors))
    assert errors[1] < errors[0]
