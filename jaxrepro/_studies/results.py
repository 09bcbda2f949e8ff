"""The results of studies. Every statistic is computed here, from the replications."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from jaxrepro._core.formatting import format_null, format_percent, format_point
from jaxrepro._core.keys import KeyLike
from jaxrepro._core.ranks import is_rejected
from jaxrepro._core.result import Result
from jaxrepro._core.space import Floats
from jaxrepro._core.status import Status
from jaxrepro._inference.config import Null
from jaxrepro._inference.results import Point
from jaxrepro._methods.protocol import NO_GUARANTEE, IntervalRequest
from jaxrepro.comparators._comparator import format_method

from .cell import CellDescription, ReplicationBuffer

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Study(Result):
    """What coverage and power studies share.

    Attributes:
        method, options, key: The arguments that reproduce the study.
        guaranteed: Whether the method has a finite-sample guarantee under its model.
        settings: The cell's settings, in a sweep.
        failed: Whether each replication failed. `failures` counts them by reason.
        releases: Each replication's release, in the order of `release_names`.
    """

    truth: Point
    method: str
    options: dict[str, Any]
    guaranteed: bool
    settings: dict[str, Any]
    key: KeyLike
    replications: int
    n_failed: int
    failures: dict[str, int]
    failed: NDArray[np.bool_]
    release_names: tuple[str, ...]
    releases: Floats

    # The fields that a sweep's table shows.
    _statistic_names: ClassVar[tuple[str, ...]]

    def to_pandas(self) -> DataFrame:
        """A DataFrame with a row for each replication."""
        import pandas as pd

        releases = zip(self.release_names, self.releases.T, strict=True)
        return pd.DataFrame(
            {"replication": np.arange(self.replications)}
            | self._get_outcome_columns()
            | {"failed": self.failed}
            | {f"release_{name}": column for name, column in releases}
        )

    @abstractmethod
    def _describe_request(self) -> dict[str, Any]:
        """The columns that describe the request."""

    @abstractmethod
    def _get_outcome_columns(self) -> dict[str, Any]:
        """The columns that hold each replication's result."""

    def _format_footer(self, treatment: str) -> str:
        lines = [f"  {n:,} failed ({reason}): {treatment}" for reason, n in self.failures.items()]
        if not self.guaranteed:
            lines.append(f"  This method {NO_GUARANTEE}.")
        return "\n".join([*lines, format_method(self.method, self.options, self.key)])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CoverageStudy(Study):
    """Intervals for simulated releases.

    An empty interval misses and has width 0. An unbounded one makes `mean_width` infinite. A
    failed replication misses and has no width. `low` and `high` are NaN if empty or failed.

    Attributes:
        coverage, mean_width, median_width: Statistics of all replications. Each `_se` field is a
            standard error.
        n_empty, n_unbounded: The numbers of empty and of unbounded intervals.
        low, high, covered, widths: One value for each replication.
    """

    parameter: str
    confidence_level: float
    coverage: float
    coverage_se: float
    mean_width: float
    mean_width_se: float
    median_width: float
    n_empty: int
    n_unbounded: int
    low: Floats
    high: Floats
    covered: NDArray[np.bool_]
    widths: Floats

    _statistic_names = (
        *("coverage", "coverage_se", "mean_width", "mean_width_se", "median_width"),
        *("n_empty", "n_unbounded", "n_failed"),
    )

    def summary(self) -> str:
        return (
            f"{format_percent(self.confidence_level)} intervals for {self.parameter} at "
            f"{format_point(self.truth)}, {self.replications:,} replications\n"
            f"  coverage {self.coverage:.3f} (se {self.coverage_se:.3f})\n"
            f"  mean width {self.mean_width:.4g} (se {self.mean_width_se:.2g}), "
            f"median width {self.median_width:.4g}\n"
            f"  {self.n_empty:,} empty, {self.n_unbounded:,} unbounded, {self.n_failed:,} failed\n"
            f"{self._format_footer('counted as misses, with no width')}"
        )

    def _describe_request(self) -> dict[str, Any]:
        return {"parameter": self.parameter, "confidence_level": self.confidence_level}

    def _get_outcome_columns(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high, "covered": self.covered, "width": self.widths}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class PowerStudy(Study):
    """Tests of simulated releases.

    A test rejects when its p-value is at most `alpha`. A failed replication has a NaN p-value
    and does not reject, so a size is known only to within `n_failed / replications`.

    Attributes:
        rejection_rate, rejection_se: The fraction of tests that reject, and its standard error.
        pvalues, rejected: One value for each replication.
    """

    null: Null
    alpha: float
    rejection_rate: float
    rejection_se: float
    pvalues: Floats
    rejected: NDArray[np.bool_]

    _statistic_names = ("rejection_rate", "rejection_se", "n_failed")

    def summary(self) -> str:
        max_rate = self.rejection_rate + self.n_failed / self.replications
        treatment = f"counted as not rejecting, so the rate could be {max_rate:.3f}"
        return (
            f"Tests of {format_null(self.null)} at {format_point(self.truth)}, "
            f"{self.replications:,} replications\n"
            f"  rejection rate {self.rejection_rate:.3f} (se {self.rejection_se:.3f}) "
            f"at alpha = {self.alpha:g}, {self.n_failed:,} failed\n"
            f"{self._format_footer(treatment)}"
        )

    def _describe_request(self) -> dict[str, Any]:
        return {"null": format_null(self.null), "alpha": self.alpha}

    def _get_outcome_columns(self) -> dict[str, Any]:
        return {"pvalue": self.pvalues, "rejected": self.rejected}


