"""Conversion of results to data that any JSON parser accepts."""

import dataclasses
import json
import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from .keys import is_typed_key


def convert_to_json(value: Any) -> Any:
    """`value` as dicts with text keys, lists, text, finite numbers, Booleans and None."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array: Any = value
        value = (jax.random.key_data(array) if is_typed_key(array) else array).tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if value is None or isinstance(value, str | int):
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if hasattr(value, "to_dict"):
        return convert_to_json(value.to_dict())
    if dataclasses.is_dataclass(value):
        return convert_to_json({x.name: getattr(value, x.name) for x in dataclasses.fields(value)})
    return str(value)
