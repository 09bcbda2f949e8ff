"""Operations on pytrees whose leaves share a leading batch axis."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def tree_repeat(tree: Any, count: int) -> Any:
    """`count` copies of a pytree of NumPy values, stacked on a leading axis."""
    return jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], count, axis=0), tree)


def get_batch_length(tree: Any) -> int:
    """How many items are stacked in a pytree."""
    return jax.tree.leaves(tree)[0].shape[0]


def count_elements(tree: Any) -> int:
    """How many numbers a pytree holds."""
    return sum(math.prod(np.shape(leaf)) for leaf in jax.tree.leaves(tree))


def tree_index(tree: Any, index: Any) -> Any:
    """Index every leaf's leading axis."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def tree_where(condition: Array, if_true: Any, if_false: Any) -> Any:
    """`jnp.where` over two pytrees of one shape."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def get_tile_elements() -> int:
    """The array elements in one tile: sized to the cache on a CPU, to memory elsewhere."""
    return 2**19 if jax.default_backend() == "cpu" else 2**26


def batched_vmap(function: Callable[[Any], Any], items: Any, work: int) -> Any:
    """`vmap`, a tile at a time, for a function that accesses `work` elements for each item."""
    # Without the barrier, XLA recomputes each item inside every loop over its elements.
    items, count = lax.optimization_barrier(items), get_batch_length(items)
    tiles = -(-count // max(1, get_tile_elements() // work))
    if tiles <= 1:
        return jax.vmap(function)(items)
    size = -(-count // tiles)

    @jax.jit  # so that it is traced once
    def compute_tile(start: Array) -> Any:
        tile = jax.tree.map(lambda leaf: lax.dynamic_slice_in_dim(leaf, start, size), items)
        return jax.vmap(function)(tile)

    def store_tile(outputs: Any, start: Array) -> tuple[Any, None]:
        update = functools.partial(lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
        return jax.tree.map(update, outputs, compute_tile(start)), None

    # A short last tile is shifted to overlap the one before. Padding would copy the items,
    # and the remainder step of `lax.map` would compile the function twice.
    starts = jnp.minimum(jnp.arange(tiles) * size, count - size)
    outputs = jax.tree.map(
        lambda x: jnp.zeros((count, *x.shape[1:]), x.dtype), compute_tile.eval_shape(starts[0])
    )
    return lax.scan(store_tile, outputs, starts)[0]


def map_selected(
    function: Callable[[Any], Array],
    items: Any,
    is_selected: Array,
    default: np.ndarray,
    work: int,
    max_tile_size: int,
) -> Array:
    """A row for each item: `function(item)` if it is selected, and otherwise `default`.

    A CPU computes only the selected items, a tile at a time. An accelerator computes them all,
    because a loop of dynamic length would synchronise it with the host.
    """
    if jax.default_backend() != "cpu":
        return jnp.where(is_selected[:, None], batched_vmap(function, items, work), default)
    count, selected_count = len(is_selected), jnp.sum(is_selected)
    tiles = -(-max_tile_size // max(1, get_tile_elements() // work))
    size = -(-max_tile_size // tiles)
    # The last tile repeats the first selected item.
    (indices,) = jnp.nonzero(is_selected, size=count + size, fill_value=jnp.argmax(is_selected))

    def store_tile(tile_index: Array, rows: Array) -> Array:
        tile = lax.dynamic_slice_in_dim(indices, tile_index * size, size)
        values = jax.vmap(function)(lax.optimization_barrier(tree_index(items, tile)))
        return rows.at[tile].set(values, mode="promise_in_bounds")

    return lax.fori_loop(0, -(-selected_count // size), store_tile, jnp.tile(default, (count, 1)))
