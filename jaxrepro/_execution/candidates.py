"""The exact p-value of many candidates, computed in chunks."""

from collections.abc import Callable

import jax
import numpy as np
from jax import Array

from jaxrepro._core.keys import KeyData, KeyLike, get_key_data, wrap_key_data
from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._core.space import Floats, ParameterSpace
from jaxrepro._core.status import Status
from jaxrepro._engine.kernel import Problem, evaluate
from jaxrepro._engine.procedure import Procedure

from .batches import map_in_threads
from .compilation import compile_program
from .progress import show_progress

type ChunkFunction = Callable[[np.ndarray], Floats]


def _build_problem(procedure: Procedure, observed: Array, key_data: KeyData) -> Problem:
    return procedure.build_problem(observed, wrap_key_data(key_data))


def _rank_candidates(problem: Problem, thetas: Array) -> Array:
    """The ranks and the statuses, in one array because each transfer to the host is slow."""
    evaluations = evaluate(problem, thetas)
    return jax.numpy.stack([evaluations.rank, evaluations.status])


build_problem, rank_candidates = compile_program(_build_problem), compile_program(_rank_candidates)
build_and_rank = compile_program(
    lambda thetas, *arguments: _rank_candidates(_build_problem(*arguments), thetas)
)


def compute_pvalues(
    procedure: Procedure,
    observed: Floats,
    key: KeyLike,
    space: ParameterSpace,
    candidate_count: int,
    get_candidates: ChunkFunction,
) -> Floats:
    """`p(theta)` at each of `get_candidates(range(candidate_count))`; 0 where it is infeasible."""

    def read_pvalues(thetas: Floats, output: Array) -> Floats:
        ranks, statuses = np.asarray(output)
        raise_for_failures(statuses, thetas, space, allow_infeasible=True)
        return np.where(statuses == Status.OK, rank_to_pvalue(ranks, procedure.n_seeds), 0.0)

    arguments = procedure, observed, get_key_data(key)
    if candidate_count == 1:  # in one call, because a dispatch costs more than a small model
        thetas = get_candidates(np.zeros(1, int))
        return read_pvalues(thetas, build_and_rank(thetas, *arguments))

    def compute_chunk(indices: np.ndarray) -> Floats:
        thetas = get_candidates(indices)
        return read_pvalues(thetas, rank_candidates(problem, thetas))

    problem = build_problem(*arguments)
    # A few sizes serve every count, so that a new grid seldom recompiles. Each core needs a chunk,
    # and an accelerator needs large ones.
    max_size, chunk_count = (512, 4) if jax.default_backend() == "cpu" else (2**15, 0.5)
    size = min(max_size, 8 ** int(np.log(max(candidate_count / chunk_count, 8)) / np.log(8)))
    return collect_chunks(compute_chunk, candidate_count, size)


def raise_for_failures(
    statuses: np.ndarray | jax.Array,
    thetas: Floats | jax.Array,
    space: ParameterSpace,
    allow_infeasible: bool = False,
) -> None:
    """Raise for the first failure in a batch. `thetas` locates any non-finite simulation."""
    is_failed = (statuses != Status.OK) & ~(allow_infeasible & (statuses == Status.INFEASIBLE))
    for index in np.flatnonzero(is_failed)[:1]:
        Status(int(statuses[index])).raise_for_failure(space.label_point(thetas[index]))


def collect_chunks(function: ChunkFunction, count: int, chunk_size: int) -> Floats:
    """`function(range(count))`, computed in chunks on every core.

    Every chunk has `chunk_size` indices, so that one program serves; the last one is padded.
    """

    def compute_chunk(start: int) -> tuple[np.ndarray, Floats]:
        indices = np.minimum(np.arange(start, start + chunk_size), count - 1)
        return indices, function(indices)

    values = np.empty(count)
    with show_progress("p-values", count) as report_count:
        for indices, chunk in map_in_threads(compute_chunk, range(0, count, chunk_size)):
            values[indices] = chunk
            report_count(int(indices[-1]) + 1)
    return values
