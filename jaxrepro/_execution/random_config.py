"""The JAX settings that decide which numbers a key gives, for use in threads and on workers."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Self

import jax


class RandomConfig(NamedTuple):
    """Threads and worker processes inherit neither these settings nor float64 mode."""

    threefry_partitionable: bool
    default_prng_impl: str

    @classmethod
    def capture(cls) -> Self:
        """The settings of the calling thread."""
        return cls(*(getattr(jax.config, f"jax_{name}") for name in cls._fields))

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """A context with these settings, in float64 mode."""
        with (
            jax.enable_x64(True),
            jax.threefry_partitionable(self.threefry_partitionable),
            jax.default_prng_impl(self.default_prng_impl),
        ):
            yield
