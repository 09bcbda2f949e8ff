"""The state machine alone, on landscapes that NumPy evaluates. No model or kernel is involved."""

import jax
import numpy as np
import pytest
from scipy import stats

from jaxrepro._core.status import Status
from jaxrepro._engine.kernel import Evaluation
from jaxrepro._execution.search_programs import advance_search
from jaxrepro._numerics.packing import Packed
from jaxrepro._search.least_squares import FitEvaluation
from jaxrepro._search.machine import request_candidates
from jaxrepro._search.region import MAX_MAGNITUDE, Box, Domain
from jaxrepro._search.state import Phase, Response, get_state_format
from jaxrepro._search.task import SearchTask

N_SEEDS, MIN_RANK = 999, 50
RADIUS = np.sqrt(stats.chi2.isf(MIN_RANK / N_SEEDS, 2))
EVERYWHERE = Box(np.full(2, -np.inf), np.full(2, np.inf))
request_from_state = jax.jit(request_candidates)


def create_task(box=EVERYWHERE, axis=(True, False)):
    domain = Domain(*EVERYWHERE, integer=(False, False))
    return SearchTask(domain, box, np.array(axis), MIN_RANK, False, 1, N_SEEDS, False, True)


def respond(compute_residual, request, template):
    """Evaluations of a standard normal release, whose rank is its exact tail probability."""

    def evaluate(candidates, empty):
        thetas, is_live = np.asarray(candidates.thetas), np.asarray(candidates.is_live)
        residuals = np.column_stack(np.broadcast_arrays(*compute_residual(*thetas.T)))
        misfits, count = np.sum(residuals**2, axis=1), len(thetas)
        if empty is template.points:
            # Far from the set the kernel's fraction falls slowly, and does not underflow.
            ranks = np.maximum(N_SEEDS * stats.chi2.sf(misfits, 2), 1 / (1 + misfits) ** 0.5 / 99)
            flags = np.ones(count), np.ones(count)
            scores = 1 + misfits, np.zeros(count)
            fields = Evaluation(thetas, ranks // 1, ranks % 1, *scores, residuals, *flags)
        else:
            identity, zeros = np.tile(np.eye(2), (count, 1, 1)), np.zeros(count)
            fields = FitEvaluation(thetas, residuals, identity, misfits, zeros, zeros[:0])
        rows = np.column_stack([np.reshape(x, (count, np.size(x) // count)) for x in fields])
        return Packed(np.where(is_live[:, None], rows, empty.rows), empty.layout)

    # Without scores there is no forecast, so the local searches use random moves.
    return Response(*map(evaluate, request, template[:3], strict=True), template.forecasts)


def run_machine(compute_residual, task):
    """Every state of a search, with its request."""
    state_format, history = get_state_format(task, np.ones(2)), []
    layout, vector = state_format.layout, state_format.create_state(task, np.ones(2))
    with jax.enable_x64(True), np.errstate(all="ignore"):
        while True:
            state = layout.unpack(np.asarray(vector))
            history.append((state, request := request_from_state(state)))
            if state.phase == Phase.FINISHED:
                return history
            response = respond(compute_residual, request, state_format.empty_response)
            vector = advance_search(layout, vector, response)


def compute_ellipse(x, y):
    return (x - 300) / 0.01, (y + 2 * x) / 50


@pytest.mark.parametrize(
    ("compute_residual", "expected"),
    [
        (compute_ellipse, (300 - 0.01 * RADIUS, 300 + 0.01 * RADIUS)),
        (lambda x, y: (x**2 - 900, y - x), np.sqrt(900 + RADIUS) * np.array([-1, 1])),
        (lambda x, y: (np.floor(x) - 7, y), (5, 10)),
        (lambda x, y: (np.maximum(x, 0), y), (-np.inf, RADIUS)),
        (lambda x, y: (5 + x**2, y), (np.nan, np.nan)),
    ],
    ids=["ellipse", "two components", "plateaus", "half-line", "empty"],
)
def test_ends_match_the_closed_form(compute_residual, expected):
    result = run_machine(compute_residual, create_task())[-1][0].result
    assert result.status == Status.OK
    scale = min(np.ptp(expected), 4 * RADIUS) if not np.isnan(expected[0]) else 0
    np.testing.assert_allclose(result.limits, expected, atol=0.01 * scale)


def test_standard_errors_match_the_delta_method():
    result = run_machine(compute_ellipse, create_task())[-1][0].result
    tail = MIN_RANK / N_SEEDS
    expected = 0.01 * np.sqrt(tail * (1 - tail) / N_SEEDS) / (RADIUS * tail)
    np.testing.assert_allclose(result.standard_errors, expected, rtol=0.02)


def test_a_maximum_in_one_basin_takes_one_sweep():
    null = Box(np.array([300.02, -np.inf]), np.array([300.02, np.inf]))
    state, _ = run_machine(compute_ellipse, create_task(null, (False, False)))[-1]
    assert state.result.incumbent.best_rank == int(N_SEEDS * stats.chi2.sf(4, 2))
    assert state.evidence.sweeps == 1


def test_only_unfinished_work_is_requested():
    history = run_machine(compute_ellipse, create_task())
    for state, request in history:
        live_kinds = [np.any(candidates.is_live) for candidates in request]
        assert sum(live_kinds) == Phase(int(state.phase)).name.startswith("AWAIT")
        is_live = np.reshape(request.trials.is_live, (len(state.fits.is_stationary), -1))
        assert not np.any(is_live[state.fits.is_stationary])
    assert any(
        state.phase == Phase.AWAIT_TRIALS and np.any(state.fits.is_stationary)
        for state, _ in history
    )


def test_an_infinite_bound_is_not_a_face():
    """Rounding can make a model accept any release at the finite substitute for that bound."""
    for _, request in run_machine(compute_ellipse, create_task()):
        assert np.all(np.abs(request.points.thetas[request.points.is_live]) < MAX_MAGNITUDE)


def test_a_finished_search_does_not_change():
    task = create_task()
    state_format = get_state_format(task, np.ones(2))
    layout = state_format.layout
    with jax.enable_x64(True):
        finished = layout.pack(run_machine(compute_ellipse, task)[-1][0])
        advanced = advance_search(layout, finished, state_format.empty_response)
    np.testing.assert_array_equal(advanced, finished)
