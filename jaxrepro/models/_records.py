"""Samples of records: padding them, drawing them in order, and clamping them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._numerics.special import log_of_positive

_BLOCK_SIZE = 16
# Round sample sizes need no padding, and no other needs more than half its length.
_PADDED_SIZES = [step * 10**power for power in range(4) for step in (15, 20, 30, 40, 50, 70, 100)]


def get_padded_size(n: int) -> int:
    """The length of the arrays that hold `n` records. Sizes of one length share a program."""
    if n <= _PADDED_SIZES[-1]:
        return next(size for size in _PADDED_SIZES if size >= n)
    # Simulation now costs more than compilation, so round up to two significant digits.
    return n + -n % 10 ** (len(str(n)) - 2)


def mask_records(size: int, n: Any) -> Array:
    """1 for each of the first `n` of `size` entries, and 0 for the padding."""
    return jnp.where(jnp.arange(size, dtype=float) < n, 1.0, 0.0)


def reject_other_sizes(values: Array, seed_n: Array, n: Any) -> Array:
    """`values`, or NaN if their seed was drawn for another `n` and so has the wrong law."""
    return jnp.where(seed_n == n, values, jnp.nan)


def clamp_values(values: Array, low: Array | float, high: Array | float) -> Array:
    """`jnp.clip` at half the cost, for loops over records."""
    values = jnp.where(values < low, low, values)
    return jnp.where(values > high, high, values)


def clip_to_open_unit(uniforms: Array) -> Array:
    """`uniforms`, clipped away from 0 and 1, where quantile functions are infinite."""
    limits = jnp.finfo(uniforms.dtype)
    return jnp.clip(uniforms, max(1e-300, float(limits.tiny)), 1 - limits.epsneg)


def compute_cumsum(values: Array) -> Array:
    """`cumsum` along the last axis. A matrix product within each block is several times faster."""
    *leading, count = values.shape
    if count <= _BLOCK_SIZE:
        return jnp.matmul(values, np.tri(count).T, precision="highest")
    no_padding = [(0, 0)] * len(leading)
    # Fused with the padding, the computation of `values` would not be vectorised.
    padded = jnp.concatenate(
        [lax.optimization_barrier(values), jnp.zeros((*leading, -count % _BLOCK_SIZE))], axis=-1
    )
    block_sums = compute_cumsum(lax.optimization_barrier(padded).reshape(*leading, -1, _BLOCK_SIZE))
    offsets = jnp.cumsum(jnp.pad(block_sums[..., :-1, -1], [*no_padding, (1, 0)]), axis=-1)
    return (block_sums + offsets[..., None]).reshape(*leading, -1)[..., :count]


def sample_exponentials(key: Array, count: int) -> Array:
    """`jax.random.exponential`, without its slow `log1p`: `1 - u` is exact here."""
    return -log_of_positive(1 - jax.random.uniform(key, (count,)))


def sample_sorted_uniforms(key: Array, size: int, n: Any) -> Array:
    """`n` sorted uniforms, with the last repeated up to `size`.

    They are normalised sums of exponentials, so nothing needs sorting.
    """
    arrivals = compute_cumsum(sample_exponentials(key, size + 1))
    last, total = lax.dynamic_slice_in_dim(arrivals, n - 1, 2)
    return clip_to_open_unit(jnp.minimum(arrivals[:-1], last) / total)
