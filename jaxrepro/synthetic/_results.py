"""Intervals and tests, as every model in this package returns them."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from jaxrepro._core.formatting import format_number, format_percent, format_pvalue, format_table
from jaxrepro._core.keys import KeyLike
from jaxrepro._core.result import Result

from ._design import Design
from ._pivots import Distribution
from ._types import Floats

type Tail = Literal["both", "lower", "upper"]

_TAILS: dict[str, Tail] = {"two-sided": "both", "less": "lower", "greater": "upper"}


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Result):
    """A fitted model, which may keep private statistics for its methods."""

    design: Design


@dataclass(frozen=True, repr=False, eq=False)
class Interval(Result):
    """A confidence interval, or an array of them.

    Attributes:
        low: The lower endpoint.
        high: The upper endpoint.
        confidence_level: The coverage of each interval.
        parameter: What the interval is for.
        names: A label for each entry, if the entries are different parameters.
    """

    low: Floats
    high: Floats
    confidence_level: float
    parameter: str
    names: tuple[str, ...] | None = None

    def summary(self) -> str:
        title = f"{format_percent(self.confidence_level)} interval for {self.parameter}"
        if self.names is None:
            return f"{title}: [{format_number(self.low)}, {format_number(self.high)}]"
        rows = zip(self.names, np.column_stack([self.low, self.high]), strict=True)
        return f"{title}\n{format_table(['', 'low', 'high'], rows)}"


@dataclass(frozen=True, repr=False, eq=False)
class HypothesisTest(Result):
    """The outcome of a test, or an array of them. `plots.null_distribution` draws it.

    Attributes:
        hypothesis: The null hypothesis, in words.
        statistic: The pivot's value under the null.
        pvalue: Never below `resolution`, which stands for "this or less".
        resolution: The smallest p-value that can be computed.
        pvalue_se: The Monte Carlo standard error; zero when nothing was simulated.
        key: The key that repeats a simulated p-value.
        null_distribution: The simulated statistics; None when nothing was simulated.
        tail: Which values of `statistic` are rejected: "lower", "upper" or "both".
        names: A label for each entry, if the entries are different parameters.
    """

    hypothesis: str
    statistic: Floats
    pvalue: Floats
    resolution: float = 0.0
    pvalue_se: float = 0.0
    key: KeyLike | None = None
    null_distribution: np.ndarray | None = None
    tail: Tail = "upper"
    names: tuple[str, ...] | None = None
    _distribution: Distribution | None = None

    @property
    def pivot_distribution(self) -> Distribution | None:
        """The exact null distribution of `statistic`; None if the test was simulated."""
        return self._distribution

    def format_pvalues(self) -> list[str]:
        """Each p-value as text, shown as a bound where it is at `resolution`."""
        return [format_pvalue(pvalue, self.resolution) for pvalue in np.ravel(self.pvalue)]

    def summary(self) -> str:
        if self.names is not None:
            cells = zip(np.ravel(self.statistic), self.format_pvalues(), strict=True)
            body = format_table(["", "statistic", "p-value"], zip(self.names, cells, strict=True))
            return f"Test that {self.hypothesis}\n{body}"
        error = "" if self.key is None else f" (Monte Carlo error {self.pvalue_se:.2g})"
        return (
            f"Test that {self.hypothesis}: statistic {format_number(self.statistic)}, "
            f"p-value {format_pvalue(self.pvalue, self.resolution)}{error}"
        )


def run_pivot_test(
    hypothesis: str,
    statistic: Floats,
    distribution: Distribution,
    alternative: str,
    names: tuple[str, ...] | None = None,
) -> HypothesisTest:
    """Compare a statistic that increases with the true parameter with its null distribution."""
    if alternative not in _TAILS:
        raise ValueError(
            f"alternative must be 'two-sided', 'less' or 'greater', got {alternative!r}."
        )
    tail, resolution, lower = (
        _TAILS[alternative],
        distribution.resolution,
        distribution.cdf(statistic),
    )
    pvalues = {"both": 2 * np.minimum(lower, 1 - lower), "lower": lower, "upper": 1 - lower}
    pvalue = np.clip(pvalues[tail], resolution, 1)
    return HypothesisTest(
        hypothesis,
        statistic,
        pvalue,
        resolution,
        tail=tail,
        names=names,
        _distribution=distribution,
    )
