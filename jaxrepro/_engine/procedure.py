"""A repro-samples procedure: every input of `p(theta)` but the observed release and the key."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import jax

from .depth import Scorer
from .kernel import Problem
from .shapes import RandomKey, Release, Seeds, Theta
from .simulator import SEED_STREAM, Simulator

if TYPE_CHECKING:
    import optax


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Procedure:
    """Single calls and studies both turn this into a `Problem`, so they cannot differ."""

    simulator: Simulator
    depth: Scorer
    seeds: Seeds | None  # the user's own, instead of `n_seeds` drawn from the key
    rounding_error: Release | None  # as in `Problem`
    quantities: Callable[[Theta], jax.Array] | None  # the search's further coordinates
    n_seeds: int = field(metadata={"static": True})
    optimizer: optax.GradientTransformationExtraArgs | None = field(metadata={"static": True})

    def build_problem(self, observed: Release, key: RandomKey) -> Problem:
        """Draw the seeds and the depth's random inputs for one release."""
        seeds = self.seeds
        if seeds is None:
            seeds = self.simulator.draw_seeds(key, SEED_STREAM, self.n_seeds)
        depth = self.depth.draw_randomness(self.simulator, key, self.n_seeds + 1)
        return Problem(self.simulator, depth, observed, seeds, self.rounding_error)
