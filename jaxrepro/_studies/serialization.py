"""Format 1 of saved studies: every stored name is a literal here, so no rename changes a file."""

import numbers
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import numpy as np

from jaxrepro._core.keys import KeyLike, get_key_data, wrap_key_data
from jaxrepro._methods.protocol import HypothesisRequest, IntervalRequest, Request
from jaxrepro.comparators._erm import ERMRelease
from jaxrepro.models._description import RECIPES, Part, describe_recipe
from jaxrepro.models._model import Model

from .cell import CellDescription, Chunk

FORMAT = 1

type Json = dict[str, Any]
type Arrays = dict[str, np.ndarray]

RECIPES[ERMRelease] = "ERMRelease", "n epsilon"  # it is defined in a layer above the table


def serialize_key(key: KeyLike) -> int | list[int]:
    return get_key_data(key).tolist() if isinstance(key, jax.Array) else int(key)


def deserialize_key(key: int | list[int]) -> KeyLike:
    return key if isinstance(key, int) else wrap_key_data(np.array(key, np.uint32))


def serialize_chunk(chunk: Chunk) -> Arrays:
    return {
        "indices": chunk.indices,
        "releases": chunk.releases,
        "values": chunk.values,
        "status": chunk.status,
    }


def deserialize_chunk(arrays: Arrays) -> Chunk:
    return Chunk(arrays["indices"], arrays["releases"], arrays["values"], arrays["status"])


def serialize_cell(cell: CellDescription, models_by_role: Mapping[str, Model]) -> Json:
    """A cell, with the parameters and recipe of its "model", and of its "data_model" if any."""
    request, roles = cell.request, models_by_role.items()
    return {
        "question": {"parameter": request.parameter, "confidence_level": request.confidence_level}
        if isinstance(request, IntervalRequest)
        else {"null": request.null, "alpha": request.alpha},
        "truth": cell.truth,
        "method": cell.method_name,
        "label": cell.label,
        "guaranteed": cell.guaranteed,
        "options": cell.options,
        "settings": cell.settings,
        "release_names": cell.release_names,
        "parameters": {role: _serialize_parameters(model) for role, model in roles},
        "recipes": {role: _serialize_recipe(model) for role, model in roles},
    }


def deserialize_cell(cell: Json) -> CellDescription:
    stored = cell["question"]
    request: Request
    if "null" in stored:
        null = {name: tuple(x) if isinstance(x, list) else x for name, x in stored["null"].items()}
        request = HypothesisRequest(null, stored["alpha"])
    else:
        request = IntervalRequest(stored["parameter"], stored["confidence_level"])
    return CellDescription(
        request,
        truth=cell["truth"],
        method_name=cell["method"],
        label=cell["label"],
        guaranteed=cell["guaranteed"],
        options=cell["options"],
        settings=cell["settings"],
        release_names=tuple(cell["release_names"]),
    )


def _serialize_parameters(model: Model) -> list[list[Any]]:
    pairs = zip(model.parameters.items(), model._space.integer, strict=True)
    return [[name, *ends, is_integer] for (name, ends), is_integer in pairs]


def _serialize_recipe(model: Model) -> Json:
    return {path or "class": value for path, value in _flatten_settings("", describe_recipe(model))}


def _flatten_settings(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The settings in a recipe, and the classes of its parts, by dotted path."""
    children: Mapping[Any, Any] = {}
    if isinstance(value, Part):
        yield path, value["class"]
        children = {name: child for name, child in value.items() if name != "class"}
    elif isinstance(value, Mapping):
        children = value
    elif isinstance(value, list):
        children = dict(enumerate(value))
        yield path, f"{len(children)} values"
    else:
        yield path, float(value) if isinstance(value, numbers.Real) else value
    for name, child in children.items():
        yield from _flatten_settings(f"{path}.{name}".lstrip("."), child)
