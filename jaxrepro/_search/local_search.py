"""Local search from one point with the exact kernel.

It interpolates the scores while that makes progress. Otherwise, since the rank is jagged, it tries
batches of moves, at many lengths, drawn in the local metric. A rejected point increases the rank.
An accepted one alternates between gaining rank across the axis and spending it on a step outwards.
The functions here act on one local search.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrepro._engine.kernel import Evaluation
from jaxrepro._numerics.linalg import matvec
from jaxrepro._numerics.trees import tree_index, tree_where

from .basins import find_duplicates
from .interpolation import Forecast, propose_stencil, start_interpolation
from .interpolation_control import control_interpolation
from .irregularities import detect_irregularities
from .local_state import LocalSearch, LocalSetup, count_stalled_rounds
from .metric import Metric
from .proposals import (
    Proposals,
    ProposalState,
    build_frame,
    propose_candidates,
    update_momentum,
    update_radius,
    update_stride,
)
from .region import Box, project_to_bounds
from .task import Incumbent, SearchTask

# Between a round's strides: when the end's position is predicted, and when it is not.
_NARROW_RATIO, _WIDE_RATIO = 1.6, 3.0


def start_local_search(
    task: SearchTask,
    incumbent: Incumbent,
    box: Box,
    side: Array,
    start: Evaluation,
    metric: Metric,
    stops_early: Array,
    stream_index: Array,
) -> LocalSearch:
    frame = build_frame(task.domain, box, task.axis, side, start.theta, metric)
    needed = task.rank_to_score(jnp.maximum(task.min_rank, 1))
    needed = jnp.where(task.is_interval, needed, jnp.minimum(needed, incumbent.best_loss))
    needed = jnp.where(task.maximizes_depth, jnp.inf, needed)
    loss, zero, still = task.loss(start), jnp.zeros((), int), jnp.zeros(task.domain.size)
    flags = stops_early, ~task.is_interval & (loss > incumbent.best_loss + 1e-9)
    setup = LocalSetup(side, start.theta, metric, frame, needed, *flags, stream_index)
    radius, ratio = jnp.array([0.5, _NARROW_RATIO])
    proposal_state = ProposalState(radius, _get_first_stride(setup, loss), ratio, *[still] * 3)
    counters = still[0], zero, zero, zero, jnp.asarray(False)

    is_smooth = ~incumbent.is_rough & (incumbent.irregularity_count == 0)
    interpolates = task.may_interpolate & is_smooth & ~task.maximizes_depth & ~task.has_gradients
    config = task.config.interpolation
    stride = task.accepts(start) * config.first_stride * jnp.maximum(needed - loss, 0.0)
    centre = project_to_bounds(task.domain, box, start.theta, start.theta + stride * frame.tangent)
    interpolation = start_interpolation(config, interpolates, centre, jnp.asarray(False))
    return LocalSearch(
        setup, jnp.asarray(True), start, loss, proposal_state, *counters, interpolation
    )


def propose_round(task: SearchTask, search: LocalSearch) -> Proposals:
    setup, config = search.setup, task.config
    is_extending, stream_index = task.accepts(search.at), setup.stream_index + search.rounds
    random_moves = propose_candidates(
        task.domain,
        setup.frame,
        search.proposal_state,
        search.at.theta,
        matvec(setup.frame.correct, search.at.residual),
        is_extending,
        jnp.where(search.is_polished, 2 * task.domain.size + 2, 2 + 2 * (search.stalled > 0)),
        search.extra_rounds >= config.max_extra_rounds,
        search.interpolation.is_scanning * search.interpolation.scan_reach
        if task.may_interpolate
        else None,
        stream_index,
    )
    if not task.may_interpolate:
        return random_moves
    stencil = propose_stencil(
        task.domain, setup.frame, search.interpolation, is_extending, stream_index
    )
    return tree_where(search.interpolation.is_active, stencil, random_moves)


def update_local_search(
    task: SearchTask,
    incumbent: Incumbent,
    search: LocalSearch,
    moves: Proposals,
    batch: Evaluation,
    forecast: Forecast,
) -> tuple[LocalSearch, Array, Array]:
    """The search after a round, whether that showed irregularity, and the loss's largest jump."""
    setup, config, proposal_state = search.setup, task.config, search.proposal_state
    theta, is_extending = search.at.theta, task.accepts(search.at)
    losses, offsets = task.loss(batch), batch.theta - theta
    resolution = jnp.where(task.maximizes_depth, 1e-7, config.resolution)

    # On a plateau the local deviation can far exceed the whole set.
    width, deviation = task.width(incumbent), setup.get_deviation(task)
    fineness = jnp.where(width > 0, jnp.minimum(1.0, width / (4 * deviation)), 1.0)
    advances = setup.side * task.position(offsets) / deviation
    gains = jnp.where(is_extending & task.accepts(batch), advances, -jnp.inf)
    candidate_losses = jnp.where(is_extending & (advances < -1e-7 * fineness), jnp.inf, losses)
    if task.domain.quantity_count:
        candidate_losses += jnp.where(_has_fallen_back(task, incumbent, setup, batch), jnp.inf, 0.0)
    furthest, highest = jnp.argmax(gains), jnp.argmin(candidate_losses)
    has_improved_rank = candidate_losses[highest] < search.loss
    min_gain = jnp.where(has_improved_rank, 0.3 * resolution * fineness, 0.0)
    has_extended = gains[furthest] > min_gain
    winner = tree_index((batch, losses), jnp.where(has_extended, furthest, highest))
    at, loss = tree_where(has_extended | has_improved_rank, winner, (search.at, search.loss))

    slacks = setup.needed_loss - jnp.append(search.loss, losses)
    stride, is_bracketed = update_stride(
        proposal_state, moves, gains, slacks, resolution * fineness
    )
    useful_draw = has_extended * moves.draws[furthest]
    useful_draw = jnp.where(
        jnp.any(useful_draw != 0), useful_draw, has_improved_rank * moves.draws[highest]
    )
    is_pending = has_improved_rank & has_extended & (moves.strides[highest] == 0)
    decay = jnp.where(has_extended | has_improved_rank, 0.7, 1.0)
    proposal_state = ProposalState(
        update_radius(proposal_state, useful_draw, jnp.sqrt(resolution) / 4),
        jnp.where(is_extending, stride, _get_first_stride(setup, loss)),
        jnp.where(~is_extending | is_bracketed & (stride > 0.03), _NARROW_RATIO, _WIDE_RATIO),
        update_momentum(proposal_state, moves, losses),
        jnp.where(is_pending, offsets[highest], 0.0),
        decay * proposal_state.displacement + at.theta - theta,
    )
    deficit = jnp.maximum(loss - setup.needed_loss, 0.0)
    progress = jnp.where(has_extended, gains[furthest] / fineness, search.loss - loss)
    is_negligible = progress < config.negligible_fraction * resolution
    progress += search.progress
    moving = progress > jnp.maximum(resolution, 0.25 * deficit)
    # Stop sooner far below the needed rank, and continue while the end is loosely bracketed.
    stall_increment = jnp.where(deficit > 0.1, 2, 1) * (~is_extending | (stride < 0.05 * fineness))

    is_close = (search.stalled > 0) & (deficit < config.small_deficit) & ~task.maximizes_depth
    is_close &= ~search.interpolation.is_active
    is_jagged, has_off_ridge_optimum, jump = jax.tree.map(
        lambda sign: is_close * sign, detect_irregularities(task, search, moves, batch, advances)
    )
    # Where the rank is irregular, a nearly accepted point may be next to a small component.
    is_nearly_accepted = has_off_ridge_optimum & incumbent.found & ~is_extending
    extra_rounds = jnp.minimum(search.extra_rounds + 4 * is_jagged, config.max_extra_rounds)
    is_polished = is_negligible & (search.stalled > 0) & (stall_increment > 0) & ~is_jagged
    # A round of long moves alone explores as much as several ordinary ones.
    stall_increment *= 1 + (search.is_polished & is_polished)
    was_designed = search.interpolation.is_active | search.interpolation.is_scanning
    unadapted = search.proposal_state._replace(stride=_get_first_stride(setup, loss))
    updated = search._replace(
        at=at,
        loss=loss,
        proposal_state=tree_where(was_designed, unadapted, proposal_state),
        progress=jnp.where(moving, 0.0, progress),
        stalled=jnp.where(moving, 0, search.stalled + stall_increment),
        extra_rounds=jnp.maximum(
            extra_rounds, has_off_ridge_optimum * config.max_extra_rounds // 2
        ),
        rounds=search.rounds + 1,
        is_polished=is_polished,
    )
    is_irregular = is_jagged | is_nearly_accepted
    if task.may_interpolate:
        outcome = batch, forecast, moving, is_jagged, resolution * fineness
        updated, has_long_ridge = control_interpolation(task, search, updated, *outcome)
        is_irregular |= has_long_ridge
    is_active = updated.is_active & ~_has_ended(task, incumbent, updated)
    return updated._replace(is_active=is_active), is_irregular, jump


