"""Mechanisms that select an answer instead of adding noise to it."""

import math
from dataclasses import dataclass, field

from jaxrepro._core.validation import validate_probability

from ._budgets import ZCDP, PureDP
from ._mechanism import Mechanism, StatisticSpec


@dataclass(frozen=True, repr=False)
class _QuantileSelection(Mechanism):
    clip: None = field(default=None, init=False)

    _is_additive = False

    def _check_statistic(self, spec: StatisticSpec) -> None:
        if not spec.is_quantile:
            raise ValueError(
                f"{type(self).__name__} releases quantiles only, not {spec.name}. Pass a list "
                "with one mechanism for each statistic."
            )

    def _calibrate(self, spec: StatisticSpec, share: float) -> float:
        if isinstance(self.budget, ZCDP):
            return 2 * spec.compute_sensitivity(1) / (8 * share * self.budget.rho) ** 0.5
        return 2 * spec.compute_sensitivity(1) / self._get_epsilon(share)

    def _describe_calibration(self) -> str:
        suffix = ", with epsilon = sqrt(8 rho)" if isinstance(self.budget, ZCDP) else ""
        return "scale = 2 sensitivity / epsilon" + suffix


class ExponentialMechanism(_QuantileSelection):
    """A quantile selected with probability proportional to `exp(score)`: Gumbel noise on scores.

    The score of a value is `-|(1 - q) below - q above| / scale`, where `below` and `above`
    count the records on each side of it.

    Args:
        scale: One positive number; or one for each statistic, in order or by name.
        budget: `PureDP` or `ZCDP`, in place of `scale`.

    Examples:
        >>> noise.ExponentialMechanism(budget=noise.ZCDP(0.125))
        ExponentialMechanism(budget=ZCDP(rho=0.125))
    """

    _budget_types = (PureDP, ZCDP)


class PermuteAndFlip(_QuantileSelection):
    """The candidate that maximises `ExponentialMechanism`'s score plus standard exponential noise.

    Args:
        scale: One positive number; or one for each statistic, in order or by name.
        budget: `PureDP`, in place of `scale`.

    Examples:
        >>> noise.PermuteAndFlip(2)
        PermuteAndFlip(scale=2)
    """


@dataclass(frozen=True, repr=False)
class RandomizedResponse(Mechanism):
    """Each record reports its category with probability `keep`, or else any other, uniformly.

    The release counts the reports.

    Args:
        keep: The probability of a truthful report.
        budget: `PureDP`, for each record, in place of `keep`.

    Examples:
        >>> noise.RandomizedResponse(0.75)
        RandomizedResponse(keep=0.75)
    """

    keep: float | None = None
    scale: None = field(default=None, init=False)
    clip: None = field(default=None, init=False)

    _is_additive = False
    _calibrated_field = "keep"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep is not None:
            keep = 1.0 if self.keep == 1 else validate_probability("keep", self.keep)
            self._set_field("keep", keep)

    def _check_statistic(self, spec: StatisticSpec) -> None:
        if not spec.category_count:
            raise ValueError(
                f"RandomizedResponse cannot release {spec.name}: it needs a Count or a Histogram "
                "of a Bernoulli, Categorical or Table population, as the only statistic."
            )

    def _calibrate(self, spec: StatisticSpec, share: float) -> float:
        return 1 / (1 + (spec.category_count - 1) * math.exp(-self._get_epsilon(share)))

    def _describe_calibration(self) -> str:
        return "keep = 1 / (1 + (categories - 1) exp(-epsilon))"
