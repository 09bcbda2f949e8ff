"""Pytrees of fixed shapes, stored in one float array.

A call of a compiled program costs about a microsecond for each array that it takes or returns.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import PyTreeDef


@dataclass(frozen=True, eq=False)
class Layout[T]:
    """The position, shape and type of each leaf. Equal layouts are the same object."""

    structure: PyTreeDef
    leaves: tuple[tuple[slice, tuple[int, ...], np.dtype], ...]

    @property
    def size(self) -> int:
        return self.leaves[-1][0].stop

    def pack(self, tree: T) -> Array:
        return jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])

    def unpack(self, array: Any) -> T:
        """The pytree at the start of the last axis of a JAX or NumPy array."""
        return self.structure.unflatten(
            array[..., columns].reshape(array.shape[:-1] + shape).astype(dtype)
            for columns, shape, dtype in self.leaves
        )

    def update(self, vector: Array, function: Callable[[T], T]) -> Array:
        """`pack(function(unpack(vector)))`, without converting the leaves that do not change."""
        tree, segments = self.unpack(vector), list[Any]()
        pairs = zip(*map(self.structure.flatten_up_to, (tree, function(tree))), strict=True)
        for (before, after), (columns, shape, _) in zip(pairs, self.leaves, strict=True):
            if after is not before:
                segments.append(jnp.broadcast_to(after, shape).ravel().astype(float))
            elif segments and isinstance(segments[-1], slice):
                segments[-1] = slice(segments[-1].start, columns.stop)
            else:
                segments.append(columns)
        return jnp.concatenate([vector[x] if isinstance(x, slice) else x for x in segments])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Packed[T]:
    """A batch of pytrees, one in each row."""

    rows: Any
    layout: Layout[T] = field(metadata={"static": True})

    def unpack(self) -> T:
        return self.layout.unpack(self.rows)


def get_layout[T](tree: T) -> Layout[T]:
    leaves, structure = jax.tree.flatten(tree)
    return _create_layout(structure, tuple((np.shape(x), np.asarray(x).dtype) for x in leaves))


def pack_on_host(tree: object) -> np.ndarray:
    """The packed form of a pytree of NumPy values."""
    return np.concatenate(jax.tree.leaves(tree), axis=None, dtype=float)


@functools.cache
def _create_layout(
    structure: PyTreeDef, specs: tuple[tuple[tuple[int, ...], np.dtype], ...]
) -> Layout:
    offsets = itertools.accumulate((math.prod(shape) for shape, _ in specs), initial=0)
    columns = itertools.starmap(slice, itertools.pairwise(offsets))
    return Layout(structure, tuple((x, *spec) for x, spec in zip(columns, specs, strict=True)))
