"""Rounds of a local search that interpolate each release's score, for smooth models.

The rank is jagged, but each member of the pool has a smooth score. A round evaluates a stencil
around a centre, from which the evaluator forecasts the best point, which is the next centre. The
round's other rows measure the forecast's error. Coordinates are standard deviations along the
frame's `directions`.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._numerics.linalg import matmul

from .config import InterpolationConfig
from .proposals import Frame, Proposals, normalize_rows
from .random_table import sample_uniform, to_logistic
from .region import Box, Domain, project_to_bounds

# After the centre and the stencil, rows retreat by a fraction of the last move and a distance
# along the axis. Two pairs of random probes follow, with lengths in these ranges.
_RETREATS = np.array([(0.01, 0.002), (0.08, 0.012), (0.4, 0.05)])
_PROBE_LENGTHS = np.array([(0.6, 1.5), (2.0, 3.8)])
SHORT_RETREAT_COUNT = 2
_STENCIL_RADIUS, _AXIS_STENCIL_RADIUS = 0.5, 0.25
_PROBE_AXIS_FRACTION = 0.05  # of a probe's length, outwards or inwards
_FIRST_MOVE = 0.2  # so that a first round has retreats


class Interpolation(NamedTuple):
    """The state of a local search's interpolated rounds."""

    is_active: Array
    centre: Array
    move: Array  # from the previous centre
    radius: Array  # the longest move along each direction but the axis
    rounds: Array
    failures: Array  # rounds that made no progress
    is_detour: Array  # from a distant point that is nearly as good as the search's own
    is_scanning: Array  # no gain is forecast, so rounds make long moves alone
    scan_reach: Array  # the factor by which the longest moves of a scan are lengthened
    is_accurate: Array  # whether the last forecast outside a detour was


class Forecast(NamedTuple):
    """What the evaluator infers from an interpolated round. Errors are in units of the loss."""

    move: Any  # to the best point
    gain: Any  # over the centre
    error: Any  # the largest excess of a row's error over its distance from the needed rank
    roughness: Any  # the error at the short retreats

    def is_smooth(self, config: InterpolationConfig) -> Array:
        return self.roughness < config.max_roughness


def create_unusable_forecast(size: int) -> Forecast:
    return Forecast(np.zeros(size), 0.0, np.inf, np.inf)


def get_axis_mask(size: int, is_extending: Array) -> Array:
    """The coordinate that moves an end outwards, if there is an end to extend."""
    return is_extending & (np.arange(size) == size - 1)


def compute_limits(frame: Frame, centre: Array) -> Box:
    """How far each direction alone can be followed inside the frame's box."""
    directions = frame.directions
    below, above = (
        jnp.maximum(x, 0.0) for x in (centre - frame.box.lower, frame.box.upper - centre)
    )
    gaps = jnp.where(jnp.stack([directions < 0, directions > 0]), above, below)
    lengths = jnp.min(jnp.where(directions == 0, jnp.inf, gaps / jnp.abs(directions)), axis=2)
    return Box(-lengths[0], lengths[1])


def propose_stencil(
    domain: Domain, frame: Frame, state: Interpolation, is_extending: Array, stream_index: Array
) -> Proposals:
    """The centre, two points along each direction, the retreats and the probes."""
    size, limits = domain.size, compute_limits(frame, state.centre)
    axis = get_axis_mask(size, is_extending)
    radius = jnp.where(axis, _AXIS_STENCIL_RADIUS, jnp.minimum(_STENCIL_RADIUS, state.radius / 2))
    nodes = jnp.clip(jnp.stack(limits) / 2, -radius, radius)
    # Next to a limit, both nodes are on the other side.
    nodes = jnp.where(jnp.abs(nodes) < 0.25 * jnp.abs(nodes[::-1]), nodes[::-1] / 2, nodes)
    stencil = (nodes[:, None] * np.eye(size)).reshape(2 * size, size)
    retreats = -_RETREATS[:, :1] * state.move - _RETREATS[:, 1:] * axis

    uniforms = sample_uniform(stream_index, len(_PROBE_LENGTHS), size + 1)
    lengths = _PROBE_LENGTHS[:, :1] + uniforms[:, :1] * np.diff(_PROBE_LENGTHS)
    probes = to_logistic(uniforms[:, 1:]) * (limits.upper > limits.lower)
    probes = jnp.where(axis, _PROBE_AXIS_FRACTION, normalize_rows(probes * ~axis)) * lengths
    checks = jnp.clip(jnp.vstack([retreats, probes, -probes]), *(0.9 * x for x in limits))

    draws = jnp.vstack([jnp.zeros(size), stencil, checks])
    thetas = project_to_bounds(domain, frame.box, state.centre, locate_draws(frame, state, draws))
    return Proposals(thetas, draws, jnp.zeros(len(draws)))


def locate_draws(frame: Frame, state: Interpolation, draws: Array) -> Array:
    """The point of each row of coordinates, before it is projected into the box."""
    return state.centre + matmul(draws, frame.directions)


def start_interpolation(
    config: InterpolationConfig, is_active: Array, centre: Array, is_detour: Array
) -> Interpolation:
    move, radius = jnp.full_like(centre, _FIRST_MOVE), jnp.asarray(config.max_radius)
    zero, one, false = jnp.zeros((), int), jnp.ones(()), jnp.asarray(False)
    return Interpolation(is_active, centre, move, radius, zero, zero, is_detour, false, one, false)
