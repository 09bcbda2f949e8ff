"""Samplers of noise. Each takes a key and a vector of positive scales."""

import jax
import jax.numpy as jnp
from jax import Array, lax


def sample_gaussian(key: Array, scale: Array) -> Array:
    return scale * jax.random.normal(key, scale.shape)


def sample_laplace(key: Array, scale: Array) -> Array:
    return scale * jax.random.laplace(key, scale.shape)


def sample_uniform(key: Array, scale: Array) -> Array:
    """Uniform on the open interval from 0 to `scale`."""
    return scale * jax.random.uniform(key, scale.shape, minval=2.0**-53)


def sample_discrete_laplace(key: Array, scale: Array) -> Array:
    positive, negative = jnp.floor(scale * jax.random.exponential(key, (2, *scale.shape)))
    return positive - negative


def sample_tulap(key: Array, scale: Array) -> Array:
    integer_key, fraction_key = jax.random.split(key)
    fraction = sample_uniform(fraction_key, jnp.ones_like(scale))
    return sample_discrete_laplace(integer_key, scale) + fraction - 0.5


def sample_discrete_gaussian(key: Array, scale: Array) -> Array:
    """Exact, by rejection from a discrete Laplace proposal (Canonne, Kamath and Steinke, 2020)."""
    proposal_scale = jnp.floor(scale) + 1

    def body_fn(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, proposal_key, acceptance_key = jax.random.split(state[0], 3)
        proposal = sample_discrete_laplace(proposal_key, proposal_scale)
        penalty = (jnp.abs(proposal) / scale - scale / proposal_scale) ** 2 / 2
        is_accepted = jax.random.exponential(acceptance_key, scale.shape) >= penalty
        return key, jnp.where(jnp.isnan(state[1]) & is_accepted, proposal, state[1])

    initial = key, jnp.full_like(scale, jnp.nan)
    return lax.while_loop(lambda state: jnp.isnan(state[1]).any(), body_fn, initial)[1]


def sample_max_norm(key: Array, scale: Array) -> Array:
    """K-norm noise for the maximum norm."""
    radius_key, point_key = jax.random.split(key)
    point = 2 * sample_uniform(point_key, jnp.ones_like(scale)) - 1
    return scale * sample_erlang(radius_key, scale.size + 1) * point


def sample_l2_norm(key: Array, scale: Array) -> Array:
    """K-norm noise for the Euclidean norm."""
    radius_key, direction_key = jax.random.split(key)
    direction = jax.random.normal(direction_key, scale.shape)
    return scale * sample_erlang(radius_key, scale.size) * direction / jnp.linalg.norm(direction)


def sample_erlang(key: Array, shape: int) -> Array:
    """One gamma variable of unit scale, with a small integer `shape`."""
    return jnp.sum(jax.random.exponential(key, (shape,)))
