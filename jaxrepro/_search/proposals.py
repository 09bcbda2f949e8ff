"""The batch of candidates that a local search tries in one round."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.linalg import matmul, matvec

from .metric import Metric, compute_conjugate_directions, compute_profile_tangent, is_near_limit
from .random_table import sample_uniform, to_logistic
from .region import Box, Domain, apply_step, project_to_bounds

# A batch's first rows go along the profile, or downhill while there is no end to extend. Two more
# go downhill, and the rest are random pairs of opposite moves, the last ones the longest.
_LINE_MOVES = 4
_FIRST_PAIR = _LINE_MOVES + 2


class Frame(NamedTuple):
    """The moves available around the start of a local search, in the parameters' own units."""

    box: Box
    step: Array
    basis: Array  # conjugate directions, of which only the last moves the axis
    directions: Array  # as `basis`, but no row moves another's parameter off its limit
    tangent: Array  # one standard deviation outwards along the profile
    follow: Array  # how the free, continuous parameters compensate for a forced move
    correct: Array  # the Gauss-Newton move for a residual


class ProposalState(NamedTuple):
    """The adapted scales and directions of the proposals. Lengths are in standard deviations."""

    radius: Array
    stride: Array  # the predicted distance to the end
    stride_ratio: Array  # between successive strides of a round
    momentum: Array  # a running estimate of the downhill direction
    pending: Array  # a move that gained rank in a round that a step outwards won
    displacement: Array  # the recent displacement, which points along a wedge or a bend


class Proposals(NamedTuple):
    """Candidates, with each one's coordinates in the basis and its stride along the profile."""

    thetas: Array
    draws: Array
    strides: Array


def count_proposals(size: int) -> int:
    return _FIRST_PAIR + 2 * (size + 1)


def build_frame(
    domain: Domain, box: Box, axis: Array, side: Array, theta: Array, metric: Metric
) -> Frame:
    curvature, step = metric.curvature, metric.step
    limited = is_near_limit(metric, theta, box)
    # Directions move only their own and earlier parameters, so the constrained ones go last.
    order = jnp.argsort(limited + 2 * axis.astype(int), stable=True)
    damped = (curvature + jnp.diag(metric.flatness(theta, box)))[order][:, order]
    ordered = compute_conjugate_directions(damped, 0.0, (box.upper > box.lower)[order])

    is_adjustable = ~limited & ~axis & ~np.array(domain.integer)
    adjustable_directions = compute_conjugate_directions(curvature, 1e-6, is_adjustable)
    inverse = matmul(adjustable_directions.T, adjustable_directions) * step[:, None]
    basis, follow = ordered[:, jnp.argsort(order)] * step, -matmul(inverse, curvature) / step
    tangent = side * compute_profile_tangent(metric, theta, box, axis)
    forced = (jnp.eye(len(step)) + follow.T) * step[:, None]
    squared_lengths = jax.vmap(metric.squared_length)(forced) + metric.flatness(theta, box)
    forced = jnp.where(axis[:, None], tangent, forced * lax.rsqrt(squared_lengths)[:, None])
    directions = jnp.where(is_adjustable[order, None], basis, forced[order])
    correct = matmul(matmul(inverse, metric.slopes), metric.whitening)
    return Frame(box, step, basis, directions, tangent, follow, correct)


