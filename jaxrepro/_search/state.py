"""The state of a search, and the messages between it and the evaluator."""

import functools
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from jaxrepro._core.space import Floats
from jaxrepro._engine.kernel import Evaluation
from jaxrepro._numerics.packing import Layout, Packed, get_layout, pack_on_host

from .interpolation import Forecast, Interpolation, create_unusable_forecast
from .least_squares import GROUP_SIZE, FitEvaluation, FitState, create_unusable_evaluation
from .local_state import LocalSearch, LocalSetup
from .metric import Metric
from .proposals import Frame, Proposals, ProposalState, count_proposals
from .region import Box, get_working_box
from .starts import FIT_COUNT
from .stopping import Evidence, SearchResult, create_empty_evidence, create_empty_result
from .task import Incumbent, SearchTask, create_empty_incumbent


class Phase(IntEnum):
    """What a search does next. Those named `AWAIT` need evaluations; a step passes the others."""

    FINISHED = 0
    START_SWEEP = auto()
    AWAIT_TRIALS = auto()
    AWAIT_STENCIL = auto()
    END_FITS = auto()
    AWAIT_SCREENING = auto()
    START_LOCAL_SEARCHES = auto()
    PROPOSE_ROUND = auto()
    AWAIT_ROUND = auto()
    END_SWEEP = auto()
    PROPOSE_ERROR_POINTS = auto()
    AWAIT_ERROR_POINTS = auto()


class Sweep(NamedTuple):
    """The current sweep. `starts` are its fits' final points, which may begin local searches."""

    before: Incumbent
    fit_iterations: Array
    has_fitted_better: Array
    starts: Evaluation
    boxes: Box
    is_waiting: Array  # for each side and start
    local_search_count: Array
    was_truncated: Array


class SearchState(NamedTuple):
    """A search. `result` is defined once it has finished."""

    phase: Array
    task: SearchTask  # with a working box
    observed: Array
    bounds: Array  # the axis's range as it was given
    result: SearchResult
    incumbent: Incumbent
    evidence: Evidence
    sweep: Sweep
    fits: FitState
    local_searches: LocalSearch  # one for each side
    proposals: Proposals


class Candidates(NamedTuple):
    """Points to evaluate, in rows. The evaluator moves each until its quantities are in `box`."""

    thetas: Array
    steps: Array
    box: Box
    is_live: Any


class Request(NamedTuple):
    """Candidates for the coarse evaluation, of two kinds, and for the exact one."""

    trials: Candidates
    stencil: Candidates
    points: Candidates


class Response(NamedTuple):
    """The evaluations of a `Request`. Candidates that were not live are unusable."""

    trials: Packed[FitEvaluation]
    stencil: Packed[FitEvaluation]
    points: Packed[Evaluation]
    forecasts: Packed[Forecast]  # one for each side


@dataclass(frozen=True, eq=False)
class StateFormat:
    """The packed form of the states of one shape."""

    layout: Layout[SearchState]
    header: Layout[tuple]  # the fields up to `result`
    initial: Floats
    empty_response: Response

    @property
    def header_size(self) -> int:
        return self.header.size

    def create_state(self, task: SearchTask, observed: Floats) -> Floats:
        header = pack_on_host(_create_header(task, observed))
        return np.concatenate([header, self.initial[len(header) :]])

    def read_result(self, state: np.ndarray) -> SearchResult:
        """The result of a packed state, or of each row of several."""
        return self.header.unpack(state)[-1]


def get_state_format(task: SearchTask, observed: Floats) -> StateFormat:
    return _create_format(get_layout(_create_header(task, observed)))


def create_unusable_point(size: int, dimension: int) -> Evaluation:
    """The placeholder for a point that was not evaluated."""
    numbers = np.zeros(size), 0, 0.0, 0.0, 0.0, np.zeros(dimension)
    return Evaluation._make([*numbers, np.False_, np.True_])


def _create_header(task: SearchTask, observed: Floats) -> tuple:
    bounds = np.sum(np.where(task.axis, task.box, 0.0), axis=1)
    task = replace(task, box=get_working_box(task.domain, task.box))
    return Phase.START_SWEEP.value, task, observed, bounds


@functools.cache
def _create_format(header_layout: Layout[tuple]) -> StateFormat:
    header = header_layout.unpack(np.zeros(header_layout.size))
    _, task, observed, _ = header
    domain, size = task.domain, task.domain.size
    dimension = len(observed) + domain.quantity_count

    def repeat[T](tree: T, count: int) -> T:
        return jax.tree.map(lambda leaf: np.stack([leaf] * count), tree)

    vector, square, false = np.zeros(size), np.zeros((size, size)), np.False_
    box, slopes = Box(vector, vector), np.zeros((size, dimension))
    fit, point = (
        create_unusable_evaluation(domain, dimension, True),
        create_unusable_point(size, dimension),
    )
    metric = Metric._make([vector, slopes, fit.whitening])
    fits = FitState._make([fit, metric, box, false, np.zeros((GROUP_SIZE, size)), 0.0, 0, false])
    frame = Frame._make([box, vector, square, square, vector, square, slopes])
    setup = LocalSetup._make([0.0, vector, metric, frame, 0.0, false, false, 0])
    proposal_state = ProposalState._make([0.0, 0.0, 0.0, vector, vector, vector])
    interpolation = Interpolation._make(
        [false, vector, vector, 0.0, 0, 0, false, false, 0.0, false]
    )
    local_search = LocalSearch._make(
        [setup, false, point, 0.0, proposal_state, 0.0, 0, 0, 0, false, interpolation]
    )
    proposal_count = count_proposals(size)
    proposals = repeat(Proposals._make([vector, vector, 0.0]), proposal_count)
    incumbent, starts = create_empty_incumbent(size), repeat((point, box), FIT_COUNT)
    sweep = Sweep._make([incumbent, 0, false, *starts, np.zeros((2, FIT_COUNT), bool), 0, false])
    header += (create_empty_result(size),)
    history = incumbent, create_empty_evidence(size), sweep
    workers = repeat(fits, FIT_COUNT), *repeat((local_search, proposals), 2)
    state = SearchState._make([*header, *history, *workers])
    whitens = size <= task.config.fit.max_whitened_parameters
    stencil = create_unusable_evaluation(domain, dimension, whitens)
    placeholders = fit, stencil, point, create_unusable_forecast(size)
    row_counts = FIT_COUNT * GROUP_SIZE, FIT_COUNT * 2 * size, 2 * proposal_count, 2
    response = Response._make(
        Packed(repeat(pack_on_host(placeholder), count), get_layout(placeholder))
        for placeholder, count in zip(placeholders, row_counts, strict=True)
    )
    return StateFormat(get_layout(state), get_layout(header), pack_on_host(state), response)