def is_truncated(task: SearchTask, search: LocalSearch) -> Array:
    """Whether the search has reached its limit on rounds."""
    rounds = count_stalled_rounds(task) + task.config.max_extra_rounds
    return search.rounds >= 8 * task.effort * rounds


def _has_ended(task: SearchTask, incumbent: Incumbent, search: LocalSearch) -> Array:
    setup, box, theta = search.setup, search.setup.frame.box, search.at.theta
    deviation, limit = setup.get_deviation(task), jnp.where(setup.side > 0, box.upper, box.lower)
    distance_to_limit = setup.side * task.position(limit - theta) / deviation
    # A search this far from its metric is better resumed with a fresh one.
    distance_moved = jnp.abs(task.position(theta - setup.origin)) / deviation
    arrived = task.accepts(search.at) & ((distance_to_limit <= 1e-6) | (distance_moved >= 1e9))
    arrived |= task.is_at_maximum(incumbent) | ~jnp.isnan(incumbent.fault[0])
    # On a smooth rank, a search that nears a better maximum would only find that again.
    is_near_best = find_duplicates(setup.metric, (theta - incumbent.best)[None], 0.25)[0]
    is_behind = ~task.is_interval & (search.loss > incumbent.best_loss + 1e-9)
    arrived |= is_near_best & is_behind & (incumbent.irregularity_count == 0) & (search.rounds > 2)
    rounds = count_stalled_rounds(task)
    allowed = jnp.where(
        setup.stops_early,
        jnp.minimum(task.domain.parameter_count, rounds),
        task.effort * (rounds + search.extra_rounds),
    )
    has_stalled = (search.stalled >= allowed) & ~search.interpolation.is_active
    return arrived | has_stalled | is_truncated(task, search)


def _has_fallen_back(
    task: SearchTask, incumbent: Incumbent, setup: LocalSetup, batch: Evaluation
) -> Array:
    """Whether each point left the search's box for the known set, as on a quantity's plateau."""
    side, box = setup.side, setup.frame.box
    end = jnp.max(side * task.position(incumbent.ends))
    boundary = jnp.min(side * task.position(jnp.stack(box)))
    return (boundary > end) & (side * task.position(batch.theta) <= end)


def _get_first_stride(setup: LocalSetup, loss: Array) -> Array:
    return jnp.clip(setup.needed_loss - loss, 0.02, 2.0)
