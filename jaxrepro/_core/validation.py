"""Checks of scalar arguments, with errors that name the argument."""

import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def is_traced(value: object) -> bool:
    """Whether `value` holds a tracer, whose number cannot be read or checked."""
    if isinstance(value, dict | list | tuple):
        return any(map(is_traced, value.values() if isinstance(value, dict) else value))
    return isinstance(value, jax.core.Tracer)


def as_floats(value: Any) -> Any:
    """A model's setting as a leaf: in NumPy, which suits either precision, unless it is traced."""
    return jnp.asarray(value, float) if is_traced(value) else np.asarray(value, float)[()]


def validate_number(name: str, value: Any) -> float:
    """`value` as a float; infinities pass, NaN does not."""
    try:
        if isinstance(value, str | bytes | bool):
            raise TypeError
        number = float(value)
    except TypeError, ValueError:
        raise TypeError(f"{name} must be a number, got {value!r}.") from None
    if math.isnan(number):
        raise ValueError(f"{name} must be a number, got NaN.")
    return number


def validate_positive(name: str, value: object) -> float:
    """`value` as a finite float above zero."""
    number = validate_number(name, value)
    if not 0 < number < math.inf:
        raise ValueError(f"{name} must be positive and finite, got {value!r}.")
    return number


def validate_positive_setting(name: str, value: Any) -> Any:
    """`validate_positive`, for a setting that may be differentiated."""
    return as_floats(value).reshape(()) if is_traced(value) else validate_positive(name, value)


def validate_integer(
    name: str, value: object, *, minimum: int = 1, maximum: float = math.inf
) -> int:
    """`value` as an int within limits; `1e6` passes and `2.5` does not."""
    number = validate_number(name, value)
    if not number.is_integer():
        raise ValueError(f"{name} must be a whole number, got {value!r}.")
    integer = int(value) if isinstance(value, numbers.Integral) else int(number)
    if integer < minimum:
        raise ValueError(f"{name} must be at least {minimum}, got {integer}.")
    if integer > maximum:
        raise ValueError(f"{name} is {integer:,}, and the limit is {int(maximum):,}.")
    return integer


def validate_probability(name: str, value: object) -> float:
    """`value` as a float strictly between 0 and 1, such as a confidence level."""
    number = validate_number(name, value)
    if not 0 < number < 1:
        hint = f" Did you mean {number / 100:g}?" if 1 < number < 100 else ""
        raise ValueError(f"{name} must be strictly between 0 and 1, got {value!r}.{hint}")
    return number
