"""Colours that depend on a method's label, and not on its position in a plot."""

import zlib
from collections.abc import Iterable

_BUILT_IN_METHODS = ("repro", "bootstrap", "debiased", "dp-ci-erm")
_COLOR_COUNT = 10  # in matplotlib's default cycle


def choose_method_colors(methods: Iterable[str]) -> dict[str, str]:
    """Built-in methods have fixed colours. Another has that of its label's hash, if it is free."""
    indices = {name: index for index, name in enumerate(_BUILT_IN_METHODS)}
    spare = range(len(indices), _COLOR_COUNT)
    for name in sorted(set(methods) - indices.keys()):
        start = zlib.crc32(name.encode()) % len(spare)
        candidates = [*spare[start:], *spare[:start]]
        indices[name] = min(candidates, key=[*indices.values()].count)
    return {name: f"C{index}" for name, index in indices.items()}
