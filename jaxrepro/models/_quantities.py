"""Tracing users' functions of the parameters."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxrepro._tracing.trace import TracedFunction, add_derivative_rules, trace_function

type Quantity = Callable[[Mapping[str, Array]], Any]


class _NamedValues(Mapping[str, Array]):
    """The parameters and the quantities by name. A quantity is computed when it is read."""

    def __init__(self, parameters: dict[str, Array], quantities: Mapping[str, Quantity]) -> None:
        self._parameters, self._quantities = parameters, quantities

    def __getitem__(self, name: str) -> Array:
        if name in self._parameters:
            return self._parameters[name]
        if name not in self._quantities:
            raise KeyError(f"A quantity reads theta[{name!r}], but theta has {', '.join(self)}.")
        earlier = list(self._quantities.items())[: list(self._quantities).index(name)]
        value = jnp.asarray(self._quantities[name](_NamedValues(self._parameters, dict(earlier))))
        if value.size != 1 or not jnp.issubdtype(value.dtype, jnp.floating):
            raise ValueError(
                f"The quantity {name} must return one floating-point number, got {value.dtype} "
                f"of shape {value.shape}."
            )
        return value.reshape(()).astype(float)

    def __iter__(self) -> Iterator[str]:
        return iter([*self._parameters, *self._quantities])

    def __len__(self) -> int:
        return len(self._parameters) + len(self._quantities)


def trace_quantities(
    parameters: tuple[str, ...], quantities: Mapping[str, Quantity], names: tuple[str, ...]
) -> TracedFunction:
    """The function from `theta` to the vector of the quantities with these `names`."""

    def compute_quantities(theta: Array) -> Array:
        values = _NamedValues(dict(zip(parameters, theta, strict=True)), quantities)
        return jnp.stack([values[name] for name in names])

    theta = jax.ShapeDtypeStruct((len(parameters),), jnp.result_type(float))
    trace = trace_function("A quantity", compute_quantities, jnp.asarray, theta)
    return add_derivative_rules(trace.function)
