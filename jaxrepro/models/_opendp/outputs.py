"""Reads what OpenDP returned: a number, nested lists, a dict by key, or a frame."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
lazy import narwhals as nw

from jaxrepro._core import labels

from .plan import Plan


def collect_frame(observed: Any) -> Any:
    """The frame of a `OnceFrame`; other data unchanged."""
    if type(observed).__name__ != "OnceFrame":
        return observed
    # It can be collected only once, and the release must stay available to its owner.
    frame = observed.collect()
    observed.collect = lambda: frame
    return frame


def split_groups(releases: Any, plan: Plan) -> tuple[list[Hashable], list[Any]]:
    """Each group's label, which is a tuple for several keys, and its outputs by name."""
    assert plan.grouping is not None
    keys, releases = plan.grouping.keys, collect_frame(releases)
    if not keys:
        if not isinstance(releases, Mapping) and not labels.is_series(releases):
            raise TypeError(f"releases must be OpenDP's dict of counts by key, got {releases!r}.")
        counts = labels.to_dict("releases", releases)
        return list(counts), list(counts.values())
    if not labels.is_frame(releases):
        raise TypeError(f"releases must be the frame that OpenDP returned, got {releases!r}.")
    frame = nw.from_native(releases, eager_only=True)
    if labels.count_matches(frame.columns, keys) < len(keys) and hasattr(releases, "reset_index"):
        frame = nw.from_native(releases.reset_index(), eager_only=True)
    columns = {column.name: column.to_list() for column in frame.iter_columns()}
    columns = labels.to_dict("releases", columns, [*keys, *plan.outputs])
    if missing := [key for key in keys if key not in columns]:
        raise ValueError(f"releases has no column for the group keys {missing}.")
    key_columns = [columns.pop(key) for key in keys]
    row_labels = key_columns[0] if len(keys) == 1 else list(zip(*key_columns, strict=True))
    rows = zip(*columns.values(), strict=True)
    return row_labels, [dict(zip(columns, row, strict=True)) for row in rows]


def split_outputs(observed: Any, plan: Plan) -> dict[Any, Any] | None:
    """The outputs by column or index; None if `observed` does not have OpenDP's structure."""
    if labels.is_labelled(observed):
        if not plan.is_frame:
            return None
        given, values = labels.split_labels("observed", observed, plan.outputs)
        assert given is not None
        return labels.build_dict("observed", given, values, plan.outputs)
    outputs: dict[Any, Any] = {}
    vectors = {item.name for item in plan.aggregates if item.categories}

    def match_structure(structure: Any, value: Any) -> bool:
        is_sequence = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
        if isinstance(structure, list):
            is_equal_length = is_sequence and len(value) == len(structure)
            return is_equal_length and all(map(match_structure, structure, value, strict=True))
        outputs[structure] = value
        is_modelled = any(item.name == structure for item in plan.aggregates)
        return not is_modelled or is_sequence == (structure in vectors)

    return outputs if match_structure(plan.outputs, observed) else None


def tally_responses(observed: Any, categories: Sequence[Hashable], n: int) -> list[int] | None:
    """The number of responses in each category; None if `observed` is not `n` responses."""
    if isinstance(observed, Mapping) or np.size(observed) <= len(categories):
        return None
    responses = np.asarray(observed, dtype=object).ravel().tolist()
    if len(responses) != n:
        raise ValueError(f"observed has {len(responses)} responses, but n is {n}.")
    counts = [0] * len(categories)
    for response, count in Counter(responses).items():
        counts[labels.match_labels("observed", [response], categories, partial=True)[0]] += count
    return counts
