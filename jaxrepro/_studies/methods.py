"""Resolution of `method=`: names, instances and users' functions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrepro._methods.protocol import Method
from jaxrepro._methods.repro import ReproMethod
from jaxrepro._methods.user import UserProcedure
from jaxrepro.comparators import DPCIERM, Bootstrap, Debiased

MethodLike = str | Method | Callable[..., object]
Methods = MethodLike | Sequence[MethodLike] | Mapping[str, MethodLike]

_METHOD_TYPES: dict[str, Any] = {
    cls.name: cls for cls in (ReproMethod, Bootstrap, Debiased, DPCIERM)
}


def resolve_methods(methods: Methods, **options: object) -> dict[str, Method]:
    """The methods by label. A method given by name takes those `options` that apply to it."""
    if isinstance(methods, Mapping):
        pairs = [(str(label), method) for label, method in methods.items()]
    else:
        listed: Any = methods if isinstance(methods, list | tuple) else [methods]
        pairs = [(_get_label(method), method) for method in listed]
    labels = [label for label, _ in pairs]
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(
            f"method must list methods with distinct labels, got {labels}. To label them "
            "yourself, give a mapping from labels to methods."
        )
    specified = {name: value for name, value in options.items() if value is not None}
    if specified and not any(isinstance(method, str) for _, method in pairs):
        raise ValueError(
            f"{', '.join(specified)} would have no effect: only methods given by name take a "
            "study's options. Set it on the method itself."
        )
    return {label: _as_method(method, specified) for label, method in pairs}


def _get_label(method: object) -> str:
    if isinstance(method, str | Method):
        return method if isinstance(method, str) else method.name
    function = getattr(method, "func", method)  # looks through `functools.partial`
    return getattr(function, "__name__", type(function).__name__)


def _as_method(method: object, options: Mapping[str, object]) -> Method:
    if isinstance(method, Method):
        return method
    if isinstance(method, type) and issubclass(method, Method):
        raise TypeError(f"method must be an instance: write {method.__name__}().")
    if callable(method):
        return UserProcedure(method)
    if not isinstance(method, str) or method not in _METHOD_TYPES:
        raise ValueError(
            f"method must be one of {', '.join(_METHOD_TYPES)}, a comparator or a function; got "
            f"{method!r}."
        )
    field_names = {field.name for field in dataclasses.fields(_METHOD_TYPES[method])}
    return _METHOD_TYPES[method](**{name: options[name] for name in field_names & options.keys()})
