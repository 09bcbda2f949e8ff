"""Users' optax optimisers, and the one that the search uses by default."""

import functools
from typing import Literal

lazy import optax

from jaxrepro._engine.surrogate import SMOOTH_DEPTHS
from jaxrepro._tracing.discontinuities import find_discontinuous_inputs
from jaxrepro.models._model import TracedModel

type OptimizerLike = optax.GradientTransformation | Literal["auto"] | None

# With fewer parameters, gradient ascent is no faster than random proposals, and slower to compile.
MIN_GRADIENT_PARAMETERS = 40


def resolve_optimizer(
    optimizer: OptimizerLike, depth: object, traced: TracedModel
) -> optax.GradientTransformationExtraArgs | None:
    """The optimiser that a search should use, if any."""
    if isinstance(optimizer, str) and optimizer == "auto":
        is_large = len(traced.simulator.integer) >= MIN_GRADIENT_PARAMETERS
        uses_gradients = is_large and depth in SMOOTH_DEPTHS and _is_discontinuous(traced)
        return get_adam(0.2) if uses_gradients else None
    if optimizer is None:
        return None
    if depth not in SMOOTH_DEPTHS:
        raise ValueError(f"An optimizer needs the {' or '.join(SMOOTH_DEPTHS)} depth.")
    return validate_optimizer(optimizer)


def _is_discontinuous(traced: TracedModel) -> bool:
    """Whether the scores may jump. Otherwise interpolating them is faster than gradient ascent."""
    simulator = traced.simulator
    may_jump, _ = find_discontinuous_inputs(simulator.generate, simulator.lower, traced.seed)
    return may_jump or any(simulator.integer)


def validate_optimizer(optimizer: object) -> optax.GradientTransformationExtraArgs:
    """`optimizer`, wrapped to accept the extra arguments that line searches need."""
    if not isinstance(optimizer, optax.GradientTransformation):
        raise TypeError(f"optimizer must be one such as optax.adam(0.1), got {optimizer!r}.")
    return _add_extra_arguments(optimizer)


@functools.lru_cache(maxsize=64)  # an optimiser's identity is part of a compiled program's key
def _add_extra_arguments(
    optimizer: optax.GradientTransformation,
) -> optax.GradientTransformationExtraArgs:
    return optax.with_extra_args_support(optimizer)


@functools.cache
def get_adam(learning_rate: float) -> optax.GradientTransformationExtraArgs:
    """One shared Adam for each rate, with decay rates that suit a few dozen steps."""
    return optax.adam(learning_rate, b1=0.7, b2=0.95)
