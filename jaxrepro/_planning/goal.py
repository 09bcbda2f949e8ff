"""The objective of a plan, and its measurement by an exact study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxrepro._core.keys import KeyLike
from jaxrepro._core.labels import to_dict
from jaxrepro._core.space import Names
from jaxrepro._inference.config import DepthLike, Null
from jaxrepro._studies.api import coverage_sweep, power_sweep
from jaxrepro._studies.grid import list_mappings
from jaxrepro._studies.table import Sweep
from jaxrepro.models._model import Model

Truths = Mapping[str, float] | Sequence[Mapping[str, float]]


class Metric(NamedTuple):
    """A design's mean width or power, with its standard error and the study that measured it."""

    value: float
    se: float
    study: Sweep

    def __str__(self) -> str:
        return f"{self.value:.4g} (se {self.se:.2g})"


@dataclass(frozen=True)
class Goal:
    """Narrow intervals for `parameters`, or else power against `null`, at each of `truths`."""

    truths: list[dict[str, float]]
    parameters: list[str]
    null: Null | None
    confidence_level: float
    alpha: float
    depth: DepthLike
    n_seeds: int | None

    @classmethod
    def from_arguments(
        cls, truth: Truths, parameter: Names | None, null: Null | None, *options: Any
    ) -> Goal:
        truths = list_mappings("truth", truth)
        null = None if null is None else to_dict("null", null)
        if any(np.ndim(value) for point in truths for value in point.values()):
            raise TypeError(f"For several truths, give a list of mappings; got {truth!r}.")
        names = (
            [parameter] if isinstance(parameter, str) else [] if parameter is None else [*parameter]
        )
        if bool(names) == bool(null):
            raise TypeError("Give parameter, to plan for width, or null, to plan for power.")
        return cls(truths, names, null or None, *options)

    @property
    def name(self) -> str:
        return "power" if self.null else f"mean width for {', '.join(self.parameters)}"

    def measure(
        self, model: Model, replications: int, key: KeyLike, progress: bool | None
    ) -> Metric:
        """The mean over truths; for several parameters, the geometric mean of their widths."""
        options: dict[str, Any] = {"depth": self.depth, "n_seeds": self.n_seeds, "key": key}
        options |= {"replications": replications, "progress": progress}
        if self.null:
            sweep = power_sweep(model, self.truths, self.null, alpha=self.alpha, **options)
            contributions = np.mean([study.rejected for study in sweep.studies], axis=0)
        else:
            options["confidence_level"] = self.confidence_level
            sweep = coverage_sweep(model, self.truths, self.parameters, **options)
            widths = np.array([study.widths for study in sweep.studies])
            # A failed replication has no width, and must not lower the mean.
            if not np.isfinite(widths).all():
                return Metric(np.inf, np.nan, sweep)
            widths = widths.reshape(len(self.truths), -1, replications).mean(axis=0)
            means = np.maximum(widths.mean(axis=1, keepdims=True), 1e-300)
            contributions = np.exp(np.log(means).mean()) * (widths / means).mean(axis=0)
        return Metric(
            float(contributions.mean()), float(contributions.std() / np.sqrt(replications)), sweep
        )
