"""The results of inference from a table of releases."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from jaxrepro._core.formatting import format_null, format_percent
from jaxrepro._core.space import Floats

from .results import ConfidenceInterval, HypothesisTest, ReproResult

_MAX_ROWS_SHOWN = 20


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ResultTable[T](ReproResult):
    """A result for each row of a table. Indexing it by position gives one, or raises its error.

    Attributes:
        rows: Each row's result; None where it failed.
        errors: Why each row failed; None where it did not.
        labels: The rows' labels, or None if they had none.
    """

    rows: tuple[T | None, ...]
    errors: tuple[str | None, ...]
    labels: tuple[Any, ...] | None

    @property
    def failed(self) -> NDArray[np.bool_]:
        """Whether each row has no result."""
        return np.array([row is None for row in self.rows])

    def to_pandas(self) -> pd.DataFrame:
        """A DataFrame with a row for each release."""
        index = None if self.labels is None else pd.Index(list(self.labels))
        return pd.DataFrame(self._get_columns() | {"error": self.errors}, index=index)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> T:
        if (row := self.rows[index]) is None:
            raise ValueError(f"Row {index} has no result: {self.errors[index]}")
        return row

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    @abstractmethod
    def _get_columns(self) -> dict[str, Any]:
        """The columns of `to_pandas`, but for the errors."""

    @abstractmethod
    def _format_row(self, row: T) -> str:
        """One row's result, as short text."""

    def _collect(self, name: str, default: Any = np.nan) -> Any:
        return np.array([default if row is None else getattr(row, name) for row in self.rows])

    def _format_table(self, title: str) -> str:
        labels = range(len(self)) if self.labels is None else self.labels
        lines = [
            f"{label}: {f'failed. {error}' if row is None else self._format_row(row)}"
            for label, row, error in zip(
                labels[:_MAX_ROWS_SHOWN], self.rows, self.errors, strict=False
            )
        ]
        if len(self) > _MAX_ROWS_SHOWN:
            lines.append(f"... and {len(self) - _MAX_ROWS_SHOWN:,} more: see to_pandas()")
        failures = f", of which {self.failed.sum():,} failed" * bool(self.failed.any())
        return self._format_summary(f"{title}, for {len(self):,} release(s){failures}", lines)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ConfidenceIntervals(ResultTable[ConfidenceInterval]):
    """The result of `confidence_intervals`. Each interval has the stated coverage on its own."""

    parameter: str
    confidence_level: float

    @property
    def low(self) -> Floats:
        """The lower ends; NaN where an interval is empty or its row failed."""
        return self._collect("low")

    @property
    def high(self) -> Floats:
        """The upper ends; NaN where an interval is empty or its row failed."""
        return self._collect("high")

    @property
    def is_empty(self) -> NDArray[np.bool_]:
        """Whether each release fits no parameter at this level."""
        return self._collect("is_empty", False)

    def summary(self) -> str:
        level = format_percent(self.confidence_level)
        return self._format_table(f"{level} confidence intervals for {self.parameter}")

    def _get_columns(self) -> dict[str, Any]:
        low_errors, high_errors = self._collect("standard_errors", (np.nan, np.nan)).T
        errors = {"low_standard_error": low_errors, "high_standard_error": high_errors}
        return {"low": self.low, "high": self.high, "is_empty": self.is_empty} | errors

    def _format_row(self, row: ConfidenceInterval) -> str:
        return row._format_ends()


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class HypothesisTests(ResultTable[HypothesisTest]):
    """The result of `hypothesis_tests`. The p-values are not adjusted for multiple testing."""

    null: dict[str, float | tuple[float, float]]

    @property
    def pvalues(self) -> Floats:
        """The p-values; NaN where a row failed."""
        return self._collect("pvalue")

    def summary(self) -> str:
        return self._format_table(f"Tests of {format_null(self.null)}")

    def _get_columns(self) -> dict[str, Any]:
        return {"pvalue": self.pvalues, "standard_error": self._collect("standard_error")}

    def _format_row(self, row: HypothesisTest) -> str:
        return row._format_pvalue()
