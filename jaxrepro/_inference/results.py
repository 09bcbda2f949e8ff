"""The results of inference from one release."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_FLOOR
from typing import Any

from jaxrepro._core.formatting import format_null, format_percent, format_point, format_rounded
from jaxrepro._core.keys import KeyLike, format_key
from jaxrepro._core.result import Result

from .provenance import CallRecord

type Point = dict[str, float]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ReproResult(Result):
    """The options that reproduce a result."""

    depth: str
    n_seeds: int
    key: KeyLike
    assumption: str = ""  # a built-in model's, about the population
    _call: CallRecord | None = None

    def _get_fields(self) -> dict[str, Any]:
        return super()._get_fields() | (self._call.description if self._call else {})

    def _format_summary(self, title: str, notes: Iterable[str] = ()) -> str:
        options = f"{self.depth} depth, n_seeds={self.n_seeds}, key={format_key(self.key)}"
        lines = [*notes, *[f"assumes: {self.assumption}"] * bool(self.assumption), options]
        return "\n".join([title, textwrap.indent("\n".join(lines), "  ")])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ConfidenceInterval(ReproResult):
    """The result of `confidence_interval`.

    Attributes:
        low, high: The ends, rounded outwards. Infinite if unbounded, NaN if the set is empty.
        at_bound: Whether each end is a limit of the parameter space.
        standard_errors: About how much each end varies with the key. 0 at a bound, and NaN for an
            end that is not finite.
        witnesses: An accepted `theta` at each end; None where the end is not finite.
        notes: Why the interval is empty or reaches a limit, and what can be done about it.
        evaluations: How many candidates the exact kernel evaluated.
    """

    parameter: str
    low: float
    high: float
    is_empty: bool
    at_bound: tuple[bool, bool]
    standard_errors: tuple[float, float]
    witnesses: tuple[Point | None, Point | None]
    notes: tuple[str, ...]
    confidence_level: float
    evaluations: int

    @property
    def width(self) -> float:
        """`high - low`, or 0 for an empty interval."""
        return 0.0 if self.is_empty else self.high - self.low

    def summary(self) -> str:
        title = f"{format_percent(self.confidence_level)} confidence interval for the population's"
        notes = self.notes
        if errors := " and ".join(f"{error:.1g}" for error in self.standard_errors if error > 0):
            notes = (*notes, f"Monte Carlo standard error: {errors}")
        return self._format_summary(f"{title} {self.parameter}: {self._format_ends()}", notes)

    def _format_ends(self) -> str:
        """The ends, rounded outwards to the digits that their standard errors support."""
        if self.is_empty:
            return "empty"
        low = format_rounded(self.low, self.standard_errors[0], ROUND_FLOOR)
        return f"[{low}, {format_rounded(self.high, self.standard_errors[1])}]"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class HypothesisTest(ReproResult):
    """The result of `hypothesis_test`.

    Attributes:
        pvalue: The largest `p(theta)` over `null`.
        standard_error: About how much `pvalue` varies with the key.
        theta: The point of the null that attains it.
        evaluations: How many candidates the exact kernel evaluated.
    """

    null: dict[str, float | tuple[float, float]]
    pvalue: float
    standard_error: float
    theta: Point
    evaluations: int

    def summary(self) -> str:
        floor = " (the least that n_seeds allows)" if self.pvalue * (self.n_seeds + 1) < 1.5 else ""
        return self._format_summary(
            f"Test of {format_null(self.null)}: {self._format_pvalue()}{floor}",
            [
                f"The null fits best at {format_point(self.theta)}.",
                f"Monte Carlo standard error: {self.standard_error:.1g}",
            ],
        )

    def _format_pvalue(self) -> str:
        return f"p = {format_rounded(self.pvalue, self.standard_error)}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Estimate(ReproResult):
    """The result of `estimate`.

    Attributes:
        theta: The point at which the release is deepest.
        pvalue: `p(theta)` there. A small one means a poor fit.
    """

    theta: Point
    pvalue: float

    def summary(self) -> str:
        return self._format_summary(f"Estimate: {format_point(self.theta)} (p = {self.pvalue:.3g})")
