"""A model's functions and parameter space as a pytree, and tiled simulation from them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp

from jaxrepro._numerics.trees import batched_vmap, count_elements
from jaxrepro._tracing.cache import BoundedJit
from jaxrepro._tracing.trace import TracedFunction

from .shapes import Flag, Jacobian, RandomKey, Release, Releases, Seed, Seeds, Theta

# Arbitrary tags, so that no stream equals a key that a user got from `split` or `fold_in`.
RELEASE_STREAM, SEED_STREAM, AUXILIARY_STREAM, ROW_STREAM = range(0x6A72_5001, 0x6A72_5005)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Simulator:
    """The functions are pytrees with numeric settings as leaves, so a new value does not recompile.

    Attributes:
        work: About how many array elements one simulated release accesses.
        has_derivatives: Whether `generate` defines its own derivatives where it is discontinuous.
    """

    generate: Callable[[Theta, Seed], Release]
    draw: Callable[[RandomKey], Seed]
    mean_jacobian: Callable[[Theta], Jacobian] | None
    constraint: Callable[[Theta], Flag] | None
    lower: Theta
    upper: Theta
    integer: tuple[bool, ...] = field(metadata={"static": True})
    work: int = field(metadata={"static": True})
    relaxation: Callable[[Theta, Seed], Release] | None = None
    has_derivatives: bool = field(default=False, metadata={"static": True})

    @property
    def relative_error(self) -> float:
        """The rounding error of a release, if `generate` computes in a type narrower than it."""
        if not isinstance(self.generate, TracedFunction):
            return 0.0
        epsilon = self.generate.get_machine_epsilon()
        return 2 * epsilon if epsilon > jnp.finfo(self.lower.dtype).eps else 0.0

    def is_feasible(self, theta: Theta) -> Flag:
        """Whether `theta`, a point of the box, meets the constraint."""
        return jnp.asarray(True) if self.constraint is None else self.constraint(theta)

    def draw_seeds(self, key: RandomKey, stream: int, count: int) -> Seeds:
        """`count` independent seeds from one of the key's streams."""
        keys = jax.random.split(jax.random.fold_in(key, stream), count)
        seed = jax.eval_shape(self.draw, keys[0])
        return batched_vmap(self.draw, keys, max(self.work, 8 * count_elements(seed)))

    def draw_release(self, theta: Theta, key: RandomKey) -> Release:
        """One release, from a seed that no inference with the same key uses."""
        return self.generate(theta, self.draw(jax.random.fold_in(key, RELEASE_STREAM)))

    def simulate(self, theta: Theta, seeds: Seeds) -> Releases:
        """The releases at `theta`, in columns, so that reductions run along the last axis."""
        return batched_vmap(lambda seed: _generate(self, theta, seed), seeds, self.work).T


@BoundedJit  # this traces the model once for all of a program's call sites
def _generate(simulator: Simulator, theta: Theta, seed: Seed) -> Release:
    return simulator.generate(theta, seed)