def propose_candidates(
    domain: Domain,
    frame: Frame,
    proposal_state: ProposalState,
    theta: Array,
    to_ridge: Array,
    is_extending: Array,
    long_move_count: Array,
    irregular: Array,
    scan_reach: Array | None,
    stream_index: Array,
) -> Proposals:
    """Candidates around `theta`. While `is_extending`, none moves inwards along the axis.

    With a positive `scan_reach`, all are long moves across it.
    """
    size, integer = len(theta), np.array(domain.integer)
    is_scanning = np.False_ if scan_reach is None else scan_reach > 0
    row = np.arange(count := count_proposals(size))
    uniforms = sample_uniform(stream_index, len(row), 3 * size + 3)
    # Long moves look for other local maxima, and at least half of them cross the whole ridge.
    long_move_count = jnp.minimum(long_move_count, count - _FIRST_PAIR)
    is_long = count - long_move_count <= row
    is_longest = count - 2 * -(-long_move_count // 4) <= row
    draws, strides = _draw(proposal_state, is_extending, is_long, is_longest, irregular, uniforms)
    if scan_reach is not None:
        draws = jnp.where(is_scanning, _draw_scan(frame, is_extending, scan_reach, uniforms), draws)
        strides, is_longest = strides * ~is_scanning, is_longest | is_scanning
    moves = matmul(draws, frame.basis) + strides[:, None] * frame.tangent + proposal_state.pending
    # One candidate recentres on the ridge, which a run of straight steps leaves. The longest
    # moves start from there too, so that they reach both of its sides.
    recentring = (row == _LINE_MOVES) & (stream_index % 2 == 0) & (size > 1) & ~is_scanning
    moves += is_longest[:, None] * to_ridge
    moves = jnp.where(recentring[:, None], to_ridge, moves)
    follows_displacement = (
        (row == _LINE_MOVES + 1)
        & jnp.any(proposal_state.displacement != 0)
        & (uniforms[:, -1] < 0.6)
        & ~is_scanning
    )
    moves = jnp.where(
        follows_displacement[:, None],
        proposal_state.displacement * 10 ** (uniforms[:, -3:-2] - 0.6),
        moves,
    )
    if integer.any():
        # A move too short to change an integer sometimes changes it anyway.
        is_perturbed = integer & (uniforms[:, 2 * size : 3 * size] < 0.25) & (jnp.abs(moves) < 0.5)
        perturbations = jnp.where(is_perturbed, jnp.sign(moves) - moves, 0.0)
        moves += perturbations + matmul(perturbations, frame.follow.T)

    geometric = ((row + stream_index) % 2 == 0)[:, None] & ~integer
    target = apply_step(domain, theta, frame.step, moves, jnp.asarray(geometric))
    forced = project_to_bounds(domain, frame.box, theta, target)
    compensation = matmul(jnp.nan_to_num(forced - target), frame.follow.T)
    repaired = jnp.where(forced == target, forced + compensation, forced)
    return Proposals(project_to_bounds(domain, frame.box, theta, repaired), draws, strides)


def _draw(
    proposal_state: ProposalState,
    is_extending: Array,
    is_long: Array,
    is_longest: Array,
    irregular: Array,
    uniforms: Array,
) -> tuple[Array, Array]:
    count, size = len(uniforms), len(proposal_state.momentum)
    row = np.arange(count)
    pair = np.where(row < _FIRST_PAIR, row, row - row % 2)
    uniforms, flip = uniforms[pair], np.where(row == pair, 1.0, -1.0)[:, None]
    noise, picks = uniforms[:, :size], uniforms[:, size : 2 * size]
    spread, style, reach = uniforms[:, -3], uniforms[:, -2], uniforms[:, -1]

    # Half of the random moves leave most directions unchanged, which suits limits and kinks.
    share = jnp.maximum(jnp.where(style < 0.5, 1.0, 0.3), jnp.min(picks, axis=1))
    used = (picks <= share[:, None]) | (size <= 2)
    across = ~(is_extending & (np.arange(size) == size - 1))
    direction = normalize_rows(to_logistic(noise) * flip * used * across)
    downhill = normalize_rows(normalize_rows(proposal_state.momentum * across) + 0.3 * direction)
    direction = jnp.where((row < _FIRST_PAIR)[:, None], downhill, direction)
    long = jnp.where(is_longest, 0.8 + 3.2 * spread, 2.5 * 20**-spread)
    length = jnp.where(is_long, long, proposal_state.radius * 2 ** (1 - 3 * spread))

    # Some random moves also step outwards: small components lie beyond a jagged end.
    probing = (size == 1) | (row >= _FIRST_PAIR) & (style % 0.5 > jnp.where(irregular, 0.15, 0.3))
    depth = (reach + 0.5 * (row % 2)) % 1
    probe = jnp.where(irregular, 0.8 * 80**-depth, 0.2 * 30**-depth)
    # Short ones keep the two parts in proportion, to fit inside a wedge.
    probe = jnp.where(is_long | (size == 1), probe, 2 * length * 20**-depth)
    ladder = proposal_state.stride * proposal_state.stride_ratio ** (1.5 - row - spread)
    strides = is_extending * jnp.where(row < _LINE_MOVES, ladder, probing * probe)
    on_line = is_extending & ((row < _LINE_MOVES) | (size == 1))
    return jnp.where(on_line[:, None], 0.0, direction * length[:, None]), strides


def _draw_scan(frame: Frame, is_extending: Array, reach: Array, uniforms: Array) -> Array:
    """Pairs of opposite moves whose lengths are spread evenly over the ridge."""
    count, size = len(uniforms), len(frame.step)
    row = np.arange(count)
    across = ~(is_extending & (np.arange(size) == size - 1)) & jnp.any(frame.basis != 0, axis=1)
    directions = normalize_rows(to_logistic(uniforms[row - row % 2, :size]) * across)
    fractions = (row // 2 + uniforms[0, -1]) / (count // 2)
    return directions * ((-1.0) ** row * (0.4 + 3.6 * fractions) * reach**fractions)[:, None]


def update_stride(
    proposal_state: ProposalState, moves: Proposals, gains: Array, slacks: Array, finest: Array
) -> tuple[Array, Array]:
    """The next stride, from the longest accepted one, and whether the end is bracketed.

    `slacks` holds the loss to spare at the current point, and then at each candidate.
    """
    strides = jnp.append(0.0, moves.strides[:_LINE_MOVES])
    inner = jnp.argmax(jnp.where(jnp.append(1.0, gains[:_LINE_MOVES]) > 0, strides, -1.0))
    beyond = jnp.where(strides > strides[inner], strides, jnp.inf)
    outer = jnp.argmin(beyond)
    is_bracketed = beyond[outer] < jnp.inf
    share = jnp.clip(jnp.nan_to_num(slacks[inner] / (slacks[inner] - slacks[outer])), 0.1, 0.6)
    stride = jnp.where(is_bracketed, share * (beyond[outer] - strides[inner]), 10 * strides[inner])
    return jnp.clip(stride, jnp.maximum(finest, proposal_state.stride / 30), 1e12), is_bracketed


def is_profile_jagged(advances: Array, losses: Array) -> Array:
    """Whether a longer stride did no worse than a shorter one, which a smooth rank forbids."""
    advances, losses = advances[:_LINE_MOVES], losses[:_LINE_MOVES]
    return jnp.any((jnp.diff(advances) < 0) & (jnp.diff(losses) >= 0) & (advances[:-1] < 0.3))


def update_radius(proposal_state: ProposalState, useful_draw: Array, finest: Array) -> Array:
    """Move towards the length of a draw that gained rank, and shrink if it is zero."""
    length = jnp.linalg.norm(useful_draw)
    radius = jnp.where(
        length > 0, jnp.sqrt(2 * length * proposal_state.radius), 0.6 * proposal_state.radius
    )
    return jnp.clip(radius, finest, 1e3)


def update_momentum(proposal_state: ProposalState, moves: Proposals, losses: Array) -> Array:
    first, second = slice(_FIRST_PAIR, -2, 2), slice(_FIRST_PAIR + 1, -2, 2)
    drops = jnp.clip(jnp.nan_to_num(losses[second] - losses[first]), -1, 1)
    draws = moves.draws[first]
    slopes = draws / (jnp.sum(draws**2, axis=1, keepdims=True) + 1e-300)
    return 0.6 * proposal_state.momentum + normalize_rows(matvec(slopes.T, drops))


def normalize_rows(vectors: Array) -> Array:
    return vectors * lax.rsqrt(jnp.sum(vectors**2, axis=-1, keepdims=True) + 1e-300)
