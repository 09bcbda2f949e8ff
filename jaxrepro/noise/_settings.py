"""The base class of the parts that describe a release, and checks of their arguments."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from jaxrepro._core.labels import RANGE_LABELS, align_to_any, build_dict, split_labels
from jaxrepro._core.space import validate_range
from jaxrepro._core.validation import as_floats, is_traced, validate_number

type Range = tuple[float, float]


@dataclass(frozen=True, repr=False)
class Settings:
    """Immutable arguments whose `repr` is the constructor call."""

    _is_extensible: ClassVar[bool] = True

    def __init_subclass__(cls, *, extensible: bool = False) -> None:
        # A built-in part bypasses the public methods, so an override of them would be ignored.
        cls._is_extensible = extensible or is_user_defined(cls)
        for base in cls.__bases__:
            if is_user_defined(cls) and not getattr(base, "_is_extensible", True):
                raise TypeError(
                    f"{base.__name__} cannot be subclassed. Subclass models.Population, "
                    "models.Statistic or noise.Mechanism."
                )

    def _set_field(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    def _replace_fields(self, **changes: object) -> Self:
        """A copy with `changes`. It skips the constructor, which a subclass may have replaced."""
        result = copy.copy(self)
        vars(result).update(changes)
        return result

    def __repr__(self) -> str:
        ordered = sorted(fields(self), key=lambda item: bool(item.kw_only))
        values = ((item, getattr(self, item.name)) for item in ordered)
        arguments = (
            f"{item.name}={format_setting(value)}"
            for item, value in values
            if is_traced(value) or value != item.default
        )
        return f"{type(self).__name__}({', '.join(arguments)})"


def is_user_defined(part_type: type) -> bool:
    """Whether a class of population, statistic or mechanism is defined outside this package."""
    return part_type.__module__.partition(".")[0] != "jaxrepro"


def format_setting(value: object) -> str:
    """A setting as short text."""
    if is_traced(value):
        return "<traced>"
    if isinstance(value, Mapping):
        return f"{{{', '.join(f'{key!r}: {format_setting(x)}' for key, x in value.items())}}}"
    if isinstance(value, tuple):
        shown = value if len(value) <= 8 else (*value[:3], ..., value[-1])
        return f"({', '.join('...' if item is ... else format_setting(item) for item in shown)})"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def validate_vector(
    name: str, data: Any, validate_item: Callable[[str, Any], float]
) -> tuple[float, ...] | Mapping[Any, float]:
    """A non-empty vector as a tuple or, if it has labels, as an immutable mapping."""
    labels, values = split_labels(name, data)
    if np.ndim(as_floats(values) if is_traced(values) else values) != 1 or not len(values):
        raise ValueError(f"{name} must be a flat sequence or a mapping of numbers, got {data!r}.")
    items = tuple(validate_item(name, value) for value in values)
    return items if labels is None else frozendict(build_dict(name, labels, items))


def validate_proper_range(name: str, pair: Any, *, finite: bool = True) -> Range:
    """A `(low, high)` pair with `low < high`. Its ends may be tracers."""
    pair = align_to_any(name, pair, RANGE_LABELS)
    if is_traced(pair):
        low, high = (end if is_traced(end) else validate_number(name, end) for end in pair)
        return low, high
    low, high = validate_range(name, pair)
    if low == high:
        raise ValueError(f"{name} must have its low end below its high end, got {pair!r}.")
    if finite and math.isinf(high - low):
        raise ValueError(f"{name} must be finite, got {pair!r}.")
    return low, high
