"""Users' own methods, which are called in Python for one release at a time."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np
from jax import Array

from jaxrepro._core.errors import SearchError, SimulationError
from jaxrepro._core.keys import KeyData, as_jax_key, wrap_key_data
from jaxrepro._core.space import Floats
from jaxrepro._core.status import Status
from jaxrepro._inference.config import Null
from jaxrepro.models._model import Model

from .protocol import IntervalRequest, Method, MethodOutput, PreparedMethod, Request

_PROBE_RELEASES = 3  # one call may be slow
_NO_VALUES = (math.nan, math.nan)


class Comparator(Method):
    """A method to compare with repro samples, for use alone or as a study's `method`.

    A subclass sets `name`, and defines `confidence_interval`, `hypothesis_test` or both. It also
    defines `release_model` if it spends the privacy budget on a release of its own.

    Examples:
        >>> class NaiveInterval(repro.comparators.Comparator):
        ...     name = "naive"
        ...
        ...     def confidence_interval(self, model, observed, parameter, **options):
        ...         return observed[0] - 0.2, observed[0] + 0.2
        >>> model = models.ClampedNormal(100, (0, 3), noise.GDP(1))
        >>> truth = {"mu": 1, "sigma": 1}
        >>> repro.coverage_study(model, truth, "mu", method=NaiveInterval(), replications=9).method
        'naive'
    """

    name: ClassVar[str] = "user-written"

    def confidence_interval(
        self, model: Model, observed: Floats, parameter: str, *, confidence_level: float, key: Array
    ) -> object:
        """Compute an interval, with all randomness from `key`.

        Returns:
            `(low, high)`, or an object with `low` and `high`. `low > high` means empty.
        """
        raise TypeError(f"The method {self.name} defines no confidence_interval.")

    def hypothesis_test(self, model: Model, observed: Floats, null: Null, *, key: Array) -> object:
        """Test `null`, with all randomness from `key`.

        Returns:
            A p-value, or an object with `pvalue`.
        """
        raise TypeError(f"The method {self.name} defines no hypothesis_test.")

    def _prepare(self, model: Model, request: Request) -> PreparedMethod:
        def run(releases: Floats, key_data: KeyData) -> MethodOutput:
            outputs = (
                self._apply(model, request, release.copy(), wrap_key_data(words))
                for release, words in zip(releases, key_data, strict=True)
            )
            values, status, _ = map(np.array, zip(*outputs, strict=True))
            return MethodOutput(values, status)

        def probe(releases: Floats, _: Floats) -> Floats:
            releases = releases[:_PROBE_RELEASES]
            keys = jax.random.split(as_jax_key(0), len(releases))
            return run(releases, np.asarray(jax.random.key_data(keys))).values

        return PreparedMethod(run, {}, 1, probe, is_compiled=False)

    def _apply(self, model: Model, request: Request, release: Floats, key: Array) -> MethodOutput:
        try:
            if isinstance(request, IntervalRequest):
                level = request.confidence_level
                interval = self.confidence_interval(
                    model, release, request.parameter, confidence_level=level, key=key
                )
                return _read_interval(interval)
            return _read_pvalue(self.hypothesis_test(model, release, dict(request.null), key=key))
        except SimulationError:
            return MethodOutput(_NO_VALUES, Status.SIMULATION_NOT_FINITE)
        except SearchError:
            return MethodOutput(_NO_VALUES, Status.NOT_CONVERGED)
        except ArithmeticError, np.linalg.LinAlgError:
            return MethodOutput(_NO_VALUES, Status.UNDEFINED)


@dataclass(frozen=True)
class UserProcedure(Comparator):
    """A function with the signature of `confidence_interval` or of `hypothesis_test`."""

    function: Callable[..., object]

    def confidence_interval(self, *arguments: Any, **options: Any) -> object:
        return self.function(*arguments, **options)

    hypothesis_test = confidence_interval


def _read_interval(result: Any) -> MethodOutput:
    if getattr(result, "is_empty", False):
        return MethodOutput(_NO_VALUES, Status.OK)
    has_limits = hasattr(result, "low")
    try:
        low, high = map(float, (result.low, result.high) if has_limits else result)
    except TypeError, ValueError:
        raise TypeError(
            f"method must return (low, high), or an object with .low and .high; got {result!r}."
        ) from None
    if math.isnan(low) or math.isnan(high):
        return MethodOutput(_NO_VALUES, Status.UNDEFINED)
    is_empty = low > high or low == math.inf or high == -math.inf
    return MethodOutput(_NO_VALUES if is_empty else (low, high), Status.OK)


def _read_pvalue(result: Any) -> MethodOutput:
    value = getattr(result, "pvalue", result)
    # A Boolean decision read as a p-value would mean its opposite.
    if np.ndim(value) or np.asarray(value).dtype.kind not in "fiu" or value < 0 or value > 1:
        raise TypeError(
            f"method must return a p-value from 0 to 1, or an object with .pvalue; got {result!r}."
        )
    pvalue = float(value)
    return MethodOutput((pvalue, pvalue), Status.UNDEFINED if math.isnan(pvalue) else Status.OK)
