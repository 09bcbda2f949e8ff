"""The population that assumes nothing but the clamp."""

import math
from collections.abc import Sequence

import jax.numpy as jnp
from jax import Array

from jaxrepro._core.validation import is_traced
from jaxrepro.noise._calibration import Calibration
from jaxrepro.noise._settings import Range, format_setting

from ._counts import SampleSize
from ._moments import Mean, Sum, Variance
from ._population import POSITIVE, REAL, UNIT, Population
from ._quantiles import Quantile
from ._statistic import Statistic, get_clamp_key


class Bounded(Population):
    """Independent records from any population. The parameters describe the clamped variable.

    They are `mean`, `sd` if a `Variance` is released, and the nuisance `shape`, from 0 to 1. The
    statistics are `Sum`, `Mean` and `Variance`, with one clamp, and `SampleSize`. Discrete noise
    on a sum implies whole-valued records. Coverage is proved for the two- and three-point
    populations that are simulated, and measured for others.

    Examples:
        >>> statistics = [models.Sum((0, 20)), models.SampleSize()]
        >>> model = models.Release(models.Bounded(), statistics, None, noise.DiscreteLaplace(40))
        >>> model.parameters
        {'mean': (0.0, 20.0), 'shape': (0.0, 1.0), 'n': (0.0, inf)}
    """

    parameters = frozendict(mean=REAL, sd=POSITIVE, shape=UNIT)
    _is_mean_first = _may_be_integer = True

    def _describe_assumption(self) -> str:
        return (
            "independent records from one population of any shape. The targets describe it after "
            "clamping, and shape is a nuisance"
        )

    def _compute_moment_jacobian(self, theta: Array, clamp: Array) -> tuple[Array, Array]:
        # The floor keeps the direction of sd defined at 0.
        slope = 2 * jnp.maximum(theta[1], 1e-9 * (clamp[1] - clamp[0])) if len(theta) == 3 else 0
        return theta[0], jnp.eye(2, len(theta)).at[1, 1].set(slope)


def build_bounded_parameters(statistics: Sequence[Statistic]) -> dict[str, Range]:
    """The parameters for these `statistics`, which must all be ones that `Bounded` supports."""
    for statistic in statistics:
        if not isinstance(statistic, Sum | Mean | Variance | SampleSize):
            advice = (
                "Use a parametric population such as LogNormal()"
                if isinstance(statistic, Quantile)
                else "For counts, use Bernoulli() or Categorical()"
            )
            raise ValueError(
                f"Bounded() cannot release {type(statistic).__name__}: its law depends on the "
                "population's whole shape, and Bounded() describes only its first moments. It "
                f"takes Sum, Mean, Variance and SampleSize. {advice}."
            )
    clamps = {get_clamp_key(clamp): clamp for item in statistics for clamp in item._get_clamps()}
    if len(clamps) != 1:
        raise ValueError(
            "Bounded() describes one clamped variable, so it needs a Sum, Mean or Variance, all "
            f"with the same clamp; got the clamps {format_setting(tuple(clamps.values()))}."
        )
    (clamp,), parameters = clamps.values(), dict(Bounded.parameters)
    if not is_traced(clamp):
        parameters |= {"mean": clamp, "sd": (0.0, (clamp[1] - clamp[0]) / 2)}
    if not any(isinstance(statistic, Variance) for statistic in statistics):
        del parameters["sd"]
    return parameters


def drop_unproven_lattices(
    calibration: Calibration, statistics: Sequence[Statistic]
) -> Calibration:
    """`calibration`, in which only a sum with discrete noise is known to be an integer."""
    triples = zip(calibration.specs, calibration.mechanisms, statistics, strict=True)
    specs = [
        spec
        if isinstance(statistic, SampleSize) or mechanism.is_integer or mechanism._requires_integers
        else spec._replace(denominator=0)
        for spec, mechanism, statistic in triples
    ]
    return calibration._replace(specs=specs)


def check_attainable_sd(argument: str, mean: float, sd: float, clamp: Range) -> None:
    """Refuse an `sd` that no population on `clamp` has with this `mean`."""
    max_sd = math.sqrt(max((mean - clamp[0]) * (clamp[1] - mean), 0.0))
    if sd > max_sd * (1 + 1e-9):
        raise ValueError(
            f"{argument} has sd = {sd:g}, but a variable on {format_setting(clamp)} with mean "
            f"{mean:g} has an sd of at most {max_sd:g}."
        )
