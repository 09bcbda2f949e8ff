"""Running chunks of replications on this machine's cores, or on an executor's workers."""

import functools
import heapq
import itertools
import math
import os
import pickle
import time
import traceback
import uuid
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import numpy as np
lazy import cloudpickle

from jaxrepro._core.errors import WorkerError
from jaxrepro._core.keys import KeyData
from jaxrepro._execution.batches import get_thread_count
from jaxrepro._execution.random_config import RandomConfig
from jaxrepro._tracing.cache import MAX_CACHED_PROGRAMS

from .cell import Cell, Chunk, Indices, ReplicationBuffer, Replicator
from .identity import CellSignature
from .software import describe_software

# Tasks to queue even before workers arrive, so that an adaptive cluster grows.
_MIN_QUEUE_LENGTH = 64
# The programs of this many cells, and of their predecessors' last tasks, stay in the cache.
_CONCURRENT_CELLS = 2 * MAX_CACHED_PROGRAMS // 3


class Task(NamedTuple):
    cell_index: int
    indices: Indices


class TaskResult(NamedTuple):
    cell_index: int
    chunk: Chunk
    seconds: float


class _RemoteCell(NamedTuple):
    """What a worker needs to rebuild a cell, and to check that it computes the same functions."""

    cell: Cell
    key_data: KeyData
    software: dict[str, str | list[int]]
    signature: CellSignature
    run_id: uuid.UUID  # an imported function has the same pickle after its globals change


def list_missing_tasks(
    buffers: Sequence[ReplicationBuffer], sizes: Sequence[int]
) -> Iterator[Task]:
    """The incomplete replications, in chunks of about equal size.

    Several cells advance together, so that the time remaining is right though their costs differ.
    """

    def list_cell_tasks(index: int) -> Iterator[Task]:
        missing = np.flatnonzero(~buffers[index].is_complete)
        chunk_count = math.ceil(len(missing) / sizes[index])
        for start, stop in itertools.pairwise(
            np.linspace(0, len(missing), chunk_count + 1).round()
        ):
            yield Task(index, missing[int(start) : int(stop)])

    for group in itertools.batched(range(len(buffers)), _CONCURRENT_CELLS, strict=False):
        yield from heapq.merge(*map(list_cell_tasks, group), key=lambda task: task.indices[0])


def _run_task(
    replicator: Replicator, config: RandomConfig, key_data: KeyData, task: Task
) -> TaskResult:
    start = time.perf_counter()
    with config.activate():
        chunk = replicator.replicate(key_data, task.indices)
    return TaskResult(task.cell_index, chunk, time.perf_counter() - start)


def run_locally(
    replicators: Sequence[Replicator], key_data: KeyData, tasks: Iterator[Task]
) -> Generator[TaskResult]:
    """Run the tasks in this process, yielding each result as it completes."""
    thread_count, config = get_thread_count(), RandomConfig.capture()
    pool = ThreadPoolExecutor(thread_count)

    def start_task(task: Task) -> Future[TaskResult] | TaskResult:
        arguments = replicators[task.cell_index], config, key_data, task
        # A user's procedure may not be thread-safe.
        if not replicators[task.cell_index].method.is_compiled:
            return _run_task(*arguments)
        return pool.submit(_run_task, *arguments)

    try:
        yield from _iterate_completed(map(start_task, tasks), lambda: 2 * thread_count)
    finally:
        pool.shutdown(wait=False)


def run_on_workers(
    client: Any, replicators: Sequence[Replicator], key_data: KeyData, tasks: Iterator[Task]
) -> Generator[TaskResult]:
    """Run the tasks on an `Executor` or a Dask client, with this process's random settings."""
    software, config = describe_software(), RandomConfig.capture()
    # An executor would unpickle a cell outside float64 mode, which rounds its JAX arrays.
    payloads = [
        cloudpickle.dumps(
            _RemoteCell(
                each.cell, key_data, software, CellSignature.from_replicator(each), uuid.uuid4()
            )
        )
        for each in replicators
    ]
    is_dask = not isinstance(client, Executor)

    def get_capacity() -> int:
        thread_count = sum(client.nthreads().values()) if is_dask else os.process_cpu_count() or 1
        return max(_MIN_QUEUE_LENGTH, 3 * thread_count)

    executor = client.get_executor(pure=False) if is_dask else client
    futures = (executor.submit(_run_remotely, payloads[x.cell_index], config, x) for x in tasks)
    task_error = None
    try:
        for result in _iterate_completed(futures, get_capacity):
            if isinstance(result, TaskResult):
                yield result
            else:
                task_error = result
                break
    except Exception as error:
        # A task returns its own exceptions, so this one comes from the executor.
        raise WorkerError(f"The workers were lost, restarted or shut down ({error!r}).") from error
    if task_error is not None:
        raise task_error


def _run_remotely(payload: bytes, config: RandomConfig, task: Task) -> TaskResult | Exception:
    try:
        replicator, key_data = _rebuild_cell(payload, config)
        return _run_task(replicator, config, key_data, task)
    except Exception as error:
        error.add_note(f"On a worker:\n{traceback.format_exc()}")
        return error


@functools.lru_cache(maxsize=1024)
def _rebuild_cell(payload: bytes, config: RandomConfig) -> tuple[Replicator, KeyData]:
    with config.activate():
        cell, key_data, software, expected_signature, _ = pickle.loads(payload)
        for name, value in describe_software().items():
            if value != software[name]:
                raise WorkerError(
                    f"A worker has {name} {value}, and the calling process has {software[name]}. "
                    "Install the same versions on both."
                )
        replicator = Replicator(cell)
        signature = CellSignature.from_replicator(replicator)
    if not signature.matches(expected_signature):
        raise WorkerError(
            "A worker has another model or method than the calling process. A variable or a file "
            "that they read, or a JAX setting, differs between the processes."
        )
    return replicator, key_data


def _iterate_completed[T](
    started: Iterator[Future[T] | T], get_capacity: Callable[[], int]
) -> Iterator[T]:
    """The results of `started`, which is consumed only as far as keeps the capacity in use."""
    running: set[Future[T]] = set()
    try:
        while True:
            has_started = False
            for item in itertools.islice(started, max(get_capacity() - len(running), 0)):
                has_started = True
                if not isinstance(item, Future):
                    yield item
                    break
                running.add(item)
            if not (running or has_started):
                return
            completed, running = wait(running, 0 if has_started else None, FIRST_COMPLETED)
            # Completed work is yielded before any error is raised.
            yield from (future.result() for future in sorted(completed, key=_has_failed))
    finally:
        for future in running:
            future.cancel()


def _has_failed[T](future: Future[T]) -> bool:
    if future.cancelled() or future.exception() is not None:
        return True
    return isinstance(future.result(), Exception)
