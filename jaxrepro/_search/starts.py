"""Where least-squares fits start: anywhere in the box, or beyond an end of the set."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._numerics.trees import tree_index, tree_where

from .least_squares import GROUP_SIZE, FitSpec
from .metric import Metric
from .random_table import sample_uniform, to_logistic
from .region import MAX_MAGNITUDE, Box, Domain, apply_step, project_to_bounds
from .task import SearchTask

# Each side's fits. The first stays at the witness to measure it, the next few follow the
# profile outwards, and the rest look for other components. Each stays beyond a boundary, whose
# distance from the end is drawn from a range of decades of the set's own size.
_DECADES = np.array(
    [(0, 0), (-1.6, -0.6), (-0.6, 0.5), (0.5, 2.5), (6, 8), (-0.8, -0.2), (-0.2, 0.5), (0.5, 1.2)]
)
_FOLLOWS_PROFILE = np.array([True, True, True, True, True, False, False, False])
FITS_PER_SIDE = len(_DECADES)
FREE_FIT_COUNT = 2 * FITS_PER_SIDE
# These fits are repeated, each on one face of the box.
_FACE_SOURCES = np.array([1, FITS_PER_SIDE + 1])
FIT_COUNT = FREE_FIT_COUNT + len(_FACE_SOURCES)


def sample_starts(observed: Array, box: Box, known: Array, stream_index: Array) -> Array:
    """Groups of points spread over `box` at every scale: (fits, group, parameters).

    Magnitudes are mostly moderate, sometimes extreme, and sometimes taken from the release,
    whose units are often the parameters'. `known` is a good point to vary, or NaN.
    """
    size = len(known)
    uniforms = sample_uniform(stream_index, 7, FREE_FIT_COUNT, GROUP_SIZE, size)
    style = sample_uniform(stream_index + 1, 4, FREE_FIT_COUNT, 1, 1)
    group = np.arange(FREE_FIT_COUNT)[:, None, None]

    release_values = observed[(uniforms[0] * len(observed)).astype(int)]
    release_values = jnp.where(uniforms[1] < 0.3, jnp.sqrt(jnp.abs(release_values)), release_values)
    decades = np.array([0.4, 0.8, 0.4, 3.0])[group % 4] * to_logistic(uniforms[2])
    decades += jnp.where(group % 8 == 5, 4 * to_logistic(style[0]), 0.0)
    sign = jnp.where(uniforms[3] < 0.5, -1.0, 1.0)
    centre = jnp.clip(0.0, box.lower, box.upper)
    point = centre + sign * 10 ** jnp.clip(decades, -15, 15)
    near_release = release_values * jnp.where(
        uniforms[4] < 0.3, 1.0, 10 ** (0.4 * to_logistic(uniforms[2]))
    )
    point = jnp.where((group % 4 == 2) & (uniforms[4] < 0.8), near_release, point)

    point = jnp.where(point < box.lower, 2 * box.lower - point, point)
    point = jnp.where(point > box.upper, 2 * box.upper - point, point)
    width = box.upper - box.lower
    spread_evenly = (width < 1e30) & (uniforms[5] < 1.5 * style[1] - 0.1)
    outside = (point < box.lower) | (point > box.upper)
    point = jnp.where(spread_evenly | outside, box.lower + width * uniforms[6], point)

    # Components often mirror each other, or differ in a few parameters only.
    kept = ~jnp.isnan(known) & (uniforms[0] * 997 % 1 < 1.4 * style[2] - 0.4)
    mirrored = jnp.where((sign < 0) & (-known >= box.lower) & (-known <= box.upper), -known, known)
    return jnp.where(kept, mirrored, point)


def create_global_specs(
    domain: Domain, box: Box, points: Array, best_points: Array, steps: Array
) -> FitSpec:
    """Fits over the whole box. The first two resume from `best_points`, unless those are NaN."""
    points = points.at[:2].set(
        jnp.where(jnp.isnan(best_points[:, None]), points[:2], best_points[:, None])
    )
    starts = project_to_bounds(domain, box, points, points)
    step = _first_step(box, starts).at[:2].set(steps)
    boxes = Box(*(jnp.broadcast_to(limit, step.shape) for limit in box))
    # The first best point is only measured: its rank may be unrelated to its misfit.
    stays = (np.arange(FREE_FIT_COUNT) == 0)[:, None] & ~jnp.isnan(best_points[0])
    boxes = Box(*(jnp.where(stays, best_points[0], limit) for limit in boxes))
    step = jnp.where(jnp.isnan(step), _first_step(box, starts), step)
    return FitSpec(starts, step, boxes, jnp.asarray(np.arange(FREE_FIT_COUNT) % 3 == 1))


def create_outward_specs(
    domain: Domain,
    box: Box,
    axis: Array,
    side: Array,
    end: tuple[Array, Array, Array],
    width: Array,
    has_stalled: Array,
    points: Array,
    stream_index: Array,
) -> FitSpec:
    """One side's fits. `end` holds its witness, the steps there and the profile's tangent."""
    witness, step, tangent = end
    uniforms = sample_uniform(stream_index, 5 + GROUP_SIZE, FITS_PER_SIDE)
    position, deviation = jnp.sum(axis * witness), jnp.sum(axis * tangent)
    limit = jnp.sum(axis * jnp.where(side > 0, box.upper, box.lower))
    distance_to_limit = side * (limit - position)

    def fit_spec(fit_index: Array, uniforms: Array, points: Array) -> FitSpec:
        decades, follows = (
            jnp.asarray(_DECADES)[fit_index],
            jnp.asarray(_FOLLOWS_PROFILE)[fit_index],
        )
        # The set's size lies between its width and that of the component at this end.
        component_width = jnp.minimum(width, 4 * deviation)
        size = component_width * (width / component_width) ** jnp.clip(
            1.6 * uniforms[0] - 0.2, 0, 1
        )
        size = jnp.where(size > 0, size, deviation)
        distance = size * 10 ** (decades[0] + uniforms[1] * (decades[1] - decades[0]))
        inwards = side * position < 0
        reached = apply_step(
            domain, witness, step, axis * side * distance, inwards & (uniforms[2] < 0.3)
        )
        distance = jnp.abs(jnp.sum(axis * reached) - position)
        distance = jnp.where(
            (distance > distance_to_limit) & (fit_index != 4),
            distance_to_limit * uniforms[3],
            distance,
        )
        distance = jnp.maximum(distance, jnp.sum(axis * np.array(domain.integer)))
        shift = jnp.where(fit_index == 0, 0.0, side * distance)
        boundary = jnp.sum(axis * project_to_bounds(domain, box, witness, witness + axis * shift))
        shift, ratio = boundary - position, boundary / position

        along = tangent / deviation
        profile_starts = jnp.stack(
            [
                witness,
                witness + along * shift,
                apply_step(domain, witness, step, along * position * jnp.log(ratio), ratio > 0),
                witness * jnp.abs(ratio),
                points[0],
                points[1],
            ]
        )
        profile_starts = jnp.where(axis, boundary, profile_starts)
        # A global start inside the boundary is reflected beyond it.
        past = side * (points - boundary)
        reflected = boundary + side * (jnp.abs(past) % jnp.abs(limit - boundary))
        global_starts = jnp.where(axis & (past < 0), reflected, points)

        # The nearer the boundary, the more of its group start just beyond it.
        nearby = np.arange(GROUP_SIZE)[:, None] < 2 * (FITS_PER_SIDE - 1 - fit_index)
        just_past = boundary + 2 * shift * uniforms[5:, None]
        global_starts = jnp.where(axis & nearby, just_past, global_starts)

        own_box = box.beyond(axis, side, boundary)
        own_box = Box(*(jnp.where(fit_index == 0, witness, bound) for bound in own_box))
        # Once the profile has stalled, other branches are more likely to improve the end.
        follows &= (fit_index == 0) | ~has_stalled | (uniforms[4] < 0.5)
        starts = jnp.where(follows, profile_starts, global_starts)
        starts = jnp.where(jnp.isfinite(starts), starts, witness)
        starts = project_to_bounds(domain, own_box, jnp.clip(starts, box.lower, box.upper), starts)
        return FitSpec(starts, step, own_box, follows & (fit_index < 3))

    return jax.vmap(fit_spec)(jnp.arange(FITS_PER_SIDE), uniforms.T, points)


def add_face_specs(
    task: SearchTask, specs: FitSpec, has_ends: Array, stream_index: Array
) -> tuple[FitSpec, Array]:
    """`specs` and the fits on faces of the box, with whether each fit is worth running.

    At a bound such as a zero variance, a parameter may stop moving the release. The depth changes
    there, so the rank can have a maximum to which no free fit leads.
    """
    sources, limits = tree_index(specs, _FACE_SOURCES), jnp.stack(task.box)
    is_face = (jnp.abs(limits) < MAX_MAGNITUDE) & (limits[0] < limits[1])
    is_face &= ~task.axis & ~task.domain.is_quantity
    distances = jnp.abs(sources.starts[:, :1] - limits) / sources.step[:, None]
    is_face &= ~has_ends | (distances < task.config.max_face_distance)
    uniforms = sample_uniform(stream_index, *distances.shape)
    # Near an end, the nearer faces are the likelier. Otherwise the two fits take opposite orders.
    orders = jnp.where(has_ends, distances * 4**uniforms, np.array([[[1]], [[-1]]]) * uniforms[0])
    choices = jnp.argmin(jnp.where(is_face, orders, jnp.inf).reshape(len(orders), -1), axis=1)
    has_face = jnp.any(is_face, axis=(1, 2))
    is_pinned = np.arange(task.domain.size) == choices[:, None] % task.domain.size
    is_pinned &= has_face[:, None]
    values = limits.ravel()[choices, None]
    faces = FitSpec(
        jnp.where(is_pinned[:, None], values[:, None], sources.starts),
        sources.step,
        Box(*(jnp.where(is_pinned, values, limit) for limit in sources.box)),
        jnp.zeros(len(values), bool),
    )
    is_new = jnp.append(True, has_ends | (choices[0] != choices[1]))
    is_used = jnp.append(np.ones(FREE_FIT_COUNT, bool), is_new & has_face)
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), specs, faces), is_used


def reflect_across_ridge(
    domain: Domain,
    box: Box,
    axis: Array,
    tangents: Array,
    fitted: tuple[Array, Metric, Box],
    stream_index: Array,
) -> tuple[Array, Box]:
    """The fits' points and boxes, with each side's nearest profile fit reflected in the ridge.

    A set often has two extreme points, one on each side of the ridge. Fits converge between them,
    so a witness that is far off the ridge is reflected in it.
    """
    thetas, metrics, boxes = fitted
    witness_indices, profile_starts = (
        slice(fit_index, FREE_FIT_COUNT, FITS_PER_SIDE) for fit_index in (0, 1)
    )

    def reflect(witness: Array, fit: Array, metric: Metric, own: Box, uniform: Array) -> Any:
        lead = jnp.sum(axis * (fit - witness))
        tangent = tangents[(lead > 0).astype(int)]
        along = tangent * lead / jnp.sum(axis * tangent)
        to_ridge = fit - witness - along
        target = witness + 0.02 * along + (1.75 + 0.35 * uniform) * to_ridge
        beyond = box.beyond(axis, lead, jnp.sum(axis * target))
        has_off_ridge_optimum = (metric.squared_length(to_ridge) > 0.7) & jnp.all(
            jnp.isfinite(target)
        )
        # Along an integer, the nearest profile fit is the one that tries the next value.
        has_off_ridge_optimum &= ~jnp.any(axis & np.array(domain.integer))
        return tree_where(
            has_off_ridge_optimum,
            (project_to_bounds(domain, beyond, witness, target), beyond),
            (fit, own),
        )

    each = (
        thetas[witness_indices],
        thetas[profile_starts],
        tree_index(metrics, witness_indices),
        tree_index(boxes, profile_starts),
    )
    reflected = jax.vmap(reflect)(*each, sample_uniform(stream_index, 2))
    return jax.tree.map(
        lambda all_, new: all_.at[profile_starts].set(new), (thetas, boxes), reflected
    )


def _first_step(box: Box, starts: Array) -> Array:
    size = jnp.exp(jnp.mean(jnp.log(jnp.abs(starts) + 1e-9), axis=1))
    width = box.upper - box.lower
    return 0.1 * jnp.minimum(size, jnp.where(width > 0, width, 1.0))
