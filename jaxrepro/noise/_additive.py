"""Mechanisms that add noise to a statistic."""

import math
from dataclasses import dataclass, field
from typing import ClassVar

import scipy
from jax import Array

from . import _distributions as distributions
from ._budgets import GDP, ZCDP, ApproxDP, Budget
from ._mechanism import Mechanism, NoiseSampler, StatisticSpec
from ._settings import Range, format_setting, validate_proper_range


class _Additive(Mechanism):
    _sampler: ClassVar[staticmethod[[Array, Array], Array]]

    def sample_noise(self, key: Array, scale: Array) -> Array:
        return self._sampler(key, scale)

    def _get_sampler(self) -> NoiseSampler:
        return self._sampler


class _L1Additive(_Additive):
    def compute_scale(self, sensitivity: float, epsilon: float) -> float:
        return sensitivity / epsilon

    def _describe_calibration(self) -> str:
        return "scale = L1 sensitivity / epsilon"


class Gaussian(_Additive):
    """Normal noise with standard deviation `scale`.

    Args:
        scale: One number; or one for each statistic, in order or by name. 0 adds no noise.
        budget: `GDP`, `ZCDP` or `ApproxDP`, in place of `scale`.
        clip: `(low, high)`, applied to the noisy value.

    Examples:
        >>> noise.Gaussian({"mean": 0.03, "variance": 0.09})
        Gaussian(scale={'mean': 0.03, 'variance': 0.09})
    """

    _budget_types: ClassVar[tuple[type[Budget], ...]] = (GDP, ZCDP, ApproxDP)
    _sampler = staticmethod(distributions.sample_gaussian)

    def _calibrate(self, spec: StatisticSpec, share: float) -> float:
        assert self.budget is not None
        return spec.compute_sensitivity(2) / (share**0.5 * self.budget._compute_mu())

    def _describe_calibration(self) -> str:
        assert self.budget is not None
        method = " by analytic calibration" if isinstance(self.budget, ApproxDP) else ""
        total_mu = format_setting(self.budget._compute_mu())
        return f"scale = L2 sensitivity / mu, with a total mu of {total_mu}{method}"


class DiscreteGaussian(Gaussian):
    """Integer noise with mass proportional to `exp(-k^2 / (2 scale^2))`; not a rounded normal.

    Args:
        scale: One number; or one for each statistic, in order or by name. 0 adds no noise.
        budget: `ZCDP`, in place of `scale`.
        clip: `(low, high)`, applied to the noisy value.

    Examples:
        >>> model = models.Proportion(100, noise.DiscreteGaussian(12))
        >>> model.simulate([0.3], key=0).item().is_integer()
        True
    """

    is_integer = True
    _budget_types = (ZCDP,)
    _sampler = staticmethod(distributions.sample_discrete_gaussian)


@dataclass(frozen=True, repr=False)
class Laplace(_L1Additive):
    """Noise with density proportional to `exp(-|x| / scale)`.

    Args:
        scale: One number; or one for each statistic, in order or by name. 0 adds no noise.
        budget: `PureDP`, in place of `scale`.
        clip: `(low, high)`, applied to the noisy value.
        within: `(low, high)`. The noise is conditioned on the result lying there, and a budget
            gives the larger scale that this needs (Holohan et al., 2018).

    Examples:
        >>> noise.Laplace(budget=noise.PureDP(0.5), within=(0, 2500))
        Laplace(budget=PureDP(epsilon=0.5), within=(0, 2500))
    """

    within: Range | None = field(default=None, kw_only=True)

    _sampler = staticmethod(distributions.sample_laplace)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.within is not None:
            self._set_field("within", validate_proper_range("within", self.within, finite=False))

    def _calibrate(self, spec: StatisticSpec, share: float) -> float:
        unconditioned = super()._calibrate(spec, share)
        if self.within is None:
            return unconditioned
        if spec.size > 1:
            raise ValueError(f"Give a scale: a budget with within= cannot calibrate {spec.name}.")
        width, epsilon = self.within[1] - self.within[0], self._get_epsilon(share)
        shift = min(spec.compute_sensitivity(1), width)

        def compute_excess_epsilon(scale: float) -> float:
            mass = math.expm1(-shift / scale) + math.expm1((shift - width) / scale)
            return shift / scale + math.log(mass / math.expm1(-width / scale)) - epsilon

        bracket, tolerance = (shift / epsilon / 2, 4 * unconditioned), 1e-14 * unconditioned
        return float(scipy.optimize.brentq(compute_excess_epsilon, *bracket, xtol=tolerance))

    def _describe_calibration(self) -> str:
        suffix = ", increased for the conditioning" if self.within else ""
        return super()._describe_calibration() + suffix

    def _get_sampler(self) -> NoiseSampler:
        # Conditioned noise depends on the statistic, so the seed holds a uniform to invert.
        return self._sampler if self.within is None else distributions.sample_uniform


class DiscreteLaplace(_L1Additive):
    """Integer noise with mass proportional to `exp(-|k| / scale)`: the geometric mechanism.

    Args:
        scale: One number; or one for each statistic, in order or by name. 0 adds no noise.
        budget: `PureDP`, in place of `scale`.
        clip: `(low, high)`, applied to the noisy value.

    Examples:
        >>> noise.DiscreteLaplace(2, clip=(0, np.inf))
        DiscreteLaplace(scale=2, clip=(0, inf))
    """

    is_integer = True
    _sampler = staticmethod(distributions.sample_discrete_laplace)


class Tulap(_L1Additive):
    """`DiscreteLaplace` plus a uniform on (-1/2, 1/2), without truncation.

    Args:
        scale: One number; or one for each statistic, in order or by name. 0 adds no noise, not
            even the uniform.
        budget: `PureDP`, in place of `scale`.
        clip: `(low, high)`, applied to the noisy value.

    Examples:
        >>> noise.Tulap(budget=noise.PureDP(1))
        Tulap(budget=PureDP(epsilon=1))
    """

    _requires_integers = True
    _sampler = staticmethod(distributions.sample_tulap)


@dataclass(frozen=True, repr=False)
class KNorm(Mechanism):
    """One noise vector for all statistics, with density proportional to `exp(-|x / scale|)`.

    Args:
        scale: One number; or one for each statistic, in order or by name. A statistic with scale
            0 is not part of the vector.
        budget: `PureDP`, in place of `scale`.
        clip: `(low, high)`, applied to the noisy value.
        norm: `inf` or 2. For the L1 norm, use `Laplace`.

    Examples:
        >>> noise.KNorm((0.03, 0.09), norm=2)
        KNorm(scale=(0.03, 0.09), norm=2)
    """

    norm: float = field(default=math.inf, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.norm not in (2, math.inf):
            raise ValueError(f"norm must be 2 or inf (for 1, use Laplace), got {self.norm!r}.")
        if self.norm == math.inf and self.budget is not None and self.budget.weights:
            raise ValueError("With norm=inf every statistic has the whole budget: drop weights.")

    def sample_noise(self, key: Array, scale: Array) -> Array:
        return self._get_sampler()(key, scale)

    def _calibrate(self, spec: StatisticSpec, share: float) -> float:
        return spec.compute_sensitivity(self.norm) / self._get_epsilon(share ** (1 / self.norm))

    def _describe_calibration(self) -> str:
        return "scale = sensitivity / epsilon, in the mechanism's norm"

    def _get_sampler(self) -> NoiseSampler:
        return distributions.sample_l2_norm if self.norm == 2 else distributions.sample_max_norm
