"""Conversion of a public call's arguments into the engine's `Procedure` and `SearchTask`."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.keys import KeyLike, is_typed_key, resolve_key
from jaxrepro._core.ranks import compute_min_draws, compute_min_rank
from jaxrepro._core.rounding import estimate_rounding_error
from jaxrepro._core.space import Bounds, Floats, Names, ParameterSpace
from jaxrepro._core.validation import validate_integer, validate_probability
from jaxrepro._engine.depth import Depth, Mahalanobis, Scorer, UserDepth
from jaxrepro._engine.geometric import Halfspace, Simplicial, Spatial
from jaxrepro._engine.procedure import Procedure
from jaxrepro._engine.shapes import Seed, Seeds
from jaxrepro._engine.targeted import Targeted
from jaxrepro._execution.lanes import choose_search_lanes
from jaxrepro._numerics.trees import count_elements, get_batch_length
from jaxrepro._search.region import Box, Domain
from jaxrepro._search.task import SearchTask
from jaxrepro._tracing.trace import TracedFunction, add_derivative_rules, trace_function
from jaxrepro.models._model import Model, TracedModel, validate_model

from .optimizers import OptimizerLike, resolve_optimizer

type DepthLike = str | Depth
type Null = Mapping[str, float | tuple[float, float]]

DEFAULT_SEEDS = 999
# A single call uses more seeds if a built-in model simulates no records, and so has a small seed.
_SEEDS_IF_CHEAP, _MAX_CHEAP_SEED_ELEMENTS = 9999, 8
# The kernel's tie tolerance covers a smaller relative error, so it can skip the correction.
_NEGLIGIBLE_ERROR = 1e-14
_UNTARGETED_DEPTHS = {
    "mahalanobis": Mahalanobis(),
    "halfspace": Halfspace(),
    "simplicial": Simplicial(),
    "spatial": Spatial(),
}
DEPTH_NAMES = ("targeted", *_UNTARGETED_DEPTHS)
_second_order_depths = ContextVar[list[Targeted]]("second_order_depths")


def uses_second_order_depth(function: Callable[[], object]) -> bool:
    """Whether `function` prepares inference by the targeted depth with nuisance parameters."""
    with _second_order_depths.set(depths := list[Targeted]()):
        function()
    return bool(depths)


@dataclass(frozen=True)
class InferenceConfig:
    """The validated options that every kind of inference shares."""

    model: Model
    traced: TracedModel
    target_space: ParameterSpace  # with every quantity, restricted to the call's bounds
    space: ParameterSpace  # the search's: with only the quantities that are bounded or targeted
    quantities: TracedFunction | None  # those of `space`
    depth: DepthLike
    n_seeds: int
    seeds: Seeds | None
    effort: int
    optimizer: Any  # None for a search without gradients
    release: Floats  # zeros until `with_release`

    @classmethod
    def from_arguments(
        cls,
        model: Model,
        depth: DepthLike = "targeted",
        n_seeds: int | None = None,
        seeds: Seeds | None = None,
        bounds: Bounds | None = None,
        effort: int = 1,
        optimizer: OptimizerLike = "auto",
    ) -> Self:
        validate_model("model", model)
        if not callable(depth) and depth not in DEPTH_NAMES:
            raise ValueError(
                f"depth must be a function or one of {', '.join(DEPTH_NAMES)}; got {depth!r}."
            )
        traced = model._trace()
        if (optimizer := resolve_optimizer(optimizer, depth, traced)) is not None:
            traced = add_derivative_rules(traced)
        if seeds is not None:
            seeds = _validate_seeds(seeds, traced.seed)
            if n_seeds not in (None, get_batch_length(seeds)):
                raise ValueError("Give seeds or n_seeds, not both.")
            n_seeds = get_batch_length(seeds)
        if n_seeds is None:
            is_cheap = count_elements(traced.seed) <= _MAX_CHEAP_SEED_ELEMENTS
            n_seeds = _SEEDS_IF_CHEAP if is_cheap and not model._has_user_code else DEFAULT_SEEDS
        n_seeds = traced.validate_n_seeds(n_seeds)
        target_space = model._target_space.restrict(bounds, "bounds")
        effort = validate_integer("effort", effort, maximum=10_000)
        release = np.zeros(traced.dimension)
        options = depth, n_seeds, seeds, effort, optimizer
        config = cls(model, traced, target_space, target_space.select(()), None, *options, release)
        is_bounded = np.isfinite(target_space.lower) | np.isfinite(target_space.upper)
        return config.with_targets(itertools.compress(target_space.names, is_bounded))

    def with_targets(self, names: Iterable[str]) -> Self:
        """This configuration, with a coordinate for each quantity among `names`."""
        if not self.target_space.quantity_count:
            return self
        space = self.target_space.select([*self.space.names, *names])
        if space.names == self.space.names:
            return self
        quantities = self.model._trace_quantities(space.names[-space.quantity_count :])
        return replace(self, space=space, quantities=quantities)

    @property
    def parameter_space(self) -> ParameterSpace:
        return self.space.select(()) if self.space.quantity_count else self.space

    def with_release(self, observed: object) -> Self:
        """This configuration for a user's release, which may have been rounded."""
        return replace(self, release=self.model._read_release(observed))

    @property
    def depth_name(self) -> str:
        return self.depth if isinstance(self.depth, str) else "user-written"

    def resolve_key(self, key: KeyLike | None) -> KeyLike:
        """The call's key. The targeted depth needs no entropy beside the user's own seeds."""
        is_determined = self.seeds is not None and self.depth == "targeted"
        return 0 if key is None and is_determined else resolve_key(key)

    def get_min_rank(self, alpha: float) -> int:
        """How many simulated releases must be as unusual as the observed one to accept."""
        if (min_rank := compute_min_rank(alpha, self.n_seeds)) < 1:
            raise ValueError(
                f"n_seeds = {self.n_seeds} can never reject at level {1 - alpha:g}: the least "
                f"that can is {compute_min_draws(alpha)}."
            )
        return min_rank

    def create_procedure(
        self, parameter: Names | None = None, side: int = 0, is_profiled: bool = False
    ) -> Procedure:
        """The procedure whose depth targets `parameter`, by default all of them.

        If `is_profiled`, only the supremum of its p-value over the other parameters will be used.
        """
        names = self.parameter_space.names if parameter is None else parameter
        indices = self.target_space.get_indices(names, "parameter")
        names = [self.target_space.names[index] for index in indices]
        depth = self.with_targets(names)._create_scorer(names, side)
        errors: Any = None
        if not self.model._has_known_support:
            errors = np.array([*map(estimate_rounding_error, self.release.tolist())])
            errors = np.where(errors > _NEGLIGIBLE_ERROR * np.abs(self.release), errors, 0.0)
        is_alone = is_profiled and len(names) == 1 and self.depth == "targeted"
        target = names[0] if is_alone and self._is_unrestricted() else None
        traced = self.traced
        if (model := self.model._get_worst_case(target)) is not self.model:
            traced = _trace_model(model, self.optimizer)
        if isinstance(depth, Targeted) and depth.nuisance_count:
            _second_order_depths.get([]).append(depth)
        inputs = traced.simulator, depth, self.seeds, errors, self.quantities
        return Procedure(*inputs, self.n_seeds, self.optimizer)

    def create_task(
        self, space: ParameterSpace, axis: int = -1, min_rank: int = 0, maximize_depth: bool = False
    ) -> SearchTask:
        """The task of searching `space`: for the ends along `axis`, or else for a maximum."""
        unbounded = self.model._target_space.select(space.names)
        return SearchTask(
            Domain(unbounded.lower, unbounded.upper, space.integer, space.quantity_count),
            Box(space.lower, space.upper),
            np.arange(len(space.names)) == axis,
            min_rank,
            maximize_depth,
            self.effort,
            self.n_seeds,
            has_gradients=self.optimizer is not None,
        )

    def prepare_interval(self, parameter: str, level: float) -> tuple[Procedure, SearchTask]:
        self.target_space.get_index(parameter)
        config = self.with_targets([parameter])
        axis = config.space.get_index(parameter)
        min_rank = self.get_min_rank(1 - validate_probability("confidence_level", level))
        procedure = config.create_procedure(parameter, is_profiled=True)
        return procedure, config.create_task(config.space, axis, min_rank)

    def prepare_test(self, null: Null) -> tuple[Procedure, SearchTask]:
        config = self.with_targets(self.target_space.read_ranges(null, "null"))
        space, region = config.space, config.space.restrict(null, "null")
        is_raised, is_lowered = region.lower > space.lower, region.upper < space.upper
        restricted = np.flatnonzero(is_raised | is_lowered)
        side = 0
        if len(restricted) == 1 and region.lower[restricted[0]] < region.upper[restricted[0]]:
            side = int(is_lowered.sum()) - int(is_raised.sum())
        if (task := config.create_task(region)).is_point:
            self.model._read_feasible_point(self.traced.simulator, region.lower, "null")
        names = [space.names[index] for index in restricted]
        return config.create_procedure(names or None, side, is_profiled=True), task

    def is_unbounded(self, names: Collection[str], release: Floats) -> bool:
        """Whether the model finds a ridge along the only target, which no search could follow."""
        is_unidentified = len(names) == 1 and self.model._is_unidentified(
            next(iter(names)), release
        )
        return is_unidentified and self._is_unrestricted()

    def choose_lane_count(self, procedure: Procedure) -> int:
        """How many searches of `procedure` one call of the compiled program may hold."""
        return choose_search_lanes(procedure, self.traced.seed, self.traced.dimension)

    def _is_unrestricted(self) -> bool:
        space, whole = self.target_space, self.model._target_space
        return np.array_equal([space.lower, space.upper], [whole.lower, whole.upper])

    def _create_scorer(self, names: list[str], side: int) -> Scorer:
        dimension, parameter_count = self.traced.dimension, len(self.model._space.names)
        function: Any = self.depth
        if function == "targeted" and len(names) == 1 and not side:
            function = self.model._create_pivot(names[0]) or function
        if not isinstance(function, str):
            pool = jax.ShapeDtypeStruct((self.n_seeds + 1, dimension), float)
            theta = jax.ShapeDtypeStruct((parameter_count,), float)
            trace = trace_function("depth", function, self._validate_scores, pool, theta)
            return UserDepth(trace.function)
        if self.depth == "simplicial" and dimension > 2:
            raise ValueError(
                f"Simplicial depth needs a release of one or two numbers, not {dimension}. "
                'Use "targeted", "spatial" or "halfspace".'
            )
        if self.depth in _UNTARGETED_DEPTHS:
            return _UNTARGETED_DEPTHS[self.depth]
        free = np.flatnonzero(self.space.lower < self.space.upper).tolist()
        targets = sorted(index for index in free if self.space.names[index] in names)
        free = [index for index in free if index < parameter_count]
        # Targets that span the whole release leave no nuisance direction to down-weight.
        if not (free and targets and (side or len(targets) < dimension)):
            return Mahalanobis()
        if targets[-1] >= parameter_count:
            return Targeted(
                np.array(free + targets), np.float64(side), len(targets), self.quantities
            )
        order = np.array([index for index in free if index not in targets] + targets)
        return Targeted(order, np.float64(side), len(targets))

    def _validate_scores(self, depths: Array) -> Array:
        scores = jnp.asarray(depths, dtype=float)
        if scores.shape != (self.n_seeds + 1,):
            raise ValueError(
                f"depth must return one score for each of the pool's {self.n_seeds + 1} rows, "
                f"got shape {scores.shape}."
            )
        return scores


