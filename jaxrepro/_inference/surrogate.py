"""Differentiable p-values: pure functions, for the caller's own `jit`, `grad` and `vmap`."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.keys import KeyLike, as_jax_key, is_typed_key
from jaxrepro._core.labels import align_vector
from jaxrepro._core.space import Names
from jaxrepro._core.validation import is_traced, validate_positive_setting
from jaxrepro._engine.depth import Scorer
from jaxrepro._engine.gradients import make_differentiable
from jaxrepro._engine.kernel import Problem
from jaxrepro._engine.procedure import Procedure
from jaxrepro._engine.shapes import Seeds
from jaxrepro._engine.surrogate import SMOOTH_DEPTHS, evaluate_surrogate
from jaxrepro._engine.targeted import Targeted
from jaxrepro._tracing.cache import BoundedJit
from jaxrepro._tracing.trace import add_derivative_rules
from jaxrepro.models._model import Model

from .config import InferenceConfig

DEFAULT_TEMPERATURE = 0.1


def surrogate_pvalue(
    model: Model,
    observed: object,
    theta: object,
    seeds: Seeds,
    *,
    temperature: float | Array = DEFAULT_TEMPERATURE,
    depth: str = "targeted",
    parameter: Names | None = None,
    key: KeyLike = 0,
) -> Array:
    """A smooth `p(theta)`, never below the exact one, and falling to it with the temperature.

    It is differentiable in `theta`, in `observed`, and in any traced settings that `model` was
    built from. It runs in the caller's precision. The result is 0 where `theta` violates the
    model's constraint, and NaN outside its bounds or where the model is not finite.

    Args:
        model: The law of the release.
        observed: The release, in the order of `model.release_names` or by name.
        theta: One point, in the order of `model.parameters` or by name.
        seeds: Seeds stacked on a leading axis, as from `model.draw_seeds`.
        temperature: The width of the smoothing, in standard deviations of the release.
        depth: "targeted" or "mahalanobis".
        parameter: The targets of the targeted depth; by default all parameters.
        key: The source of the targeted depth's auxiliary seeds, as in `pvalues`.

    Returns:
        A scalar JAX array.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> seeds, theta = model.draw_seeds(200, key=0), {"mu": 0.7, "sigma": 1.2}
        >>> gradient = jax.grad(repro.surrogate_pvalue, 2)(model, [1.0, 0.75], theta, seeds)
        >>> bool(gradient["mu"] > 0)
        True
    """
    return _evaluate(model, observed, theta, seeds, temperature, depth, parameter, key).pvalue


def log_surrogate_pvalue(
    model: Model,
    observed: object,
    theta: object,
    seeds: Seeds,
    *,
    temperature: float | Array = DEFAULT_TEMPERATURE,
    depth: str = "targeted",
    parameter: Names | None = None,
    key: KeyLike = 0,
) -> Array:
    """The logarithm of `surrogate_pvalue`, continued so that it has a gradient everywhere.

    Once `observed` is the most unusual release, the p-value is flat at `1 / (R + 1)`. This form
    keeps falling, by about 1 for each further standard deviation, and is no p-value there.

    Args:
        model, observed, theta, seeds, temperature, depth, parameter, key: As in `surrogate_pvalue`.

    Returns:
        A scalar JAX array.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> seeds = model.draw_seeds(200, key=0)
        >>> bool(repro.log_surrogate_pvalue(model, [1.0, 0.75], [3, 1], seeds) < np.log(1 / 201))
        True
    """
    return _evaluate(model, observed, theta, seeds, temperature, depth, parameter, key).log_pvalue


def continuous_objective(
    model: Model,
    observed: object,
    theta: object,
    seeds: Seeds,
    *,
    depth: str = "targeted",
    parameter: Names | None = None,
    key: KeyLike = 0,
) -> Array:
    """Awan and Wang's objective: the count of releases no deeper than `observed`, plus its depth.

    The depth is `1 / (1 + squared distance)`, in (0, 1], so `p(theta)` is the objective rounded
    up, over `R + 1`. Only the depth has a gradient.

    Args:
        model, observed, theta, seeds, depth, parameter, key: As in `surrogate_pvalue`.

    Returns:
        A scalar JAX array.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> seeds = model.draw_seeds(200, key=0)
        >>> bool(0 < repro.continuous_objective(model, [1.0, 0.75], [3, 1], seeds) < 1)
        True
    """
    return _evaluate(model, observed, theta, seeds, 1.0, depth, parameter, key).objective


class _SurrogateValues(NamedTuple):
    pvalue: Array
    log_pvalue: Array
    objective: Array


def _evaluate(
    model: Model,
    observed: object,
    theta: object,
    seeds: Seeds,
    temperature: float | Array,
    depth: str,
    parameter: Names | None,
    key: KeyLike,
) -> _SurrogateValues:
    if depth not in SMOOTH_DEPTHS:
        raise ValueError(f"depth must be {' or '.join(SMOOTH_DEPTHS)} here; got {depth!r}.")
    if seeds is None:
        raise TypeError("seeds must be given: model.draw_seeds(n_seeds, key) makes them.")
    config = InferenceConfig.from_arguments(model, depth, seeds=seeds, optimizer=None)
    if is_traced(observed):
        observed = _read_traced_vector("observed", observed, model.release_names)
    else:
        config = config.with_release(observed)
        observed = config.release
    if is_traced(theta):
        theta = _read_traced_vector("theta", theta, model._space.names)
    else:
        theta = config.space.read_point(theta, "theta")
    procedure = add_derivative_rules(config.create_procedure(parameter))
    procedure = replace(procedure, depth=_seed_depth(model, procedure, key))
    arguments = procedure, observed, theta, validate_positive_setting("temperature", temperature)
    return _compute_values(*jax.tree.map(_to_caller_precision, arguments))


def _seed_depth(model: Model, procedure: Procedure, key: KeyLike) -> Scorer:
    depth, simulator, pool_size = procedure.depth, procedure.simulator, procedure.n_seeds + 1
    if not isinstance(depth, Targeted) or not depth.count_auxiliary_seeds(simulator, pool_size):
        return depth
    if is_traced(key) or model._is_traced:
        return depth.draw_randomness(simulator, as_jax_key(key), pool_size)
    # A key gives unrelated draws in the two precisions, and the exact p-value uses float64.
    with jax.ensure_compile_time_eval(), jax.enable_x64(True):
        scorer = _draw_randomness(depth, model._trace().simulator, as_jax_key(key), pool_size)
        return jax.tree.map(_to_host, scorer)


_draw_randomness = BoundedJit(Targeted.draw_randomness, static_argnums=(3,))


def _read_traced_vector(name: str, values: Any, names: tuple[str, ...]) -> Array:
    expected = f"{name} must have one value for each of {', '.join(map(str, names))}"
    vector = jnp.atleast_1d(jnp.asarray(align_vector(name, values, names), float))
    if vector.shape != (len(names),):
        raise ValueError(f"{expected}; got shape {vector.shape}. For several points, use vmap.")
    return vector


def _to_host(leaf: Any) -> Any:
    return leaf if is_typed_key(leaf) or is_traced(leaf) else np.array(leaf)


def _to_caller_precision(leaf: Any) -> Any:
    return leaf if jax.config.read("jax_enable_x64") else jnp.asarray(_to_host(leaf))


@BoundedJit
def _compute_values(
    procedure: Procedure, observed: Array, theta: Array, temperature: Array
) -> _SurrogateValues:
    problem = Problem(
        procedure.simulator, procedure.depth, observed, procedure.seeds, procedure.rounding_error
    )
    problem = make_differentiable(problem, theta, through_depth=True)
    exact, pvalue, log_pvalue = evaluate_surrogate(problem, theta, jnp.asarray(temperature, float))
    inside = jnp.all((problem.simulator.lower <= theta) & (theta <= problem.simulator.upper))
    defined = inside & (exact.is_finite | ~exact.is_feasible) & (temperature > 0)
    forms = jnp.stack([pvalue, log_pvalue, exact.rank + 1 / exact.outlyingness])
    forms = jnp.where(exact.is_feasible, forms, jnp.array([0.0, -jnp.inf, 0.0]))
    # A product, so that the gradient is NaN too.
    return _SurrogateValues(*(forms * jnp.where(defined, 1.0, jnp.nan)))
