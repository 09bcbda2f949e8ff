"""Compilation of outermost programs, with options for the default device."""

from collections.abc import Callable

import jax

from jaxrepro._tracing.cache import BoundedJit

_DISABLED_CPU_PASSES = [
    "tree_reduction_rewriter",  # without it, a sum is fused with its terms into one vectorised loop
    "cse_barrier_expander",  # it removes barriers before they can prevent a fusion
    "small-while-loop-hoisting",  # it fails on a loop that holds a barrier
]


def compile_program[T](
    function: Callable[..., T], static_argnums: tuple[int, ...] = ()
) -> BoundedJit[T]:
    """`BoundedJit` for a function that is never called under another transformation."""
    return BoundedJit(function, static_argnums, _get_compiler_options)


def _get_compiler_options() -> dict[str, str | bool]:
    if jax.default_backend() != "cpu":
        return {}
    return {
        "xla_disable_hlo_passes": ",".join(_DISABLED_CPU_PASSES),
        "xla_cpu_experimental_ynn_fusion_type": "",
        # A step has many tiny kernels, which cost more to spread over threads than to run.
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
    }
