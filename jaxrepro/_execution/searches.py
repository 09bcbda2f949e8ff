"""The host's loop over a search's steps, for one release or for many."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxrepro._core.keys import KeyData
from jaxrepro._core.space import Floats, ParameterSpace
from jaxrepro._engine.kernel import estimate_evaluation_work
from jaxrepro._engine.procedure import Procedure
from jaxrepro._numerics.trees import tree_index
from jaxrepro._search.state import Phase, StateFormat, get_state_format
from jaxrepro._search.stopping import SearchResult, create_empty_result
from jaxrepro._search.task import SearchTask

from .batches import SEQUENTIAL_LANES, map_in_threads, place_on_next_device
from .candidates import build_and_rank, raise_for_failures
from .lanes import get_chunk_size, run_in_lanes
from .progress import show_progress
from .random_config import RandomConfig
from .search_programs import SearchJob, advance_search, answer_request, build_evaluator, run_steps

# The host enqueues this many steps before it waits, which is when it sees an interrupt.
_STEPS_PER_GROUP = 4
# Up to this many array elements in one candidate, times the number of coordinates, the step is
# compiled into one loop with the model. The rule ignores timings, so that results are reproducible.
MAX_FUSED_WORK = 500_000


def run_searches(jobs: Sequence[SearchJob], max_lanes: int) -> SearchResult:
    """The stacked NumPy results of jobs of one shape. Check each `status` before use."""
    if all(job.task.is_point for job in jobs):
        return _stack_results(map(_evaluate_point, jobs))
    if any(job.is_unbounded for job in jobs):
        searched = iter(run_mixed_searches([x for x in jobs if not x.is_unbounded], max_lanes))
        empty = create_empty_result(jobs[0].task.domain.size)
        incumbent = empty.incumbent._replace(best_rank=jobs[0].task.n_seeds)
        unbounded = empty._replace(incumbent=incumbent, limits=np.array([-np.inf, np.inf]))
        return _stack_results(unbounded if x.is_unbounded else next(searched) for x in jobs)
    state_format = get_state_format(jobs[0].task, jobs[0].observed)
    if min(len(jobs), max_lanes) > SEQUENTIAL_LANES:
        states = run_in_lanes(state_format, jobs, max_lanes)
    else:
        states = np.stack([_run_alone(state_format, job, len(jobs) > 1) for job in jobs])
    return state_format.read_result(states)


def run_mixed_searches(jobs: Sequence[SearchJob], max_lanes: int) -> list[SearchResult]:
    """The result of each job, whatever their shapes, computed on every core."""
    groups: dict[Hashable, list[int]] = {}
    for index, job in enumerate(jobs):
        leaves, structure = jax.tree.flatten(job)
        groups.setdefault((structure, *map(np.shape, leaves)), []).append(index)
    size = get_chunk_size(max_lanes) if max_lanes > SEQUENTIAL_LANES else 2
    chunks = [x for group in groups.values() for x in itertools.batched(group, size, strict=False)]
    outputs = map_in_threads(
        lambda chunk: run_searches([jobs[x] for x in chunk], max_lanes), chunks
    )
    results: dict[int, SearchResult] = {}
    with show_progress("searches", len(jobs)) as report_count:
        for chunk, output in zip(chunks, outputs, strict=True):
            results |= {index: tree_index(output, row) for row, index in enumerate(chunk)}
            report_count(len(results))
    return [results[index] for index in range(len(jobs))]


def search_releases(
    procedure: Procedure,
    task: SearchTask,
    releases: Floats,
    key_data: KeyData,
    max_lanes: int,
    is_unbounded: Callable[[Floats], bool] = lambda release: False,
) -> SearchResult:
    """`run_searches` for each release; on every core, unless they are one chunk of a study."""
    rows = zip(releases, key_data, map(is_unbounded, releases), strict=True)
    jobs = [SearchJob(procedure, task, *row) for row in rows]
    if len(jobs) <= get_chunk_size(max_lanes):
        return run_searches(jobs, max_lanes)
    return _stack_results(run_mixed_searches(jobs, max_lanes))


def run_search(job: SearchJob, space: ParameterSpace) -> SearchResult:
    """One search's result. It raises an error instead of returning an unreliable one."""
    with show_progress("compiling and searching"):
        results = run_searches([job], 1)
    raise_for_failures(results.status, results.incumbent.fault, space)
    return tree_index(results, 0)


def _stack_results(results: Iterable[SearchResult]) -> SearchResult:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def _evaluate_point(job: SearchJob) -> SearchResult:
    """The result of a search over one point, without compiling a search."""
    theta = job.task.box.lower
    ranks = build_and_rank(theta[None], job.procedure, job.observed, job.key_data)
    rank, status = np.asarray(ranks)[:, 0]
    result, count = create_empty_result(len(theta)), np.int64(1)
    incumbent = result.incumbent._replace(
        best=theta, best_rank=rank, fault=theta, evaluations=count
    )
    return result._replace(incumbent=incumbent, status=status)


def _run_alone(state_format: StateFormat, job: SearchJob, uses_any_device: bool) -> Floats:
    """The header of one search's final packed state."""
    state: Any = state_format.create_state(job.task, job.observed)
    inputs = job.procedure, job.observed, job.key_data
    if uses_any_device:
        inputs, state = place_on_next_device((inputs, state))
    layout, is_fused = state_format.layout, _is_fused(job)
    compilation = None if is_fused else _compile_step(state_format)
    evaluator = build_evaluator(job.task.config, *inputs)
    while True:
        if compilation is None:
            state = run_steps(layout, evaluator, state)
        else:
            for _ in range(_STEPS_PER_GROUP):
                response = answer_request(layout, evaluator, state)
                compilation.result()
                state = advance_search(layout, state, response)
        if (values := np.asarray(state))[0] == Phase.FINISHED:
            return values[: state_format.header_size]


def _is_fused(job: SearchJob) -> bool:
    """Whether evaluations are so cheap that two calls for each step would cost more."""
    procedure, dimension = job.procedure, len(job.observed)
    work = estimate_evaluation_work(
        procedure.simulator, procedure.depth, procedure.n_seeds, dimension
    )
    return work * job.task.domain.size <= MAX_FUSED_WORK and procedure.optimizer is None


@functools.cache
def _compile_step(state_format: StateFormat) -> Future[None]:
    """Compile the step, which does not involve the model, while the caller compiles the model."""
    config = RandomConfig.capture()

    def compile_step() -> None:
        with config.activate():
            advance_search(state_format.layout, state_format.initial, state_format.empty_response)

    pool = ThreadPoolExecutor(1)
    future = pool.submit(compile_step)
    pool.shutdown(wait=False)
    return future
