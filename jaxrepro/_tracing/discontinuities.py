"""Finding the inputs in which a function may jump, where autodiff is silently wrong."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from .derivative_rules import CUSTOM_DERIVATIVE_PRIMITIVES

_DISCONTINUOUS_PRIMITIVES = {
    "floor",
    "ceil",
    "round",
    "sign",
    "rem",
    "stop_gradient",
    "random_gamma",
    "while",
}

_Sources = frozenset[int]


def find_discontinuous_inputs(function: Callable[..., Any], *arguments: Any) -> Any:
    """For each leaf of `arguments`, whether it reaches a comparison, a rounding or an index.

    This errs on the safe side: `jnp.where(x > 0, x, 0)` counts, although it is continuous.
    """
    leaves, structure = jax.tree.flatten(arguments)
    jaxpr = jax.make_jaxpr(function)(*arguments).jaxpr
    _, discontinuous = _propagate_sources(
        jaxpr, [frozenset([index]) for index in range(len(leaves))]
    )
    return jax.tree.unflatten(structure, [index in discontinuous for index in range(len(leaves))])


def _is_float(variable: Any) -> bool:
    return bool(jnp.issubdtype(variable.aval.dtype, jnp.floating))


def _propagate_sources(
    jaxpr: core.Jaxpr, inputs: Sequence[_Sources]
) -> tuple[list[_Sources], _Sources]:
    """The inputs that each output depends on differentiably, and those that meet a step."""
    sources: dict[Any, _Sources] = {}
    discontinuous = no_sources = _Sources()

    def write(variables: Sequence[Any], values: Sequence[_Sources]) -> None:
        sources.update(pair for pair in zip(variables, values, strict=True) if _is_float(pair[0]))

    def read(variables: Sequence[Any]) -> list[_Sources]:
        return [
            sources.get(x, no_sources) if isinstance(x, core.Var) else no_sources for x in variables
        ]

    write(jaxpr.invars, inputs)
    for equation in jaxpr.eqns:
        name, operands = equation.primitive.name, read(equation.invars)
        if not (all_sources := no_sources.union(*operands)):
            continue
        results, inner = (
            [all_sources] * len(equation.outvars),
            [*core.jaxprs_in_params(equation.params)],
        )
        tests_nan = name == "is_finite" or (name == "ne" and len({*map(id, equation.invars)}) == 1)
        used = (x for x in equation.outvars if not isinstance(x, core.DropVar))
        is_discrete = not (inner or tests_nan or all(map(_is_float, used)))
        if name == "jit":
            results, nested_discontinuous = _propagate_sources(inner[0], operands)
            discontinuous |= nested_discontinuous
        elif name in _DISCONTINUOUS_PRIMITIVES or is_discrete:
            discontinuous |= all_sources
        elif name not in CUSTOM_DERIVATIVE_PRIMITIVES:
            # A loop may hand any operand to any other.
            discontinuous = discontinuous.union(
                *(_propagate_sources(body, [all_sources] * len(body.invars))[1] for body in inner)
            )
        write(equation.outvars, results)
    return read(jaxpr.outvars), discontinuous
