"""The standard errors that the seeds give an interval's ends.

At an end, the rank is a count with a known variance. One round of points on both sides of each
end measures how fast the rank falls, which converts that variance into a distance.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._numerics.trees import tree_index

from .region import project_to_bounds
from .state import Phase, Response, SearchState
from .stopping import compute_end_scales
from .task import SIDES, SearchTask

# Pairs of points lie this many nominal standard errors inside and outside each end.
_DISTANCES = np.array([1.0, 2.0, 4.0, 8.0, 16.0])
# The first pair whose ranks differ by this many of their standard errors is used.
_MIN_CONTRAST = 3.0
# A jagged rank can fall steeply by chance, so an error is at least this much of the metric's.
_MIN_RATIO = 0.7


def propose_error_points(state: SearchState) -> SearchState:
    task, ends, count = state.task, state.incumbent.ends[:, None], state.proposals.thetas.shape[1]
    offsets = np.resize(np.outer(_DISTANCES, [-1.0, 1.0]), count) * np.array(SIDES)[:, None]
    moves = _compute_score_error(task) * offsets[..., None] * _limit_tangents(state)[:, None]
    thetas = project_to_bounds(task.domain, task.box, ends, ends + moves)
    return state._replace(
        phase=jnp.asarray(Phase.AWAIT_ERROR_POINTS),
        proposals=state.proposals._replace(thetas=thetas),
    )


def receive_error_points(response: Response, state: SearchState) -> SearchState:
    task, points, count = state.task, response.points.unpack(), state.proposals.thetas.shape[1]
    rows = count * np.arange(2)[:, None] + 2 * np.arange(len(_DISTANCES))
    inner, outer = tree_index(points, rows), tree_index(points, rows + 1)
    score_error = _compute_score_error(task)
    contrasts = (task.loss(outer) - task.loss(inner)) / score_error
    is_usable = (contrasts >= _MIN_CONTRAST) & jnp.isfinite(contrasts)
    measured = jnp.abs(task.position(outer.theta - inner.theta)) / contrasts
    # On a curved ridge the rank falls on both sides, and the local metric is the better guide.
    nominal = score_error * task.position(_limit_tangents(state))
    measured = measured[np.arange(2), jnp.argmax(is_usable, axis=1)]
    errors = jnp.where(
        jnp.any(is_usable, axis=1), jnp.maximum(measured, _MIN_RATIO * nominal), nominal
    )
    return state._replace(
        phase=jnp.asarray(Phase.FINISHED), result=state.result._replace(standard_errors=errors)
    )


def _limit_tangents(state: SearchState) -> Array:
    """The ends' tangents, shortened where a flat local metric makes them longer than the set."""
    task, tangents = state.task, state.evidence.end_tangents
    scales = compute_end_scales(task, state.incumbent, state.evidence)
    return tangents * (scales / (4 * task.position(tangents)))[:, None]


def _compute_score_error(task: SearchTask) -> Array:
    """The standard error of `rank_to_score` at the rank that an interval requires."""
    rank, pool_size = task.min_rank, task.n_seeds + 1
    return jnp.sqrt((1 - rank / pool_size) / rank) / task.rank_to_score(rank)
