"""Choosing clamps and budget shares by stochastic gradient descent."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
lazy import optax

from jaxrepro._core.formatting import format_point, format_table
from jaxrepro._core.keys import KeyLike, as_jax_key, format_key, resolve_key
from jaxrepro._core.labels import to_dict
from jaxrepro._core.result import Result
from jaxrepro._core.space import Bounds, Floats
from jaxrepro._core.validation import validate_integer, validate_number, validate_probability
from jaxrepro._engine.simulator import Simulator
from jaxrepro._engine.surrogate import SMOOTH_DEPTHS
from jaxrepro._execution.progress import create_progress_bar
from jaxrepro._inference.config import InferenceConfig, Null
from jaxrepro._inference.optimizers import get_adam, validate_optimizer
from jaxrepro._studies.run import MAX_REPLICATIONS
from jaxrepro._tracing.state import run_eagerly
from jaxrepro._tracing.trace import add_derivative_rules
from jaxrepro.models._model import Model, validate_model
from jaxrepro.noise._settings import validate_proper_range

from .goal import Goal, Metric, Truths
from .sensitivity import Design, differentiate_miss_rate, differentiate_widths, list_float_leaves

_RELEASES_PER_STEP = 8
_INITIAL_LEARNING_RATE = 0.1  # of each range


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class DesignPlan(Result):
    """A chosen design beside the starting one.

    Attributes:
        settings, start: The arguments of `design`, as chosen and as given.
        figure, starting_figure: Their `value` (mean width or power), `se` and `study`, from
            exact studies on seeds that the optimiser did not use.
        gain: The relative decrease in width, or the increase in power.
        path: Each setting's value at each step.
    """

    goal: str
    settings: dict[str, float]
    start: dict[str, float]
    figure: Metric
    starting_figure: Metric
    gain: float
    path: dict[str, Floats]
    key: KeyLike

    def summary(self) -> str:
        rows = [
            ("start", [format_point(self.start), str(self.starting_figure)]),
            ("chosen", [format_point(self.settings), str(self.figure)]),
        ]
        gain = (
            f"{self.gain:.3f} more power" if self.goal == "power" else f"{self.gain:.1%} narrower"
        )
        conclusion = gain if self.gain > 0 else "no gain, so keep the start"
        return (
            f"{format_table(['design', 'settings', self.goal], rows)}\n"
            f"Exact studies of {self.figure.study.studies[0].replications:,} fresh replications "
            f"show {conclusion} (key={format_key(self.key)})."
        )


class _SettingRanges(NamedTuple):
    """The settings' limits. Each range maps to [0, 1], on a log scale if it is positive."""

    names: tuple[str, ...]
    limits: Floats

    def _to_scale(self, values: Floats) -> Floats:
        positive = self.limits[0] > 0
        return np.where(positive, np.log(np.where(positive, values, 1.0)), values)

    def normalize(self, values: Floats) -> Floats:
        low, high = self._to_scale(self.limits)
        return np.asarray((self._to_scale(values) - low) / (high - low))

    def denormalize(self, units: Floats | Array) -> Array:
        (low, high), positive = self._to_scale(self.limits), self.limits[0] > 0
        scaled = low + units * (high - low)
        return jnp.where(positive, jnp.exp(positive * scaled), scaled)

    def label_point(self, units: Floats | Array) -> dict[str, float]:
        values = np.clip(self.denormalize(units), *self.limits)
        return dict(zip(self.names, values.tolist(), strict=True))


