"""Reads a Polars measurement: its statistics from the query plan, its noise from the summary."""

import json
import math
import statistics
from collections.abc import Hashable, Sequence
from typing import Any

lazy import opendp.prelude as dp

from jaxrepro.noise import ExponentialMechanism, Mechanism, PermuteAndFlip

from .._counts import Histogram, SampleSize
from .._moments import Sum
from .._quantiles import Quantile
from . import expressions
from .core import Step
from .expressions import Node, build_expression, read_literal, split_node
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
)

type Summary = list[dict[str, Any]]

_TYPE_NAMES = {"Int32": "i32", "Int64": "i64", "UInt32": "u32", "UInt64": "u64", "Float64": "f64"}
_SELECTIONS = {"ExponentialMin": PermuteAndFlip, "GumbelMin": ExponentialMechanism}
_DROPPED_VALUES = {"DropNulls": "is_not_null", "DropNans": "is_not_nan"}
_COUNTED_VALUES = {"dp_len": None, "dp_count": "is_not_null", "dp_null_count": "is_null"}


def read_frame_measurement(step: Step, select: Selector) -> Plan:
    """The plan of `make_private_lazyframe`."""
    node, joined_keys = _remove_key_join(expressions.serialize_plan(step.arguments["lazyframe"]))
    measurement, threshold = step.result, None
    kind, fields = _split_plan(node)
    if kind == "Filter" and _split_plan(fields["input"])[0] == "GroupBy":
        threshold = _read_threshold(fields["predicate"])
        # OpenDP cannot summarise such a plan, and the filter does not change the scales.
        changes = {"lazyframe": expressions.build_frame(fields["input"]), "threshold": threshold[1]}
        measurement = dp.m.make_private_lazyframe(**step.arguments | changes)
        kind, fields = _split_plan(fields["input"])
    if kind not in ("Select", "GroupBy"):
        raise build_refusal(f"the step {kind} after the aggregation", "apply it to the result")

    key_nodes = fields.get("keys", [])
    rows = _Rows(fields["input"], key_nodes, step.result.input_domain)
    keys = tuple(map(expressions.get_output_name, key_nodes))
    if joined_keys not in (None, set(keys)):
        raise build_refusal(f"the join on {joined_keys}", f"it must be on the group keys {keys}")
    nodes = fields["aggs" if keys else "expr"]
    try:
        summary = dp.summarize_polars_measurement(measurement).to_dicts()
    except dp.OpenDPException as error:
        raise build_refusal("this query", f"OpenDP cannot summarise it: {error.message}") from None
    names = list(dict.fromkeys(row["column"] for row in summary))
    if len(names) != len(nodes):
        raise build_refusal(f"the columns {names}", "each aggregate needs a name of its own")
    reported = ((row["column"], row["threshold"]) for row in summary if row.get("threshold"))
    threshold = threshold or next(reported, None)
    selected = [names[index] for index in select(names)] + [*(threshold or ())][:1]

    reader = _AggregateReader(rows)
    aggregates = [
        reader.read(name, node, [row for row in summary if row["column"] == name])
        for name, node in zip(names, nodes, strict=True)
        if name in selected
    ]
    if threshold and reader.frame_length_name != threshold[0]:
        raise build_refusal(f"the threshold on {threshold[0]!r}", "it must be on dp.len()")
    min_count = threshold and threshold[1] + 1
    grouping = (
        Grouping(keys, min_count, reader.frame_length_name, rows.read_bins()) if keys else None
    )
    return Plan(tuple(aggregates), names, grouping=grouping, is_frame=True)


def _split_plan(node: Node) -> tuple[str, Any]:
    kind, fields = split_node(node)
    return _split_plan(fields["dsl"]) if kind == "IR" else (kind, fields)


def _remove_key_join(node: Node) -> tuple[Node, set[str] | None]:
    """The aggregation under a join with public keys, and the joined columns."""
    kind, fields = _split_plan(node)
    if kind != "Join":
        return node, None
    if fields["left_on"] != fields["right_on"]:
        raise build_refusal("a join on differently named columns", "use with_keys")
    side = "input_right" if fields["options"]["args"]["how"] == "Left" else "input_left"
    return fields[side], set(map(expressions.get_output_name, fields["left_on"]))


def _read_threshold(predicate: Node) -> tuple[str, int]:
    match predicate:
        case {
            "BinaryExpr": {
                "left": {"Column": name},
                "op": "Gt",
                "right": {"Literal": {"Dyn": {"Int": value}}},
            }
        }:
            return name, value
    raise build_refusal(
        f"the filter {build_expression(predicate)} on released values",
        "only a column of dp.len() greater than an integer is modelled",
    )


