"""Tracing that executes all of a user's code, even where JAX holds an earlier trace of it.

JAX caches the traces of `jit` functions and of the bodies of `scan`, `cond` and the like, so a
variable that they read keeps its first value. Bypassing every cache takes ten times as long as
an ordinary trace, because JAX's own functions are traced again too. A cheaper trace is used only
if it holds no jaxpr of a user's function. Since JAX's functions can wrap a user's, its Python calls
are also compared once with those of a complete trace.
"""

import contextlib
import functools
import itertools
import os
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from types import CodeType, FrameType

import jax
from jax.extend import core

from .fingerprint import iterate_equations, list_operations

type _ContextFactory = Callable[[], AbstractContextManager[object]]

# Their cached traces depend on their arguments alone.
_STATELESS_MODULES = (
    *("jax.", "jaxlib.", "jaxrepro.", "ml_dtypes.", "numpy.", "opt_einsum.", "scipy."),
    "namedtuple_",
)
_JAX_DIRECTORY = os.path.dirname(jax.__file__) + os.sep
# JAX keeps about 100 KiB for each uncached trace until its caches are cleared.
_MAX_UNCACHED_TRACES = 2000

_trace_context = jax.make_user_context(None)
_trace_counter = itertools.count(1)


@contextlib.contextmanager
def bypass_trace_caches() -> Iterator[None]:
    """A context in which no function has a cached trace."""
    trace_index = next(_trace_counter)
    if trace_index % _MAX_UNCACHED_TRACES == 0:
        jax.clear_caches()
    with _trace_context(trace_index):
        yield


def trace_current_code[T](
    trace: Callable[[], tuple[core.Jaxpr, T]], function: object
) -> tuple[core.Jaxpr, T]:
    """The result of `trace()`, which traces `function`, with no part of it from a cache."""
    context: _ContextFactory = contextlib.nullcontext
    jaxpr, output = trace()
    operations = list_operations(jaxpr)
    # Without `jit`, JAX unrolls a scan and cannot trace a while loop.
    has_loop = any(name in ("scan", "while") for name, _ in operations)
    if _find_user_primitives(jaxpr) == {"jit"} and not has_loop:
        context = jax.disable_jit
        with context():
            jaxpr, output = trace()
    if not _find_user_primitives(jaxpr):
        verdict = _get_verdict((_identify_code(function), operations, context))
        if not verdict:
            verdict.append(_is_complete(trace, context))
        if verdict[0]:
            return jaxpr, output
    with bypass_trace_caches():
        return trace()


def _find_user_primitives(jaxpr: core.Jaxpr) -> set[str]:
    """The names of the primitives that hold a possibly cached trace of a user's function."""
    return {
        equation.primitive.name
        for equation in iterate_equations(jaxpr)
        for nested in core.jaxprs_in_params(equation.params)
        if not (nested.debug_info.func_filename or "").startswith(_JAX_DIRECTORY)
    }


@functools.lru_cache(maxsize=4096)
def _get_verdict(signature: Hashable) -> list[bool]:
    return []


def _identify_code(function: object) -> object:
    if isinstance(function, functools.partial):
        return _identify_code(function.func)
    return getattr(function, "__code__", type(function))


def _is_complete(trace: Callable[[], object], context: _ContextFactory) -> bool:
    """Whether `trace`, having run in `context` before, executes all of the user's code in it."""
    return _count_user_calls(trace, context) >= _count_user_calls(trace, bypass_trace_caches)


def _count_user_calls(trace: Callable[[], object], context: _ContextFactory) -> Counter[CodeType]:
    calls = Counter[CodeType]()

    def record_call(frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            module = f"{frame.f_globals.get('__name__')}."
            calls[frame.f_code] += not module.startswith(_STATELESS_MODULES)

    previous_profiler = sys.getprofile()
    with context():
        sys.setprofile(record_call)
        try:
            trace()
        finally:
            sys.setprofile(previous_profiler)
    standard_library = sysconfig.get_path("stdlib"), "<frozen"
    for code in calls:
        if code.co_filename.startswith(standard_library) and "-packages" not in code.co_filename:
            calls[code] = 0
    return +calls
