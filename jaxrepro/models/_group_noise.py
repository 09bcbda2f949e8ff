"""One group's part of a `noise` argument, which may describe each group or all of them at once."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrepro._core.labels import align_vector, count_matches
from jaxrepro.noise._budgets import Budget
from jaxrepro.noise._calibration import Calibration, NoiseLike, calibrate
from jaxrepro.noise._mechanism import Mechanism, StatisticSpec


def calibrate_group(
    noise: NoiseLike, specs: Sequence[StatisticSpec], suffix: str, suffixes: Sequence[str]
) -> Calibration:
    """`calibrate` for the group whose names end in `suffix`, one of all groups' `suffixes`."""

    def select_items(items: Sequence[Any], count: int) -> Sequence[Any]:
        start = suffixes.index(suffix) * count
        return items[start : start + count] if len(items) == count * len(suffixes) else items

    def select_by_name(argument: str, data: Any, *options: Sequence[str]) -> Any:
        """A mapping with no suffix, this one or all of them, as one with this suffix."""
        if not isinstance(data, Mapping):
            return data
        candidates = [
            ([name + ending for ending in endings for name in names], names)
            for names in options
            for endings in ([""], [suffix], suffixes)
        ]
        expected, names = max(candidates, key=lambda candidate: count_matches(data, candidate[0]))
        values = select_items(align_vector(argument, data, expected), len(names))
        return frozendict(zip((name + suffix for name in names), values, strict=True))

    def select_settings(entry: Any, own_specs: Sequence[StatisticSpec]) -> Any:
        names = [spec.name for spec in own_specs]
        if isinstance(entry, Budget):
            return entry._replace_fields(weights=select_by_name("weights", entry.weights, names))
        if not isinstance(entry, Mechanism):
            return entry
        coordinates = [name for spec in own_specs for name in spec.release_names]
        return entry._replace_fields(
            scale=select_by_name("scale", entry.scale, names, coordinates),
            budget=select_settings(entry.budget, own_specs),
        )

    if isinstance(noise, Mechanism) and isinstance(noise.scale, tuple):
        noise = noise._replace_fields(scale=select_items(noise.scale, len(specs)))
    if isinstance(noise, Mapping):
        noise = tuple(select_by_name("noise", noise, [spec.name for spec in specs]).values())
    if not isinstance(noise, list | tuple):
        noise = select_settings(noise, specs)
    elif len(entries := select_items(noise, len(specs))) == len(specs):
        noise = [select_settings(entry, [spec]) for entry, spec in zip(entries, specs, strict=True)]
    renamed = [
        spec._replace(
            name=spec.name + suffix,
            coordinate_names=tuple(name + suffix for name in spec.release_names),
        )
        for spec in specs
    ]
    return calibrate(noise, renamed)
