"""Identifying a model by its outputs, which do not depend on its source text or its `repr`."""

import functools
from enum import Enum, auto

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from numpy.typing import ArrayLike

from jaxrepro._core.keys import as_jax_key, is_typed_key
from jaxrepro._core.space import Floats, ParameterSpace
from jaxrepro._engine.shapes import Seed
from jaxrepro._engine.simulator import Simulator
from jaxrepro._numerics.trees import batched_vmap, count_elements
from jaxrepro._tracing.cache import BoundedJit
from jaxrepro.models._model import Model, TracedModel

from .serialization import Arrays

# The first points are dispersed over the space. The rest repeat the centre, as a random sample.
DISPERSED_POINT_COUNT = 32
_MIN_DRAWS, _MAX_DRAWS, _DRAW_ELEMENTS = 64, 2048, 2**27
_MAX_SEED_ELEMENTS = 2**17
_FALSE_POSITIVE_RATE = 1e-6


def probe_model(model: Model, truth: dict[str, float]) -> Arrays:
    """Releases on fixed keys around `truth`; for a user's model, also what needs no key."""
    traced = model._trace()
    work = traced.release_work
    draw_count = int(np.clip(_DRAW_ELEMENTS // work, _MIN_DRAWS, _MAX_DRAWS))
    points = _choose_points(model._space, truth, draw_count)
    arrays = {
        "points": points,
        "releases": np.asarray(_simulate_releases(traced.simulator, points, work)),
    }
    if model._has_user_code:
        arrays["rules"] = np.asarray(
            _evaluate_constraint_and_jacobian(traced.simulator, points[:DISPERSED_POINT_COUNT])
        )
        specs = jax.tree.leaves(traced.seed)
        # A seed that holds a key draws inside `generate`, so it does not determine the release.
        contains_key = any(is_typed_key(spec) or spec.dtype == np.uint32 for spec in specs)
        if not contains_key and count_elements(specs) <= _MAX_SEED_ELEMENTS:
            seed = jax.device_get(traced.simulator.draw(as_jax_key(0)))
            arrays |= {f"seed{index}": leaf for index, leaf in enumerate(jax.tree.leaves(seed))}
            arrays["on_seed"] = np.asarray(
                _generate_on_seed(traced.simulator, points[:DISPERSED_POINT_COUNT], seed)
            )
    return arrays


class Match(Enum):
    """How far a model agrees with a probe."""

    NONE = auto()
    # Other releases, but from the same `generate` and with no evidence of another distribution.
    IN_DISTRIBUTION = auto()
    EXACT = auto()


def match_probe(model: Model, saved: Arrays) -> Match:
    """Compare `model` with the one that was probed, which had the same parameters."""
    traced, points = model._trace(), saved["points"]
    if "rules" in saved and not are_close(
        _evaluate_constraint_and_jacobian(traced.simulator, points[:DISPERSED_POINT_COUNT]),
        saved["rules"],
    ):
        return Match.NONE
    releases = np.asarray(_simulate_releases(traced.simulator, points, traced.release_work))
    if are_close(releases, saved["releases"]):
        return Match.EXACT
    is_in_distribution = _agrees_on_seed(traced, saved) and _agree_in_distribution(
        releases, saved["releases"]
    )
    return Match.IN_DISTRIBUTION if is_in_distribution else Match.NONE


def _agrees_on_seed(traced: TracedModel, saved: Arrays) -> bool:
    if "on_seed" not in saved:
        return True
    specs, structure = jax.tree.flatten(traced.seed)
    count = sum(name.startswith("seed") for name in saved)
    leaves = [saved[f"seed{index}"] for index in range(count)]
    if [(x.shape, x.dtype) for x in leaves] != [(x.shape, x.dtype) for x in specs]:
        return False
    seed = jax.tree.unflatten(structure, leaves)
    return are_close(
        _generate_on_seed(traced.simulator, saved["points"][:DISPERSED_POINT_COUNT], seed),
        saved["on_seed"],
    )


def are_close(new: ArrayLike, saved: ArrayLike) -> bool:
    """Whether two arrays differ by no more than rounding, relative to each column's own spread."""
    new, saved = np.asarray(new, float), np.asarray(saved, float)
    if new.shape != saved.shape:
        return False
    finite = np.where(np.isfinite(saved), saved, 0.0)
    deviation = np.abs(finite - np.median(finite, axis=0))
    tolerance = 1e-6 * (deviation + np.median(deviation, axis=0))
    tolerance += 1e-12 * (np.abs(finite) + np.median(np.abs(finite)))
    with np.errstate(invalid="ignore"):
        is_close = np.abs(new - saved) <= tolerance
    return bool(np.all(is_close | (new == saved) | np.isnan(new) & np.isnan(saved)))


def _agree_in_distribution(new: Floats, saved: Floats) -> bool:
    if new.shape != saved.shape:
        return False
    samples = (np.nan_to_num(releases[DISPERSED_POINT_COUNT:]) for releases in (new, saved))
    pvalues = scipy.stats.ks_2samp(*samples, method="asymp").pvalue
    return bool(np.min(pvalues) * len(pvalues) > _FALSE_POSITIVE_RATE)


def _choose_points(space: ParameterSpace, truth: dict[str, float], draw_count: int) -> Floats:
    margin = np.minimum((space.upper - space.lower) / 2, 1.0)
    default = np.clip(0.0, space.lower + margin, space.upper - margin)
    centre = np.array([truth.get(name, x) for name, x in zip(space.names, default, strict=True)])
    centre = np.clip(centre, space.lower, space.upper)
    generator, shape = np.random.default_rng(0), (DISPERSED_POINT_COUNT, len(centre))
    spread = np.geomspace(0.01, 10, DISPERSED_POINT_COUNT)[:, None] * np.where(
        centre == 0, 1.0, np.abs(centre)
    )
    proposed = centre + spread * generator.normal(size=shape)
    inside = np.clip(proposed, space.lower, space.upper)
    # Bounds may be singular, so a point that overshoots one is moved inside it.
    dispersed = np.where(
        inside == proposed, proposed, centre + generator.random(shape) * (inside - centre)
    )
    points = np.concatenate([dispersed, np.tile(centre, (draw_count, 1))])
    return np.where(space.integer, np.round(points), points)


def _generate(simulator: Simulator, theta: Array, seed: Seed) -> Array:
    return jnp.where(simulator.is_feasible(theta), simulator.generate(theta, seed), jnp.nan)


_generate_on_seed = BoundedJit(jax.vmap(_generate, in_axes=(None, 0, None)))


@functools.partial(BoundedJit, static_argnums=(2,))
def _simulate_releases(simulator: Simulator, points: Array, work: int) -> Array:
    def simulate_release(row: Array) -> Array:
        seed = simulator.draw(jax.random.fold_in(as_jax_key(0), row))
        return _generate(simulator, points[row], seed)

    return batched_vmap(simulate_release, jnp.arange(len(points)), work)


@BoundedJit
def _evaluate_constraint_and_jacobian(simulator: Simulator, points: Array) -> Array:
    """The constraint's value and the Jacobian, if there is one, at each point."""

    def evaluate_point(theta: Array) -> Array:
        jacobian = simulator.mean_jacobian
        entries = jnp.zeros(0) if jacobian is None else jacobian(theta).ravel()
        return jnp.append(entries, simulator.is_feasible(theta))

    return jax.vmap(evaluate_point)(points)
