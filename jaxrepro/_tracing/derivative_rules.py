"""Fingerprints of custom derivative rules, which are not part of a primal jaxpr."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend import core

from .fingerprint import compute_fingerprint, iterate_equations
from .retracing import bypass_trace_caches

CUSTOM_DERIVATIVE_PRIMITIVES = ("custom_jvp_call", "custom_vjp_call")


def describe_derivative_rules(jaxpr: core.Jaxpr, order: int = 2) -> Hashable:
    """The fingerprints of the rules that derivatives of `jaxpr` up to `order` would apply."""
    descriptions: list[Hashable] = []
    for equation in iterate_equations(jaxpr) if order else ():
        if equation.primitive.name in CUSTOM_DERIVATIVE_PRIMITIVES:
            try:
                with bypass_trace_caches():
                    rule = _trace_rule(equation)
            except Exception as error:
                # It is raised again if a derivative that the caller takes applies this rule.
                descriptions.append(type(error).__name__)
            else:
                nested_rules = describe_derivative_rules(rule, order - 1)
                descriptions.append((compute_fingerprint(rule), nested_rules))
    return tuple(descriptions)


def _trace_rule(equation: core.JaxprEqn) -> core.Jaxpr:
    primitive, constant_count = equation.primitive, equation.params["num_consts"]

    def differentiate(*operands: Any) -> Any:
        variables = {
            index: operand
            for index, operand in enumerate(operands)
            if index >= constant_count and jnp.issubdtype(operand.dtype, jnp.inexact)
        }

        def apply_equation(variables: dict[int, Any]) -> list[Any]:
            values = (variables.get(index, operand) for index, operand in enumerate(operands))
            outputs = primitive.bind(*values, **primitive.get_bind_params(equation.params))
            return [output for output in outputs if jnp.issubdtype(output.dtype, jnp.inexact)]

        if primitive.name == "custom_jvp_call":
            return jax.jvp(apply_equation, (variables,), (variables,))
        outputs, pullback = jax.vjp(apply_equation, variables)
        return outputs, pullback(outputs)

    return jax.make_jaxpr(differentiate)(*(operand.aval for operand in equation.invars))
