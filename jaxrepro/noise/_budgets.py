"""Privacy budgets: totals that are split among a release's statistics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields

import scipy
from scipy.special import log_ndtr

from jaxrepro._core.validation import validate_positive_setting, validate_probability

from ._settings import Settings, validate_vector


@dataclass(frozen=True, repr=False)
class Budget(Settings):
    """A total for the whole release, split among its statistics evenly or by `weights`."""

    weights: Sequence[float] | Mapping[str, float] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name in (item.name for item in fields(self)[1:]):
            self._set_field(name, validate_positive_setting(name, getattr(self, name)))
        if self.weights is not None:
            weights = validate_vector("weights", self.weights, validate_positive_setting)
            self._set_field("weights", weights)

    def _compute_mu(self) -> float:
        """The L2 sensitivity over the scale, for Gaussian noise that spends the whole budget."""
        raise NotImplementedError


@dataclass(frozen=True, repr=False)
class PureDP(Budget):
    """`epsilon`-differential privacy. The statistics' epsilons add up.

    Args:
        epsilon: The total for the release.
        weights: The statistics' relative shares, in order or by name. Equal by default.

    Examples:
        >>> noise.PureDP(1, weights={"mean": 3, "variance": 1})
        PureDP(epsilon=1, weights={'mean': 3, 'variance': 1})
    """

    epsilon: float


@dataclass(frozen=True, repr=False)
class GDP(Budget):
    """`mu`-Gaussian differential privacy. The statistics' mus add in squares.

    Args:
        mu: The total for the release.
        weights: The statistics' relative shares of `mu**2`, in order or by name.

    Examples:
        >>> noise.Gaussian(budget=noise.GDP(1))
        Gaussian(budget=GDP(mu=1))
    """

    mu: float

    def _compute_mu(self) -> float:
        return self.mu


@dataclass(frozen=True, repr=False)
class ZCDP(Budget):
    """`rho`-zero-concentrated differential privacy. The statistics' rhos add up.

    Args:
        rho: The total for the release.
        weights: The statistics' relative shares, in order or by name.

    Examples:
        >>> noise.DiscreteGaussian(budget=noise.ZCDP(0.5))
        DiscreteGaussian(budget=ZCDP(rho=0.5))
    """

    rho: float

    def _compute_mu(self) -> float:
        return (2 * self.rho) ** 0.5


@dataclass(frozen=True, repr=False)
class ApproxDP(Budget):
    """`(epsilon, delta)`-differential privacy, by the analytic Gaussian mechanism.

    The whole release is one Gaussian mechanism with the least noise that meets the budget
    (Balle and Wang, 2018). The classic `sqrt(2 log(1.25 / delta)) / epsilon` is larger: if a
    release used that, give its scale instead.

    Args:
        epsilon: The total for the release.
        delta: The total for the release, strictly between 0 and 1.
        weights: The statistics' relative shares, in order or by name, as for `GDP`.

    Examples:
        >>> "scale=3.73063" in repr(models.Proportion(100, noise.ApproxDP(1, 1e-5)))
        True
    """

    epsilon: float
    delta: float

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_probability("delta", self.delta)

    def _compute_mu(self) -> float:
        def compute_excess_delta(log_mu: float) -> float:
            mu = math.exp(log_mu)
            first = log_ndtr(mu / 2 - self.epsilon / mu)
            second = self.epsilon + log_ndtr(-mu / 2 - self.epsilon / mu)
            return -math.exp(first) * math.expm1(min(second - first, 0.0)) - self.delta

        return math.exp(scipy.optimize.brentq(compute_excess_delta, -100, 100, xtol=1e-14))
