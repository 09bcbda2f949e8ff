"""Many searches at once on an accelerator. A lane whose search ends takes the next job."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.space import Floats
from jaxrepro._engine.kernel import estimate_evaluation_work
from jaxrepro._engine.procedure import Procedure
from jaxrepro._numerics.packing import Layout
from jaxrepro._numerics.trees import count_elements, get_tile_elements
from jaxrepro._search.config import SearchConfig
from jaxrepro._search.machine import advance
from jaxrepro._search.state import Phase, StateFormat

from .batches import SEQUENTIAL_LANES, choose_lane_count, fit_lane_count, place_on_next_device
from .compilation import compile_program
from .search_programs import SearchJob, compute_response, create_evaluator

# A chunk of this many jobs for each lane keeps the lanes busy until near its end.
_JOBS_PER_LANE = 8
_STEPS_PER_GROUP = 4
# One call starts a job in at most one of this many lanes.
_REFILL_DIVISOR = 8
# About how many candidates a search evaluates at once, and how many arrays of their size are live.
_CANDIDATES_PER_STEP, _LIVE_ARRAYS = 48, 2


def choose_search_lanes(procedure: Procedure, seed: object, dimension: int) -> int:
    """The searches in one call, for seeds shaped like `seed` and releases of `dimension`."""
    simulator, n_seeds = procedure.simulator, procedure.n_seeds
    work = estimate_evaluation_work(simulator, procedure.depth, n_seeds, dimension)
    step_elements = max(work, min(_CANDIDATES_PER_STEP * work, get_tile_elements()))
    problem_elements = n_seeds * count_elements(seed) + count_elements(procedure)
    return choose_lane_count(_LIVE_ARRAYS * (problem_elements + step_elements))


def get_chunk_size(max_lanes: int) -> int:
    """How many searches to give one thread at a time."""
    return max_lanes * (_JOBS_PER_LANE if max_lanes > SEQUENTIAL_LANES else 1)


def run_in_lanes(state_format: StateFormat, jobs: Sequence[SearchJob], max_lanes: int) -> Floats:
    """The header of each job's final packed state."""
    layout, config = state_format.layout, jobs[0].task.config
    lane_count = fit_lane_count(len(jobs), max_lanes)
    refill_count = -(-lane_count // _REFILL_DIVISOR)

    def stack_jobs(indices: np.ndarray) -> tuple[Any, Floats]:
        selected = [jobs[index] for index in indices]
        inputs = [(job.procedure, job.observed, job.key_data) for job in selected]
        states = [state_format.create_state(job.task, job.observed) for job in selected]
        return jax.tree.map(_stack_leaves, *inputs), np.stack(states)

    # Each lane's job, or -1 if it has none.
    job_indices = np.where(np.arange(lane_count) < len(jobs), np.arange(lane_count), -1)
    inputs, states = place_on_next_device(stack_jobs(job_indices))
    evaluators, next_job = _create_evaluators(config, *inputs), lane_count
    results = np.empty((len(jobs), state_format.header_size))
    while np.any(job_indices >= 0):
        for _ in range(_STEPS_PER_GROUP):
            states = advance_lanes(layout, states, answer_lanes(layout, evaluators, states))
        headers = jax.device_get(states[:, : state_format.header_size])
        has_finished = (headers[:, 0] == Phase.FINISHED) & (job_indices >= 0)
        results[job_indices[has_finished]] = headers[has_finished]
        job_indices[has_finished] = -1
        idle_lanes = np.flatnonzero(job_indices < 0)[: max(len(jobs) - next_job, 0)]
        job_indices[idle_lanes] = next_job + np.arange(len(idle_lanes))
        next_job += len(idle_lanes)
        for start in range(0, len(idle_lanes), refill_count):
            lanes = np.resize(idle_lanes[start : start + refill_count], refill_count)
            replacement = stack_jobs(job_indices[lanes])
            evaluators, states = _refill(config, (evaluators, states), lanes, *replacement)
    return results


def _stack_leaves(*leaves: Any) -> Any:
    if all(leaf is leaves[0] for leaf in leaves):
        return jnp.broadcast_to(leaves[0], (len(leaves), *np.shape(leaves[0])))
    return np.stack(leaves)


@functools.partial(compile_program, static_argnums=(0,))
def _create_evaluators(config: SearchConfig, *inputs: Any) -> Any:
    return jax.vmap(functools.partial(create_evaluator, config))(*inputs)


@functools.partial(compile_program, static_argnums=(0,))
def _refill(config: SearchConfig, current: Any, lanes: Array, inputs: Any, states: Array) -> Any:
    replacement = jax.vmap(functools.partial(create_evaluator, config))(*inputs), states
    return jax.tree.map(lambda old, new: old.at[lanes].set(new), current, replacement)


@functools.partial(compile_program, static_argnums=(0,))
def answer_lanes(layout: Layout, evaluators: Any, states: Array) -> Any:
    return jax.vmap(functools.partial(compute_response, layout))(evaluators, states)


@functools.partial(compile_program, static_argnums=(0,))
def advance_lanes(layout: Layout, states: Array, responses: Any) -> Array:
    return jax.vmap(functools.partial(advance, layout))(states, responses)
