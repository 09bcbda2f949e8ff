"""`Model`: a generating equation with named parameters."""

import contextlib
import copy
import functools
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.errors import SimulationError
from jaxrepro._core.keys import KeyLike, as_jax_key, get_key_data, resolve_key, wrap_key_data
from jaxrepro._core.labels import align_vector, count_matches, split_labels
from jaxrepro._core.space import Bounds, Floats, Names, ParameterSpace
from jaxrepro._core.tables import split_rows
from jaxrepro._core.validation import validate_integer
from jaxrepro._engine.depth import Depth
from jaxrepro._engine.gradients import guard_draw
from jaxrepro._engine.shapes import Seeds
from jaxrepro._engine.simulator import SEED_STREAM, Simulator
from jaxrepro._execution.batches import choose_lane_count
from jaxrepro._execution.compilation import compile_program
from jaxrepro._numerics.trees import count_elements
from jaxrepro._tracing.cache import BoundedJit
from jaxrepro._tracing.state import is_under_transformation, run_eagerly
from jaxrepro._tracing.trace import TracedFunction, trace_function

from ._quantities import Quantity, trace_quantities

MAX_SEEDS = 1_000_000
MAX_SEED_BYTES = 8 * 2**30

_KEY_SPEC: Any = jax.eval_shape(lambda: as_jax_key(0))

_draw_release = compile_program(
    lambda simulator, theta, key_data: simulator.draw_release(theta, wrap_key_data(key_data))
)
_draw_seeds = BoundedJit(Simulator.draw_seeds, static_argnums=(2, 3))


class TracedModel(NamedTuple):
    """A model as the engine takes it, with the shapes of one seed and of one release."""

    simulator: Simulator
    seed: Any
    dimension: int

    @property
    def release_work(self) -> int:
        """About how many array elements drawing one seed and generating its release access."""
        return self.simulator.work + count_elements(self.seed)

    def choose_lane_count(self, release_count: int) -> int:
        """The items in one call of a batch, if each simulates `release_count` releases."""
        return choose_lane_count(4 * release_count * self.release_work)

    def validate_n_seeds(self, n_seeds: Any) -> int:
        count = validate_integer("n_seeds", n_seeds, maximum=MAX_SEEDS)
        size = count * sum(
            math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(self.seed)
        )
        if size > MAX_SEED_BYTES:
            raise ValueError(
                f"n_seeds = {count:,} of this model's seeds would take {size / 2**30:,.1f} GiB, "
                f"and the limit is {MAX_SEED_BYTES // 2**30} GiB. Use fewer seeds or a smaller n."
            )
        return count


