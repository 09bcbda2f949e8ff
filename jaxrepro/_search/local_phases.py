"""The second part of a sweep: local searches from its promising fits, on both sides at once."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._numerics.trees import tree_index, tree_where

from .basins import find_duplicates
from .faults import find_adjacent_faults, update_fault
from .local_search import is_truncated, propose_round, start_local_search, update_local_search
from .local_state import LocalSearch
from .starts import FIT_COUNT, FREE_FIT_COUNT
from .state import Phase, Response, SearchState
from .stopping import Evidence, compute_end_scales, is_irregular
from .task import SIDES, update_incumbent


def start_local_searches(state: SearchState) -> SearchState:
    """Give each idle side its best waiting start."""
    task, incumbent, sweep = state.task, state.incumbent, state.sweep
    priorities, accepted = _compute_priorities(state), task.accepts(sweep.starts)
    is_started = ~state.local_searches.is_active & jnp.any(priorities > -jnp.inf, axis=1)
    is_started &= sweep.local_search_count < task.config.max_local_searches
    indices, config = jnp.argmax(priorities, axis=1), task.config
    scales = compute_end_scales(task, incumbent, state.evidence)

    def start_side(side: Array, index: Array, offset: Array) -> tuple[LocalSearch, Array]:
        start, metric, own_box = tree_index((sweep.starts, state.fits.metric, sweep.boxes), index)
        # A rejected fit stays beyond its boundary, or it would return to the known set.
        boundary = task.position(jnp.where(side > 0, own_box.lower, own_box.upper))
        # If it is nearly accepted though far out, the set may reach part of the way towards it.
        end, scale = tree_index((task.position(incumbent.ends), scales), (side > 0).astype(int))
        is_promising = task.loss(start) < task.rank_to_score(task.min_rank) + config.small_deficit
        is_promising &= (side * (boundary - end) > 0.1 * scale) & (scale > 0)
        is_promising &= ~task.has_integer_axis
        boundary = jnp.where(is_promising, end + 0.02 * side * scale, boundary)
        is_restricted = incumbent.found & ~accepted[index]
        box = tree_where(is_restricted, task.box.beyond(task.axis, side, boundary), task.box)
        stream_index = 1000 * state.evidence.sweeps + 101 * sweep.local_search_count + offset
        stops_early = ~sweep.before.found & accepted[index]
        search = start_local_search(
            task, incumbent, box, side, start, metric, stops_early, stream_index
        )
        is_duplicate = find_duplicates(metric, sweep.starts.theta - start.theta, 0.25)
        return search, is_duplicate | (np.arange(FIT_COUNT) == index)

    started, is_duplicate = jax.vmap(start_side)(jnp.array(SIDES), indices, jnp.array([57, 7]))
    searches = jax.vmap(tree_where)(is_started, started, state.local_searches)
    return state._replace(
        phase=jnp.where(jnp.any(searches.is_active), Phase.PROPOSE_ROUND, Phase.END_SWEEP),
        local_searches=searches,
        evidence=_record_end_metrics(state.evidence, is_started & accepted[indices], searches),
        sweep=sweep._replace(
            is_waiting=sweep.is_waiting & ~(is_duplicate & is_started[:, None]),
            local_search_count=sweep.local_search_count + jnp.sum(is_started),
        ),
    )


def propose_rounds(state: SearchState) -> SearchState:
    proposals = jax.vmap(functools.partial(propose_round, state.task))(state.local_searches)
    return state._replace(phase=jnp.asarray(Phase.AWAIT_ROUND), proposals=proposals)


def receive_round(response: Response, state: SearchState) -> SearchState:
    task, previous, points = state.task, state.local_searches, response.points.unpack()
    forecasts = response.forecasts.unpack()
    batches = jax.tree.map(lambda leaf: leaf.reshape(2, -1, *leaf.shape[1:]), points)
    is_invalid = jax.vmap(functools.partial(find_adjacent_faults, task.domain))(
        previous.at, previous.setup.metric.step, batches
    )
    incumbent = update_incumbent(task, state.incumbent, points)
    incumbent = incumbent._replace(
        fault=update_fault(incumbent.fault, points.theta, is_invalid.ravel())
    )
    searches, shows_irregularity, jumps = jax.vmap(
        functools.partial(update_local_search, task, incumbent)
    )(previous, state.proposals, batches, forecasts)
    searches, was_active = searches._replace(setup=previous.setup), previous.is_active
    is_rough = jnp.isfinite(forecasts.roughness) & ~forecasts.is_smooth(task.config.interpolation)
    ascent_steps = task.has_gradients * task.effort * task.config.ascent_steps
    evaluation_counts = batches.rank.shape[1] + ascent_steps * (previous.rounds == 0)

    # An end takes the metric of the local search that reached it.
    has_moved = incumbent.found & (task.position(incumbent.ends - state.incumbent.ends) != 0)
    sources = tree_index(searches, jnp.where(was_active, jnp.array([0, 1]), jnp.array([1, 0])))
    has_ended = was_active & ~searches.is_active
    return state._replace(
        phase=jnp.where(jnp.any(has_ended), Phase.START_LOCAL_SEARCHES, Phase.PROPOSE_ROUND),
        incumbent=incumbent._replace(
            evaluations=incumbent.evaluations + jnp.sum(was_active * evaluation_counts),
            irregularity_count=incumbent.irregularity_count
            + jnp.sum(was_active & shows_irregularity),
            is_rough=incumbent.is_rough | jnp.any(is_rough),
            max_jump=jnp.maximum(incumbent.max_jump, jnp.max(jnp.where(was_active, jumps, 0.0))),
        ),
        evidence=_record_end_metrics(state.evidence, has_moved, sources),
        sweep=state.sweep._replace(
            was_truncated=state.sweep.was_truncated
            | jnp.any(has_ended & is_truncated(task, searches))
        ),
        local_searches=searches,
    )


def _record_end_metrics(evidence: Evidence, is_reached: Array, searches: LocalSearch) -> Evidence:
    frames, sides = searches.setup.frame, searches.setup.side[:, None]
    return evidence._replace(
        end_steps=jnp.where(is_reached[:, None], frames.step, evidence.end_steps),
        end_tangents=jnp.where(is_reached[:, None], sides * frames.tangent, evidence.end_tangents),
    )


def _compute_priorities(state: SearchState) -> Array:
    """A score for each side and start; minus infinity where a search is not worthwhile."""
    task, incumbent, starts = state.task, state.incumbent, state.sweep.starts
    losses, accepted, sides = task.loss(starts), task.accepts(starts), np.array(SIDES)[:, None]
    is_promising = (losses < incumbent.best_loss + 1) & (losses < 6) | (losses == jnp.min(losses))
    lead = sides * (task.position(starts.theta) - task.position(incumbent.ends)[:, None])
    is_far = lead > 0.3 * compute_end_scales(task, incumbent, state.evidence)[:, None]
    is_uneven = is_irregular(task, incumbent) | (np.arange(FIT_COUNT) >= FREE_FIT_COUNT)
    max_deficit = jnp.where(is_far, 1.5, jnp.where(is_uneven, 0.5, 0.15))
    is_outlying = (lead > 0) & (losses - task.rank_to_score(task.min_rank) < max_deficit)
    is_worthwhile = jnp.where(
        incumbent.found,
        is_outlying & ~state.evidence.finished[:, None] | accepted & (lead >= 0),
        is_promising & (sides > 0),
    )
    is_worthwhile &= state.sweep.is_waiting & jnp.isfinite(losses)
    is_worthwhile &= ~task.is_at_maximum(incumbent) & jnp.isnan(incumbent.fault[0])
    return jnp.where(is_worthwhile, 100.0 * accepted + 0.5 * is_far - losses, -jnp.inf)
