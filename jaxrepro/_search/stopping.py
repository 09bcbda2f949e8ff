"""The evidence that sweeps accumulate, the rule that ends them, and the result."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.status import Status
from jaxrepro._numerics.trees import tree_where

from .task import SIDES, Incumbent, SearchTask, create_empty_incumbent


class Evidence(NamedTuple):
    """What the sweeps so far have shown. Pairs of rows are the lower and the upper side."""

    end_steps: Array
    end_tangents: Array
    first_step: Array  # along the axis, where the first point was accepted
    best_fit: Array  # the best least-squares fit
    best_misfit: Array
    best_steps: Array  # at the incumbent's best point, and at the best fit
    has_single_basin: Array
    max_basin_count: Array  # in one sweep
    alias_scale: Array  # zero unless distant parameters have given similar releases
    explores_aliases: Array  # whether the sweeps that use `alias_scale` have begun
    stalled_sweeps: Array  # consecutive ones
    finished: Array
    sweeps: Array


class SearchResult(NamedTuple):
    """A finished search. Its numbers may be used only if `status` is OK."""

    incumbent: Incumbent
    limits: Any  # the ends, rounded outwards; infinite beyond the threshold, NaN if empty
    tangents: Array  # at each end, one standard deviation up the profile
    standard_errors: Array  # of the ends, due to the seeds; NaN unless the task measures them
    status: Array


def create_empty_evidence(size: int) -> Evidence:
    ones, empty = np.ones((2, size)), np.full((2, size), np.nan)
    fits = empty[0], np.inf, empty, np.True_, 0, np.zeros(size), np.False_
    return Evidence._make([ones, ones, 0.0, *fits, np.zeros(2, int), np.zeros(2, bool), 0])


def create_empty_result(size: int) -> SearchResult:
    incumbent = create_empty_incumbent(size)
    return SearchResult._make(
        [incumbent, np.full(2, np.nan), incumbent.ends, np.full(2, np.nan), 0]
    )


def compute_end_scales(task: SearchTask, incumbent: Incumbent, evidence: Evidence) -> Array:
    """The scale of each end: the set's width, or four local deviations if that is less."""
    return jnp.minimum(task.width(incumbent), 4 * task.position(evidence.end_tangents))


def is_irregular(task: SearchTask, incumbent: Incumbent) -> Array:
    return incumbent.irregularity_count >= 2 * task.config.irregularities_per_sweep


def conclude_sweep(
    task: SearchTask,
    observed: Array,
    before: Incumbent,
    incumbent: Incumbent,
    evidence: Evidence,
    has_fitted_better: Array,
    was_truncated: Array,
) -> Evidence:
    """Count a sweep that led from `before` to `incumbent`, and decide which sides are finished."""
    gain = before.best_loss - incumbent.best_loss
    has_improved = jnp.where(
        incumbent.best_rank == 0,
        (gain > 0.05 * incumbent.best_loss) | has_fitted_better,
        gain > 0.02,
    )
    # Fits that all reach one basin confirm each other, as a second sweep would.
    is_regular = evidence.has_single_basin & (incumbent.irregularity_count == 0)
    has_improved &= ~(is_regular & (evidence.sweeps == 0))
    has_improved = jnp.where(
        task.maximizes_depth, gain > 1e-4 * jnp.abs(incumbent.best_loss), has_improved
    )
    # The second sweep finishes the first one's truncated searches, so a small gain is expected.
    slight = jnp.where(evidence.sweeps == 1, 0.04, 0.005)
    slight *= compute_end_scales(task, incumbent, evidence)
    moved = jnp.abs(task.position(incumbent.ends - before.ends))
    has_improved = jnp.where(incumbent.found, ~(moved <= slight), has_improved)
    stalled_sweeps = jnp.where(has_improved | was_truncated, 0, evidence.stalled_sweeps + 1)

    settled = _is_settled(task, observed, incumbent, evidence)
    limit = task.effort * _count_stalled_sweeps(task, incumbent, evidence)
    finished = settled | (stalled_sweeps >= limit)
    evidence = evidence._replace(
        stalled_sweeps=stalled_sweeps, finished=finished, sweeps=evidence.sweeps + 1
    )
    # Aliases are explored last, so that their starts displace none of the others.
    begins = jnp.all(finished) & jnp.any(evidence.alias_scale > 0) & ~evidence.explores_aliases
    restarted = evidence._replace(
        explores_aliases=begins, stalled_sweeps=jnp.zeros(2, int), finished=settled
    )
    return tree_where(begins, restarted, evidence)


def has_ended(task: SearchTask, incumbent: Incumbent, evidence: Evidence) -> Array:
    is_exhausted = evidence.sweeps >= task.config.max_sweeps * task.effort
    return jnp.all(evidence.finished) | ~jnp.isnan(incumbent.fault[0]) | is_exhausted


