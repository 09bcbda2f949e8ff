"""Rank-revealing linear algebra for batches of tiny matrices."""

import jax.numpy as jnp
from jax import Array, lax


def matmul(left: Array, right: Array) -> Array:
    """`left @ right` for matrices; tiny ones are unrolled so that XLA can fuse them."""
    rows, inner = left.shape
    if inner <= 4:
        return sum((left[:, [k]] * right[k] for k in range(1, inner)), left[:, :1] * right[0])
    if rows * right.shape[1] <= 16:
        return jnp.sum(left[:, None] * right.T, axis=-1)
    return jnp.matmul(left, right, precision="highest")


def matvec(matrix: Array, vector: Array) -> Array:
    """`matrix @ vector`, in a form that fuses."""
    return jnp.sum(matrix * vector, axis=-1)


def sum_rows(matrix: Array) -> Array:
    """The sum of a few long rows, unrolled so that it is vectorised along them."""
    return sum(matrix[1:], matrix[0])


def compute_whitening(gram: Array, tolerance: float = 1e-12) -> Array:
    """A lower-triangular `W` for which `W @ gram @ W.T` is diagonal, with ones and zeros.

    This is Gram-Schmidt, in order, on the vectors whose inner products `gram` holds. A row is
    zero where the squared sine between its vector and the earlier ones is below `tolerance`,
    so the result does not depend on the vectors' units.
    """
    size = len(gram)
    index = jnp.arange(size)
    thresholds = max(tolerance, 30 * float(jnp.finfo(gram.dtype).eps)) * jnp.diagonal(gram)

    def eliminate(k: Array, table: Array) -> Array:
        row = table[k]
        is_independent = row[k] > thresholds[k]
        unit_row = jnp.where(
            is_independent, row * lax.rsqrt(jnp.where(is_independent, row[k], 1.0)), 0.0
        )
        overlap = jnp.where(index > k, unit_row[:size], 0.0)
        return jnp.where((index == k)[:, None], unit_row, table - overlap[:, None] * unit_row)

    table = jnp.concatenate([gram, jnp.eye(size, dtype=gram.dtype)], axis=1)
    return lax.fori_loop(0, size, eliminate, table)[:, size:]


def compute_whitening_rank(whitening: Array) -> Array:
    """How many directions `compute_whitening` kept."""
    return jnp.sum(jnp.diagonal(whitening) != 0)
