"""Models that read OpenDP's own return values."""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxrepro._core import labels
from jaxrepro._core.space import Floats
from jaxrepro.noise import Laplace, RandomizedResponse
from jaxrepro.noise._calibration import Calibration, calibrate
from jaxrepro.noise._mechanism import StatisticSpec
from jaxrepro.noise._perturbation import Perturbation

from .._built_in import BuiltInModel
from .._counts import Histogram, SampleSize
from .._model import Model
from .._release import Release
from . import generators, outputs
from .plan import MAX_NOISE_SCALES, Aggregate, Plan

_SIZE_SPEC = StatisticSpec("size", 1.0, (0, math.inf), denominator=1)


class Layout(NamedTuple):
    """How a model's coordinates come from the outputs of a plan."""

    plan: Plan
    aggregates: Sequence[Aggregate]  # in the order of the model's statistics
    public_sizes: Sequence[Aggregate]  # noisy counts of all rows, which only check `public_n`
    public_n: int | None
    groups: Sequence[Hashable] = ()  # those that get a row even if they are suppressed
    release_names: Sequence[str] | None = None  # in place of the statistics' own
    is_joint: bool = False  # whether the groups are the cells of one histogram


class _OpenDPModel(BuiltInModel):
    """Adds OpenDP's division and threshold to a generator, and reads OpenDP's outputs."""

    _layout: Layout
    n: Any
    max_n: int | None

    def _assemble(
        self, generator: Any, parameters: Any, release_names: Sequence[str], **options: Any
    ) -> None:
        layout, (calibration,) = self._layout, options["calibrations"]
        grouping, notes = layout.plan.grouping, _describe_layout(self._layout)
        self.min_count = grouping and grouping.min_count
        self.denominators = tuple(item.denominator for item in layout.aggregates)
        for index, item in enumerate(layout.aggregates):
            if item.denominator is not None:
                limits = generators.get_ratio_limits(item.statistic._get_clamps()[0])
                denominator = Perturbation.from_calibration(_calibrate_size(item.denominator))
                n = None if self.n is None else np.float64(self.n)
                generator = generators.NoisyRatio(generator, index, denominator, limits, n)
                calibration = _remove_support(calibration, index)
            if self.min_count is not None and item.name == grouping.count_name:  # type: ignore[union-attr]
                self._threshold = generators.Threshold.from_mechanism(
                    item.mechanism, self.min_count
                )
                self._count_index = index
                generator = generators.ShownGroup(generator, index, self._threshold)
                parameters = {**parameters, "n": (1, parameters["n"][1])}
        options |= {"calibrations": [calibration], "summary": [*options["summary"], *notes]}
        super()._assemble(generator, parameters, layout.release_names or release_names, **options)
        self._has_known_support &= not any(self.denominators)

    def _align_release(self, observed: Any) -> Any:
        layout, observed = self._layout, outputs.collect_frame(observed)
        plan, first = layout.plan, layout.aggregates[0]
        if labels.is_frame(observed) and plan.grouping is not None:
            row_labels, rows = outputs.split_groups(observed, plan)
            if layout.is_joint:
                counts = [row.get(first.name) for row in rows]
                return super()._align_release(labels.build_dict("observed", row_labels, counts))
            if len(rows) != 1:
                raise ValueError(
                    f"observed has {len(rows)} groups. Pass it to confidence_intervals or "
                    "hypothesis_tests, which give a result for each."
                )
            observed = rows[0]
        if layout.is_joint:
            return super()._align_release(observed)
        if isinstance(first.mechanism, RandomizedResponse):
            tally = outputs.tally_responses(observed, first.categories or (True, False), self.n)
            return super()._align_release(tally[: len(self.release_names)] if tally else observed)
        if (values := outputs.split_outputs(observed, plan)) is None:
            return super()._align_release(observed)
        for item in layout.public_sizes:
            if item.name in values:
                _check_public_size(item, values[item.name], layout.public_n)
        if missing := [item.name for item in layout.aggregates if item.name not in values]:
            raise ValueError(f"observed has no value for the outputs {missing}.")
        parts = (values[x.name] if x.categories else [values[x.name]] for x in layout.aggregates)
        return [value for part in parts for value in part]

    def _read_release(self, observed: Any) -> Floats:
        values, aggregates = self._align_release(observed), self._layout.aggregates
        for index, item in enumerate(aggregates):
            if item.denominator is not None and np.size(values) == len(aggregates):
                values = [*np.ravel(values)] if not isinstance(values, list) else [*values]
                values[index] = _read_ratio(item, values[index])
        release = super()._read_release(values)
        if self.min_count and (count := release[self._count_index]) < self.min_count:
            raise ValueError(
                f"observed has a count of {count:g}, but OpenDP suppresses counts below "
                f"{self.min_count}. Leave that group out, and name it in groups=."
            )
        self._check_private_size(release)
        return release

    def _check_private_size(self, release: Floats) -> None:
        aggregates, start = self._layout.aggregates, 0
        max_rows = min(item.max_rows for item in aggregates)
        for item, spec in zip(aggregates, self._calibrations[0].specs, strict=True):
            size = release[start : (start := start + spec.size)].sum()
            if self.n is not None or not isinstance(item.statistic, SampleSize | Histogram):
                continue
            margin = MAX_NOISE_SCALES * item.mechanism.scale * spec.size**0.5  # type: ignore
            if size + margin > max_rows or size > (self.max_n or math.inf) + margin:
                raise ValueError(
                    f"observed counts about {size:g} rows, but the model holds for at most "
                    f"{min(max_rows, self.max_n or math.inf):g}: the limit is max_n, or the size "
                    "beyond which OpenDP's sum samples the rows or overflows."
                )

    def _split_rows(self, releases: Any) -> tuple[Any, list[Model], list[Any]]:
        layout = self._layout
        if layout.plan.grouping is None or layout.is_joint:
            return super()._split_rows(outputs.collect_frame(releases))
        shown, rows = outputs.split_groups(releases, layout.plan)
        absent = [name for name in layout.groups if not labels.count_matches([name], shown)]
        row_models: list[Model] = [self] * len(shown)
        if absent:
            row_models += [model := OpenDPAbsentGroup(self)] * len(absent)
            rows += [[model.min_count - 1]] * len(absent)
        return [*shown, *absent], row_models, rows


