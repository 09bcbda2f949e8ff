"""Running cells to completion with checkpoints, and loading saved studies."""

import os
import warnings
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxrepro._core.errors import SimulationError, StudyFolderError, WorkerError
from jaxrepro._core.keys import KeyLike, get_key_data, resolve_key
from jaxrepro._core.validation import validate_integer
from jaxrepro._execution.batches import SEQUENTIAL_LANES
from jaxrepro._execution.progress import create_progress_bar

from .cell import Cell, CellDescription, Chunk, ReplicationBuffer, Replicator
from .identity import open_study, validate_depth_version
from .results import build_study
from .schedule import TaskResult, list_missing_tasks, run_locally, run_on_workers
from .serialization import deserialize_cell, deserialize_key
from .store import PathLike, StudyStore
from .table import Sweep

MAX_REPLICATIONS = 100_000_000
# A cell's chunks are saved once they hold this much work, which bounds both loss and overhead.
SAVE_AFTER_SECONDS = 1.0


@dataclass(frozen=True)
class ExecutionOptions:
    """How many replications to run, and how. Only `key` changes their results."""

    replications: int
    key: KeyLike | None
    out: PathLike | None
    client: object
    chunk_size: int | None
    progress: bool | None


class _CheckpointWriter:
    """A buffer of completed chunks in front of a store."""

    def __init__(self, store: StudyStore, study_id: str) -> None:
        self.store, self._study_id = store, study_id
        self._chunks = defaultdict[int, list[Chunk]](list)
        self._seconds = defaultdict[int, float](float)

    def add(self, result: TaskResult) -> None:
        self._chunks[result.cell_index].append(result.chunk)
        self._seconds[result.cell_index] += result.seconds
        if self._seconds[result.cell_index] >= SAVE_AFTER_SECONDS:
            self._save_cell(result.cell_index)

    def flush(self) -> None:
        for cell_index in list(self._chunks):
            self._save_cell(cell_index)

    def _save_cell(self, cell_index: int) -> None:
        self._seconds.pop(cell_index, None)
        self.store.save_chunks(self._study_id, cell_index, self._chunks.pop(cell_index))


def run_cells(cells: Sequence[Cell], options: ExecutionOptions, is_sweep: bool) -> tuple[Any, ...]:
    """One study for each cell. Every argument is validated first. Call it in float64 mode."""
    count = validate_integer("replications", options.replications, maximum=MAX_REPLICATIONS)
    if (total := count * len(cells)) > MAX_REPLICATIONS:
        raise ValueError(
            f"{len(cells):,} cells of {count:,} replications are too many: the limit is "
            f"{MAX_REPLICATIONS:,} in all."
        )
    client, size, key = options.client, options.chunk_size, resolve_key(options.key)
    size = None if size is None else validate_integer("chunk_size", size)
    if not (client is None or isinstance(client, Executor) or hasattr(client, "get_executor")):
        raise TypeError(f"client must be an Executor or a distributed.Client, got {client!r}.")
    replicators = [Replicator(cell) for cell in cells]
    for replicator in replicators:
        releases, _ = replicator.simulate(get_key_data(key), np.arange(SEQUENTIAL_LANES))
        if not np.isfinite(releases).all(axis=1).any():
            raise SimulationError(replicator.truth)

    descriptions = [replicator.describe() for replicator in replicators]
    buffers, writer = _create_buffers(descriptions, count), None
    if options.out is not None:
        store = StudyStore(options.out)
        saved = open_study(store, replicators, options.key, is_sweep)
        key, writer = deserialize_key(saved["key"]), _CheckpointWriter(store, saved["id"])
        _load_chunks(buffers, store, saved["id"])
        for index, buffer in enumerate(buffers):
            if not buffer.is_complete.all():
                validate_depth_version(store, saved, index, replicators[index])
        store.record_requested_count(count)

    tasks = list_missing_tasks(buffers, [size or each.method.chunk_size for each in replicators])
    arguments = replicators, get_key_data(key), tasks
    results = run_locally(*arguments) if client is None else run_on_workers(client, *arguments)
    # Low smoothing, because cells of very different costs alternate.
    bar_options = {"total": total, "unit": "replication", "smoothing": 0.02}
    bar = create_progress_bar(options.progress, initial=_count_completed(buffers), **bar_options)
    try:
        with closing(results), bar:
            for result in results:
                buffers[result.cell_index].add(result.chunk)
                if writer:
                    writer.add(result)
                bar.update(len(result.chunk.indices))
    except WorkerError as error:
        advice = "Nothing is saved: pass out= so that a study can be resumed."
        if writer:
            advice = (
                f"{_count_completed(buffers):,} of {total:,} replications are saved in "
                f"{writer.store.path}. Repeat the call to resume."
            )
        raise WorkerError(f"{error} {advice}") from error.__cause__
    finally:
        if writer:
            writer.flush()
    return _build_studies(descriptions, key, buffers)