def read_null(model: Model, null: Null) -> dict[str, Any]:
    """A validated null, with a float or a pair of floats for each parameter that it names."""
    space = validate_model("model", model)._target_space
    if null is None or not (ranges := space.read_ranges(null, "null")):
        raise ValueError("null must give a value or a (low, high) for at least one parameter.")
    space.restrict(ranges, "null")
    return ranges


def _trace_model(model: Model, optimizer: Any) -> TracedModel:
    return model._trace() if optimizer is None else add_derivative_rules(model._trace())


def _validate_seeds(seeds: Seeds, seed_spec: Seed) -> Seeds:
    """The user's seeds, on the device, in the dtypes that `draw` returns."""
    expected = jax.tree.map(lambda leaf: f"(R, {', '.join(map(str, leaf.shape))})", seed_spec)
    message = f"seeds must be draw's output stacked on a leading axis, with shapes {expected}."

    def convert_leaf(spec: jax.ShapeDtypeStruct, leaf: Array) -> Array:
        array = leaf if is_typed_key(spec) else jnp.asarray(leaf)
        if array.ndim == 0 or array.shape[1:] != spec.shape:
            raise ValueError(f"One has shape {array.shape}.")
        is_float, expects_float = (jnp.issubdtype(x.dtype, jnp.floating) for x in (array, spec))
        if is_float and not expects_float:
            raise ValueError(f"One is {array.dtype}, where draw returns {spec.dtype}.")
        if is_typed_key(spec):
            return array
        return array.astype(jax.dtypes.canonicalize_dtype(spec.dtype))

    try:
        converted = jax.tree.map(convert_leaf, seed_spec, seeds)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{message} {error}") from None
    if len({len(leaf) for leaf in jax.tree.leaves(converted)}) > 1:
        raise ValueError(f"{message} Their leading axes differ.")
    return converted