class _Rows:
    """The rows that reach the aggregation. Every expression is in the source's columns."""

    def __init__(self, node: Node, key_nodes: Sequence[Node], domain: Any) -> None:
        self.node, self.key_nodes, self.domain = node, key_nodes, domain
        self.definitions: dict[str, Node] = {}
        self.predicates: list[Node] = []
        self._read_steps(node)
        self.keys = [self._resolve(key) for key in key_nodes]

    def _read_steps(self, node: Node) -> None:
        kind, fields = _split_plan(node)
        if kind == "DataFrameScan":
            self.source = expressions.build_frame(node)
            return
        if kind not in ("Filter", "HStack", "Select"):
            raise build_refusal(f"the step {kind} before the aggregation")
        self._read_steps(fields["input"])
        if kind == "Filter":
            self.predicates.append(self._resolve(fields["predicate"]))
        else:
            self.definitions |= {
                expressions.get_output_name(item): self._resolve(item)
                for item in fields["exprs" if kind == "HStack" else "expr"]
            }

    def _resolve(self, node: Node) -> Node:
        expressions.check_row_function(node)
        return expressions.inline_columns(expressions.remove_aliases(node), self.definitions)

    def find_max_length(self) -> int:
        """The bound on a group's size that OpenDP derives from the margins."""
        frame = expressions.build_frame(self.node)
        keys = [build_expression(self._normalize(key, frame)) for key in self.key_nodes]
        return self._build_transformation(frame).output_domain.get_margin(keys).max_length

    def find_dtype(self, node: Node) -> Any:
        """The type that `node` has when OpenDP evaluates it."""
        return expressions.get_dtype(self._normalize(node, self.source), self.source)

    def _normalize(self, node: Node, frame: Any) -> Node:
        """`node` as OpenDP rewrites it: a cast becomes non-strict, and `cut` returns an Enum."""
        transformation = self._build_transformation(frame.with_columns(build_expression(node)))
        _, fields = _split_plan(expressions.serialize_plan(transformation(self.source)))
        return fields["exprs"][0]

    def _build_transformation(self, frame: Any) -> Any:
        return dp.t.make_stable_lazyframe(self.domain, dp.symmetric_distance(), frame)

    def read_operand(self, node: Node) -> tuple[Node, list[Node]]:
        """An aggregate's operand without its filters, and the conditions that they impose."""
        kind, fields = split_node(node)
        if kind == "Filter":
            operand, predicates = self.read_operand(fields["input"])
            return operand, [*predicates, self._resolve(fields["by"])]
        if kind in _DROPPED_VALUES:
            operand, predicates = self.read_operand(fields["input"][0])
            return operand, [*predicates, _build_predicate(operand, _DROPPED_VALUES[kind])]
        return self._resolve(node), []

    def read_variable(self, node: Node, conditions: Sequence[Node]) -> Variable:
        """`node` as a variable, which is altered if one of `conditions` truncates it."""
        variable = expressions.read_variable(node, self.source)
        for condition in [*self.predicates, *conditions]:
            tests = [_build_predicate(node, name) for name in _DROPPED_VALUES.values()]
            is_dependent = expressions.list_columns(condition) & expressions.list_columns(node)
            if is_dependent and condition not in tests:
                return variable._replace(altered_by=f"selection by {build_expression(condition)}")
        return variable

    def read_bins(self) -> tuple[Variable, Histogram] | None:
        if len(self.keys) != 1 or split_node(self.keys[0])[0] != "Cut":
            return None
        fields = split_node(self.keys[0])[1]
        options = fields["function"]["Cut"]
        if options["labels"] or options["include_breaks"]:
            return None
        edges = [-math.inf, *sorted(options["breaks"]), math.inf]
        histogram = Histogram(edges, closed="left" if options["left_closed"] else "right")
        return self.read_variable(fields["input"][0], []), histogram


def _build_predicate(node: Node, method: str) -> Node:
    return json.loads(getattr(build_expression(node), method)().meta.serialize(format="json"))


