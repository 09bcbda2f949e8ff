"""The release of several independent groups, as pytrees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxrepro._core.validation import is_traced

from ._group import Group


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class GroupsGenerator:
    """The groups' releases, concatenated. `theta` holds each group's parameters in turn.

    More than two groups of one structure are stacked into one `Group`, so that the program does
    not grow with their number. Their seeds are then stacked too.
    """

    groups: Group | tuple[Group, ...]
    count: int = field(metadata={"static": True})

    @classmethod
    def from_groups(cls, groups: Sequence[Group]) -> GroupsGenerator:
        if len(groups) == 2 or len({jax.tree.structure(group) for group in groups}) > 1:
            return cls(tuple(groups), len(groups))
        stacked = jax.tree.map(lambda *xs: (jnp if is_traced(xs) else np).stack(xs), *groups)
        return cls(stacked, len(groups))

    def _map_groups(self, method: Callable[..., Any], *arguments: Any) -> Any:
        if isinstance(self.groups, Group):
            return jax.vmap(method)(self.groups, *arguments)
        return tuple(map(method, self.groups, *arguments, strict=True))

    def split_theta(self, theta: Array) -> Array:
        """A row of parameters for each group."""
        return theta.reshape(self.count, -1)

    def draw(self, key: Array) -> Any:
        return self._map_groups(Group.draw, jax.random.split(key, self.count))

    def generate(self, theta: Array, seed: Any) -> Array:
        return jnp.asarray(self._map_groups(Group.generate, self.split_theta(theta), seed)).ravel()

    def mean_jacobian(self, theta: Array) -> Array:
        blocks = jnp.asarray(self._map_groups(Group.mean_jacobian, self.split_theta(theta)))
        is_own_group = np.eye(self.count, dtype=bool)[:, None, :, None]
        return jnp.where(is_own_group, blocks[:, :, None], 0.0).reshape(-1, len(theta))

    def get_constraint(self) -> None:
        return None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class DifferenceGenerator:
    """Two groups, with a difference first in `theta`, in place of group 2's first parameter."""

    pair: GroupsGenerator
    limits: Any  # of the parameter that is compared

    def split_theta(self, theta: Array) -> Array:
        """A row of parameters for each group."""
        compared = jnp.clip(theta[1] + theta[0], *self.limits)
        first, rest = jnp.split(theta[1:], [len(theta) // 2])
        return jnp.stack([first, jnp.append(compared, rest)])

    def draw(self, key: Array) -> Any:
        return self.pair.draw(key)

    def generate(self, theta: Array, seed: Any) -> Array:
        return self.pair.generate(self.split_theta(theta).ravel(), seed)

    def mean_jacobian(self, theta: Array) -> Array:
        unit = np.eye(len(theta))
        selection = np.insert(unit[1:], len(theta) // 2, unit[0] + unit[1], axis=0)
        return self.pair.mean_jacobian(self.split_theta(theta).ravel()) @ selection

    def is_feasible(self, theta: Array) -> Array:
        # The tolerance keeps a sum that should be exactly on a limit from rounding past it.
        excess = jnp.abs(self.split_theta(theta)[1, 0] - (theta[1] + theta[0]))
        return excess <= 1e-15 * jnp.abs(theta[1])

    def get_constraint(self) -> Callable[[Array], Array] | None:
        is_limited = np.isfinite(self.limits).any()
        return Partial(DifferenceGenerator.is_feasible, self) if is_limited else None
