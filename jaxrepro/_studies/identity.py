"""Deciding whether a directory or a worker holds the study that is requested."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Self

import jax
import numpy as np

from jaxrepro._core.errors import StudyFolderError
from jaxrepro._core.keys import KeyLike, get_key_data, resolve_key
from jaxrepro._engine.targeted import DEPTH_VERSION
from jaxrepro._inference.config import uses_second_order_depth
from jaxrepro._tracing.trace import TracedFunction
from jaxrepro.models._model import Model

from .cell import Replicator
from .constants import LARGE_ARRAY_BYTES, digest_constants
from .probes import DISPERSED_POINT_COUNT, Match, are_close, match_probe, probe_model
from .serialization import Arrays, Json, deserialize_key, serialize_cell, serialize_key
from .software import describe_software, sample_stream
from .store import StudyStore

_SIGNATURE_ROWS = 64  # a signature is sent with every task


def open_study(
    store: StudyStore, replicators: Sequence[Replicator], key: KeyLike | None, is_sweep: bool
) -> Json:
    """The definition of the stored study. It is created if absent, and refused if different."""
    cells = json.loads(json.dumps([_describe_cell(replicator) for replicator in replicators]))
    if not store.is_defined():
        definition = {
            "key": serialize_key(resolve_key(key)),
            "is_sweep": is_sweep,
            "software": describe_software(),
            "cells": cells,
        }
        if store.define(definition, [_probe_cell(replicator) for replicator in replicators]):
            return store.read_definition()
    saved = store.read_definition()
    if difference := next(_find_differences(store, saved, replicators, cells, key), None):
        raise _create_refusal(store, difference)
    return saved


def validate_depth_version(
    store: StudyStore, saved: Json, cell_index: int, replicator: Replicator
) -> None:
    """Refuse to add replications to a cell whose saved ones used another targeted depth."""
    cell = saved["cells"][cell_index]
    if cell.get("depth_version", 1) == DEPTH_VERSION:
        return

    def use_method() -> None:
        replicator.cell.method._prepare(replicator.cell.model, replicator.cell.request)
        _probe_method(replicator, store.read_probe(cell_index))

    if uses_second_order_depth(use_method):
        raise _create_refusal(
            store,
            f"jaxrepro {saved['software']['jaxrepro']} computed {cell['label']}, and the targeted "
            "depth has changed since, so new replications would be those of another method",
        )


def _create_refusal(store: StudyStore, reason: str) -> StudyFolderError:
    return StudyFolderError(
        f"{store.path} holds a study that this call cannot extend: {reason}. It has been left as "
        "it is. Choose another out, or open that study with load_study."
    )


class CellSignature(NamedTuple):
    """What a worker must reproduce of a cell: digests of its constants, and some of its probes."""

    constants: dict[str, str]
    probes: Arrays

    @classmethod
    def from_replicator(cls, replicator: Replicator) -> Self:
        probes = {
            name: np.atleast_1d(array)[:_SIGNATURE_ROWS]
            for name, array in _probe_cell(replicator).items()
            if ".seed" not in name
        }
        return cls(digest_constants(_get_user_functions(replicator)), probes)

    def matches(self, expected: Self) -> bool:
        return (self.constants, self.probes.keys()) == (
            expected.constants,
            expected.probes.keys(),
        ) and all(are_close(probe, expected.probes[name]) for name, probe in self.probes.items())


def _get_models(replicator: Replicator) -> dict[str, Model]:
    if replicator.data_model is replicator.assumed_model:
        return {"model": replicator.assumed_model}
    return {"model": replicator.assumed_model, "data_model": replicator.data_model}


def _get_user_functions(replicator: Replicator) -> dict[str, TracedFunction]:
    functions: dict[str, object] = {"method": replicator.method.user_function}
    functions["quantity"] = replicator.trace_quantities()
    for role, model in _get_models(replicator).items():
        simulator = model._trace().simulator
        functions |= {
            f"{role}.generate": simulator.generate,
            f"{role}.draw": simulator.draw,
            f"{role}.constraint": simulator.constraint,
            f"{role}.mean_jacobian": simulator.mean_jacobian,
        }
    return {name: each for name, each in functions.items() if isinstance(each, TracedFunction)}


def _describe_cell(replicator: Replicator) -> Json:
    constants = digest_constants(_get_user_functions(replicator))
    cell = serialize_cell(replicator.describe(), _get_models(replicator))
    cell |= {"constants": constants, "release_order": replicator.release_order}
    return cell | {"depth_version": DEPTH_VERSION}


def _probe_cell(replicator: Replicator) -> Arrays:
    arrays = {
        f"{role}.{name}": array
        for role, model in _get_models(replicator).items()
        for name, array in probe_model(model, replicator.truth).items()
    }
    if replicator.trace_quantities() is not None:
        arrays["quantities"] = _probe_quantities(replicator, arrays)
    if replicator.method.probe is not None:
        arrays["method"] = _probe_method(replicator, arrays)
        if not are_close(_probe_method(replicator, arrays), arrays["method"]):
            raise ValueError(
                f"{replicator.cell.label} gave two outputs for one release and key, so its study "
                "could not be resumed or distributed. All its randomness must come from key."
            )
    return arrays


def _probe_method(replicator: Replicator, arrays: Arrays) -> np.ndarray:
    role = "data_model" if "data_model.releases" in arrays else "model"
    releases = arrays[f"{role}.releases"][DISPERSED_POINT_COUNT:]
    releases = releases[np.isfinite(releases).all(axis=1)]
    if replicator.method.probe is None or not len(releases):
        return np.zeros(1)
    return np.asarray(replicator.method.probe(releases, arrays["model.points"][-1]))


def _probe_quantities(replicator: Replicator, arrays: Arrays) -> np.ndarray:
    function, points = replicator.trace_quantities(), arrays["model.points"][:DISPERSED_POINT_COUNT]
    return np.zeros(1) if function is None else np.asarray(jax.vmap(function)(points))


def _find_differences(
    store: StudyStore,
    saved: Json,
    replicators: Sequence[Replicator],
    cells: list[Json],
    key: KeyLike | None,
) -> Iterator[str]:
    """The ways in which the saved study differs, with the cheapest checks first."""
    saved_words = get_key_data(deserialize_key(saved["key"]))
    if key is not None and not np.array_equal(get_key_data(key), saved_words):
        yield f"its key is {saved['key']}, not {serialize_key(key)}"
    if len(saved["cells"]) != len(cells):
        yield f"it has {len(saved['cells'])} cell(s), not {len(cells)}"
    pairs = list(zip(saved["cells"], cells, strict=True))
    for old, new in pairs:
        if old["recipes"].keys() != new["recipes"].keys():
            yield f"it has {'a' if 'data_model' in old['recipes'] else 'no'} data_model"
        yield from _compare_fields(old, new, ("question", "truth", "method", "label", "parameters"))
        order = old.get("release_order", sorted(new["release_order"]))
        if len(order) == len(new["release_order"]) and order != new["release_order"]:
            yield f"it read data_model's release in the order {order}, not {new['release_order']}"
        yield from _compare_fields(old["options"], new["options"], new["options"])
    software = saved["software"]
    with jax.threefry_partitionable(other_setting := not jax.config.jax_threefry_partitionable):
        is_other_stream = sample_stream() == software["stream"]
    if is_other_stream:
        yield f"its random stream is that of jax_threefry_partitionable={other_setting}"
    upgraded = {name for name, value in describe_software().items() if software[name] != value}
    for index, (replicator, (old, new)) in enumerate(zip(replicators, pairs, strict=True)):
        if "constants" not in old:
            yield from _find_unconfirmed_arrays(replicator, software["jax"])
        arrays = store.read_probe(index)
        for role, model in _get_models(replicator).items():
            probe = {
                name.partition(".")[2]: arrays[name] for name in arrays if name.startswith(role)
            }
            recipes = old["recipes"][role], new["recipes"][role]
            yield from _compare_model(role, model, probe, recipes, upgraded)
        # A user's procedure may draw numbers or call the search, and both change with versions.
        is_comparable = "method" in arrays and (replicator.method.is_compiled or not upgraded)
        if is_comparable and not are_close(_probe_method(replicator, arrays), arrays["method"]):
            yield f"the function in its method {new['label']} gave other outputs"
        if "quantities" in arrays and not are_close(
            _probe_quantities(replicator, arrays), arrays["quantities"]
        ):
            yield "its quantity is another function"
        for label, digest in old.get("constants", {}).items():
            if new["constants"].get(label, digest) != digest:
                yield f"{label} has another value"


def _find_unconfirmed_arrays(replicator: Replicator, jax_version: str) -> Iterator[str]:
    """The functions whose saved results, in a study without digests, may be another model's."""
    if tuple(map(int, jax_version.split(".")[:2])) < (0, 12):
        return
    for name, function in _get_user_functions(replicator).items():
        if any(x.nbytes > LARGE_ARRAY_BYTES for x in function.list_values(include_settings=False)):
            yield (
                f"its identity cannot be confirmed. {name} uses an array of over "
                f"{LARGE_ARRAY_BYTES:,} bytes, and jaxrepro 0.2 on jax {jax_version} could compute "
                "such a study with the array of another model"
            )


def _compare_model(
    role: str, model: Model, probe: Arrays, recipes: Sequence[Json], upgraded: set[str]
) -> Iterator[str]:
    """How a model differs from the saved one, given which software has been `upgraded`."""
    match, (old, new) = match_probe(model, probe), recipes
    # A new version may store a setting differently, which is harmless if the releases are equal.
    if match is not Match.EXACT or "jaxrepro" not in upgraded:
        yield from _compare_fields(old, new, new, role)
    may_change_seeds = upgraded - {"jaxrepro"} if model._has_user_code else upgraded
    if match is Match.NONE or (match is Match.IN_DISTRIBUTION and not may_change_seeds):
        yield f"its {role} has another generate, draw, constraint or mean_jacobian"


def _compare_fields(old: Json, new: Json, names: Iterable[str], owner: str = "") -> Iterator[str]:
    # A field that only one version of the library records is no evidence of a difference.
    for name in (name for name in names if name in old and old[name] != new[name]):
        field_name = f"{owner}'s {name}" if owner else name
        yield f"its {field_name} is {old[name]!r}, not {new[name]!r}"
