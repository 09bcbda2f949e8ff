"""The base of the library's own models."""

import copy
import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxrepro._core.keys import as_jax_key
from jaxrepro._core.labels import align_vector
from jaxrepro._core.space import Bounds, Floats, Names
from jaxrepro._engine.simulator import Simulator
from jaxrepro.noise._calibration import Calibration
from jaxrepro.noise._settings import is_user_defined

from ._model import Model, TracedModel
from ._support import has_known_support, snap_release


class BuiltInModel(Model):
    """A model whose functions are pure pytrees, so they need no tracing on each call.

    `generate` must return a float vector, with a surrogate derivative wherever it is
    discontinuous. Numeric settings are leaves, so a new clamp or scale does not recompile. A model
    with a user's population, statistic or mechanism is traced on each call instead.
    """

    _is_frozen = False

    def _assemble(
        self,
        generator: Any,
        parameters: Bounds,
        release_names: Sequence[str],
        *,
        work: int,
        summary: Sequence[str],
        assumption: str = "",
        calibrations: Sequence[Calibration] = (),
        integer: Names = (),
        constraint: Any = None,
        has_user_code: bool = False,
    ) -> None:
        """Initialise the model, and make it immutable.

        Args:
            generator: A pytree with the methods `draw`, `generate` and perhaps `mean_jacobian`.
            work: About how many array elements one simulated release touches.
            summary: Lines that describe the data.
            assumption: What the model assumes of the population, and what its targets mean.
            calibrations: The noise on consecutive coordinates, from the first one.
            has_user_code: Whether the population or a statistic is the user's.
        """
        self._work, self._summary, self._calibrations = work, summary, calibrations
        self._assumption = assumption
        self._has_user_code = has_user_code or any(
            is_user_defined(type(mechanism))
            for part in calibrations
            for mechanism in part.mechanisms
        )
        self._has_known_support = not self._has_user_code and has_known_support(calibrations)
        self._has_user_data = has_user_code
        generate, draw, mean_jacobian = self._bind_methods(generator)
        super().__init__(
            generate,
            draw,
            parameters,
            release_names=release_names,
            integer=integer,
            constraint=constraint,
            mean_jacobian=mean_jacobian,
        )
        self._is_frozen = True

    def _bind_methods(self, generator: Any) -> tuple[Any, Any, Any]:
        """The `generate`, `draw` and `mean_jacobian` of `generator`."""

        def bind_method(name: str) -> Any:
            if (method := getattr(type(generator), name, None)) and self._has_user_code:
                # The methods index their leaves with tracers, which NumPy arrays do not allow.
                return lambda *arguments: method(jax.tree.map(jnp.asarray, generator), *arguments)
            return method and Partial(method, generator)

        mean_jacobian = None if self._has_user_data else bind_method("mean_jacobian")
        return bind_method("generate"), bind_method("draw"), mean_jacobian

    def _with_generator(self, generator: Any) -> Self:
        """This model with another generator, whose seeds and releases have the same shapes."""
        model = copy.copy(self)
        names = "generate", "draw", "mean_jacobian"
        vars(model).update(zip(names, self._bind_methods(generator), strict=True))
        return model

    def __setattr__(self, name: str, value: object) -> None:
        self._check_mutable(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._check_mutable(name)
        super().__delattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        # JAX arrays would be rounded to float32 if they were unpickled in 32-bit mode.
        return {name: value for name, value in vars(self).items() if name != "_traced"}

    def __repr__(self) -> str:
        noise = dict.fromkeys(line for part in self._calibrations for line in part.summary)
        assumption = [f"assumes: {self._assumption}"] if self._assumption else []
        return "\n  ".join([super().__repr__(), *self._summary, *assumption, *noise])

    def _check_mutable(self, name: str) -> None:
        if self._is_frozen and not name.startswith("_"):
            raise AttributeError(
                f"Cannot change {name}: a {type(self).__name__} is immutable. Build a new one."
            )

    def _align_release(self, observed: Any) -> Any:
        """The values of `observed` in the order of `release_names`, in their own types."""
        return align_vector("observed", observed, self.release_names)

    def _read_release(self, observed: Any) -> Floats:
        values = self._align_release(observed)
        release = super()._read_release(values)
        items = values if isinstance(values, list | tuple) else np.ravel(values)
        dtypes = [np.asarray(item).dtype for item in items]
        return snap_release(release, self.release_names, dtypes, self._calibrations)

    def _first_trace(self) -> TracedModel:
        return super()._first_trace() if self._has_user_code else self._traced

    def _trace(self) -> TracedModel:
        return super()._trace() if self._has_user_code else self._traced

    @functools.cached_property
    def _traced(self) -> TracedModel:
        space = self._space
        simulator = Simulator(
            self.generate,
            self.draw,
            self.mean_jacobian,
            self.constraint,
            jnp.asarray(space.lower),
            jnp.asarray(space.upper),
            space.integer,
            self._work,
            has_derivatives=True,
        )
        simulator = simulator if self._is_traced else jax.device_put(simulator)
        seed, release = _simulate_once.eval_shape(simulator, as_jax_key(0))
        return TracedModel(simulator, seed, len(release))


@jax.jit
def _simulate_once(simulator: Simulator, key: jax.Array) -> tuple[object, jax.Array]:
    seed = simulator.draw(key)
    return seed, simulator.generate(simulator.lower, seed)
