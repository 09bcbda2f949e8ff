"""Models that simulate records pad them, so that nearby sample sizes share a program."""

import jax
import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro import models as m
from jaxrepro import noise
from jaxrepro.models import _group, _linear, _logistic, _records
from tests.support.model_simulation import build_simulator


def build_release(population, statistics):
    return lambda n: m.Release(population, statistics, n, noise.PureDP(n / 10))


# Each builder, and a point. The clamp and the scale vary with n where that is simple.
CASES = {
    "prefix sums": (lambda n: m.ClampedNormal(n, (0, n / 30), noise.GDP(n)), [1, 1]),
    "block sums": (lambda n: m.ClampedNormal(1001 * n, (0, 9), noise.GDP(1)), [1, 1]),
    "records": (build_release(m.LogNormal(), [m.Mean((0, 99)), m.Count((1, np.inf))]), [0, 1]),
    "distinct values": (lambda n: m.ClampedPoisson(n, (0, 12), noise.GDP(1)), [5]),
    "quantile": (build_release(m.Normal(), m.Quantile(0.99, clamp=(-3, 9))), [0, 1]),
    "linear": (lambda n: m.LinearRegression(n, n / 30, noise.GDP(1)), [1, 0.5, 0.5, 1, 1]),
    "logistic": (lambda n: m.LogisticRegression(n, n / 30), [2, 0.5, 0.5, 0.8]),
}
OTHER_BUILDERS = [
    lambda n: m.MannWhitney(n, noise.GDP(1)),
    lambda n: m.BoundedMeanVariance(n**4, (-n, n), noise.PureDP(n)),
    lambda n: m.Release(m.TwoGroups(m.Bounded()), m.Mean((0, n)), (n, 9 * n), noise.GDP(1)),
    lambda n: m.Release(m.Groups(m.Normal(), 3), m.Mean((0, n)), (n, 60, 70), noise.GDP(1)),
]


@pytest.mark.parametrize("build", [case[0] for case in CASES.values()] + OTHER_BUILDERS)
def test_nearby_sizes_share_a_program(build):
    def get_signature(model):
        traced = model._trace()
        leaves, structure = jax.tree.flatten(traced.simulator)
        return structure, [jax.typeof(leaf) for leaf in leaves], traced.seed

    with jax.enable_x64(True):
        assert get_signature(build(51)) == get_signature(build(69))


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_padding_changes_no_release(name, monkeypatch):
    build, theta = CASES[name]
    padded = build_simulator(build(53), 8)(theta)
    for module in (_group, _linear, _logistic):
        monkeypatch.setattr(module, "get_padded_size", lambda n: n)
    np.testing.assert_allclose(padded, build_simulator(build(53), 8)(theta), rtol=1e-9)


def test_padding_is_at_most_half_the_records():
    sizes = np.unique(np.geomspace(10, 10**7, 5000).astype(int))
    padded = np.array([_records.get_padded_size(int(n)) for n in sizes])
    assert np.all((sizes <= padded) & (padded <= 1.5 * sizes))
    assert len(set(padded[sizes <= 10**5])) == 28


def test_seeds_that_were_drawn_for_another_size_are_refused():
    first, second = (m.ClampedNormal(n, (0, 3), noise.GDP(1)) for n in (51, 69))
    with pytest.raises(repro.SimulationError):
        repro.pvalues(first, [1, 1], [[1, 1]], seeds=second.draw_seeds(19, key=0))
