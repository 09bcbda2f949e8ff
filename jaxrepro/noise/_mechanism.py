"""The base class of mechanisms, and the description of a statistic that they receive."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jax import Array

from jaxrepro._core.labels import is_labelled, is_series
from jaxrepro._core.validation import is_traced, validate_number, validate_positive_setting

from ._budgets import Budget, PureDP
from ._settings import Range, Settings, validate_proper_range, validate_vector

type NoiseSampler = Callable[[Array, Array], Array]

UNBOUNDED = (-math.inf, math.inf)


class StatisticSpec(NamedTuple):
    """What calibration, and the check of an observed release, need to know about a statistic."""

    name: str
    sensitivity: float | None  # the most that one person changes any one coordinate
    value_range: Range = UNBOUNDED  # of each coordinate, before noise
    denominator: int = 0  # if nonzero, each coordinate is an integer divided by this
    coordinate_names: tuple[str, ...] = ()  # by default there is one coordinate, called `name`
    changed_count: int = 1  # how many coordinates one person can change
    total_range: Range = UNBOUNDED  # of the sum of a histogram's counts
    category_count: int = 0  # nonzero for counts of each record's own category
    is_quantile: bool = False
    candidates: Sequence[float] = ()

    @property
    def release_names(self) -> tuple[str, ...]:
        return self.coordinate_names or (self.name,)

    @property
    def size(self) -> int:
        return len(self.release_names)

    def compute_sensitivity(self, norm: float) -> float:
        """The sensitivity of the whole vector in the L-`norm`."""
        if self.sensitivity is None:
            raise ValueError(
                f"A budget cannot be calibrated to {self.name}, which is not a scalar statistic "
                "with compute_sensitivity. Give the mechanism a scale."
            )
        return self.sensitivity * self.changed_count ** (1 / norm)


@dataclass(frozen=True, repr=False)
class Mechanism(Settings, extensible=True):
    """The base class of mechanisms. Subclass it to add a kind of additive noise.

    A subclass implements `sample_noise`, and `compute_scale` if it accepts a `PureDP` budget.

    Args:
        scale: One number; or one for each statistic or coordinate, in order or by name. A scale
            of 0 adds no noise.
        budget: A privacy budget, in place of `scale`.
        clip: `(low, high)`, applied to the noisy value.

    Attributes:
        is_integer: Set it to true in a subclass whose noise takes integer values only.

    Examples:
        >>> class Logistic(noise.Mechanism):
        ...     def sample_noise(self, key, scale):
        ...         return scale * jax.random.logistic(key, scale.shape)
        >>> Logistic(2, clip=(0, 100))
        Logistic(scale=2, clip=(0, 100))
    """

    budget: Budget | None = field(default=None, kw_only=True)
    scale: float | Sequence[float] | Mapping[str, float] | None = None
    clip: Range | None = field(default=None, kw_only=True)

    is_integer: ClassVar[bool] = False
    _is_additive: ClassVar[bool] = True
    _requires_integers: ClassVar[bool] = False
    _calibrated_field: ClassVar[str] = "scale"
    _budget_types: ClassVar[tuple[type[Budget], ...]] = (PureDP,)
    _has_default_index: ClassVar[bool] = False  # true of an instance whose scale was such a Series

    def sample_noise(self, key: Array, scale: Array) -> Array:
        """Draw the noise, in `jax.numpy` and from `key` alone.

        Args:
            key: A JAX random key.
            scale: A vector with the positive scale of each coordinate.

        Returns:
            The noise to add to each coordinate, in the shape of `scale`.
        """
        raise NotImplementedError(f"{type(self).__name__} must implement sample_noise.")

    def compute_scale(self, sensitivity: float, epsilon: float) -> float:
        """Calibrate the noise to a `PureDP` budget.

        Args:
            sensitivity: The L1 sensitivity of one statistic.
            epsilon: That statistic's share of the budget.

        Returns:
            The scale of its noise.
        """
        raise NotImplementedError(f"Give {type(self).__name__} a scale, or a compute_scale method.")

    def __post_init__(self) -> None:
        name, setting = type(self).__name__, getattr(self, self._calibrated_field)
        if isinstance(setting, Budget):
            raise TypeError(f"Pass a budget by keyword: {name}(budget={setting!r}).")
        if (setting is None) == (self.budget is None):
            raise TypeError(f"{name} takes exactly one of {self._calibrated_field} and budget.")
        if self.budget is not None and not isinstance(self.budget, self._budget_types):
            expected = " or ".join(kind.__name__ for kind in self._budget_types)
            raise TypeError(f"The budget of {name} must be {expected}, got {self.budget!r}.")
        if self.clip is not None:
            self._set_field("clip", validate_proper_range("clip", self.clip, finite=False))
        if (scale := self.scale) is None:
            return
        if is_series(scale) and not is_labelled(scale) and hasattr(scale, "index"):
            self._set_field("_has_default_index", True)
        validate = _validate_scale if self._is_additive else validate_positive_setting
        if is_labelled(scale) or isinstance(scale, list | tuple) or np.ndim(setting):
            self._set_field("scale", validate_vector("scale", scale, validate))
        else:
            self._set_field("scale", validate("scale", scale))

    def _check_statistic(self, spec: StatisticSpec) -> None:
        """Refuse a statistic that this mechanism cannot release."""
        name = type(self).__name__
        if spec.is_quantile:
            raise ValueError(
                f"{name} cannot release {spec.name}: a quantile takes ExponentialMechanism or "
                "PermuteAndFlip. Pass a list with one mechanism for each statistic."
            )
        if (self.is_integer or self._requires_integers) and spec.denominator != 1:
            raise ValueError(
                f"{name} is for integer statistics, and {spec.name} is not one. Use Laplace or "
                "Gaussian for it."
            )

    def _calibrate(self, spec: StatisticSpec, share: float) -> float:
        """The value of `_calibrated_field` that spends `share` of the budget on the statistic."""
        return self.compute_scale(spec.compute_sensitivity(1), self._get_epsilon(share))

    def _describe_calibration(self) -> str:
        return f"scale = {type(self).__name__}.compute_scale(L1 sensitivity, epsilon)"

    def _get_epsilon(self, share: float) -> float:
        assert isinstance(self.budget, PureDP)
        return share * self.budget.epsilon

    def _get_sampler(self) -> NoiseSampler:
        """`sample_noise`. Built-in mechanisms return a plain function, and so share programs."""
        return self.sample_noise


def _validate_scale(name: str, value: Any) -> float:
    if is_traced(value):
        return validate_positive_setting(name, value)
    if not 0 <= (scale := validate_number(name, value)) < math.inf:
        raise ValueError(f"{name} must be positive and finite, or 0 for no noise; got {value!r}.")
    return scale
