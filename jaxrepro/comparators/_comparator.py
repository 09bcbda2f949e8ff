"""Applying a built-in comparator to one release, and its results."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxrepro._core.formatting import format_null, format_percent, format_range
from jaxrepro._core.keys import KeyLike, format_key, get_key_data, resolve_key
from jaxrepro._core.result import Result
from jaxrepro._core.status import Status
from jaxrepro._inference.config import Null, read_null
from jaxrepro._methods.protocol import (
    NO_GUARANTEE,
    HypothesisRequest,
    IntervalRequest,
    MethodOutput,
    Request,
)
from jaxrepro._methods.user import Comparator
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models._model import Model


def get_finiteness_status(simulated: Array) -> Array:
    """The status of an output that is computed from these simulated numbers."""
    return jnp.where(
        jnp.all(jnp.isfinite(simulated)), Status.OK.value, Status.SIMULATION_NOT_FINITE.value
    )


def format_method(name: str, options: Mapping[str, Any], key: KeyLike) -> str:
    """The line of a summary that reproduces the result."""
    assignments = (
        f"{option}={value}" for option, value in options.items() if value not in (None, {})
    )
    return f"  {', '.join([name, *assignments])}, key={format_key(key)}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class _Approximate(Result):
    method: str
    options: dict[str, Any]
    key: KeyLike
    guaranteed: bool = False

    def _format_footer(self) -> str:
        return (
            f"  This method {NO_GUARANTEE}.\n{format_method(self.method, self.options, self.key)}"
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ApproximateInterval(_Approximate):
    """A comparator's interval, around its `estimate`. It may cover far less than its level."""

    parameter: str
    estimate: float
    low: float
    high: float
    confidence_level: float

    @property
    def width(self) -> float:
        return self.high - self.low

    def summary(self) -> str:
        return (
            f"Nominal {format_percent(self.confidence_level)} interval for {self.parameter}: "
            f"{format_range(self.low, self.high)}, estimate {self.estimate:.4g}\n"
            f"{self._format_footer()}"
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ApproximateTest(_Approximate):
    """A comparator's test. It may reject a true null far more often than its level."""

    null: Null
    pvalue: float

    def summary(self) -> str:
        title = f"Test of {format_null(self.null)}: nominal p = {self.pvalue:.4g}"
        return f"{title}\n{self._format_footer()}"


class CompiledComparator(Comparator):
    """A built-in comparator, whose single calls and studies share the program of `_prepare`."""

    @run_eagerly
    def confidence_interval(
        self,
        model: Model,
        observed: object,
        parameter: str,
        *,
        confidence_level: float = 0.95,
        key: KeyLike | None = None,
    ) -> ApproximateInterval:
        """An interval with no finite-sample guarantee, from a release of `release_model(model)`.

        Args:
            model, observed, parameter, confidence_level, key: As in `jaxrepro.confidence_interval`.

        Returns:
            The interval and its point estimate.
        """
        request = IntervalRequest.from_arguments(model, parameter, confidence_level)
        output, settings = self._run_once(model, observed, request, key)
        low, high = output.values[0].tolist()
        return ApproximateInterval(
            parameter=parameter,
            estimate=float(output.estimate[0]),
            low=low,
            high=high,
            confidence_level=request.confidence_level,
            **settings,
        )

    @run_eagerly
    def hypothesis_test(
        self, model: Model, observed: object, null: Null, *, key: KeyLike | None = None
    ) -> ApproximateTest:
        """A p-value with no finite-sample guarantee, for a null on one parameter.

        Args:
            model, observed, null, key: As in `jaxrepro.hypothesis_test`.

        Returns:
            The nominal p-value.
        """
        request = HypothesisRequest(read_null(model, null))
        output, settings = self._run_once(model, observed, request, key)
        return ApproximateTest(null=request.null, pvalue=float(output.values[0, 0]), **settings)

    def _run_once(
        self, model: Model, observed: object, request: Request, key: KeyLike | None
    ) -> tuple[MethodOutput, dict[str, Any]]:
        prepared, key = self._prepare(model, request), resolve_key(key)
        release = self.release_model(model)._read_release(observed)
        output = prepared.run(release[None], get_key_data(key)[None])
        Status(output.status[0]).raise_for_failure()
        return output, {"method": self.name, "options": prepared.options, "key": key}
