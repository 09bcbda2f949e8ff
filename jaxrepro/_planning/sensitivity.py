"""Derivatives of interval endpoints and of p-values with respect to a design's settings.

The exact search finds the point that determines each result. By the envelope theorem, the result's
derivative follows from that of the surrogate p-value there.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._core.space import Floats
from jaxrepro._core.status import Status
from jaxrepro._engine.gradients import make_differentiable
from jaxrepro._engine.procedure import Procedure
from jaxrepro._engine.simulator import Simulator
from jaxrepro._engine.surrogate import evaluate_surrogate
from jaxrepro._execution.batches import SEQUENTIAL_LANES
from jaxrepro._execution.searches import search_releases
from jaxrepro._search.stopping import SearchResult
from jaxrepro._search.task import SearchTask
from jaxrepro._tracing.cache import BoundedJit

# High, so that a derivative depends on many simulated releases.
_TEMPERATURE = 0.3
# Nearly unbounded intervals have huge gradients, which are clipped to this many widths per range.
_MAX_RELATIVE_GRADIENT = 10.0


class Design(NamedTuple):
    """A design's simulator, and the derivative of its float leaves along each setting."""

    simulator: Simulator
    tangents: list[Array]


def list_float_leaves(simulator: Simulator) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(simulator) if _is_float(leaf)]


def _is_float(leaf: Array) -> bool:
    return bool(jnp.issubdtype(jnp.result_type(leaf), jnp.floating))


def differentiate_widths(
    procedure: Procedure, task: SearchTask, design: Design, truth: Floats, keys: Array
) -> tuple[Floats, Floats]:
    """For each key, the span of the interval's finite ends and its gradient."""
    result = _search_replications(procedure, task, design, truth, keys)
    endpoints, tangents = result.incumbent.ends, result.tangents
    limits = np.sum(np.where(task.axis, task.box, 0.0), axis=1)
    is_interior = np.isfinite(np.asarray(result.limits)) & (result.limits != limits)
    is_interior &= (result.status == Status.OK)[:, None]
    points = np.where(is_interior[..., None], endpoints, np.resize(truth, task.domain.size))
    _, gradients, directional_derivatives = _compute_derivatives(
        procedure, design, truth, keys, points[..., : len(truth)], tangents[..., : len(truth)]
    )

    sides, positions = np.array([-1.0, 1.0]), np.sum(task.axis * points, axis=-1)
    deviations = np.sum(task.axis * tangents, axis=-1)
    # The log p-value falls by about 2.3 for each standard deviation outwards.
    decay_rates = np.maximum(-sides * directional_derivatives, 0.1)
    shifts = np.where(
        is_interior[..., None], gradients * (deviations / decay_rates)[..., None], 0.0
    )
    spans = np.maximum(np.diff(positions)[:, 0], np.sum(is_interior * deviations, axis=1))
    max_gradient = _MAX_RELATIVE_GRADIENT * spans[:, None]
    return spans, np.clip(np.nan_to_num(shifts).sum(axis=1), -max_gradient, max_gradient)


def differentiate_miss_rate(
    procedure: Procedure, task: SearchTask, design: Design, truth: Floats, keys: Array, alpha: float
) -> Floats:
    """For each key, the gradient of a smoothed failure to reject."""
    if task.is_point:
        points = np.tile(task.box.lower, (len(keys), 1, 1))
    else:
        points = np.asarray(
            _search_replications(procedure, task, design, truth, keys).incumbent.best
        )
        points = points[:, None, : len(truth)]
    log_pvalues, gradients, _ = _compute_derivatives(
        procedure, design, truth, keys, points, 0 * points
    )
    weights = np.cosh(np.clip((log_pvalues - np.log(alpha)) / 2, -10, 10)) ** -2
    return np.nan_to_num(weights * gradients[:, 0])


_draw_releases = BoundedJit(jax.vmap(Simulator.draw_release, in_axes=(None, None, 0)))


def _search_replications(
    procedure: Procedure, task: SearchTask, design: Design, truth: Floats, keys: Array
) -> SearchResult:
    procedure = replace(procedure, simulator=design.simulator)
    releases = np.asarray(_draw_releases(procedure.simulator, truth, keys))
    key_data = np.asarray(jax.random.key_data(keys))
    return search_releases(procedure, task, releases, key_data, SEQUENTIAL_LANES)


def _compute_derivatives(*arguments: Any) -> tuple[Floats, Floats, Floats]:
    """The log p-value at each key's points, its gradient, and its derivative along a direction."""
    log_pvalues, gradients = jax.device_get(_differentiate(*arguments))
    return log_pvalues, gradients[..., :-1], gradients[..., -1]


@BoundedJit
def _differentiate(
    procedure: Procedure,
    design: Design,
    truth: Array,
    keys: Array,
    points: Array,
    directions: Array,
) -> tuple[Array, Array]:
    leaves, structure = jax.tree.flatten(design.simulator)
    setting_count = design.tangents[0].shape[-1]

    def compute_log_pvalue(
        shift: Array, key: Array, point: Array, direction: Array
    ) -> tuple[Array, Array]:
        shifts = (tangent @ shift[:-1] for tangent in design.tangents)
        leaves_at_shift = [leaf + next(shifts) if _is_float(leaf) else leaf for leaf in leaves]
        simulator = jax.tree.unflatten(structure, leaves_at_shift)
        theta = point + shift[-1] * direction
        problem = replace(procedure, simulator=simulator).build_problem(jnp.zeros(0), key)
        problem = make_differentiable(problem, theta, through_depth=True)
        problem = replace(problem, observed=problem.simulator.draw_release(truth, key))
        value = evaluate_surrogate(problem, theta, jnp.asarray(_TEMPERATURE)).log_pvalue
        return value, value

    def differentiate_replication(item: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        differentiate_points = jax.vmap(
            jax.jacfwd(compute_log_pvalue, has_aux=True), in_axes=(None, None, 0, 0)
        )
        return differentiate_points(jnp.zeros(setting_count + 1), *item)[::-1]

    return lax.map(differentiate_replication, (keys, points, directions))
