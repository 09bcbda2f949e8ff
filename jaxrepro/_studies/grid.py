"""Expanding a study's or a sweep's arguments into cells."""

import itertools
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
lazy import narwhals as nw

from jaxrepro._core.labels import is_frame, is_labelled, is_series, to_dict
from jaxrepro._methods.protocol import Method, Request
from jaxrepro.models._model import Model, validate_model

from .cell import Cell
from .table import COLUMN_PREFIXES, COLUMNS

ModelLike = Model | Callable[..., Model]
Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]
MAX_CELLS = 10_000


def create_cell(
    model: Model,
    data_model: Model | None,
    truth: object,
    request: Request,
    methods: Mapping[str, Method],
) -> Cell:
    if len(methods) > 1:
        raise ValueError("A study takes one method. Compare several with a sweep.")
    ((label, method),) = methods.items()
    source_model = model if data_model is None else validate_model("data_model", data_model)
    return Cell(model, source_model, truth, request, method, label)


def create_cells(
    model: ModelLike,
    data_model: ModelLike | None,
    settings: Grid | None,
    truth: Grid,
    create_requests: Callable[[Model], Sequence[Request]],
    methods: Mapping[str, Method],
) -> list[Cell]:
    """A cell for each setting, truth, request and method."""
    truths = _expand_grid("truth", truth)
    setting_combinations = _expand_grid("settings", {} if settings is None else settings)
    if any(setting_combinations) and isinstance(model, Model) and not callable(data_model):
        raise TypeError(
            "settings are the keyword arguments of a function or a class that builds the model, "
            "but model is already built."
        )
    _check_size(len(setting_combinations) * len(truths) * len(methods))
    cells = []
    for cell_settings in setting_combinations:
        labels = {name: _format_setting(name, value) for name, value in cell_settings.items()}
        assumed_model = _build_model("model", model, cell_settings)
        source_model = (
            assumed_model
            if data_model is None
            else _build_model("data_model", data_model, cell_settings)
        )
        for point, request, label in itertools.product(
            truths, create_requests(assumed_model), methods
        ):
            cells.append(
                Cell(assumed_model, source_model, point, request, methods[label], label, labels)
            )
    return cells


def _build_model(name: str, model: ModelLike, settings: Mapping[str, Any]) -> Model:
    return validate_model(name, model(**settings) if callable(model) else model)


def _check_size(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(f"The sweep has at least {count:,} cells, and the limit is {MAX_CELLS:,}.")


def list_mappings(argument: str, grid: Any) -> list[dict[str, Any]]:
    """A labelled container, a list of them, or the rows of a frame, as dicts."""
    mappings = grid if type(grid) in (list, tuple) else [grid]
    if is_frame(grid):
        # Each row is one combination. Polars stores a tuple as a list, which must not be swept.
        mappings = [
            {name: _freeze_value(value) for name, value in row.items()}
            for row in nw.from_native(grid, eager_only=True).rows(named=True)
        ]
    if not mappings or not all(map(is_labelled, mappings)):
        raise TypeError(f"{argument} must be a mapping by name, or a list of them; got {grid!r}.")
    return [to_dict(argument, mapping) for mapping in mappings]


def _freeze_value(value: object) -> object:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return tuple(map(_freeze_value, value)) if isinstance(value, list) else value


def _expand_grid(argument: str, grid: object) -> list[dict[str, Any]]:
    """Every combination of a mapping's swept values; for a list of mappings, those of each."""
    combinations: list[dict[str, Any]] = []
    for mapping in list_mappings(argument, grid):
        axes = [
            _get_swept_values(f"{argument}[{name!r}]", value) for name, value in mapping.items()
        ]
        _check_size(int(np.prod([len(axis) for axis in axes], dtype=float)))
        combinations += (dict(zip(mapping, row, strict=True)) for row in itertools.product(*axes))
    return combinations


def _get_swept_values(name: str, value: Any) -> Sequence[Any]:
    # A tuple is one value, such as a clamp.
    if isinstance(value, np.ndarray | jax.Array) or (is_series(value) and not is_labelled(value)):
        value = np.asarray(value).tolist()
    if not isinstance(value, list | range):
        return [value]
    if not value:
        raise ValueError(f"{name} lists no values.")
    return value


def _format_setting(name: str, value: object) -> int | float | str:
    """A setting as it appears in the table: a number, or text."""
    if name in COLUMNS or name.startswith(COLUMN_PREFIXES):
        raise ValueError(f"A setting cannot be called {name}: the sweep's table uses that name.")
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int | float | str):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    return getattr(value, "__name__", None) or str(value)
