"""The search's own random numbers: a fixed table, which costs nothing to compile."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array

_TABLE_SIZE = 2**14 - 3  # a prime, so that blocks start at different indices


def sample_uniform(stream_index: Array, *shape: int) -> Array:
    """Uniform numbers in (0, 1), which differ from one `stream_index` to the next."""
    count = math.prod(shape)
    table = np.random.default_rng(0).uniform(1e-9, 1 - 1e-9, _TABLE_SIZE)
    stride = 1 + stream_index % 97
    index = (stream_index * 7919 + stride * jnp.arange(count)) % _TABLE_SIZE
    return jnp.asarray(table)[index].reshape(shape)


def to_logistic(uniform: Array) -> Array:
    """Symmetric numbers of unit variance (logistic), from uniform ones."""
    return 0.55 * jnp.log(uniform / (1 - uniform))
