"""P-values against plain NumPy, and their validity."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro._core.keys import get_key_data
from jaxrepro._engine.kernel import evaluate
from jaxrepro._engine.pool import build_pool
from jaxrepro._execution.candidates import build_problem
from jaxrepro._inference.config import InferenceConfig
from jaxrepro._numerics import trees
from tests.support.example_models import (
    REAL,
    TRUTH,
    create_count_model,
    create_normal_model,
    create_written_model,
)
from tests.support.search_suite.cases import CASES

OBSERVED = np.array([1.0, 0.75])
THETAS = np.random.default_rng(0).uniform([0.5, 0.7], [1.3, 1.6], (131, 2))
DEPTHS = ["targeted", "mahalanobis", "halfspace", "simplicial", "spatial"]


def compute_numpy_pvalue(theta, seeds):
    x = np.clip(theta[0] + theta[1] * seeds[:, 2:], 0, 3)
    simulated = np.column_stack([x.mean(1), x.var(1, ddof=1)]) + seeds[:, :2] * [0.03, 0.09]
    pool = np.vstack([OBSERVED, simulated])
    centred = pool - pool.mean(0)
    distances = np.sum(centred * np.linalg.solve(np.cov(pool.T), centred.T).T, axis=1)
    return (1 + np.sum(distances[1:] >= distances[0])) / len(pool)


@pytest.mark.optimised
def test_pvalues_equal_numpy():
    model = create_written_model()
    seeds = model.draw_seeds(200, key=1)
    expected = [compute_numpy_pvalue(theta, seeds) for theta in THETAS]
    assert len(set(expected)) > 40
    np.testing.assert_array_equal(repro.pvalues(model, OBSERVED, THETAS, seeds=seeds), expected)
    by_key = repro.pvalues(model, OBSERVED, THETAS, n_seeds=200, key=1)
    np.testing.assert_array_equal(by_key, expected)
    np.testing.assert_array_equal(
        repro.pvalues(model, OBSERVED, THETAS, seeds=seeds[::-1]), expected
    )


@pytest.mark.parametrize("elements", [700, 2**17, 2**30])
def test_pvalues_do_not_depend_on_the_tile(monkeypatch, elements):
    monkeypatch.setattr(trees, "get_tile_elements", lambda: elements)
    model = create_written_model()
    seeds = model.draw_seeds(200, key=1)
    with jax.enable_x64(True):
        problem = build_problem(
            InferenceConfig.from_arguments(
                model, "mahalanobis", None, seeds, None
            ).create_procedure(),
            OBSERVED,
            get_key_data(0),
        )
        ranks = np.asarray(jax.jit(lambda: evaluate(problem, THETAS).rank)())
    np.testing.assert_array_equal(
        (1 + ranks) / 201, [compute_numpy_pvalue(t, seeds) for t in THETAS]
    )


def simulate_ranks(model, truth, n_seeds, depth="targeted", parameter=None, side=0):
    with jax.enable_x64(True):
        procedure = InferenceConfig.from_arguments(
            model, depth, n_seeds, None, None
        ).create_procedure(parameter, side)
        theta = jnp.array(list(truth.values()), float)

        def compute_rank(key):
            problem = procedure.build_problem(procedure.simulator.draw_release(theta, key), key)
            return evaluate(problem, theta[None]).rank[0]

        keys = jax.random.split(jax.random.key(0), 10_000)
        return np.asarray(jax.lax.map(compute_rank, keys, batch_size=50))


def compute_asymmetric_depth(pool, theta):
    # It assumes that row 0 is the observed release, and would always rank it deepest.
    return -jnp.abs(pool[:, 0] - pool[0, 0])


def get_case_arguments(name):
    case = CASES[name]()
    return case.model, case.truth, 29, "targeted", case.parameter


RANK_CASES = {
    "targeted": lambda: (create_normal_model(20), TRUTH, 99, "targeted", "mu"),
    "asymmetric": lambda: (create_normal_model(20), TRUTH, 19, compute_asymmetric_depth),
    "mahalanobis": lambda: (create_normal_model(20), TRUTH, 19, "mahalanobis"),
    "one-sided": lambda: (create_normal_model(20), TRUTH, 99, "targeted", "sigma", 1),
    "halfspace": lambda: (create_normal_model(20), TRUTH, 19, "halfspace"),
    "more coordinates": lambda: get_case_arguments("histogram"),
    "more parameters": lambda: get_case_arguments("unidentified"),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("targeted", "asymmetric") else pytest.mark.slow)
        for name in RANK_CASES
    ],
)
@pytest.mark.optimised
def test_ranks_are_uniform_at_the_truth(name):
    model, truth, n_seeds, *rest = RANK_CASES[name]()
    ranks = simulate_ranks(model, truth, n_seeds, *rest)
    assert stats.chisquare(np.bincount(ranks, minlength=n_seeds + 1)).pvalue > 1e-3


@pytest.mark.parametrize("side", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.optimised
def test_tied_ranks_are_conservative(side):
    ranks = simulate_ranks(create_count_model(0.3), {"p": 0.1}, 19, "targeted", "p", side)
    levels = np.arange(1, 20) / 20
    rejections = np.array([np.sum((1 + ranks) / 20 <= level) for level in levels])
    assert np.all(rejections <= stats.binom.ppf(1 - 1e-4, len(ranks), levels))
    assert rejections[3] > 0.05 * len(ranks)


@pytest.mark.parametrize("name", ["normal", "long_arm", "unknown_size"])
def test_swapping_releases_only_swaps_targeted_depths(name):
    case = CASES[name]()
    with jax.enable_x64(True):
        procedure = InferenceConfig.from_arguments(
            case.model, "targeted", 200, None, None
        ).create_procedure(case.parameter)
        problem = build_problem(procedure, case.model.simulate(case.truth, key=1), get_key_data(0))
        theta = jnp.array(list(case.truth.values()), float)

        @jax.jit
        def compute_scores(order):
            simulated = problem.simulator.simulate(theta, problem.seeds)
            pool = build_pool(jnp.column_stack([problem.observed, simulated])[:, order])
            return problem.depth.compute_outlyingness(
                problem.simulator, theta, pool
            ), pool.squared_distances

        order = np.r_[200, 1:200, 0]
        (plain, distances), (swapped, _) = jax.device_get(
            [compute_scores(np.arange(201)), compute_scores(order)]
        )
    np.testing.assert_allclose(swapped, plain[order], rtol=1e-10)
    assert np.mean(plain - 1) < 0.9 * np.mean(distances)  # the depth really was targeted


@pytest.mark.parametrize("parameter", ["mu", None])
def test_constant_and_duplicated_coordinates_change_nothing(parameter):
    options = {"parameter": parameter, "n_seeds": 200, "key": 0}
    padded = create_written_model(extend=lambda s: jnp.array([0.1, s[0], 3 * s[0], s[1]]))
    expected = repro.pvalues(create_written_model(), OBSERVED, THETAS, **options)
    np.testing.assert_array_equal(
        repro.pvalues(padded, [0.1, 1, 3, 0.75], THETAS, **options), expected
    )
    assert np.all(repro.pvalues(padded, [0.2, 1, 3, 0.75], THETAS, **options) == 1 / 201)


def test_an_ignored_parameter_changes_nothing():
    # With this many seeds, both expansions use the largest number of auxiliary ones.
    plain = create_written_model()
    wider = repro.Model(plain.generate, plain.draw, {**plain.parameters, "ignored": REAL})
    options = {"parameter": "mu", "n_seeds": 999, "key": 0}
    np.testing.assert_array_equal(
        repro.pvalues(wider, OBSERVED, np.column_stack([THETAS, THETAS[:, 0]]), **options),
        repro.pvalues(plain, OBSERVED, THETAS, **options),
    )


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("n_seeds", [19, 120])
def test_a_distant_release_is_rejected(depth, n_seeds):
    angles = np.linspace(0, 2 * np.pi, 17)
    for release in [1, 0.7] + 100 * np.column_stack([np.cos(angles), np.sin(angles)]):
        options = {"parameter": "mu", "depth": depth, "n_seeds": n_seeds, "key": 0}
        assert repro.pvalues(create_normal_model(), release, [[1, 1]], **options)[0] <= 0.05


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("dimension", [1, 2])
def test_identical_releases_give_one_and_others_are_rejected(depth, dimension):
    model = repro.Model(lambda t, u: jnp.full(dimension, t[0]), jax.random.normal, {"a": REAL})
    pvalues = repro.pvalues(model, [0.1] * dimension, [0.1, 0.2], depth=depth, n_seeds=19)
    assert pvalues.tolist() == [1, 0.05]


def test_seeds_are_never_the_simulated_one():
    model = repro.Model(lambda theta, u: u, jax.random.normal, {"a": REAL})
    assert model.simulate([0], key=3)[0] not in model.draw_seeds(5000, key=3)


@pytest.mark.parametrize(
    ("shift", "read"),
    [
        ([0.0], lambda shift: shift[0]),
        (np.zeros(3), lambda shift: jnp.dot(shift, jnp.ones(3))),
        ([0.0], lambda shift: jax.lax.fori_loop(0, 2, lambda _, x: x + shift[0] / 2, 0.0)),
        ([0.0], lambda shift: jnp.sum(jnp.ones(int(shift[0])))),
    ],
    ids=["number", "array", "inside a loop", "shape"],
)
def test_a_changed_closure_is_detected(shift, read):
    model = repro.Model(lambda t, u: t[0] + read(shift) + u, jax.random.normal, {"a": REAL})
    before = repro.pvalues(model, 0.0, [0, -50], key=0)
    shift[0] = 50.0
    np.testing.assert_array_equal(repro.pvalues(model, 0.0, [-50, 0], key=0), before)
    assert before[0] > 0.5 > before[1]


def test_callers_settings_are_unchanged():
    assert repro.pvalues(create_normal_model(), OBSERVED, THETAS).dtype == np.float64
    assert jnp.zeros(1).dtype == jnp.float32


def test_release_containers_agree():
    options = {"n_seeds": 200, "key": 0}
    model, thetas = create_normal_model(), THETAS[:8] + 0.2
    expected = repro.pvalues(model, np.array([1.0, 1.0]), thetas, **options)
    for release in (
        [1, 1],
        (1, 1.0),
        np.ones(2, int),
        np.ones(2, "f4"),
        pd.Series([1, 1]),
        jnp.ones(2),
    ):
        np.testing.assert_array_equal(repro.pvalues(model, release, thetas, **options), expected)
    labelled = pd.Series({"variance": 0.75, "mean": 1.0})
    table = pd.DataFrame({"sigma": thetas[:, 1], "mu": thetas[:, 0]})
    np.testing.assert_array_equal(
        repro.pvalues(model, labelled, table, **options),
        repro.pvalues(model, OBSERVED, thetas, **options),
    )
    assert repro.pvalues(create_count_model(1), 7, [0.3], key=0) == repro.pvalues(
        create_count_model(1), [7], [[0.3]], key=0
    )


def test_a_seed_that_is_a_key_may_span_several_tiles():
    def generate(theta, key):
        return theta[0] + jax.random.normal(key, (20_000,)).mean()

    model = repro.Model(generate, lambda key: key, {"mean": (-1, 1)})
    with jax.enable_x64(True):
        releases = np.asarray(jax.vmap(generate, (None, 0))(np.zeros(1), model.draw_seeds(59, 0)))
    distances = np.abs((pool := np.r_[0.005, releases]) - pool.mean())
    pvalues = repro.pvalues(model, 0.005, [0.0], n_seeds=59, key=0)
    assert pvalues == np.mean(distances >= distances[0])


@pytest.mark.optimised
def test_a_barrier_inside_a_small_loop_compiles():
    def generate(theta, u):
        return jax.lax.fori_loop(0, 3, lambda _, x: jax.lax.optimization_barrier(2 * x), theta[0])

    assert repro.Model(generate, jax.random.normal, {"a": REAL}).simulate([1]) == 8
