"""The smallest sample size or budget that reaches a target width or power."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxrepro._core.keys import KeyLike, as_jax_key, format_key, resolve_key
from jaxrepro._core.result import Result
from jaxrepro._core.validation import validate_positive, validate_probability
from jaxrepro._inference.config import DepthLike, Null
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models._model import Model
from jaxrepro.noise._settings import validate_proper_range

from .goal import Goal, Metric, Truths

_TOLERANCE = 0.01  # of the value; a study's own error is seldom less


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SizePlan(Result):
    """The smallest value that reached the target.

    Attributes:
        figure: The `value` (mean width or power), `se` and `study` there, on fresh seeds. It
            may fall short of `target` by Monte Carlo error.
        tried: The width or power at each value that was tried, all on one set of seeds.
    """

    goal: str
    target: float
    value: float
    figure: Metric
    tried: dict[float, float]
    key: KeyLike

    def summary(self) -> str:
        return (
            f"Least value that reaches a {self.goal} of {self.target:g}: {self.value:,.10g}\n"
            f"  An exact study of {self.figure.study.studies[0].replications:,} fresh "
            f"replications gives {self.figure} (key={format_key(self.key)})."
        )


@run_eagerly
def plan_size(
    design: Callable[[Any], Model],
    truth: Truths,
    parameter: str | Sequence[str] | None = None,
    *,
    null: Null | None = None,
    within: tuple[float, float],
    width: float | None = None,
    power: float | None = None,
    confidence_level: float = 0.95,
    alpha: float = 0.05,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    replications: int = 1000,
    key: KeyLike | None = None,
    progress: bool | None = None,
) -> SizePlan:
    """The smallest `n` or budget that gives `parameter` a mean `width`, or `power` against `null`.

    Args:
        design: `design(value)` builds the model, which must improve as the value grows.
        within: The positive `(low, high)` to search. If both are ints, so is every value tried.
        replications: The size of the exact study at each value, and of the confirming one.
        width, power: The target: a mean width with `parameter`, or a power with `null`.
        truth, parameter, null: As in `plan_design`.
        confidence_level, alpha, depth, n_seeds, key, progress: As in `coverage_study` and
            `power_study`.

    Returns:
        The value, with an exact study of it.

    Raises:
        ValueError: The target is not reached at `high`.

    Examples:
        >>> def design(epsilon):
        ...     return models.ClampedExponential(100, (0, 30), noise.PureDP(epsilon))
        >>> options = {"within": (0.01, 10.0), "n_seeds": 200, "replications": 48, "key": 0}
        >>> repro.plan_size(design, {"mean": 10}, "mean", width=6, **options).value < 1
        True
    """
    goal = Goal.from_arguments(truth, parameter, null, confidence_level, alpha, depth, n_seeds)
    null = goal.null
    if (width is None) != bool(null) or (power is None) == bool(null):
        raise TypeError("Give width with parameter, or power with null.")
    target = validate_probability("power", power) if null else validate_positive("width", width)
    low, high = validate_proper_range("within", within)
    validate_positive("within's low end", low)
    is_integer = (
        np.asarray([*within.values()] if isinstance(within, Mapping) else within).dtype.kind in "iu"
    )
    key = resolve_key(key)
    search_key, study_key = jax.random.split(as_jax_key(key))
    metrics: dict[float, Metric] = {}

    def to_log_scale(metric: float) -> float:
        """A scale on which the metric decreases about as the log of a standard error does."""
        if not null:
            return math.log(max(metric, 1e-300))
        shift = ndtri(np.clip(metric, 1e-4, 1 - 1e-4)) - ndtri(min(alpha, target) / 2)
        return -math.log(max(shift, 0.1))

    def compute_residual(value: float) -> tuple[float, bool]:
        metric = metrics[value] = goal.measure(design(value), replications, search_key, progress)
        is_within_error = abs(metric.value - target) < metric.se / 2
        residual = to_log_scale(metric.value) - to_log_scale(target)
        return max(residual, 1e-9) if null and metric.value < target else residual, is_within_error

    minimum = _find_minimum_value(compute_residual, low, high, is_integer)
    if minimum is None:
        raise ValueError(
            f"Even {high:,.10g} gives a {goal.name} of {metrics[high]}, short of {target:g}. "
            "Raise the upper limit of within, or improve the design."
        )
    return SizePlan(
        goal=goal.name,
        target=target,
        value=minimum,
        figure=goal.measure(design(minimum), replications, study_key, progress),
        tried={value: metrics[value].value for value in sorted(metrics)},
        key=key,
    )


def _find_minimum_value(
    compute_residual: Callable[[float], tuple[float, bool]],
    low: float,
    high: float,
    is_integer: bool,
) -> float | None:
    """A bracketed secant method on a log scale. Each new `n` may compile, so few are tried."""
    failing, passing, history = 0.0, math.inf, []
    proposal = math.sqrt(low * high)
    while failing < high:
        lowest, highest = (
            max(low, failing * (1 + _TOLERANCE)),
            min(high, passing / (1 + _TOLERANCE)),
        )
        if is_integer:
            lowest, highest = math.ceil(lowest), math.floor(highest)
        if lowest > highest and passing < math.inf:
            return passing
        value = min(max(proposal, lowest), highest)
        value = round(value) if is_integer else min(max(float(f"{value:.4g}"), low), high)
        residual, is_within_error = compute_residual(value)
        if residual <= 0 and is_within_error:
            return value
        failing, passing = (failing, value) if residual <= 0 else (value, passing)
        history.append((math.log(value), min(residual, 2.0)))
        (x0, residual0), (x1, residual1) = history[-2:][0], history[-1]
        gradient = np.clip((residual1 - residual0) / (x1 - x0), -3, -0.1) if x0 != x1 else -0.7
        proposal = math.exp(x1 - residual1 / gradient) * (1 + _TOLERANCE / 2)
        if (
            failing
            and passing < math.inf
            and (len(history) > 5 or not failing < proposal < passing)
        ):
            proposal = math.sqrt(failing * passing)
    return None
