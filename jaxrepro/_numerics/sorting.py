"""Sorting and searching, in the forms that XLA runs fastest."""

import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def sort_floats(values: Array) -> Array:
    """`jnp.sort` for floats. As integers, they skip a slow comparator that allows for NaN."""
    width = 8 * values.dtype.itemsize

    def flip_negatives(bits: Array) -> Array:
        return bits ^ ((bits >> (width - 1)) & (2 ** (width - 1) - 1))

    keys = flip_negatives(lax.bitcast_convert_type(values, f"int{width}"))
    return lax.bitcast_convert_type(flip_negatives(lax.sort(keys, is_stable=False)), values.dtype)


def _run_stages(
    combine: Callable[[Array, Array, Array], Array], rows: Array, partners: np.ndarray
) -> Array:
    """For each row of `partners` in turn, `combine(rows, their partners, partners' offsets)`."""
    index = np.arange(len(rows))
    partners = np.vstack([partners.reshape(-1, len(rows)), *(len(partners) % 2 * [index])])
    partners = np.where((partners >= 0) & (partners < len(rows)), partners, index)

    def run_stage(rows: Array, partner: Array) -> Array:
        return combine(
            rows, gather_rows(rows, partner), (partner - index.astype(np.int32))[:, None]
        )

    def run_two_stages(rows: Array, pair: Any) -> tuple[Array, None]:
        # Two stages alternate between two buffers, which saves a copy.
        return run_stage(lax.optimization_barrier(run_stage(rows, pair[0])), pair[1]), None

    return lax.scan(run_two_stages, rows, partners.astype(np.int32).reshape(-1, 2, len(rows)))[0]


def sort_columns(keys: Array) -> Array:
    """Each column of integers sorted by Batcher's bitonic network, which runs on all at once."""
    # Every exchange moves the larger key down, so any number of rows is valid.
    blocks = range((len(keys) - 1).bit_length())
    masks = [mask for k in blocks for mask in (2 ** (k + 1) - 1, *(2**j for j in range(k)[::-1]))]

    def exchange(own: Array, other: Array, offset: Array) -> Array:
        return jnp.where(offset > 0, jnp.minimum(own, other), jnp.maximum(own, other))

    return _run_stages(exchange, keys, np.arange(len(keys)) ^ np.array(masks)[:, None])


def accumulate_rows(operation: Callable[[Array, Array], Array], counts: Array) -> Array:
    """The running sum or maximum of non-negative `counts`, down each column."""
    shifts = 2 ** np.arange((len(counts) - 1).bit_length())

    def extend(own: Array, other: Array, offset: Array) -> Array:
        return operation(own, other & -(offset < 0).astype(own.dtype))

    return _run_stages(extend, counts, np.arange(len(counts)) - shifts[:, None])


def reduce_rows(operation: Callable[[Array, Array], Array], rows: Array) -> Array:
    """The sum or maximum of each column, by halves. XLA would go down one column at a time."""
    remainders = []
    while half := len(rows) // 2:
        remainders += [rows[-1]] * (len(rows) % 2)
        rows = lax.optimization_barrier(operation(rows[:half], rows[half : 2 * half]))
    return functools.reduce(operation, remainders, rows[0])


def gather_rows(table: Array, index: Array | np.ndarray) -> Array:
    """`table[index]` without the bounds checks, which cost as much as the look-up."""
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def count_below(ordered: Array, cuts: Array) -> Array:
    """`searchsorted` in a branch-free form that XLA runs twice as fast."""
    # The answer lies among `len(ordered) + 1` counts, and each step keeps the larger half.
    halves, remaining = [], len(ordered) + 1
    while remaining > 1:
        halves.append(remaining // 2)
        remaining -= halves[-1]

    def halve(count: Array, half: Array) -> tuple[Array, None]:
        return count + half * (gather_rows(ordered, count + half - 1) < cuts), None

    return lax.scan(halve, jnp.zeros(cuts.shape, jnp.int32), jnp.array(halves, jnp.int32))[0]
