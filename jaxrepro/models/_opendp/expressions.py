"""Polars expressions, as the trees of dicts that Polars serialises them to."""

import io
import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

lazy import polars as pl

from .plan import Variable, build_refusal, is_lossy_cast

type Node = Any

_ROW_NODES = {"Alias", "BinaryExpr", "Cast", "Column", "Function", "Literal", "Ternary"}
_ROW_FUNCTIONS = {
    "ArrayExpr",
    "Boolean",
    "Clip",
    "Cut",
    "FillNull",
    "Replace",
    "ReplaceStrict",
    "StringExpr",
    "TemporalExpr",
    "ToPhysical",
}
_CHILD_FIELDS = ("input", "expr", "left", "right", "predicate", "truthy", "falsy", "by")


def serialize_plan(frame: Any) -> Node:
    with warnings.catch_warnings(action="ignore"):  # JSON is deprecated, but the only open format
        return json.loads(frame.serialize(format="json"))


def build_expression(node: Node) -> Any:
    return pl.Expr.deserialize(io.StringIO(json.dumps(node)), format="json")


def build_frame(node: Node) -> Any:
    return pl.LazyFrame.deserialize(io.StringIO(json.dumps(node)), format="json")


def split_node(node: Node) -> tuple[str, Any]:
    """A node's kind and its fields. A function's kind is its name."""
    if isinstance(node, str):
        return node, None
    ((kind, fields),) = node.items()
    if kind != "Function":
        return kind, fields
    name, options = split_node(fields["function"])
    return options["symbol"] if name == "FfiPlugin" else name, fields


def get_output_name(node: Node) -> str:
    return build_expression(node).meta.output_name()


def remove_aliases(node: Node) -> Node:
    kind, fields = split_node(node)
    return remove_aliases(fields[0]) if kind == "Alias" else node


def read_literal(node: Node) -> list[Any]:
    """The values of a literal scalar or Series."""
    if split_node(node)[0] != "Literal":
        raise build_refusal(f"the argument {build_expression(node)}", "it must be a literal")
    return pl.select(build_expression(node)).to_series().to_list()


def list_columns(node: Node) -> set[str]:
    return set(build_expression(node).meta.root_names())


def inline_columns(node: Node, definitions: Mapping[str, Node]) -> Node:
    """`node`, with each defined column replaced by its expression in the source's columns."""
    if isinstance(node, list):
        return [inline_columns(item, definitions) for item in node]
    if not isinstance(node, dict) or "Literal" in node:
        return node
    if "Column" in node:
        return definitions.get(node["Column"], node)
    return {key: inline_columns(value, definitions) for key, value in node.items()}


def check_row_function(node: Node) -> None:
    """Refuse an expression whose value for a row might depend on other rows."""
    kind = split_node(node)[0]
    if kind not in _ROW_NODES | _ROW_FUNCTIONS:
        raise build_refusal(f"the expression {build_expression(node)} ({kind})")
    for child in _list_children(node):
        check_row_function(child)


def read_variable(node: Node, source: Any) -> Variable:
    """The variable that a row-by-row expression computes from the frame `source`."""
    check_row_function(node)
    column = node
    while (inner := _remove_cleaning(column, source)) is not None:
        column = inner
    is_integer = any(get_dtype(part, source).is_integer() for part in (node, column))
    altered_by = None if split_node(column)[0] == "Column" else str(build_expression(column))
    return Variable(str(build_expression(node)), json.dumps(node), is_integer, altered_by)


def get_dtype(node: Node, source: Any) -> Any:
    return source.select(build_expression(node)).collect_schema().dtypes()[0]


def _remove_cleaning(node: Node, source: Any) -> Node | None:
    """The operand of an exact cast or of an imputation by a constant; None for any other node."""
    kind, fields = split_node(node)
    if kind == "Cast":
        dtypes = (str(get_dtype(part, source)) for part in (fields["expr"], node))
        return None if is_lossy_cast(*dtypes) else fields["expr"]
    if kind == "FillNull" and split_node(fields["input"][1])[0] == "Literal":
        return fields["input"][0]
    if kind == "Ternary" and split_node(fields["falsy"])[0] == "Literal":
        filled = build_expression(fields["truthy"]).fill_nan(build_expression(fields["falsy"]))
        return fields["truthy"] if filled.meta.eq(build_expression(node)) else None
    return None


def _list_children(node: Node) -> Iterator[Node]:
    kind, fields = split_node(node)
    if kind == "Alias":
        yield fields[0]
    elif kind not in ("Column", "Literal"):
        for child in (fields[name] for name in _CHILD_FIELDS if name in fields):
            yield from child if isinstance(child, list) else [child]
