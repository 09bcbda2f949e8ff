"""Coverage and power studies, alone or swept over settings, truths and methods."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any

from jaxrepro._core.keys import KeyLike
from jaxrepro._core.space import Bounds
from jaxrepro._inference.config import DepthLike, Null
from jaxrepro._methods.protocol import HypothesisRequest, IntervalRequest
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models._model import Model

from .grid import Grid, ModelLike, create_cell, create_cells
from .methods import MethodLike, Methods, resolve_methods
from .results import CoverageStudy, PowerStudy
from .run import ExecutionOptions, run_cells
from .store import PathLike
from .table import Sweep

if TYPE_CHECKING:
    from distributed import Client


@run_eagerly
def coverage_study(
    model: Model,
    truth: Mapping[str, float],
    parameter: str,
    *,
    confidence_level: float = 0.95,
    method: MethodLike = "repro",
    data_model: Model | None = None,
    replications: int = 1000,
    key: KeyLike | None = None,
    depth: DepthLike | None = None,
    n_seeds: int | None = None,
    bounds: Bounds | None = None,
    effort: int | None = None,
    out: PathLike | None = None,
    client: Executor | Client | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> CoverageStudy:
    """How often a method's intervals cover, and how wide they are, on simulated releases.

    Replication `i` simulates a release and makes the single call on it, both with the key
    `jax.random.fold_in(key, i)`.

    Args:
        model: The model that the method assumes.
        truth: The parameters at which releases are simulated.
        parameter: The name of the parameter to cover.
        confidence_level: The intervals' level.
        method: "repro", "bootstrap", "debiased", "dp-ci-erm", a `ReproMethod`, a comparator, or
            your own `method(model, observed, parameter, *, confidence_level, key)`, which
            returns `(low, high)`.
        data_model: The model that simulates the releases, if it is not `model`. `truth` then
            gives its parameters, and also `parameter` if that is not one of them.
        replications: How many releases to simulate.
        key: An int or a JAX key; by default the one saved in `out`, or else fresh entropy.
        depth, n_seeds, bounds, effort: As in `confidence_interval`. A method given by name takes
            those that apply to it, and keeps its own default for the rest.
        out: A directory in which to save completed work, and from which to resume.
        client: A `concurrent.futures.Executor` or a Dask `Client`, whose workers compute.
        chunk_size: The replications in one task; by default what fills one local device.
        progress: Whether to show a bar; by default only in a terminal or a notebook.

    Returns:
        The coverage and widths, with each replication's interval.

    Raises:
        StudyFolderError: `out` holds a different study.
        WorkerError: The workers of `client` were lost, or differ from this process.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> study = repro.coverage_study(model, {"mu": 1, "sigma": 1}, "mu", replications=16, key=0)
        >>> round(study.mean_width, 1)
        0.5
    """
    methods = resolve_methods(method, depth=depth, n_seeds=n_seeds, bounds=bounds, effort=effort)
    request = IntervalRequest.from_arguments(model, parameter, confidence_level)
    cell = create_cell(model, data_model, truth, request, methods)
    execution = ExecutionOptions(replications, key, out, client, chunk_size, progress)
    return run_cells([cell], execution, is_sweep=False)[0]


@run_eagerly
def power_study(
    model: Model,
    truth: Mapping[str, float],
    null: Null,
    *,
    alpha: float = 0.05,
    method: MethodLike = "repro",
    data_model: Model | None = None,
    replications: int = 1000,
    key: KeyLike | None = None,
    depth: DepthLike | None = None,
    n_seeds: int | None = None,
    bounds: Bounds | None = None,
    effort: int | None = None,
    out: PathLike | None = None,
    client: Executor | Client | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> PowerStudy:
    """How often a method's test rejects `null` at level `alpha`, on simulated releases.

    The arguments that are not listed are those of `coverage_study`.

    Args:
        null: As in `hypothesis_test`.
        alpha: A test rejects when its p-value is at most this.
        method: As in `coverage_study`. Your own `method(model, observed, null, *, key)` returns
            a p-value.

    Returns:
        The rejection rate, with each replication's p-value.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> truth = {"mu": 1, "sigma": 1}
        >>> repro.power_study(model, truth, {"mu": 2}, replications=16, key=0).rejection_rate
        1.0
    """
    methods = resolve_methods(method, depth=depth, n_seeds=n_seeds, bounds=bounds, effort=effort)
    cell = create_cell(
        model, data_model, truth, HypothesisRequest.from_arguments(model, null, alpha), methods
    )
    execution = ExecutionOptions(replications, key, out, client, chunk_size, progress)
    return run_cells([cell], execution, is_sweep=False)[0]


@run_eagerly
def coverage_sweep(
    model: ModelLike,
    truth: Grid,
    parameter: str | Sequence[str],
    *,
    settings: Grid | None = None,
    confidence_level: float = 0.95,
    method: Methods = "repro",
    data_model: ModelLike | None = None,
    replications: int = 1000,
    key: KeyLike | None = None,
    depth: DepthLike | None = None,
    n_seeds: int | None = None,
    bounds: Bounds | None = None,
    effort: int | None = None,
    out: PathLike | None = None,
    client: Executor | Client | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> Sweep:
    """A `coverage_study` for every combination of settings, truths, parameters and methods.

    All cells use one key, so methods that read the same kind of release see the same releases.
    The arguments that are not listed are those of `coverage_study`.

    Args:
        model, data_model: A model, or a function or class that builds one from `settings`.
        truth, settings: A mapping in which each list, range or array is swept and any other
            value (a tuple too) is held fixed; or a list of such mappings.
        parameter: One name or several.
        method: One method, a list, or a mapping from your own labels to methods.

    Returns:
        One study for each cell, and their table.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> truths = {"mu": [0.5, 1], "sigma": 1}
        >>> options = {"method": "bootstrap", "replications": 9}
        >>> repro.coverage_sweep(model, truths, "mu", **options).to_dict()["true_mu"]
        [0.5, 1.0]
    """
    names: Sequence[Any] = (
        parameter if isinstance(parameter, list | tuple) and parameter else [parameter]
    )

    def create_requests(cell_model: Model) -> list[IntervalRequest]:
        return [
            IntervalRequest.from_arguments(cell_model, name, confidence_level) for name in names
        ]

    methods = resolve_methods(method, depth=depth, n_seeds=n_seeds, bounds=bounds, effort=effort)
    cells = create_cells(model, data_model, settings, truth, create_requests, methods)
    execution = ExecutionOptions(replications, key, out, client, chunk_size, progress)
    return Sweep(run_cells(cells, execution, is_sweep=True))


@run_eagerly
def power_sweep(
    model: ModelLike,
    truth: Grid,
    null: Null,
    *,
    settings: Grid | None = None,
    alpha: float = 0.05,
    method: Methods = "repro",
    data_model: ModelLike | None = None,
    replications: int = 1000,
    key: KeyLike | None = None,
    depth: DepthLike | None = None,
    n_seeds: int | None = None,
    bounds: Bounds | None = None,
    effort: int | None = None,
    out: PathLike | None = None,
    client: Executor | Client | None = None,
    chunk_size: int | None = None,
    progress: bool | None = None,
) -> Sweep:
    """A `power_study` for every combination of settings, truths and methods.

    Args:
        model, truth, settings, method, data_model: As in `coverage_sweep`.
        null, alpha: As in `power_study`. The other arguments are those of `coverage_study`.

    Returns:
        One study for each cell, and their table.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> truths = {"mu": [0.5, 1], "sigma": 1}
        >>> options = {"method": "bootstrap", "replications": 9}
        >>> repro.power_sweep(model, truths, {"mu": 2}, **options).to_dict()["rejection_rate"]
        [1.0, 1.0]
    """

    def create_requests(cell_model: Model) -> list[HypothesisRequest]:
        return [HypothesisRequest.from_arguments(cell_model, null, alpha)]

    methods = resolve_methods(method, depth=depth, n_seeds=n_seeds, bounds=bounds, effort=effort)
    cells = create_cells(model, data_model, settings, truth, create_requests, methods)
    execution = ExecutionOptions(replications, key, out, client, chunk_size, progress)
    return Sweep(run_cells(cells, execution, is_sweep=True))