def build_study(cell: CellDescription, key: KeyLike, buffer: ReplicationBuffer) -> Study:
    """The result of a cell whose replications are all complete."""
    failed = buffer.status != Status.OK
    codes, counts = np.unique(buffer.status[failed], return_counts=True)
    common_fields: dict[str, Any] = {
        "truth": cell.truth,
        "method": cell.label,
        "options": cell.options,
        "guaranteed": cell.guaranteed,
        "settings": cell.settings,
        "key": key,
        "replications": len(failed),
        "n_failed": int(failed.sum()),
        "failures": {
            Status(int(code)).reason: int(n) for code, n in zip(codes, counts, strict=True)
        },
        "failed": failed,
        "release_names": cell.release_names,
        "releases": buffer.releases,
    }
    if isinstance(cell.request, IntervalRequest):
        return _build_coverage_study(
            buffer.values, common_fields, cell.request.parameter, cell.request.confidence_level
        )
    assert cell.request.alpha is not None
    return _build_power_study(
        buffer.values[:, 0], common_fields, cell.request.null, cell.request.alpha
    )


def _build_coverage_study(
    limits: Floats, common_fields: dict[str, Any], parameter: str, confidence_level: float
) -> CoverageStudy:
    (low, high), target, failed = (
        limits.T,
        common_fields["truth"][parameter],
        common_fields["failed"],
    )
    covered, empty = (low <= target) & (target <= high), np.isnan(low) & ~failed
    widths = np.where(empty, 0.0, high - low)
    valid_widths = widths[~failed] if not failed.all() else np.array([math.nan])
    has_error = len(valid_widths) > 1 and np.isfinite(valid_widths).all()
    return CoverageStudy(
        parameter=parameter,
        confidence_level=confidence_level,
        coverage=float(covered.mean()),
        coverage_se=_compute_standard_error(covered),
        mean_width=float(valid_widths.mean()),
        mean_width_se=float(valid_widths.std(ddof=1) / math.sqrt(len(valid_widths)))
        if has_error
        else math.nan,
        median_width=float(np.median(valid_widths)),
        n_empty=int(empty.sum()),
        n_unbounded=int(np.isinf(widths).sum()),
        low=low,
        high=high,
        covered=covered,
        widths=widths,
        **common_fields,
    )


def _build_power_study(
    pvalues: Floats, common_fields: dict[str, Any], null: Null, alpha: float
) -> PowerStudy:
    rejected = is_rejected(pvalues, alpha)
    return PowerStudy(
        null=null,
        alpha=alpha,
        rejection_rate=float(rejected.mean()),
        rejection_se=_compute_standard_error(rejected),
        pvalues=pvalues,
        rejected=rejected,
        **common_fields,
    )


def _compute_standard_error(events: NDArray[np.bool_]) -> float:
    rate = float(events.mean())
    return math.sqrt(rate * (1 - rate) / len(events))
