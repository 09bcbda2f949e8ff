"""The interfaces of depths, with the Mahalanobis depth and the adapter for users' depths."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Int

from .pool import Pool
from .shapes import RandomKey, Scores, Theta
from .simulator import ROW_STREAM, Simulator


class Depth(Protocol):
    """A function or callable object, written in `jax.numpy`, that can be passed as `depth=`.

    The observed release is at a random row of the pool, so any depth gives valid inference,
    provided that it does not read the observed release in another way.

    Examples:
        >>> def one_sided_depth(pool, theta):
        ...     return pool[:, 0]  # a small mean is unusual
        >>> model = models.ClampedNormal(100, (0, 3), noise.GDP(1))
        >>> repro.pvalues(model, [1.0, 0.75], [[2, 1]], depth=one_sided_depth, n_seeds=19, key=0)
        array([0.05])
    """

    def __call__(self, pool: Float[Array, "members coordinates"], theta: Theta, /) -> Scores:
        """Score the `n_seeds + 1` releases at `theta`.

        Args:
            pool: The observed and the simulated releases, one in each row.
            theta: The candidate, in the order of `model.parameters`.

        Returns:
            One score for each row, low for unusual releases.
        """


class Scorer(ABC):
    """A depth as the kernel uses it. Validity needs only that it is permutation equivariant."""

    @abstractmethod
    def compute_outlyingness(self, simulator: Simulator, theta: Theta, pool: Pool) -> Scores:
        """One score for each release: the higher, the more unusual (a depth, negated).

        Scores within a relative `kernel.TIE_TOLERANCE` tie, so distances start from 1, not 0.
        """

    def estimate_work(self, simulator: Simulator, pool_size: int) -> int:
        """About how many array elements one call accesses, beyond the pool itself."""
        return 0

    def draw_randomness(self, simulator: Simulator, key: RandomKey, pool_size: int) -> Self:
        """This scorer with its own random inputs drawn, independently of the seeds."""
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Mahalanobis(Scorer):
    """Distance from the pool's mean, in the pool's covariance."""

    def compute_outlyingness(self, simulator: Simulator, theta: Theta, pool: Pool) -> Scores:
        return 1 + pool.squared_distances


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class UserDepth(Scorer):
    """A user's `Depth`.

    The observed release is moved to a uniformly random `row`, which makes the scores
    exchangeable even when the function treats some rows specially.
    """

    function: Depth
    row: Int[Array, ""] | int = 0

    def compute_outlyingness(self, simulator: Simulator, theta: Theta, pool: Pool) -> Scores:
        depths = self.function(jnp.roll(pool.releases.T, self.row, axis=0), theta)
        return -jnp.roll(depths, -self.row)

    def estimate_work(self, simulator: Simulator, pool_size: int) -> int:
        # The function may compare every pair of rows.
        return pool_size**2 // 4

    def draw_randomness(self, simulator: Simulator, key: RandomKey, pool_size: int) -> Self:
        row = jax.random.randint(jax.random.fold_in(key, ROW_STREAM), (), 0, pool_size)
        return replace(self, row=row)
