"""The outcome of a computation, and the exception that reports each failure."""

from enum import IntEnum
from typing import Self

from .errors import SearchError, SimulationError


class Status(IntEnum):
    """Why a result cannot be used. Saved studies hold these numbers, so they never change."""

    reason: str
    advice: str

    OK = 0, "finished", ""
    RELEASE_NOT_FINITE = 1, "the release was not finite", "Make generate finite at the truth."
    SIMULATION_NOT_FINITE = (
        2,
        "a simulated release was not finite",
        "Make generate finite, or exclude the region with the model's bounds or constraint.",
    )
    NOT_CONVERGED = (
        3,
        "the search did not converge",
        "Raise effort, or narrow the parameter space with bounds.",
    )
    INFEASIBLE = (
        4,
        "no point met the model's constraint",
        "If the bounds and the null contain a feasible point, narrow the bounds around it.",
    )
    UNDEFINED = 5, "the method gave no usable number", "Choose another method or estimator."
    QUANTITY_NOT_FINITE = (
        6,
        "the quantity was NaN at a point of the confidence set",
        "Define it on the whole parameter space, or exclude that region with bounds.",
    )

    def __new__(cls, code: int, reason: str = "", advice: str = "") -> Self:
        member = int.__new__(cls, code)
        member._value_, member.reason, member.advice = code, reason, advice
        return member

    def raise_for_failure(self, theta: dict[str, float] | None = None) -> None:
        """Raise unless this is `OK`. `theta` is the point of a non-finite simulation, if known."""
        if self is Status.SIMULATION_NOT_FINITE and theta is not None:
            raise SimulationError(theta)
        if self is not Status.OK:
            point = f", {theta}" if self is Status.QUANTITY_NOT_FINITE and theta else ""
            raise SearchError(f"There is no reliable result: {self.reason}{point}. {self.advice}")
