"""From a model's `noise` argument to one mechanism, with its scale, for each statistic."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jaxrepro._core.labels import (
    align_to_any,
    align_vector,
    build_dict,
    count_matches,
    split_labels,
)
from jaxrepro._core.validation import is_traced

from ._additive import Gaussian, Laplace
from ._budgets import ZCDP, Budget, PureDP
from ._mechanism import Mechanism, StatisticSpec
from ._selection import ExponentialMechanism
from ._settings import format_setting

type NoiseLike = (
    Mechanism | Budget | Sequence[Mechanism | Budget] | Mapping[str, Mechanism | Budget]
)


class Calibration(NamedTuple):
    """A mechanism for each statistic, with a number or a tuple by coordinate as its scale."""

    specs: Sequence[StatisticSpec]
    mechanisms: Sequence[Any]
    is_joint: bool  # one draw covers every statistic, which matters to K-norm noise
    summary: list[str]


def freeze_noise(noise: Any) -> NoiseLike:
    """A model's `noise` argument, in an immutable container."""
    if isinstance(noise, Mechanism | Budget):
        return noise
    labels, values = split_labels("noise", noise)
    if labels is not None:
        return frozendict(build_dict("noise", labels, values))
    return tuple(values) if isinstance(values, list) else values


def calibrate(noise: NoiseLike, specs: Sequence[StatisticSpec]) -> Calibration:
    """Check that `noise` suits the statistics, and compute the scales that a budget implies."""
    names = [spec.name for spec in specs]
    if isinstance(noise, Mapping):
        noise = align_vector("noise", noise, names)
    if not isinstance(noise, list | tuple):
        return _calibrate_jointly(noise, specs)
    if len(noise) != len(specs):
        raise ValueError(
            f"noise must have one entry for each statistic ({', '.join(names)}), got {len(noise)}."
        )
    pairs = zip(noise, specs, strict=True)
    parts = [_calibrate_jointly(entry, [spec]) for entry, spec in pairs]
    summary = [line for part in parts for line in part.summary]
    return Calibration(specs, [part.mechanisms[0] for part in parts], False, summary)


def _calibrate_jointly(noise: object, specs: Sequence[StatisticSpec]) -> Calibration:
    if isinstance(noise, Budget):
        uncalibrated = [_get_default_mechanism(noise, spec) for spec in specs]
    elif isinstance(noise, Mechanism):
        uncalibrated = [noise] * len(specs)
    else:
        raise TypeError(
            "noise must be a mechanism such as noise.Laplace(scale=1), a budget such as "
            f"noise.PureDP(1), or a list with one for each statistic; got {noise!r}."
        )
    for mechanism, spec in zip(uncalibrated, specs, strict=True):
        mechanism._check_statistic(spec)

    budget = uncalibrated[0].budget
    if budget is None:
        settings, notes = _split_setting(uncalibrated[0], specs), [""] * len(specs)
    else:
        shares = _compute_shares(budget, [spec.name for spec in specs])
        triples = list(zip(uncalibrated, specs, shares, strict=True))
        settings = [mechanism._calibrate(spec, share) for mechanism, spec, share in triples]
        notes = [_describe_share(spec, share) for _, spec, share in triples]
    mechanisms = [
        mechanism._replace_fields(budget=None, **{mechanism._calibrated_field: setting})
        for mechanism, setting in zip(uncalibrated, settings, strict=True)
    ]
    for mechanism in mechanisms if budget else ():
        Mechanism.__post_init__(mechanism)  # validates the computed scale
    summary = [
        f"noise on {spec.name}: {mechanism!r}{note}"
        for spec, mechanism, note in zip(specs, mechanisms, notes, strict=True)
    ]
    if budget is not None:
        rules = dict.fromkeys(mechanism._describe_calibration() for mechanism in uncalibrated)
        summary.append(f"from {budget!r}: {'; '.join(rules)}")
    return Calibration(specs, mechanisms, len(set(map(type, mechanisms))) == 1, summary)


def _get_default_mechanism(budget: Budget, spec: StatisticSpec) -> Mechanism:
    if not spec.is_quantile:
        return Laplace(budget=budget) if isinstance(budget, PureDP) else Gaussian(budget=budget)
    if not isinstance(budget, PureDP | ZCDP):
        raise ValueError(f"A budget for {spec.name} must be PureDP or ZCDP, got {budget!r}.")
    return ExponentialMechanism(budget=budget)


def _compute_shares(budget: Budget, names: Sequence[str]) -> list[float]:
    weights = budget.weights or [1.0] * len(names)
    if isinstance(weights, Mapping):
        weights = align_vector("weights", weights, names)
    if len(weights) != len(names):
        raise ValueError(
            f"weights must have one number for each statistic ({', '.join(names)}), "
            f"got {len(weights)}."
        )
    return [weight / sum(weights) for weight in weights]


def _split_setting(mechanism: Mechanism, specs: Sequence[StatisticSpec]) -> list[Any]:
    """Each statistic's part of the mechanism's scale, or of its other setting."""
    setting = getattr(mechanism, mechanism._calibrated_field)
    names = [spec.name for spec in specs]
    coordinates = [name for spec in specs for name in spec.release_names]
    if mechanism._has_default_index and len(setting) == len(coordinates) == count_matches(
        range(len(setting)), coordinates
    ):
        setting = dict(enumerate(setting))
    if isinstance(setting, Mapping):
        setting = tuple(align_to_any("scale", setting, [names, coordinates]))
    if not isinstance(setting, tuple):
        setting = (setting,)
    if len(setting) == 1:
        return [*setting] * len(specs)
    if len(setting) == len(specs):
        return list(setting)
    if len(setting) == len(coordinates):
        ends = itertools.accumulate((spec.size for spec in specs), initial=0)
        parts = (setting[start:stop] for start, stop in itertools.pairwise(ends))
        return [part if len(part) > 1 else part[0] for part in parts]
    raise ValueError(
        f"scale must be one number, or one for each statistic ({', '.join(names)}); "
        f"got {len(setting)}."
    )


def _describe_share(spec: StatisticSpec, share: float) -> str:
    cells = f" in each of {spec.changed_count} cells" if spec.changed_count > 1 else ""
    percent = format_setting(share) if is_traced(share) else f"{100 * share:.4g}"
    return f"; sensitivity {format_setting(spec.sensitivity)}{cells}, {percent}% of the budget"
