"""How batches are divided among the lanes of an accelerator, which is simulated here."""

import os
import re

import jax
import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro._core.keys import get_key_data
from jaxrepro._execution import batches, lanes
from jaxrepro._execution.search_programs import SearchJob, compute_response, create_evaluator
from jaxrepro._execution.searches import run_searches
from jaxrepro._inference.config import InferenceConfig
from jaxrepro._numerics.trees import tree_repeat
from jaxrepro._search.machine import advance
from jaxrepro._search.state import get_state_format
from tests.support.example_models import REAL, create_normal_model

DEVICE_BYTES = 16 * 2**30


@pytest.fixture
def accelerator(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(batches, "get_device_memory", lambda: DEVICE_BYTES)


def create_large_model():
    def generate(theta, u):
        return jax.numpy.clip(theta[0] + theta[1] * u, -3, 3).reshape(2, -1).mean(axis=1)

    return repro.Model(
        generate, lambda key: jax.random.normal(key, (10_000,)), dict(a=REAL, b=REAL)
    )


@pytest.mark.parametrize(
    ("create_model", "depth"), [(create_large_model, "targeted"), (create_normal_model, "spatial")]
)
def test_expensive_searches_run_one_at_a_time(accelerator, create_model, depth):
    with jax.enable_x64(True):
        config = InferenceConfig.from_arguments(create_model(), depth)
        assert config.choose_lane_count(config.create_procedure()) == batches.SEQUENTIAL_LANES


def create_vectorized_step(model, n_seeds):
    """A function that advances every lane by one step, its arguments, and the lane count."""
    config = InferenceConfig.from_arguments(model, n_seeds=n_seeds)
    procedure, task = config.prepare_interval("mu", 0.95)
    state_format, lane_count = (
        get_state_format(task, np.ones(2)),
        config.choose_lane_count(procedure),
    )

    def run_step(key_data, state):
        evaluator = create_evaluator(task.config, procedure, jax.numpy.ones(2), key_data)
        layout = state_format.layout
        return advance(layout, state, compute_response(layout, evaluator, state))

    arguments = tree_repeat((get_key_data(0), state_format.initial), lane_count)
    return jax.jit(jax.vmap(run_step)), arguments, lane_count


def test_a_step_fills_an_accelerator_and_needs_no_host(accelerator):
    with jax.enable_x64(True):
        step, arguments, lane_count = create_vectorized_step(create_normal_model(), 203)
        text = jax.export.export(step, platforms=["cuda"])(*arguments).mlir_module()
    assert lane_count * 203 >= 1e5  # simulated releases, even with one candidate in each lane
    assert "stablehlo.case" not in text and not re.search(r"custom_call @\w*callback", text)


@pytest.mark.slow
def test_vectorized_searches_fit_in_the_device(accelerator):
    with jax.enable_x64(True):
        step, arguments, lane_count = create_vectorized_step(create_normal_model(), 203)
        memory = step.lower(*arguments).compile().memory_analysis()
    assert lane_count >= 128
    assert memory.temp_size_in_bytes < DEVICE_BYTES / batches.get_thread_count()


@pytest.mark.slow
def test_lanes_refill_and_do_not_affect_each_other(monkeypatch):
    live_counts, advance_lanes = [], lanes.advance_lanes

    def count_live_lanes(layout, states, responses):
        live_counts.append(np.count_nonzero(np.asarray(states)[:, 0]))
        return advance_lanes(layout, states, responses)

    monkeypatch.setattr(lanes, "advance_lanes", count_live_lanes)
    jobs = []
    with jax.enable_x64(True):
        for key in range(60):
            model = create_normal_model(100, (0, 3 + key % 3))
            config = InferenceConfig.from_arguments(model, "mahalanobis", 39)
            inputs = model.simulate([1, 1], key=key), get_key_data(key)
            jobs.append(SearchJob(*config.prepare_test({"mu": 0.8}), *inputs))
        forward, backward = (run_searches(each, 17).incumbent for each in (jobs, jobs[::-1]))
        alone = run_searches(jobs, 1).incumbent
    assert np.array_equal(forward.best_rank, backward.best_rank[::-1])
    # The last bits depend on a lane's position in a SIMD register.
    np.testing.assert_allclose(forward.best, backward.best[::-1], rtol=1e-12)
    assert np.max(np.abs(forward.best_rank - alone.best_rank)) <= 1
    assert np.median(live_counts) >= 0.7 * 17


def test_a_pinned_process_uses_one_thread(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    assert batches.get_thread_count() == 1
