"""One cell of a study, and the computation of its replications."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from numpy.typing import NDArray

from jaxrepro._core.keys import KeyData, wrap_key_data
from jaxrepro._core.labels import count_matches, is_labelled, match_labels, to_dict
from jaxrepro._core.space import Floats
from jaxrepro._core.status import Status
from jaxrepro._core.validation import validate_number
from jaxrepro._engine.simulator import Simulator
from jaxrepro._execution.batches import SEQUENTIAL_LANES, BatchFunction, run_batch
from jaxrepro._methods.protocol import IntervalRequest, Method, Request
from jaxrepro._tracing.trace import TracedFunction
from jaxrepro.models._model import Model

type Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Cell:
    """A method and a request, applied to releases that `data_model` simulates at `truth`."""

    model: Model
    data_model: Model
    truth: object
    request: Request
    method: Method
    label: str
    settings: dict[str, int | float | str] = field(default_factory=dict)  # shown in a sweep's table


class CellDescription(NamedTuple):
    """What a result records about its cell."""

    request: Request
    truth: dict[str, float]
    method_name: str
    label: str
    guaranteed: bool
    options: dict[str, Any]
    settings: dict[str, int | float | str]
    release_names: tuple[str, ...]


class Chunk(NamedTuple):
    """Completed replications of one cell, one in each row."""

    indices: Indices
    releases: Floats
    values: Floats  # (low, high), or a p-value twice; NaN unless the status is OK
    status: NDArray[np.uint8]


class _ReleaseSource(NamedTuple):
    simulator: Simulator
    theta: Any
    key_data: KeyData
    placeholder: Floats


def _simulate_replication(source: _ReleaseSource, index: Array) -> tuple[Array, Array]:
    key = jax.random.fold_in(wrap_key_data(source.key_data), index)
    return source.simulator.draw_release(source.theta, key), jax.random.key_data(key)


_SIMULATE = BatchFunction(
    _simulate_replication, lambda source: (source.placeholder, source.key_data)
)


class Replicator:
    """A validated cell. Create and use it in float64 mode.

    Replication `i` is the single call with the key `fold_in(key, i)`. The truth reaches the
    method only through the release.
    """

    def __init__(self, cell: Cell) -> None:
        self.cell = cell
        self.method = cell.method._prepare(cell.model, cell.request)
        self.assumed_model = self.data_model = cell.method.release_model(cell.model)
        if cell.data_model is not cell.model:
            self.data_model = cell.method.release_model(cell.data_model)
        self.release_order = self._match_releases()
        self._traced = self.data_model._trace()
        self.theta, self.truth = self._read_truth()

    def _match_releases(self) -> list[int]:
        """The index in the data model's release of each coordinate that the method expects."""
        names, expected = self.data_model.release_names, self.assumed_model.release_names
        if len(names) != len(expected):
            raise ValueError(
                f"data_model releases {', '.join(names)}, but model expects {', '.join(expected)}."
            )
        # Names that match none describe other statistics, as a misspecified model may release.
        # They fill the remaining coordinates in order.
        shared = [index for index, name in enumerate(names) if count_matches([name], expected)]
        labels = [names[index] for index in shared]
        targets = match_labels("data_model.release_names", labels, expected, partial=True)
        sources = dict(zip(targets, shared, strict=True))
        others = (index for index in range(len(names)) if index not in shared)
        return [sources[x] if x in sources else next(others) for x in range(len(expected))]

    def _read_truth(self) -> tuple[Floats, dict[str, float]]:
        truth, request, space = self.cell.truth, self.cell.request, self.data_model._space
        target = {}
        if isinstance(request, IntervalRequest) and request.parameter not in space.names:
            name = request.parameter
            if is_labelled(truth) and name in (
                truth := to_dict("truth", truth, [*space.names, name])
            ):
                target = {name: validate_number(f"truth[{name!r}]", truth.pop(name))}
            elif name not in self.data_model.quantities:
                raise ValueError(
                    f"data_model has no parameter {name}, so truth must also give the value of "
                    f"{name} that the intervals should cover."
                )
        theta = self.data_model._read_feasible_point(self._traced.simulator, truth, "truth")
        names = tuple(x for x in self.target_names if x in self.data_model.quantities)
        if (function := self.data_model._trace_quantities(names)) is not None:
            for name, value in zip(names, np.asarray(function(theta)).tolist(), strict=True):
                if not math.isclose(target.setdefault(name, value), value, rel_tol=1e-6):
                    raise ValueError(
                        f"At truth, the quantity {name} is {value}, not {target[name]}."
                    )
                validate_number(f"The quantity {name} at truth", value)
        return theta, space.label_point(theta) | target

    @property
    def target_names(self) -> list[str]:
        """The parameters and quantities that the request or the method's bounds name."""
        request = self.cell.request
        names = [request.parameter] if isinstance(request, IntervalRequest) else [*request.null]
        return [*dict.fromkeys([*names, *self.method.options.get("bounds", ())])]

    def trace_quantities(self) -> TracedFunction | None:
        """The function of the model's quantities that affect the method's results."""
        model = self.cell.model
        return model._trace_quantities(tuple(x for x in self.target_names if x in model.quantities))

    def describe(self) -> CellDescription:
        cell = self.cell
        return CellDescription(
            cell.request,
            self.truth,
            cell.method.name,
            cell.label,
            cell.method.guaranteed,
            self.method.options,
            cell.settings,
            tuple(map(str, self.assumed_model.release_names)),
        )

    def simulate(self, key_data: KeyData, indices: Indices) -> tuple[Floats, KeyData]:
        """The releases of these replications, and their keys."""
        placeholder = np.zeros(len(self.release_order))
        source = _ReleaseSource(self._traced.simulator, self.theta, key_data, placeholder)
        # One lane count for every method and chunk size keeps shared releases equal to the bit.
        lane_count = max(self._traced.choose_lane_count(1) // 8, SEQUENTIAL_LANES)
        padded = np.resize(indices, max(len(indices), lane_count * (lane_count > SEQUENTIAL_LANES)))
        releases, keys = run_batch(_SIMULATE, source, padded, lane_count)
        return releases[: len(indices), self.release_order], keys[: len(indices)]

    def replicate(self, key_data: KeyData, indices: Indices) -> Chunk:
        releases, keys = self.simulate(key_data, indices)
        values = np.full((len(indices), 2), math.nan)
        status = np.full(len(indices), Status.RELEASE_NOT_FINITE, np.uint8)
        if np.any(finite := np.isfinite(releases).all(axis=1)):
            values[finite], status[finite], _ = self.method.run(releases[finite], keys[finite])
        values[status != Status.OK] = math.nan
        return Chunk(indices, releases, values, status)


class ReplicationBuffer:
    """The first `count` replications of a cell, filled in as chunks arrive in any order."""

    def __init__(self, count: int, dimension: int) -> None:
        self.is_complete = np.zeros(count, bool)
        self.releases = np.full((count, dimension), math.nan)
        self.values = np.full((count, 2), math.nan)
        self.status = np.zeros(count, np.uint8)

    def add(self, chunk: Chunk) -> None:
        """Store those of the chunk's replications that are requested and still missing."""
        rows = np.flatnonzero(chunk.indices < len(self.is_complete))
        rows = rows[~self.is_complete[chunk.indices[rows]]]
        indices = chunk.indices[rows]
        self.releases[indices], self.values[indices] = chunk.releases[rows], chunk.values[rows]
        self.status[indices], self.is_complete[indices] = chunk.status[rows], True