class OpenDPRelease(_OpenDPModel, Release):
    """Statistics of one variable, as an OpenDP measurement releases them."""

    def __init__(self, layout: Layout, *arguments: Any, max_n: int | None) -> None:
        self._layout = layout
        super().__init__(*arguments, max_n=max_n)


class OpenDPCount(_OpenDPModel):
    """A noisy number of rows. The parameter is `n`, the number in the data."""

    def __init__(self, layout: Layout, *, max_n: int | None) -> None:
        self._layout, self.n, self.max_n = layout, None, max_n
        self.noise = layout.aggregates[0].mechanism
        calibration = _calibrate_size(self.noise)
        self._assemble(
            generators.NoisyCount(Perturbation.from_calibration(calibration)),
            {"n": (0, max_n or math.inf)},
            ["size"],
            work=16,
            summary=[],
            calibrations=[calibration],
            integer=["n"],
        )


class OpenDPAbsentGroup(BuiltInModel):
    """The event that a group was suppressed, which limits `n` and no other parameter."""

    def __init__(self, shown: _OpenDPModel) -> None:
        threshold = shown._threshold
        self.noise = shown._layout.aggregates[shown._count_index].mechanism
        self.min_count = int(threshold.min_count)
        self._assemble(
            generators.AbsentGroup(threshold, np.float64(threshold.find_max_absent_size())),
            shown.parameters | {"n": (0, shown.parameters["n"][1])},
            ["size"],
            work=shown._work,  # so that both have the same default n_seeds
            summary=[f"a group whose count with {self.noise!r} was below {self.min_count}"],
            integer=["n"],
            constraint=shown.constraint,
        )
        self._quantities = shown._quantities


def _calibrate_size(mechanism: Any) -> Calibration:
    return calibrate(mechanism, [_SIZE_SPEC])


def _remove_support(calibration: Calibration, index: int) -> Calibration:
    """`calibration`, in which the statistic at `index` may be observed as any real number."""
    specs, mechanisms = list(calibration.specs), list(calibration.mechanisms)
    specs[index], mechanisms[index] = StatisticSpec("ratio", None), Laplace(1)
    return calibration._replace(specs=specs, mechanisms=mechanisms)


def _read_ratio(item: Aggregate, value: Any) -> Any:
    # Only an integer sum can be 0 when its denominator is.
    if value is None or (value != value and not item.mechanism.is_integer):
        return math.nan
    with jax.enable_x64(True):
        limits = generators.get_ratio_limits(item.statistic._get_clamps()[0])
        return float(generators.limit_ratio(float(value), limits))


def _check_public_size(item: Aggregate, size: Any, n: Any) -> None:
    if not abs(size - n) <= MAX_NOISE_SCALES * item.mechanism.scale:  # type: ignore[operator]
        raise ValueError(
            f"observed counts {size} rows with {item.mechanism!r}, which contradicts n = {n}."
        )


def _describe_layout(layout: Layout) -> list[str]:
    lines, grouping = [], layout.plan.grouping
    for item in layout.aggregates:
        parts = [item.variable.description] if item.variable else ["the number of rows"]
        parts += sorted(f"where {condition.description}" for condition in item.filters)
        if item.imputed is not None:
            parts.append(f"with {item.imputed:g} for any remaining null or NaN")
        if item.denominator is not None:
            parts.append(f"its sum divided by a count with {item.denominator!r}")
        if item.categories and not item.has_other and layout.public_n is None:
            parts.append("among the rows in the listed categories")
        lines.append(f"OpenDP output {item.name!r}: {', '.join(parts)}")
    if grouping is not None and not layout.is_joint:
        condition = f" whose noisy count is at least {grouping.min_count}"
        lines.append(f"for each group{condition if grouping.min_count else ''}")
    return list(dict.fromkeys(lines))
