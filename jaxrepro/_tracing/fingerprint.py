"""Hashable descriptions of jaxprs, which are equal only if the jaxprs compute the same."""

import hashlib
from collections.abc import Hashable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jaxrepro._core.keys import is_typed_key
from jaxrepro._core.validation import is_traced

# Python functions that differ between any two traces. A derivative rule is described by
# `describe_derivative_rules`, and a reduction's `computation` by the jaxpr beside it.
_IGNORED_PARAMETERS = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees", "computation"}


def iterate_equations(jaxpr: core.Jaxpr) -> Iterator[core.JaxprEqn]:
    """Every equation of `jaxpr` and of the jaxprs nested in it."""
    for equation in jaxpr.eqns:
        yield equation
        for nested in core.jaxprs_in_params(equation.params):
            yield from iterate_equations(nested)


def list_operations(jaxpr: core.Jaxpr) -> tuple[tuple[str, Hashable], ...]:
    """Each equation's primitive and output shapes. They are the same in every process."""
    return tuple(
        (equation.primitive.name, tuple(getattr(x.aval, "shape", ()) for x in equation.outvars))
        for equation in iterate_equations(jaxpr)
    )


def list_embedded_constants(jaxpr: core.Jaxpr) -> list[Any]:
    """The literals and constant arrays of `jaxpr` and of the jaxprs nested in it."""
    values = [*jaxpr.consts, *(x.val for x in jaxpr.outvars if isinstance(x, core.Literal))]
    for equation in jaxpr.eqns:
        values += (x.val for x in equation.invars if isinstance(x, core.Literal))
        for nested in core.jaxprs_in_params(equation.params):
            values += list_embedded_constants(nested)
    return values


def compute_fingerprint(item: object) -> Hashable:
    """Everything that determines the values of a jaxpr, or of an equation's parameter."""
    if isinstance(item, core.Jaxpr):
        inputs = [*item.constvars, *item.invars]
        indices = {variable: index for index, variable in enumerate(inputs)}

        def describe_operands(atoms: list[Any]) -> Hashable:
            return tuple(
                indices[x] if isinstance(x, core.Var) else _describe_value(x.val) for x in atoms
            )

        parts: list[Hashable] = [*(x.aval for x in inputs), *map(_describe_value, item.consts)]
        for equation in item.eqns:
            parts += equation.primitive, equation.ctx, describe_operands(equation.invars)
            for name, value in equation.params.items():
                if name not in _IGNORED_PARAMETERS:
                    parts += name, compute_fingerprint(value)
            for variable in equation.outvars:
                indices[variable] = len(indices)
                parts.append(variable.aval)
        return *parts, describe_operands(item.outvars)
    if isinstance(item, tuple | list):
        return tuple(map(compute_fingerprint, item))
    if isinstance(item, np.ndarray | jax.Array):
        return _describe_value(item)
    return item if isinstance(item, Hashable) else object()


def to_numpy(constant: Any) -> np.ndarray:
    """A concrete constant as a NumPy array; for typed keys, their data."""
    return np.asarray(jax.random.key_data(constant) if is_typed_key(constant) else constant)


def _describe_value(constant: Any) -> Hashable:
    if is_traced(constant):
        return object()
    array = to_numpy(constant)
    content = array.tobytes()
    return array.dtype, array.shape, hashlib.sha256(content).digest() if array.ndim else content
