"""The values that a built-in model can release, and the check of an observed release."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxrepro._core.rounding import estimate_rounding_error
from jaxrepro._core.space import Floats
from jaxrepro._core.validation import is_traced
from jaxrepro.noise._calibration import Calibration
from jaxrepro.noise._mechanism import UNBOUNDED, StatisticSpec
from jaxrepro.noise._perturbation import get_coordinate_scales
from jaxrepro.noise._settings import format_setting

# Relative to a statistic's range, this bounds the error of computing it in float64.
_ARITHMETIC_ERROR = 1e-11
# A value is moved to an integer, or from inside a clip range to its end, by at most this fraction
# of 1 or of the noise scale.
_MAX_RELATIVE_SHIFT = 1e-3


@dataclass(frozen=True)
class _Support:
    """The possible values of one coordinate of a statistic, under one mechanism."""

    spec: StatisticSpec
    mechanism: Any
    scale: float

    def snap_value(self, name: str, value: float) -> float:
        """`value`, or the possible value of which it is a rounded copy."""
        spec, is_exact = self.spec, self.scale == 0
        low, high = spec.value_range if is_exact else UNBOUNDED
        error = 8 * math.ulp(value)
        if is_exact and spec.denominator != 1 and math.isfinite(high - low):
            error += _ARITHMETIC_ERROR * max(abs(low), abs(high))
        tolerance = error + estimate_rounding_error(value)
        if spec.candidates:
            return self._snap_to_candidate(name, value, tolerance)

        reason = f"{spec.name} has no additive noise"
        for option in ("within", "clip"):
            if limits := getattr(self.mechanism, option, None):
                low, high = np.clip((low, high), *limits).tolist()
                reason = f"its mechanism has {option}={format_setting(limits)}"

        def is_copy_of(target: float) -> bool:
            # Rounding an integer gives an integer, so only arithmetic error can have moved one.
            limit = error + _MAX_RELATIVE_SHIFT if target % 1 == 0 else math.inf
            return abs(value - target) <= min(tolerance, limit)

        end = float(low if abs(value - low) <= abs(value - high) else high)
        if not low < value < high:
            if is_copy_of(end):
                return end
            raise _build_error(name, value, f"{reason}, so it is from {low:g} to {high:g}")
        if denominator := spec.denominator * (is_exact or self.mechanism.is_integer):
            multiple = round(value * denominator) / denominator
            if is_copy_of(nearest := min(multiple, end, key=lambda x: abs(x - value))):
                return nearest
            kind = "an integer" if denominator == 1 else f"a multiple of 1/{denominator}"
            noise = "no additive noise" if is_exact else f"{type(self.mechanism).__name__} noise"
            raise _build_error(name, value, f"with {noise}, {spec.name} is {kind}")
        # Clipping gives each end a positive probability, so ties with it matter.
        max_shift = min(tolerance, _MAX_RELATIVE_SHIFT * (self.scale or high - low))
        with np.errstate(over="ignore"):
            return (
                end if abs(value - end) <= max_shift or value == float(np.float32(end)) else value
            )

    def _snap_to_candidate(self, name: str, value: float, tolerance: float) -> float:
        candidates = np.array(self.spec.candidates)
        distances = np.abs(candidates - value)
        nearest = float(candidates[distances.argmin()])
        match_count = np.sum(distances <= tolerance)
        if match_count == 1 or (match_count and math.isclose(nearest, value, rel_tol=2**-22)):
            return nearest
        reason = f"a quantile is one of its candidates, of which the nearest is {nearest:.12g}"
        raise _build_error(name, value, reason)


def has_known_support(parts: Iterable[Calibration]) -> bool:
    """Whether `snap_release` knows the possible values of every coordinate without noise."""
    return not any(
        not is_traced(scale) and scale == 0 and not (spec.denominator or spec.candidates)
        for calibration in parts
        for spec, mechanism in zip(calibration.specs, calibration.mechanisms, strict=True)
        for scale in get_coordinate_scales(mechanism, spec.size)
    )


def snap_release(
    release: Floats, names: Sequence[str], dtypes: Sequence[np.dtype], parts: Iterable[Calibration]
) -> Floats:
    """Undo the rounding of discrete values, and refuse values that the model cannot produce.

    `dtypes` holds the type in which each coordinate was given.
    """
    snapped, start = release.copy(), 0
    for calibration in parts:
        for spec, mechanism in zip(calibration.specs, calibration.mechanisms, strict=True):
            indices = range(start, start := start + spec.size)
            scales = get_coordinate_scales(mechanism, spec.size)
            limits = mechanism.clip, getattr(mechanism, "within", None)
            if is_traced((scales, limits, spec.value_range)):
                continue
            for index, scale in zip(indices, scales, strict=True):
                name, value = names[index], float(release[index])
                if spec.denominator == 1:
                    _check_precision(name, value, dtypes[index])
                if scale == 0 or mechanism.is_integer or any(limits):
                    snapped[index] = _Support(spec, mechanism, scale).snap_value(name, value)
            if not any(limits):
                exact = [index for index, scale in zip(indices, scales, strict=True) if not scale]
                _check_total(spec, snapped[exact])
    return snapped


def _check_precision(name: str, value: float, dtype: np.dtype) -> None:
    if dtype in (np.float16, np.float32) and abs(value) >= 2 ** (bits := np.finfo(dtype).nmant + 1):
        raise ValueError(
            f"observed has {name} = {value:.12g} as {dtype}, which cannot hold every integer from "
            f"2^{bits} on. Read the release as integers or as float64."
        )


def _check_total(spec: StatisticSpec, exact_counts: Floats) -> None:
    (low, high), total = spec.total_range, exact_counts.sum()
    if total > high or (len(exact_counts) == spec.size and total < low):
        expected = f"n = {low:.16g}" if low == high and total < low else f"at most {high:.16g}"
        raise ValueError(
            f"The model cannot produce observed: the counts of {spec.name} that have no additive "
            f"noise must sum to {expected}, and they sum to {total:.16g}."
        )


def _build_error(name: str, value: float, reason: str) -> ValueError:
    return ValueError(
        f"The model cannot produce {name} = {value:.12g}: {reason}. Check that the model describes "
        "the release, and that the release was not post-processed."
    )
