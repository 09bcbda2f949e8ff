"""Reads a core measurement from the record of constructors that OpenDP keeps on it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from jaxrepro.noise import ExponentialMechanism, Mechanism, PermuteAndFlip, RandomizedResponse

from .._counts import Histogram, SampleSize
from .._moments import Mean, Sum, Variance
from .._quantiles import Quantile
from .plan import (
    Aggregate,
    Grouping,
    Plan,
    Selector,
    Variable,
    build_additive_noise,
    build_refusal,
    compute_max_rows,
    compute_quantile_fraction,
    get_type_range,
    is_lossy_cast,
)

# These change the privacy accounting, and not the function.
_MEASURE_CASTS = {
    "make_approximate",
    "make_fix_delta",
    "make_fixed_approxDP_to_approxDP",
    "make_pureDP_to_zCDP",
    "make_zCDP_to_approxDP",
}
_NOISE = {"make_laplace", "make_gaussian", "make_noise", "make_geometric"}
_THRESHOLD_NOISE = {"make_laplace_threshold", "make_gaussian_threshold", "make_noise_threshold"}
# These keep every row and its value.
_REORDERINGS = {
    "make_identity",
    "make_metric_bounded",
    "make_metric_unbounded",
    "make_ordered_random",
    "make_unordered",
}
# These cast or impute each row; a given population describes their result.
_CLEANING_STEPS = {"make_cast", "make_cast_default", "make_cast_inherent", "make_impute_constant"}
_ALTERING_STEPS = {
    "make_clamp",
    "make_find",
    "make_find_bin",
    "make_index",
    "make_is_equal",
    "make_is_null",
}
_MAX_UNSIZED_FLOAT_SUM_ROWS = 2**20  # make_sum samples this many rows from a longer input


class Step(NamedTuple):
    """One call of a constructor, and the transformation or measurement that it returned."""

    name: str
    arguments: dict[str, Any]
    result: Any

    def describe(self) -> str:
        shown = (f"{k}={v!r}" for k, v in self.arguments.items() if not k.startswith("input_"))
        return f"{self.name.removeprefix('make_')}({', '.join(shown)})"


@dataclass(frozen=True)
class Chain:
    steps: tuple[Step, ...]


def read_chains(source: Any, prefix: tuple[Step, ...] = ()) -> Any:
    """The `Chain` from the data to the mechanism; for a composition, a list of such results."""
    if isinstance(source, list):
        return [read_chains(part, prefix) for part in source]
    if (record := getattr(source, "__opendp_dict__", None)) is None:
        raise build_refusal(type(source).__name__, "OpenDP has no record of its constructor")
    name, arguments = record["__function__"], record["__kwargs__"]
    if name in _MEASURE_CASTS:
        return read_chains(arguments["measurement"], prefix)
    if name == "make_composition":
        return read_chains(list(arguments["measurements"]), prefix)
    if name in ("make_chain_mt", "make_chain_tt"):
        rest = arguments["measurement1" if name == "make_chain_mt" else "transformation1"]
        return read_chains(rest, read_chains(arguments["transformation0"], prefix).steps)
    return Chain((*prefix, Step(name, arguments, source)))


def read_core_measurement(chains: Any, select: Selector, domain: Any) -> Plan:
    """The plan of the result of `read_chains`, whose input domain is `domain`."""
    leaves, structure = jax.tree.flatten(chains)
    indices, grouping = select(range(len(leaves))), None
    aggregates = tuple(_read_chain(index, leaves[index].steps) for index in indices)
    for step in (leaves[index].steps[-1] for index in indices):
        if step.name not in (*_NOISE, "make_private_quantile") and isinstance(chains, list):
            raise build_refusal(f"{step.name} in a composition", "pass that measurement alone")
        if step.name in _THRESHOLD_NOISE:
            # OpenDP releases only the noisy counts that are strictly greater than `threshold`.
            grouping = Grouping((), step.arguments["threshold"] + 1, count_name=0)
    outputs = jax.tree.unflatten(structure, range(len(leaves)))
    return Plan(aggregates, outputs, getattr(domain, "size", None), grouping)


def _read_chain(index: int, chain: Sequence[Step]) -> Aggregate:
    *steps, last = chain
    if last.name in ("make_randomized_response", "make_randomized_response_bool") and not steps:
        categories = tuple(last.arguments.get("categories", ()))
        mechanism = RandomizedResponse(last.arguments["prob"])
        variable = Variable("each respondent's value", "")
        return Aggregate(index, Histogram(), mechanism, variable, categories=categories)
    if last.name == "make_private_quantile":
        return _read_quantile(index, _Rows(steps, last), last)
    if last.name not in _NOISE | _THRESHOLD_NOISE:
        raise build_refusal(last.name)
    if not steps:
        raise build_refusal(
            f"{last.name} alone", "it does not show which statistic it perturbs. Pass the chain"
        )
    *steps, aggregator = steps
    noise, type_name = _read_noise(last)
    rows = _Rows(steps, aggregator)
    if aggregator.name == "make_count_by_categories":
        return _read_histogram(index, rows, aggregator, noise)
    if aggregator.name == ("make_count_by" if last.name in _THRESHOLD_NOISE else "make_count"):
        max_rows = compute_max_rows(type_name, (0, 1), noise)
        return rows.build_aggregate(index, SampleSize(), noise, variable=None, max_rows=max_rows)
    if aggregator.name not in ("make_sum", "make_mean", "make_variance"):
        raise build_refusal(aggregator.name)
    domain = aggregator.result.input_domain
    clamp = domain.element_domain.bounds
    rows.pop_step("make_clamp")
    if aggregator.name == "make_mean":
        return rows.build_aggregate(index, Mean(clamp), noise)
    if aggregator.name == "make_variance":
        if (ddof := aggregator.arguments["ddof"]) > 1:
            raise build_refusal(f"make_variance with ddof={ddof}", "ddof must be 0 or 1")
        return rows.build_aggregate(index, Variance(clamp, ddof=ddof), noise)
    max_rows = compute_max_rows(type_name, clamp, noise)
    if type_name == "f64" and domain.size is None:
        max_rows = _MAX_UNSIZED_FLOAT_SUM_ROWS
    return rows.build_aggregate(index, Sum(clamp), noise, max_rows=max_rows)


def _read_noise(step: Step) -> tuple[Mechanism, str]:
    for name in ("k", "bounds"):
        if (value := step.arguments.get(name)) is not None:
            raise build_refusal(f"{step.name} with {name}={value}", f"leave {name} unset")
    type_name = _get_atom_type(step.result.input_domain)
    is_gaussian = _is_concentrated(step)
    noise = build_additive_noise(is_gaussian, step.arguments["scale"], type_name, step.name)
    return noise, type_name


def _read_quantile(index: int, rows: _Rows, step: Step) -> Aggregate:
    domain, candidates = step.result.input_domain, sorted(step.arguments["candidates"])
    get_type_range(_get_atom_type(domain), step.name)
    numerator, denominator = compute_quantile_fraction(step.arguments["alpha"], domain.size)
    rows.pop_clamp_around(candidates)
    mechanism = ExponentialMechanism if _is_concentrated(step) else PermuteAndFlip
    statistic = Quantile(numerator / denominator, candidates=candidates)
    return rows.build_aggregate(index, statistic, mechanism(step.arguments["scale"]))


def _read_histogram(index: int, rows: _Rows, step: Step, noise: Mechanism) -> Aggregate:
    edges = None
    if binning := rows.pop_step("make_find_bin"):
        get_type_range(_get_atom_type(binning.result.input_domain), binning.name)
        edges = tuple(binning.arguments["edges"])
        rows.pop_clamp_around(edges)
    return rows.build_aggregate(
        index,
        Histogram(),
        noise,
        categories=tuple(step.arguments["categories"]),
        has_other=step.arguments["null_category"],
        edges=edges,
    )


class _Rows:
    """The row-by-row steps before `consumer`."""

    def __init__(self, steps: list[Step], consumer: Step) -> None:
        self.consumer, self.filters = consumer, set[Variable]()
        self.sample_size: int | None = None
        self.steps = list(self._select_value_steps(steps))

    def _select_value_steps(self, steps: list[Step]) -> Iterator[Step]:
        """Records the steps that select rows, and yields those that change values."""
        history = ["each row"]
        for step in steps:
            if step.name == "make_resize" and not (self.filters or self.sample_size):
                self.sample_size = step.arguments["size"]
            elif step.name == "make_drop_null" and not self.sample_size:
                condition = f"{' >> '.join(history)} is not null"
                self.filters.add(Variable(condition, condition))
            elif step.name in ("make_resize", "make_drop_null"):
                raise build_refusal(
                    f"{step.name} after make_resize or make_drop_null",
                    "the number of padded or sampled rows is then unknown",
                )
            elif step.name in _CLEANING_STEPS | _ALTERING_STEPS:
                history.append(step.describe())
                yield step
            elif step.name not in _REORDERINGS:
                raise build_refusal(step.name)

    def pop_step(self, name: str) -> Step | None:
        """Removes the last step if it has this `name`, for the statistic to represent."""
        if not self.steps or self.steps[-1].name != name:
            return None
        self.consumer = self.steps.pop()
        return self.consumer

    def pop_clamp_around(self, points: Sequence[float]) -> None:
        """Removes a last clamp that cannot change how a value compares with any of `points`."""
        if self.steps and self.steps[-1].name == "make_clamp":
            low, high = self.steps[-1].arguments["bounds"]
            if low < min(points) and max(points) < high:
                self.steps.pop()

    def build_aggregate(self, *arguments: Any, **fields: Any) -> Aggregate:
        description = " >> ".join(["each row", *(step.describe() for step in self.steps)])
        types = [_get_atom_type(x.result.input_domain) for x in [*self.steps, self.consumer]]
        is_integer = any(name[0] in "iu" for name in types)
        altered_by = next((x.name for x in self.steps if _changes_values(x)), None)
        fields.setdefault("variable", Variable(description, description, is_integer, altered_by))
        fields |= {"filters": frozenset(self.filters), "sample_size": self.sample_size}
        return Aggregate(*arguments, **fields)


def _changes_values(step: Step) -> bool:
    if not step.name.startswith("make_cast"):
        return step.name in _ALTERING_STEPS
    source, target = map(_get_atom_type, (step.result.input_domain, step.result.output_domain))
    return is_lossy_cast(source, target)


def _get_atom_type(domain: Any) -> str:
    """The type of the values in a domain of atoms, options, vectors or maps, such as "f64"."""
    return str(domain.carrier_type).rstrip(">").replace(", ", "<").rpartition("<")[2]


def _is_concentrated(step: Step) -> bool:
    """Whether the privacy measure is zCDP, which selects Gaussian and Gumbel noise."""
    return "ZeroConcentratedDivergence" in str(step.result.output_measure.type)