def compute_result(
    task: SearchTask, observed: Array, bounds: Array, incumbent: Incumbent, evidence: Evidence
) -> SearchResult:
    """The result so far, with limits inside `bounds`, the axis's range as the user gave it."""
    sides = jnp.array(SIDES)
    limits = task.position(incumbent.ends) + sides * _compute_rounding(task, incumbent, evidence)
    limits = jnp.where(_is_unbounded(task, observed, incumbent, evidence), sides * jnp.inf, limits)
    has_fault = ~jnp.isnan(incumbent.fault[0])
    failures = {
        Status.QUANTITY_NOT_FINITE.value: has_fault & jnp.any(jnp.isnan(incumbent.fault)),
        Status.SIMULATION_NOT_FINITE.value: has_fault,
        Status.NOT_CONVERGED.value: ~jnp.all(evidence.finished),
        Status.INFEASIBLE.value: jnp.isinf(incumbent.best_loss),
    }
    status = jnp.select([*failures.values()], [*failures], Status.OK.value)
    limits, errors = jnp.clip(limits, *bounds), jnp.full(2, jnp.nan)
    return SearchResult(incumbent, limits, evidence.end_tangents, errors, status)


def _compute_rounding(task: SearchTask, incumbent: Incumbent, evidence: Evidence) -> Array:
    config = task.config
    share = jnp.where(is_irregular(task, incumbent), config.rounding_if_irregular, config.rounding)
    scales = compute_end_scales(task, incumbent, evidence)
    return jnp.where(task.has_integer_axis, 0.0, share * scales)


def _is_unbounded(
    task: SearchTask, observed: Array, incumbent: Incumbent, evidence: Evidence
) -> Array:
    largest, factor = jnp.max(jnp.abs(observed)), task.config.unbounded_threshold
    unit = jnp.where((largest > 0) & (largest < 1), largest, 1.0)
    # Near its pole, a quantity's step is as unbounded as its value.
    is_quantity = jnp.any(task.axis & task.domain.is_quantity)
    steps = jnp.where(is_quantity, evidence.first_step, task.position(evidence.end_steps))
    scale = jnp.maximum(steps, jnp.maximum(incumbent.nearest, unit))
    # A scale-free ridge carries its own scale outwards with it, so the threshold is capped.
    cap = factor * jnp.maximum(largest, 1.0)
    threshold = factor * jnp.where(is_quantity, scale, jnp.minimum(scale, cap))
    return (jnp.array(SIDES) * task.position(incumbent.ends) >= threshold) | incumbent.overflows


def _is_settled(
    task: SearchTask, observed: Array, incumbent: Incumbent, evidence: Evidence
) -> Array:
    """Whether each side cannot improve."""
    gaps = jnp.abs(task.position(jnp.stack(task.box) - incumbent.ends))
    is_at_limit = gaps <= _compute_rounding(task, incumbent, evidence)
    is_unbounded = _is_unbounded(task, observed, incumbent, evidence)
    return is_at_limit | is_unbounded | task.is_at_maximum(incumbent)


def _count_stalled_sweeps(task: SearchTask, incumbent: Incumbent, evidence: Evidence) -> Array:
    """How many stalled sweeps finish each side."""
    config = task.config
    # Jaggedness hides no more than its amplitude: the rank's Monte Carlo error, or else its jumps.
    rank = jnp.where(task.is_interval, task.min_rank, 0.05 * task.n_seeds)
    amplitude = jnp.maximum(
        jnp.sqrt(config.noisy_rank / rank), incumbent.max_jump / config.large_jump
    )
    if_jagged = jnp.clip(
        amplitude * config.sweeps_if_jagged, config.min_sweeps_if_jagged, config.sweeps_if_jagged
    )
    irregularity = incumbent.irregularity_count // config.irregularities_per_sweep
    if_fit = jnp.minimum(1 + irregularity, if_jagged)
    # Ends of very different scales mean a strongly curved set, and a set much wider than the
    # components at its ends has several components, or is elongated. A quantity that has not
    # moved is on a plateau, which only the fits from distant starts can leave.
    scales = task.position(evidence.end_tangents)
    is_curved = jnp.max(scales) > 2.5 * jnp.min(scales)
    is_scattered = task.width(incumbent) > 4 * compute_end_scales(task, incumbent, evidence)
    is_scattered |= (task.width(incumbent) == 0) & jnp.any(task.axis & task.domain.is_quantity)
    if_fit = jnp.maximum(if_fit, is_curved * config.sweeps_if_curved)
    if_fit = jnp.maximum(if_fit, is_scattered * config.sweeps_if_scattered)
    # The more components fit into the aliases' range, the less likely a sweep finds the outermost.
    # But fits that keep returning to a few basins show that there are no others.
    alias_count = jnp.max(evidence.explores_aliases * evidence.alias_scale / evidence.best_steps[1])
    if_aliased = jnp.nan_to_num(3 * jnp.log2(alias_count))
    max_sweeps = config.sweeps_per_basin * jnp.maximum(evidence.max_basin_count - 2, 0.25)
    max_sweeps = jnp.minimum(max_sweeps, config.max_sweeps_if_aliased)
    if_fit = jnp.maximum(if_fit, jnp.minimum(if_aliased, max_sweeps))

    # A poor best fit suggests that the set was missed, so the search runs longer.
    distance = jnp.sqrt(evidence.best_misfit)
    if_unfit = jnp.where(
        evidence.has_single_basin, jnp.maximum(distance / 16, 1), jnp.maximum(distance / 4, 2)
    )
    count = jnp.where(
        incumbent.best_rank > 0, if_fit, jnp.minimum(if_unfit, config.sweeps_if_empty)
    )
    return jnp.where(
        incumbent.found, if_fit, jnp.where(task.is_interval, config.sweeps_if_empty, count)
    )
