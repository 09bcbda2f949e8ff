"""Inference from a table of releases, each with its own model if need be."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxrepro._core.errors import SearchError, SimulationError
from jaxrepro._core.keys import KeyLike, resolve_key
from jaxrepro._core.labels import build_dict, count_matches, get_index
from jaxrepro._core.space import Bounds
from jaxrepro._core.status import Status
from jaxrepro._core.tables import split_rows
from jaxrepro._execution.searches import run_mixed_searches
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models._model import Model, validate_model

from .calls import PreparedCall, prepare_interval_call, prepare_test_call
from .config import DepthLike, InferenceConfig, Null, read_null
from .optimizers import OptimizerLike
from .table_results import ConfidenceIntervals, HypothesisTests

type Models = Model | Sequence[Model] | Mapping[Any, Model]


@run_eagerly
def confidence_intervals(
    model: Models,
    releases: object,
    parameter: str,
    *,
    confidence_level: float = 0.95,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    bounds: Bounds | None = None,
    effort: int = 1,
    optimizer: OptimizerLike = "auto",
) -> ConfidenceIntervals:
    """Find an interval for each row of a table, as `confidence_interval` does with the same key.

    Args:
        model: One model, or one for each row: in order, or by the rows' labels.
        releases: A frame with a column for each of `model.release_names`, whose text columns or
            index label the rows; an array or list of releases; or a mapping of them by label.
        parameter, confidence_level, depth, n_seeds, key, bounds, effort, optimizer: As in
            `confidence_interval`.

    Returns:
        The intervals. A row whose release is invalid or whose search fails holds the reason.

    Examples:
        >>> by_size = [models.Proportion(n, noise.PureDP(1)) for n in (100, 400)]
        >>> repro.confidence_intervals(by_size, [20.3, 79.1], "p", key=0).low.round(1)
        array([0.1, 0.2])
    """
    key = resolve_key(key)
    fields = _run_table(
        model,
        releases,
        lambda each: InferenceConfig.from_arguments(
            each, depth, n_seeds, None, bounds, effort, optimizer
        ),
        lambda config: prepare_interval_call(config, parameter, confidence_level, key),
    )
    level = float(confidence_level)
    return ConfidenceIntervals(parameter=parameter, confidence_level=level, key=key, **fields)


@run_eagerly
def hypothesis_tests(
    model: Models,
    releases: object,
    null: Null,
    *,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    bounds: Bounds | None = None,
    effort: int = 1,
    optimizer: OptimizerLike = "auto",
) -> HypothesisTests:
    """Test one null on each row of a table, as `hypothesis_test` does with the same key.

    Args:
        model, releases: As in `confidence_intervals`.
        null, depth, n_seeds, key, bounds, effort, optimizer: As in `hypothesis_test`.

    Returns:
        The tests. A row whose release is invalid or whose search fails holds the reason.

    Examples:
        >>> model = models.Proportion(100, noise.PureDP(1))
        >>> repro.hypothesis_tests(model, [20.3, 48.9], null={"p": 0.5}, key=0).pvalues < 0.05
        array([ True, False])
    """
    key, nulls = resolve_key(key), []

    def create_config(each: Model) -> InferenceConfig:
        nulls.append(read_null(each, null))
        return InferenceConfig.from_arguments(each, depth, n_seeds, None, bounds, effort, optimizer)

    fields = _run_table(
        model, releases, create_config, lambda config: prepare_test_call(config, null, key)
    )
    return HypothesisTests(null=nulls[0], key=key, **fields)


def _run_table(
    model: Models,
    releases: object,
    create_config: Callable[[Model], InferenceConfig],
    prepare_call: Callable[[InferenceConfig], PreparedCall],
) -> dict[str, Any]:
    """The fields of a `ResultTable`, but for its key."""
    labels, models, rows = _pair_rows(model, releases)
    create_config = functools.cache(create_config)
    calls: dict[int, PreparedCall] = {}
    errors: dict[int, Exception] = {}
    for index, (each, row) in enumerate(zip(models, rows, strict=True)):
        config = create_config(each)
        try:
            config = config.with_release(row)
        except (TypeError, ValueError) as error:
            errors[index] = error
        else:
            calls[index], last_config = prepare_call(config), config
    if not calls:
        errors[0].add_note("No row of releases is valid. This is the first row's error.")
        raise errors[0]

    jobs, results = [call.job for call in calls.values()], {}
    searches = run_mixed_searches(jobs, last_config.choose_lane_count(jobs[-1].procedure))
    for (index, call), search in zip(calls.items(), searches, strict=True):
        try:
            Status(int(search.status)).raise_for_failure(
                call.space.label_point(search.incumbent.fault)
            )
        except (SearchError, SimulationError) as error:
            errors[index] = error
        else:
            results[index] = call.read_result(search)
    return {
        "rows": tuple(map(results.get, range(len(rows)))),
        "errors": tuple(str(errors[x]) if x in errors else None for x in range(len(rows))),
        "labels": None if labels is None else tuple(labels),
        "assumption": last_config.model._assumption,
        "depth": last_config.depth_name,
        "n_seeds": last_config.n_seeds,
    }


def _pair_rows(model: Any, releases: object) -> tuple[list[Any] | None, list[Model], list[Any]]:
    """The rows' labels, if any, with each row's model and release."""
    if isinstance(model, Model):
        labels, models, rows = model._split_rows(releases)
    else:
        model_labels, models = split_rows("model", model, ())
        if not models:
            raise ValueError("model must be a Model, or hold one for each row; it is empty.")
        models = [validate_model("Each of model", each) for each in models]
        labels, rows = split_rows("releases", releases, models[0].release_names)
        if len(models) != len(rows):
            raise ValueError(f"There are {len(models)} models for {len(rows)} releases.")
        models = _order_models(model, model_labels, models, releases, labels)
    if not rows:
        raise ValueError("releases has no rows.")
    return labels, models, rows


def _order_models(
    container: Any, labels: Any, models: list[Model], releases: Any, row_labels: Any
) -> list[Model]:
    """`models` in the order of the rows: by the rows' labels or pandas index, or else as given."""
    index, row_index = get_index(container), get_index(releases)
    options = [each for each in (row_labels, row_index) if each is not None]
    if (index is not None and not options) or index is labels is None:
        return models
    names = labels or index or []
    if labels is None:  # a default index can match only another index
        options = [row_index] if row_index and count_matches(names, row_index) else []
    best = max(options, key=lambda each: count_matches(names, each), default=range(len(models)))
    if names == best:
        return models
    by_label = build_dict("model", names, models, list(best))
    return [by_label[label] for label in best]
