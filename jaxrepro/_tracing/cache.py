"""`jax.jit` with a bounded cache."""

import functools
from collections.abc import Callable, Hashable
from typing import Any

import jax

# Programs kept for each function. Each holds up to hundreds of memory mappings, of which Linux
# allows a process 65,530.
MAX_CACHED_PROGRAMS = 24


class BoundedJit[T]:
    """`jax.jit`, keeping only the most recently used programs.

    JAX frees a program when the function that it was traced from is collected, so each signature
    gets a wrapper of its own.
    """

    def __init__(
        self,
        function: Callable[..., T],
        static_argnums: tuple[int, ...] = (),
        get_compiler_options: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        @functools.lru_cache(maxsize=MAX_CACHED_PROGRAMS)
        def create_program(signature: Hashable) -> Callable[..., T]:
            return jax.jit(
                functools.wraps(function)(lambda *arguments: function(*arguments)),
                static_argnums=static_argnums,
                compiler_options=get_compiler_options(),
            )

        self._create_program, self._static_argnums = create_program, static_argnums

    def __call__(self, *arguments: Any) -> T:
        leaves, structure = jax.tree.flatten(arguments)
        shapes = [getattr(leaf, "shape", ()) for leaf in leaves]
        static_values = [arguments[index] for index in self._static_argnums]
        return self._create_program((structure, *shapes, *static_values))(*arguments)