@run_eagerly
def plan_design(
    design: Callable[..., Model],
    truth: Truths,
    parameter: str | Sequence[str] | None = None,
    *,
    null: Null | None = None,
    start: Mapping[str, float],
    ranges: Bounds,
    confidence_level: float = 0.95,
    alpha: float = 0.05,
    depth: str = "targeted",
    n_seeds: int | None = None,
    steps: int = 40,
    optimizer: optax.GradientTransformation | None = None,
    replications: int = 1000,
    key: KeyLike | None = None,
    progress: bool | None = None,
) -> DesignPlan:
    """The settings that give the narrowest intervals for `parameter`, or most power against `null`.

    Nothing given here may come from the confidential data: that would spend privacy.

    Args:
        design: `design(**settings)` builds the model. It must accept traced settings, as the
            built-in models do for clamps, noise scales, budgets and weights.
        truth: A plausible value for every parameter, or a list of such points to average over.
        parameter: One name, or several whose widths count by their geometric mean.
        null: In place of `parameter`, a null to reject at level `alpha`.
        start: Each setting's first value. This design is reported beside the chosen one.
        ranges: Each setting's finite `(low, high)`.
        steps: How many steps to take, each on eight fresh releases for each truth.
        optimizer: An optax optimiser; by default Adam. It works on ranges normalised to [0, 1],
            and its updates decay linearly to zero over the steps.
        replications: The size of the two confirming studies.
        confidence_level, alpha, n_seeds, key, progress: As in `coverage_study` and `power_study`.
        depth: "targeted" or "mahalanobis".

    Returns:
        The chosen settings, with exact studies of them and of `start`.

    Examples:
        >>> def design(upper):
        ...     return models.ClampedExponential(100, (0, upper), noise.PureDP(1))
        >>> options = {"n_seeds": 200, "replications": 48, "key": 0}
        >>> ranges = {"start": {"upper": 100}, "ranges": {"upper": (2, 300)}}
        >>> repro.plan_design(design, {"mean": 10}, "mean", **ranges, **options).gain > 0.2
        True
    """
    goal = Goal.from_arguments(truth, parameter, null, confidence_level, alpha, depth, n_seeds)
    if depth not in SMOOTH_DEPTHS:
        raise ValueError(f"depth must be {' or '.join(SMOOTH_DEPTHS)} here; got {depth!r}.")
    start = to_dict("start", start)
    ranges = to_dict("ranges", ranges, list(start))
    space, units = _read_ranges(start, ranges)
    optimizer = (
        get_adam(_INITIAL_LEARNING_RATE) if optimizer is None else validate_optimizer(optimizer)
    )
    steps, key = validate_integer("steps", steps, maximum=100_000), resolve_key(key)
    replications = validate_integer("replications", replications, maximum=MAX_REPLICATIONS)
    initial_model = validate_model("What design returns", design(**start))
    descent_key, study_key = jax.random.split(as_jax_key(key))

    @jax.jit
    def linearize_design(units: Array) -> Design:
        def trace_design(units: Array) -> tuple[list[Array], Simulator]:
            settings = dict(zip(space.names, space.denormalize(units), strict=True))
            model = design(**settings)._get_worst_case(None)
            simulator = add_derivative_rules(model._trace().simulator)
            return list_float_leaves(simulator), simulator

        return Design(*jax.jacfwd(trace_design, has_aux=True)(units)[::-1])

    @jax.jit
    def apply_update(
        units: Array, gradient: Array, optimizer_state: optax.OptState, remaining_fraction: float
    ) -> tuple[Array, optax.OptState]:
        update, optimizer_state = optimizer.update(gradient, optimizer_state, units)
        return jnp.clip(units + remaining_fraction * update, 0, 1), optimizer_state

    path, optimizer_state, has_moved = [], optimizer.init(jnp.asarray(units)), False
    for step in create_progress_bar(progress, iterable=range(steps), unit="step"):
        model = (
            initial_model if initial_model._has_user_code else design(**space.label_point(units))
        )
        gradient = _estimate_gradient(
            goal, model, linearize_design(units), jax.random.fold_in(descent_key, step)
        )
        units, optimizer_state = jax.device_get(
            apply_update(units, gradient, optimizer_state, 1 - step / steps)
        )
        has_moved |= bool(gradient.any())
        path.append(units)
    if not has_moved:
        raise ValueError(
            f"The {goal.name} does not respond to {', '.join(space.names)} at the start. Either "
            "design ignores them, or its intervals have no finite ends: start from a better one."
        )

    settings = space.label_point(np.mean(path[-max(1, steps // 3) :], axis=0))
    initial_metric, final_metric = (
        goal.measure(model, replications, study_key, progress)
        for model in (initial_model, design(**settings))
    )
    with np.errstate(all="ignore"):
        gain = (
            final_metric.value - initial_metric.value
            if goal.null
            else 1 - np.divide(final_metric.value, initial_metric.value)
        )
    return DesignPlan(
        goal=goal.name,
        settings=settings,
        start={name: float(start[name]) for name in space.names},
        figure=final_metric,
        starting_figure=initial_metric,
        gain=float(gain),
        path=dict(zip(space.names, np.array(space.denormalize(np.array(path))).T, strict=True)),
        key=key,
    )


def _read_ranges(start: dict[str, float], ranges: Bounds) -> tuple[_SettingRanges, Floats]:
    if not start or set(start) != set(ranges):
        raise ValueError(f"start and ranges must name the same settings: {[*start]}, {[*ranges]}.")
    limits = [validate_proper_range(f"ranges[{name!r}]", ranges[name]) for name in start]
    values = [validate_number(f"start[{name!r}]", value) for name, value in start.items()]
    for name, value, (low, high) in zip(start, values, limits, strict=True):
        if not low <= value <= high:
            raise ValueError(f"start[{name!r}] is {value:g}, outside its range {ranges[name]}.")
    space = _SettingRanges(tuple(start), np.array(limits).T)
    return space, space.normalize(np.array(values))


def _estimate_gradient(goal: Goal, model: Model, design: Design, key: Array) -> Floats:
    """An estimate of the gradient of the log width, or of the failure to reject."""
    config = InferenceConfig.from_arguments(model, goal.depth, goal.n_seeds, None, None)
    truths = [model._read_feasible_point(design.simulator, point, "truth") for point in goal.truths]
    batches = [*zip(truths, jax.random.split(key, (len(truths), _RELEASES_PER_STEP)), strict=True)]
    if goal.null:
        config.get_min_rank(alpha := validate_probability("alpha", goal.alpha))
        procedure, task = config.prepare_test(goal.null)
        gradients = [
            differentiate_miss_rate(procedure, task, design, *batch, alpha) for batch in batches
        ]
        return np.mean(gradients, axis=(0, 1))

    def differentiate_log_width(parameter: str) -> Floats:
        procedure, task = config.prepare_interval(parameter, goal.confidence_level)
        results = (differentiate_widths(procedure, task, design, *batch) for batch in batches)
        widths, gradients = zip(*results, strict=True)
        return np.sum(gradients, axis=(0, 1)) / max(np.sum(widths), 1e-300)

    return np.mean([differentiate_log_width(name) for name in goal.parameters], axis=0)
