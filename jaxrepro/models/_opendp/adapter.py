"""`from_opendp`."""

import warnings
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
lazy import opendp.prelude as dp
lazy from opendp.extras.polars import LazyFrameQuery

from jaxrepro._core import labels
from jaxrepro._core.validation import validate_integer

from .._model import Model
from .._population import Population
from .build import build_model
from .core import Chain, read_chains, read_core_measurement
from .frames import read_frame_measurement
from .plan import Plan, build_refusal

_VERIFIED_VERSION = "0.17"
_ADDITION_METRICS = ("SymmetricDistance", "InsertDeleteDistance")
_ROW_METRICS = (*_ADDITION_METRICS, "ChangeOneDistance", "HammingDistance", "DiscreteDistance")


def from_opendp(
    source: Any,
    *,
    population: Population | None = None,
    n: int | None = None,
    max_n: int | None = None,
    outputs: Iterable[str | int] | str | int | None = None,
    groups: Iterable[Hashable] | None = None,
) -> Model:
    """The model of what an OpenDP object releases. It reads no data and spends no budget.

    The model accepts OpenDP's return value as `observed`. Rows must be independent, with one for
    each person. Print the model to see the variable, the parameters and the noise.

    Args:
        source: A measurement, a composition, a Context query or a Polars query; or a list of core
            measurements or queries that were run on the same data.
        population: The distribution of the variable before its clamp. By default `Bounded()`, or
            a probability for each category. A quantile needs it.
        n: The number of input rows, if it is public and the input domain does not state it. For
            randomized response, the number of responses.
        max_n: An upper bound on a private number of rows, which a parametric population needs.
        outputs: The columns of a Polars query, or the indices in a flattened composition, to
            model. By default all, which must then describe one variable.
        groups: Keys that get an upper limit on `n` if a threshold suppressed them.

    Returns:
        The model. For a `group_by` it is one group's, and `confidence_intervals` applies it to
        each row of the released frame.

    Raises:
        ValueError: If the law of a step is not known exactly. The message names the step.

    Examples:
        >>> import opendp.prelude as dp
        >>> dp.enable_features("contrib")
        >>> space = dp.vector_domain(dp.atom_domain(T=int), size=500), dp.symmetric_distance()
        >>> median = dp.m.make_private_quantile(*space, dp.max_divergence(), [0, 1, 2], 0.5, 2.0)
        >>> model = models.from_opendp(median, population=models.Poisson())
        >>> model.n, model.noise
        (500, (PermuteAndFlip(scale=2),))
    """
    if population is not None and not isinstance(population, Population):
        raise TypeError(f"population must be one such as models.Normal(), got {population!r}.")
    plan = _read_plan(source, outputs)
    if n is not None and plan.n not in (None, n := validate_integer("n", n)):
        raise ValueError(f"n={n} contradicts the size of the input domain, {plan.n}.")
    max_n = None if max_n is None else validate_integer("max_n", max_n)
    return build_model(plan, population, n or plan.n, max_n, _read_groups(groups, plan))


def _read_plan(source: Any, outputs: Any) -> Plan:
    is_list = isinstance(source, list | tuple)
    parts = list(source) if is_list else [source]
    measurements = [_resolve_measurement(part) for part in parts]
    if not measurements:
        raise ValueError("source must hold at least one measurement, got an empty list.")
    installed, verified = (
        [*map(int, x.split(".")[:2])] for x in (dp.__version__, _VERIFIED_VERSION)
    )
    if installed < verified:
        raise ImportError(
            f"from_opendp needs OpenDP {_VERIFIED_VERSION}, and {dp.__version__} is installed. Its "
            "mechanisms have other laws."
        )
    if installed > verified:
        warnings.warn(
            f"from_opendp has the laws of OpenDP {_VERIFIED_VERSION}, and {dp.__version__} is "
            "installed. Compare the model's simulated releases with OpenDP's.",
            stacklevel=3,
        )
    domain = measurements[0].input_domain
    contexts = {id(part._context) for part in parts if isinstance(part, dp.Query)}
    if len(contexts) > 1 or any(item.input_domain != domain for item in measurements):
        raise build_refusal("measurements of different inputs together", "pass each alone")

    def select_outputs(names: Sequence[Hashable]) -> list[int]:
        selected = names if outputs is None else [outputs] if np.isscalar(outputs) else [*outputs]
        if not selected:
            raise ValueError(f"outputs must hold at least one of {list(names)}.")
        return sorted(labels.match_labels("outputs", selected, names, partial=True))

    chains = read_chains(measurements if is_list else measurements[0])
    if isinstance(chains, Chain) and [x.name for x in chains.steps] == ["make_private_lazyframe"]:
        _check_metric(measurements[0])
        return read_frame_measurement(chains.steps[0], select_outputs)
    plan = read_core_measurement(chains, select_outputs, domain)
    _check_metric(measurements[0])  # last, since an unknown step is the more useful message
    return plan


def _resolve_measurement(source: Any) -> Any:
    if isinstance(source, dp.Measurement):
        return source
    if not isinstance(source, LazyFrameQuery | dp.Query):
        raise TypeError(
            "source must be an OpenDP measurement or query, as it was before its release; got "
            f"{type(source).__name__}."
        )
    measurement = source.resolve()
    _check_privacy_unit(source if isinstance(source, dp.Query) else source._query, measurement)
    return measurement


def _check_metric(measurement: Any) -> None:
    if (metric := str(measurement.input_metric.type)) not in _ROW_METRICS:
        raise build_refusal(f"the input metric {metric}", "each row must be a different person")


def _check_privacy_unit(query: Any, measurement: Any) -> None:
    if query._context is not None and query._context.query_space is not None:
        raise build_refusal("a nested compositor", "its query hides the earlier transformations")
    domain = measurement.input_domain
    is_frame = str(domain.type) == "LazyFrameDomain"
    is_sized = (
        domain.get_margin([]).invariant == "lengths" if is_frame else getattr(domain, "size", None)
    )
    # With a public size, replacing one row is a removal and an addition.
    max_distance = 2 if is_sized and str(measurement.input_metric.type) in _ADDITION_METRICS else 1
    if query._d_in not in (None, 1, max_distance):
        raise build_refusal(
            f"the privacy unit of {query._d_in} rows",
            "one person's rows are not independent. Aggregate to one row for each person first",
        )


def _read_groups(groups: Iterable[Hashable] | None, plan: Plan) -> tuple[Hashable, ...]:
    if groups is None:
        return ()
    if plan.grouping is None or plan.grouping.min_count is None:
        raise ValueError("groups names keys that a threshold may suppress, but there is none.")
    key_count = len(plan.grouping.keys)
    names: list[Any] = [groups] if isinstance(groups, str) else list(groups)
    if labels.is_frame(groups) or any(
        np.shape(name) != ((key_count,) if key_count > 1 else ()) for name in names
    ):
        raise ValueError(
            f"groups must list values of the keys {plan.grouping.keys}, as tuples if there are "
            f"several keys; got {groups!r}."
        )
    return tuple(dict.fromkeys(tuple(x) if key_count > 1 else x for x in names))
