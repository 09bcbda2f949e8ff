"""The requests that a study makes of a method, and the form of the method's output."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jaxtyping import PyTree

from jaxrepro._core.keys import KeyData, wrap_key_data
from jaxrepro._core.space import Floats, ParameterSpace
from jaxrepro._core.status import Status
from jaxrepro._core.validation import validate_probability
from jaxrepro._execution.batches import BatchFunction
from jaxrepro._inference.config import Null, read_null
from jaxrepro._tracing.trace import TracedFunction
from jaxrepro.models._model import Model, validate_model

NO_GUARANTEE = "carries no finite-sample guarantee"


@dataclass(frozen=True)
class IntervalRequest:
    """A request for a confidence interval."""

    parameter: str
    confidence_level: float

    @classmethod
    def from_arguments(cls, model: Model, parameter: str, confidence_level: float) -> Self:
        validate_model("model", model)._target_space.get_index(parameter)
        return cls(parameter, validate_probability("confidence_level", confidence_level))


@dataclass(frozen=True)
class HypothesisRequest:
    """A request for a p-value, which a study compares with `alpha`."""

    null: dict[str, float | tuple[float, float]]
    alpha: float | None = None

    @classmethod
    def from_arguments(cls, model: Model, null: Null, alpha: float) -> Self:
        return cls(read_null(model, null), validate_probability("alpha", alpha))


type Request = IntervalRequest | HypothesisRequest


class MethodOutput(NamedTuple):
    """The output for one release or a batch. Unless `status` is OK, the rest is undefined."""

    values: Any  # (low, high), both NaN for an empty interval; or the p-value, twice
    status: Any
    estimate: Any = math.nan


@dataclass(frozen=True)
class PreparedMethod:
    """A method, validated and traced for one model and one request.

    Attributes:
        run: From stacked releases and their keys to a batch of outputs.
        options: The options in force, as JSON values. They identify a saved study.
        chunk_size: How many releases fill one call of `run`.
        probe: From some releases and a `theta`, numbers that identify the user's function.
        user_function: That function, if it is traced.
        is_compiled: Whether `run` calls none of the user's Python, and so may run in threads.
    """

    run: Callable[[Floats, KeyData], MethodOutput]
    options: dict[str, Any]
    chunk_size: int
    probe: Callable[[Floats, Floats], Floats | Array] | None = None
    user_function: TracedFunction | None = None
    is_compiled: bool = True


class Method(ABC):
    """A way to compute an interval or a p-value from a release."""

    name: ClassVar[str]
    guaranteed: ClassVar[bool] = False

    def release_model(self, model: Model) -> Model:
        """The model of the release that this method reads, given the model under study."""
        return model

    @abstractmethod
    def _prepare(self, model: Model, request: Request) -> PreparedMethod:
        """Validate the arguments and trace the user's functions. Call it in float64 mode."""


def describe_bounds(model: Model, space: ParameterSpace) -> dict[str, list[float]]:
    """The ranges in which `space` is narrower than the model's own."""
    limits = zip(space.names, space.lower.tolist(), space.upper.tolist(), strict=True)
    return {
        name: [low, high]
        for name, low, high in limits
        if (low, high) != model.parameters.get(name, (-math.inf, math.inf))
    }


def _apply_method(function: PyTree, item: tuple[Any, ...]) -> MethodOutput:
    observed, key_data, *rest = item
    values, status, estimate = function(observed, wrap_key_data(key_data), *rest)
    is_undefined = (status == Status.OK.value) & jnp.any(jnp.isnan(values))
    status = jnp.where(is_undefined, Status.UNDEFINED.value, status)
    return MethodOutput(
        jnp.broadcast_to(values, 2), status.astype(int), jnp.asarray(estimate, float)
    )


# Applies a pytree `function(observed, key, *rest)` to items `(observed, key_data, *rest)`.
APPLY_METHOD = BatchFunction(
    _apply_method, lambda _: MethodOutput(jnp.zeros(2), jnp.zeros((), int), jnp.zeros(()))
)
