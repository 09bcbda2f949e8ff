"""Conversion of users' keys to threefry keys, whatever JAX's default implementation is."""

import secrets

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import NDArray

type KeyLike = int | np.integer | Array
type KeyData = NDArray[np.uint32]

_IMPLEMENTATION = "threefry2x32"


def resolve_key(key: KeyLike | None) -> KeyLike:
    """`key`, or if it is None, fresh entropy that a float64 in a JSON file holds exactly."""
    return secrets.randbits(53) if key is None else key


def get_key_data(key: KeyLike) -> KeyData:
    """The two words of a concrete key, which are far cheaper to pass than a typed key."""
    if isinstance(key, int | np.integer) and not isinstance(key, bool):
        if not 0 <= key < 2**63:
            raise ValueError(f"key must be between 0 and 2**63 - 1, got {key}.")
        return np.array(divmod(int(key), 2**32), np.uint32)
    return np.asarray(jax.random.key_data(_validate_jax_key(key)))


def wrap_key_data(key_data: KeyData | Array) -> Array:
    """The typed key with these two words."""
    return jax.random.wrap_key_data(jnp.asarray(key_data), impl=_IMPLEMENTATION)


def as_jax_key(key: KeyLike) -> Array:
    """A typed key from an int, a typed key or a raw `PRNGKey`. It may be traced."""
    if isinstance(key, Array):
        return _validate_jax_key(key)
    return wrap_key_data(get_key_data(key))


def is_typed_key(value: object) -> bool:
    """Whether `value` is an array of typed keys, or its shape and dtype."""
    return jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key)


def format_key(key: KeyLike) -> str:
    """A key as short text."""
    return str(get_key_data(key).tolist() if isinstance(key, Array) else key)


def _validate_jax_key(key: object) -> Array:
    if isinstance(key, Array) and key.dtype == np.uint32 and key.ndim == 1:
        key = jax.random.wrap_key_data(key)
    if not (isinstance(key, Array) and is_typed_key(key) and key.shape == ()):
        raise TypeError(f"key must be an int or a single JAX key, got {key!r}.")
    if (implementation := jax.random.key_impl(key)) != _IMPLEMENTATION:
        raise TypeError(
            f"key uses the {implementation} generator, and only {_IMPLEMENTATION} is supported. "
            f'Pass an int, or jax.random.key(seed, impl="{_IMPLEMENTATION}").'
        )
    return key