def load_study(folder: PathLike, *, replications: int | None = None) -> Any:
    """Load the study or sweep that was run with `out=folder`. It needs no model and no search.

    Args:
        folder: The directory in which the study was saved.
        replications: How many replications to load, from the first, if the study is incomplete
            or still running. By default, all that were requested.

    Returns:
        A `CoverageStudy`, a `PowerStudy` or a `Sweep`.

    Raises:
        StudyFolderError: The directory holds no study, or some of those replications are missing.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> options = {"method": "bootstrap", "replications": 32, "out": "saved-study"}
        >>> _ = repro.coverage_study(model, {"mu": 1, "sigma": 1}, "mu", **options)
        >>> repro.load_study("saved-study").replications
        32
    """
    store = StudyStore(folder)
    saved = store.read_definition()
    count = max(store.get_requested_count(), 1)
    if replications is not None:
        count = validate_integer("replications", replications, maximum=MAX_REPLICATIONS)
    descriptions = [deserialize_cell(cell) for cell in saved["cells"]]
    buffers = _create_buffers(descriptions, count)
    _load_chunks(buffers, store, saved["id"])
    if not np.all(is_complete := np.all([buffer.is_complete for buffer in buffers], axis=0)):
        prefix = int(np.argmin(is_complete))
        advice = f", or open the first {prefix:,} with replications={prefix}" if prefix else ""
        raise StudyFolderError(
            f"{store.path} lacks {np.sum(~is_complete):,} of {count:,} replications, which are "
            f"incomplete or damaged. Rerun the study to compute them{advice}."
        )
    studies = _build_studies(descriptions, deserialize_key(saved["key"]), buffers)
    return Sweep(studies) if saved["is_sweep"] else studies[0]


def _create_buffers(cells: Sequence[CellDescription], count: int) -> list[ReplicationBuffer]:
    return [ReplicationBuffer(count, len(cell.release_names)) for cell in cells]


def _load_chunks(buffers: Sequence[ReplicationBuffer], store: StudyStore, study_id: str) -> None:
    for cell_index, buffer in enumerate(buffers):
        for chunk in store.read_chunks(study_id, cell_index):
            buffer.add(chunk)


def _count_completed(buffers: Sequence[ReplicationBuffer]) -> int:
    return sum(int(buffer.is_complete.sum()) for buffer in buffers)


def _build_studies(
    cells: Sequence[CellDescription], key: KeyLike, buffers: Sequence[ReplicationBuffer]
) -> tuple[Any, ...]:
    studies = tuple(build_study(cell, key, each) for cell, each in zip(cells, buffers, strict=True))
    if failure_count := sum(study.n_failed for study in studies):
        reasons = dict.fromkeys(reason for study in studies for reason in study.failures)
        warnings.warn(
            f"{failure_count:,} replication(s) failed ({'; '.join(reasons)}). They count as "
            "intervals that miss, or tests that do not reject: see n_failed.",
            RuntimeWarning,
            skip_file_prefixes=(f"{Path(__file__).parents[1]}{os.sep}",),
        )
    return studies