class Model:
    """A release that is distributed as `generate(theta, draw(key))`.

    Args:
        generate: `generate(theta, u)`, written in `jax.numpy`, returns one release: a scalar or
            a vector. `theta` is a 1-D array in the order of `parameters`.
        draw: `draw(key)` returns one seed `u`, any pytree of arrays. It holds all the
            randomness, and its law must not involve `theta`.
        parameters: `{name: (low, high)}`. Bounds may be infinite.
        release_names: A name for each coordinate of the release.
        integer: The parameters that take whole values only.
        constraint: `constraint(theta)` is true inside a space that is not a box.
        mean_jacobian: `mean_jacobian(theta)` is the derivative of the mean release, with a row
            for each coordinate and a column for each parameter. It saves the targeted depth
            from estimating it. An inaccurate one costs width, never validity.
        relaxation: `relaxation(theta, u)`, a smooth version of a discontinuous `generate`.
            Only its derivatives are used.

    Examples:
        >>> def draw(key):
        ...     return jax.random.normal(key, (51,))
        >>> def generate(theta, u):
        ...     return jnp.clip(theta[0] + u[1:], -3, 3).mean() + 0.1 * u[0]
        >>> model = repro.Model(generate, draw, {"mu": (-np.inf, np.inf)})
        >>> model.simulate({"mu": 0.5}, key=0).shape
        (1,)
    """

    # Whether `_read_release` corrects a rounded release, so that the kernel need not.
    _has_known_support = False
    _has_user_code = True
    _assumption = ""  # about the population, for summaries
    _quantities: Mapping[str, Quantity] = frozendict()

    def __init__(
        self,
        generate: Callable[[Array, Any], Any],
        draw: Callable[[Array], Any],
        parameters: Bounds,
        *,
        release_names: Sequence[str] | None = None,
        integer: Names = (),
        constraint: Callable[[Array], Any] | None = None,
        mean_jacobian: Callable[[Array], Any] | None = None,
        relaxation: Callable[[Array, Any], Any] | None = None,
    ) -> None:
        self.generate, self.draw, self.relaxation = generate, draw, relaxation
        self.constraint, self.mean_jacobian = constraint, mean_jacobian
        self._space = ParameterSpace.from_bounds(parameters, integer)
        # Inside a transformation the settings may be tracers, in the caller's precision.
        self._is_traced = is_under_transformation()
        with contextlib.nullcontext() if self._is_traced else jax.enable_x64(True):
            dimension = self._first_trace().dimension
        if release_names is None:
            release_names = [f"s[{index}]" for index in range(dimension)]
        names = (release_names,) if isinstance(release_names, str) else tuple(release_names)
        if not len(set(names)) == len(names) == dimension:
            raise ValueError(
                f"release_names must be {dimension} distinct names, one for each number that "
                f"generate returns; got {release_names!r}."
            )
        self.release_names = names

    @property
    def parameters(self) -> dict[str, tuple[float, float]]:
        """Each parameter's `(low, high)`, in the order of `theta`."""
        space = self._space
        ends = zip(space.lower.tolist(), space.upper.tolist(), strict=True)
        return dict(zip(space.names, ends, strict=True))

    @property
    def quantities(self) -> tuple[str, ...]:
        """The names of the functions of the parameters that can be used in place of one."""
        return tuple(self._quantities)

    @run_eagerly
    def with_quantities(self, **quantities: Quantity) -> Self:
        """A copy of this model with named functions of its parameters.

        Such a name is accepted as the `parameter` of an interval or a study, in a `null`, in
        `bounds` and as an axis of a `grid`.

        Args:
            **quantities: Differentiable functions, written in `jax.numpy`, that return one number.
                Each receives a mapping of the parameters, and of the earlier quantities, by name.

        Examples:
            >>> model = models.ClampedNormal(100, (0, 3), noise.GDP(1))
            >>> model.with_quantities(cv=lambda theta: theta["sigma"] / theta["mu"]).quantities
            ('cv',)
        """
        model = copy.copy(self)
        for name, function in quantities.items():
            if count_matches([name], taken := model._target_space.names):
                raise ValueError(f"The quantity's name {name!r} is taken: {', '.join(taken)}.")
            if not callable(function):
                raise TypeError(f"The quantity {name} must be a function, got {function!r}.")
            model._quantities = {**model._quantities, name: function}
        model._trace_quantities(tuple(quantities))
        return model

    @run_eagerly
    def simulate(self, theta: Any, *, key: KeyLike | None = None) -> Floats:
        """One release at `theta`, from a seed that no inference with the same key uses.

        Args:
            theta: The parameters, by name or in order.
            key: An int or a JAX key; by default fresh entropy.

        Returns:
            The release, in the order of `release_names`.
        """
        simulator = self._trace().simulator
        point = self._read_feasible_point(simulator, theta, "theta")
        release = np.array(_draw_release(simulator, point, get_key_data(resolve_key(key))))
        if not np.isfinite(release).all():
            raise SimulationError(self._space.label_point(point))
        return release

    def draw_seeds(self, n_seeds: int, key: KeyLike | None = None) -> Seeds:
        """The seeds that inference uses for this `n_seeds` and `key`, stacked on a leading axis.

        Under `jit` or `grad` they are drawn in the caller's precision, and float32 draws differ.

        Args:
            n_seeds: How many seeds to draw.
            key: An int or a JAX key; by default fresh entropy.

        Returns:
            The output of `draw`, with a leading axis of length `n_seeds` on each array.
        """
        with contextlib.nullcontext() if is_under_transformation() else jax.enable_x64(True):
            traced = self._trace()
            count, jax_key = traced.validate_n_seeds(n_seeds), as_jax_key(resolve_key(key))
            seeds = _draw_seeds(traced.simulator, jax_key, SEED_STREAM, count)
        return seeds if is_under_transformation() else jax.device_get(seeds)

    def __repr__(self) -> str:
        ranges = (f"{name} in ({low:g}, {high:g})" for name, (low, high) in self.parameters.items())
        return (
            f"{type(self).__name__} with parameters {', '.join(ranges)}\n"
            f"  release: {', '.join(map(str, self.release_names))}"
        ) + f"\n  quantities: {', '.join(self.quantities)}" * bool(self.quantities)

    @property
    def _target_space(self) -> ParameterSpace:
        """The parameters, followed by all the quantities."""
        return self._space.add_quantities(self._quantities) if self._quantities else self._space

    def _trace_quantities(self, names: tuple[str, ...]) -> TracedFunction | None:
        """The function from `theta` to the vector of these quantities, as they are now."""
        return trace_quantities(self._space.names, self._quantities, names) if names else None

    def _split_rows(self, releases: Any) -> tuple[list[Any] | None, list[Model], list[Any]]:
        """The labels of a table's rows, if it has any, with each row's model and release."""
        labels, rows = split_rows("releases", releases, self.release_names)
        return labels, [self] * len(rows), rows

    def _first_trace(self) -> TracedModel:
        first, second = self._trace(), self._trace()
        if not self._is_traced:
            for one, other in zip(
                *(vars(x.simulator).values() for x in (first, second)), strict=True
            ):
                if isinstance(one, TracedFunction) and not one.has_same_values(other):
                    raise ValueError(
                        "The model's functions changed between two identical calls. All randomness "
                        "must come from draw's key, through jax.random, not from np.random."
                    )
        self._check_indices(first.seed)
        return first

    def _check_indices(self, seed: Any) -> None:
        """JAX reads past the end of an array without complaint, so try a NumPy `theta`."""
        theta: Any = np.ones(len(self._space.names))
        # Code that needs a JAX array may fail here in other ways, which are no fault.
        with np.errstate(all="ignore"), contextlib.suppress(TypeError, AttributeError):
            try:
                jax.eval_shape(lambda u: self.generate(theta, u), seed)
            except IndexError as error:
                names = ", ".join(self._space.names)
                raise ValueError(f"generate reads past the end of theta ({names}).") from error

    def _is_unidentified(self, parameter: str, release: Floats) -> bool:
        """Whether the model knows, without a search, that `release` sets `parameter` no limit."""
        return False

    def _create_pivot(self, parameter: str) -> Depth | None:
        """A smooth depth of at most -1 that replaces the targeted one for `parameter`, if any."""
        return None

    def _get_worst_case(self, target: str | None) -> Model:
        """The model that inference simulates, if this one stands for a family of distributions.

        It is the least favourable for `target` when every other parameter is free, or for any use.
        """
        return self

    def _suggest_identification(self, parameter: str) -> str | None:
        """A sentence on what would identify `parameter`, if the model knows."""
        return None

    def _trace(self) -> TracedModel:
        """The functions as they are now. Every call runs this, so no program is stale."""
        space = self._space
        size = len(space.names)
        theta = jax.ShapeDtypeStruct((size,), jnp.result_type(float))
        draw = trace_function("draw", self.draw, _as_seed, _KEY_SPEC)
        generate = trace_function("generate", self.generate, _as_release, theta, draw.output)
        (dimension,) = generate.output.shape
        jacobian = constraint = relaxation = None
        if self.relaxation is not None:
            relaxed = trace_function("relaxation", self.relaxation, _as_release, theta, draw.output)
            if relaxed.output.shape != (dimension,):
                raise ValueError(
                    f"relaxation must return {dimension} number(s), as generate does; got shape "
                    f"{relaxed.output.shape}."
                )
            relaxation = relaxed.function
        if self.mean_jacobian is not None:
            shaped = functools.partial(_as_jacobian, (dimension, size))
            jacobian = trace_function("mean_jacobian", self.mean_jacobian, shaped, theta).function
        if self.constraint is not None:
            constraint = trace_function(
                "constraint", self.constraint, _as_feasibility, theta
            ).function
        bounds: Any = space.lower.copy(), space.upper.copy()
        simulator = Simulator(
            generate.function,
            guard_draw(draw.function, _KEY_SPEC) if is_under_transformation() else draw.function,
            jacobian,
            constraint,
            bounds[0],
            bounds[1],
            space.integer,
            generate.work,
            relaxation,
        )
        return TracedModel(simulator, draw.output, dimension)

    def _read_feasible_point(self, simulator: Simulator, theta: Any, argument: str) -> Floats:
        point = self._space.read_point(theta, argument)
        if simulator.constraint is not None and not simulator.constraint(jnp.asarray(point)):
            raise ValueError(
                f"{argument} {self._space.label_point(point)} breaks the model's constraint."
            )
        return point

    def _read_release(self, observed: Any) -> Floats:
        """A release in any container, as a vector. Labels are matched to `release_names`."""
        names = self.release_names
        expected = f"{len(names)} number(s), in this order: {', '.join(map(str, names))}"
        labels, values = split_labels("observed", observed, names)
        is_unnamed = names == tuple(f"s[{index}]" for index in range(len(names)))
        if labels is not None and is_unnamed and not count_matches(labels, names):
            # There are no names for the labels to contradict, so only the order can be wrong.
            if len(labels) == len(names) > 1:
                message = (
                    f"observed has the labels {labels}, but the model has no release_names to "
                    "match them to. Give it release_names, or pass a list in generate's order."
                )
                if isinstance(observed, Mapping):
                    raise ValueError(message)
                warnings.warn(f"{message} The values were read in order.", stacklevel=2)
            observed = values
        else:
            observed = align_vector("observed", observed, names)
        try:
            release: Floats = np.atleast_1d(
                np.ma.filled(np.ma.asarray(observed, dtype=float), np.nan)
            )
        except TypeError, ValueError:
            raise TypeError(f"observed must be {expected}. Got {observed!r}.") from None
        if release.shape != (len(names),):
            raise ValueError(f"observed must be {expected}. Got shape {np.shape(observed)}.")
        for name, value in zip(names, release, strict=True):
            if not np.isfinite(value):
                raise ValueError(f"observed must be finite, but its coordinate {name} is {value}.")
        return release


