"""Users' functions as pytrees whose static part is what they compute.

JAX identifies a function by its address: it returns stale results after a closure changes, and
recompiles for a copy of the same code. A `TracedFunction` takes its constants as arguments, and
equals another only if their jaxprs are the same.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend import core
from jax.tree_util import Partial, PyTreeDef
from jaxtyping import PyTree

from jaxrepro._core.validation import is_traced

from .cache import BoundedJit
from .derivative_rules import describe_derivative_rules
from .fingerprint import (
    compute_fingerprint,
    iterate_equations,
    list_embedded_constants,
    list_operations,
    to_numpy,
)
from .retracing import trace_current_code

_NOT_TRACEABLE = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


@dataclass(frozen=True)
class _Program:
    """A jaxpr of the scalars, constants, settings and arguments, in that order."""

    jaxpr: core.Jaxpr = field(compare=False)
    output_structure: PyTreeDef
    fingerprint: Hashable
    derivative_rules: Hashable = None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class TracedFunction:
    """A function as it was when it was traced, for arguments of fixed shapes.

    Attributes:
        scalars: Its floating-point literals, in one vector.
        constants: The arrays that it closes over.
        settings: The tracers that it closes over and the values that a `Partial` binds. These
            alone may be differentiated.
    """

    scalars: Array | np.ndarray
    constants: list[Array | np.ndarray]
    settings: list[Array | np.ndarray]
    program: _Program = field(metadata={"static": True})

    def __call__(self, *arguments: PyTree) -> PyTree:
        return _evaluate(self, *arguments)

    def list_operations(self) -> Hashable:
        """Its primitives and their shapes, without the values of its constants."""
        return list_operations(self.program.jaxpr)

    def get_machine_epsilon(self) -> float:
        """The machine epsilon of the narrowest floating-point type that it computes in, or 0."""
        equations = iterate_equations(self.program.jaxpr)
        dtypes = {getattr(x.aval, "dtype", bool) for each in equations for x in each.outvars}
        floats = (dtype for dtype in dtypes if jnp.issubdtype(dtype, jnp.floating))
        return max((float(jnp.finfo(dtype).eps) for dtype in floats), default=0.0)

    def has_same_values(self, other: TracedFunction) -> bool:
        """Whether both hold the same numbers and arrays, to the bit."""
        first, second = ([x.tobytes() for x in each.list_values()] for each in (self, other))
        return first == second

    def list_values(self, include_settings: bool = True) -> list[np.ndarray]:
        """Every number and array that it holds. None may be a tracer."""
        settings = self.settings if include_settings else []
        embedded = list_embedded_constants(self.program.jaxpr)
        return [*map(to_numpy, (*self.scalars, *self.constants, *settings, *embedded))]


@BoundedJit
def _evaluate(function: TracedFunction, *arguments: PyTree) -> PyTree:
    jaxpr: Any = function.program.jaxpr
    scalars, constants = lax.stop_gradient((function.scalars, function.constants))
    literals = [x.astype(var.aval.dtype) for x, var in zip(scalars, jaxpr.invars, strict=False)]
    inputs = *literals, *constants, *function.settings, *jax.tree.leaves(arguments)
    return jax.tree.unflatten(function.program.output_structure, core.jaxpr_as_fun(jaxpr)(*inputs))


class Trace(NamedTuple):
    """A traced function, with the shapes and dtypes of its output."""

    function: TracedFunction
    output: PyTree
    work: int  # the size of the largest array that it makes


def trace_function(
    name: str, function: Callable[..., Any], postprocess: Callable[[Any], Any], *arguments: PyTree
) -> Trace:
    """Trace `postprocess(function(*arguments))`. Errors call the function `name`."""
    if not callable(function):
        raise TypeError(f"{name} must be a function, got {function!r}.")
    bound = function if isinstance(function, Partial) else Partial(function)
    settings, structure = jax.tree.flatten(bound)
    settings = [_copy_array(setting) for setting in settings]

    def trace() -> tuple[core.Jaxpr, PyTree]:
        def call(settings: list[Array], *arguments: PyTree) -> PyTree:
            return postprocess(jax.tree.unflatten(structure, settings)(*arguments))

        return jax.make_jaxpr(call, return_shape=True)(settings, *arguments)

    try:
        jaxpr, shapes = trace_current_code(trace, function)
    except _NOT_TRACEABLE as error:
        raise TypeError(
            f"{name} must be written in jax.numpy: it cannot pass its arguments to NumPy, SciPy "
            "or math, use them in a Python `if` (use jnp.where), or let them set an array's size."
        ) from error
    output = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), shapes)
    variables = [*jaxpr.invars, *(x for equation in jaxpr.eqns for x in equation.outvars)]
    work = max([1, *(math.prod(getattr(x.aval, "shape", ())) for x in variables)])
    return Trace(_lift_constants(jaxpr, settings, jax.tree.structure(output)), output, work)


def add_derivative_rules(tree: PyTree) -> PyTree:
    """`tree`, with its traced functions equal only if their custom derivatives are too."""

    def add_rules(node: object) -> object:
        if not isinstance(node, TracedFunction):
            return node
        rules = describe_derivative_rules(node.program.jaxpr)
        return replace(node, program=replace(node.program, derivative_rules=rules or None))

    return jax.tree.map(add_rules, tree, is_leaf=lambda node: isinstance(node, TracedFunction))


def _lift_constants(
    jaxpr: core.Jaxpr, settings: list[Array | np.ndarray], output_structure: PyTreeDef
) -> TracedFunction:
    """Turn the constants and the floating-point literals of `jaxpr` into inputs."""
    scalars: dict[core.Var, Any] = {}

    def lift_literal(atom: Any) -> Any:
        if isinstance(atom, core.Var) or not jnp.issubdtype(atom.aval.dtype, jnp.floating):
            return atom
        scalars[variable := core.Var(atom.aval)] = atom.val
        return variable

    equations = []
    for equation in jaxpr.eqns:
        # XLA turns a power into a product or a root only if the exponent is a literal.
        lifted_count = 1 if equation.primitive.name == "pow" else len(equation.invars)
        operands = [*map(lift_literal, equation.invars[:lifted_count])]
        operands += equation.invars[lifted_count:]
        equations.append(_copy_nested_constants(equation).replace(invars=operands))
    closure = dict(zip(jaxpr.constvars, jaxpr.consts, strict=True))
    tracers = {variable: value for variable, value in closure.items() if is_traced(value)}
    constants = {var: _copy_array(value) for var, value in closure.items() if var not in tracers}
    lifted = jaxpr.replace(
        constvars=(), invars=[*scalars, *constants, *tracers, *jaxpr.invars], eqns=equations
    )
    return TracedFunction(
        np.array([*scalars.values()], jax.dtypes.canonicalize_dtype(float)),
        [*constants.values()],
        [*tracers.values(), *settings],
        _Program(lifted, output_structure, compute_fingerprint(lifted)),
    )


def _copy_nested_constants(equation: core.JaxprEqn) -> core.JaxprEqn:
    """`equation`, detached from arrays that the user may change after it has been cached."""

    def copy_parameter(value: object) -> object:
        if type(value) is tuple:
            return tuple(map(copy_parameter, value))
        if not isinstance(value, core.Jaxpr):
            return value
        equations = [*map(_copy_nested_constants, value.eqns)]
        return value.replace(consts=[*map(_copy_array, value.consts)], eqns=equations)

    nested = core.jaxprs_in_params(equation.params)
    if not any(getattr(x, "ndim", 0) for each in nested for x in list_embedded_constants(each)):
        return equation
    return equation.replace(params={k: copy_parameter(v) for k, v in equation.params.items()})


def _copy_array(value: Any) -> Array | np.ndarray:
    return value if isinstance(value, Array) else np.array(value)