class _AggregateReader:
    def __init__(self, rows: _Rows) -> None:
        self.rows = rows
        self.frame_length_name: str | None = None
        self.noise_owners: dict[Hashable, str] = {}

    def read(self, name: str, node: Node, summary: Summary) -> Aggregate:
        kind, fields = split_node(expressions.remove_aliases(node))
        if kind == "dp_frame_len":
            self.frame_length_name = name
            return self._read_count(name, kind, [], fields["input"][1], summary)
        if kind not in (*_COUNTED_VALUES, "dp_sum", "dp_mean", "dp_quantile", "dp_median"):
            raise build_refusal(f"{kind.replace('dp_', 'dp.')} in the column {name!r}")
        operand, predicates = self.rows.read_operand(fields["input"][0])
        arguments = fields["input"][1:]
        if kind in _COUNTED_VALUES:
            if method := _COUNTED_VALUES[kind]:
                predicates.append(_build_predicate(operand, method))
            return self._read_count(name, kind, predicates, arguments[1], summary)

        dtype = str(self.rows.find_dtype(operand))
        get_type_range(type_name := _TYPE_NAMES.get(dtype, dtype), f"the column {name!r}")
        read = self._read_sum if kind in ("dp_sum", "dp_mean") else self._read_quantile
        aggregate = read(name, type_name, [*map(read_literal, arguments[:-1])], summary)
        if aggregate.denominator is not None:
            self._claim_noise(name, "dp_len", self._describe_filters(predicates))
        self._claim_noise(name, aggregate.statistic, aggregate.mechanism, json.dumps(operand))
        variable = self.rows.read_variable(operand, [*predicates, *self.rows.keys])
        return aggregate._replace(variable=variable, filters=self._describe_filters(predicates))

    def _read_count(
        self, name: str, kind: str, predicates: list[Node], signed: Node, summary: Summary
    ) -> Aggregate:
        filters = self._describe_filters(predicates)
        self._claim_noise(name, kind, filters)
        noise = _read_noise(summary[0], "i64" if read_literal(signed)[0] else "u32")
        return Aggregate(name, SampleSize(), noise, filters=filters)

    def _read_sum(
        self, name: str, type_name: str, arguments: list[list[Any]], summary: Summary
    ) -> Aggregate:
        clamp = arguments[0][0], arguments[1][0]
        _check_values(f"the bounds of {name!r}", clamp, type_name)
        noise = _read_noise(summary[0], type_name)
        return Aggregate(
            name,
            Sum(clamp),
            noise,
            max_rows=compute_max_rows(type_name, clamp, noise),
            denominator=_read_noise(summary[1], "u32") if len(summary) == 2 else None,
            imputed=sum(clamp) / 2 if type_name == "f64" else math.trunc(sum(clamp) / 2),
        )

    def _read_quantile(
        self, name: str, type_name: str, arguments: list[list[Any]], summary: Summary
    ) -> Aggregate:
        (q,), candidates = [[0.5], *arguments][-2:]
        _check_values(f"the candidates of {name!r}", candidates, type_name)
        numerator, denominator = compute_quantile_fraction(q, self.rows.find_max_length())
        # OpenDP multiplies the scores by the denominator, and reports the scale of the product.
        mechanism = _SELECTIONS[summary[0]["distribution"]](summary[0]["scale"] / denominator)
        statistic = Quantile(numerator / denominator, candidates=candidates)
        return Aggregate(name, statistic, mechanism, imputed=statistics.median(candidates))

    def _describe_filters(self, predicates: Sequence[Node]) -> frozenset[Variable]:
        nodes = [*self.rows.predicates, *predicates]
        return frozenset(Variable(str(build_expression(x)), json.dumps(x)) for x in nodes)

    def _claim_noise(self, name: str, *identity: Hashable) -> None:
        """After `OnceFrame.lazy()`, Polars may evaluate equal noisy subexpressions only once."""
        if (owner := self.noise_owners.setdefault(identity, name)) != name:
            raise build_refusal(
                f"the columns {owner!r} and {name!r} together",
                "Polars may give them the same noise. Select one with outputs=, and count rows "
                "with dp.len()",
            )


def _read_noise(row: dict[str, Any], type_name: str) -> Mechanism:
    support, _, family = row["distribution"].partition(" ")
    if family not in ("Laplace", "Gaussian") or (support == "Float") != (type_name == "f64"):
        raise build_refusal(f"{row['distribution']} noise on the {type_name} {row['column']!r}")
    return build_additive_noise(family == "Gaussian", row["scale"], type_name, row["column"])


def _check_values(subject: str, values: Sequence[Any], type_name: str) -> None:
    if None in values or (type_name != "f64" and any(value % 1 for value in values)):
        raise build_refusal(f"{subject}, {values}", f"they must be values of the type {type_name}")