def validate_model(name: str, model: Any) -> Model:
    if not isinstance(model, Model):
        raise TypeError(f"{name} must be a jaxrepro Model, got {model!r}.")
    return model


def _as_seed(seed: Any) -> Any:
    if not jax.tree.leaves(seed):
        raise ValueError(f"draw must return at least one array, got {seed!r}.")
    return jax.tree.map(jnp.asarray, seed)


def _as_release(release: Any) -> Array:
    vector = jnp.atleast_1d(jnp.asarray(release, dtype=float))
    if vector.ndim != 1 or vector.size == 0:
        raise ValueError(f"generate must return a scalar or a vector, got shape {vector.shape}.")
    return vector


def _as_jacobian(shape: tuple[int, int], jacobian: Any) -> Array:
    matrix = jnp.asarray(jacobian, dtype=float)
    if jnp.squeeze(matrix).shape != tuple(length for length in shape if length > 1):
        raise ValueError(
            f"mean_jacobian must return shape {shape} (release by parameter), got {matrix.shape}."
        )
    return matrix.reshape(shape)


def _as_feasibility(verdict: Any) -> Array:
    verdict = jnp.asarray(verdict)
    if verdict.dtype != bool:
        raise TypeError(f"constraint must return booleans, got {verdict.dtype}.")
    return jnp.all(verdict)
