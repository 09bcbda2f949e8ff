"""`Release`: a model assembled from a population, statistics and noise."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxrepro._core import labels
from jaxrepro._core.space import Floats
from jaxrepro._core.validation import validate_integer
from jaxrepro._engine.simulator import Simulator
from jaxrepro.noise._calibration import NoiseLike, calibrate, freeze_noise
from jaxrepro.noise._mechanism import StatisticSpec
from jaxrepro.noise._settings import format_setting, is_user_defined

from ._bounded import Bounded, build_bounded_parameters, check_attainable_sd, drop_unproven_lattices
from ._built_in import BuiltInModel
from ._categorical import Bernoulli, Table
from ._counts import Histogram, SampleSize
from ._group import Group
from ._group_noise import calibrate_group
from ._groups import Grouping
from ._moments import Mean, Sum, Variance
from ._poisson import MAX_UNCLAMPED_MEAN, Poisson
from ._population import Population, check_consistency
from ._quantiles import Quantile
from ._statistic import Statistic

MAX_COUNT = 2**53  # float64 holds every integer up to here

type GroupSizes = Sequence[int] | Mapping[Any, int]


class Release(BuiltInModel):
    """Noisy statistics of `n` independent records.

    Args:
        population: The distribution of a record, such as `Bounded()`, or `Groups` of one.
        statistics: One statistic or a list, in the order of the release. They share one sample.
        n: The number of records; for groups one each, in order or by label.
            None if it is private, which makes it an integer parameter.
        noise: A mechanism for all the statistics, a budget (which means Laplace noise for
            `PureDP`, Gaussian noise otherwise, and the exponential mechanism for a quantile), or
            one of these for each statistic, in a list or by name. Groups are disjoint, so each
            gets the whole of it; to give them different noise, list every group's statistics.
        max_n: An upper bound on a private `n`. Sums and quantiles of a parametric population's
            numeric records need one.

    Attributes:
        null: For groups whose first parameter is the mean, the hypothesis that all are equal.

    Examples:
        >>> statistics = [models.Mean((0, 10)), models.Count((0, 1))]
        >>> model = models.Release(models.LogNormal(), statistics, 200, noise.PureDP(1))
        >>> list(model.parameters), model.release_names
        (['mu', 'sigma'], ('mean', 'count'))
    """

    def __init__(
        self,
        population: Population | Grouping,
        statistics: Statistic | Sequence[Statistic],
        n: int | GroupSizes | None,
        noise: NoiseLike,
        *,
        max_n: int | None = None,
    ) -> None:
        grouping = population if isinstance(population, Grouping) else None
        family = grouping.population if grouping else population
        if not isinstance(family, Population):
            raise TypeError(f"population must be one such as models.Bounded(), got {population!r}.")
        if is_user_defined(type(family)):
            check_consistency(family)
        self._family, self.population, self.noise = family, population, freeze_noise(noise)
        self.statistics = _validate_statistics(statistics)
        suffixes = [f"_{label}" for label in grouping._get_labels()] if grouping else [""]
        sizes: list[int | None] = [None] * len(suffixes)
        if n is not None:
            given = grouping._read_sizes(n) if grouping else [n]
            sizes = [validate_integer("n", size, maximum=MAX_COUNT) for size in given]
        self.n: Any = tuple(sizes) if grouping and n is not None else sizes[0]
        if max_n is not None and n is not None:
            raise ValueError("max_n bounds a private n: pass n=None with it, or leave it out.")
        self.max_n = None if max_n is None else validate_integer("max_n", max_n, maximum=MAX_COUNT)

        parameters, constraint = self._build_parameters()
        groups, calibrations = [], []
        for size, suffix in zip(sizes, suffixes, strict=True):
            specs = self._build_specs(size)
            calibration = (
                calibrate_group(self.noise, specs, suffix, suffixes)
                if grouping
                else calibrate(self.noise, specs)
            )
            if isinstance(family, Bounded):
                calibration = drop_unproven_lattices(calibration, self.statistics)
            calibrations.append(calibration)
            groups.append(Group.from_parts(family, self.statistics, calibration, size, self.max_n))

        self._generator: Any = groups[0]
        self._coordinate_names = [name for spec in specs for name in spec.release_names]
        if grouping:
            self._generator, parameters = grouping._combine(groups, parameters)
            self._quantities = grouping._build_differences()
            constraint = self._generator.get_constraint()
            if family._is_mean_first:
                self.null = dict.fromkeys(self._quantities or ["difference"], 0.0)
        self._assemble(
            self._generator,
            parameters,
            [name + suffix for suffix in suffixes for name in self._coordinate_names],
            work=sum(group.sampler.estimate_work() for group in groups),
            summary=self._describe_data(specs),
            assumption=family._describe_assumption(),
            calibrations=calibrations,
            integer=[f"n{suffix}" for suffix in suffixes if n is None],
            constraint=constraint,
            has_user_code=any(is_user_defined(type(part)) for part in [family, *self.statistics]),
        )

    def _build_specs(self, n: int | None) -> list[StatisticSpec]:
        """One group's statistics, with repeated names numbered."""
        max_n = n or self.max_n or math.inf
        specs = [statistic._build_spec(self._family, n, max_n) for statistic in self.statistics]
        names = _number_repeats([spec.name for spec in specs])
        coordinates = iter(_number_repeats([name for spec in specs for name in spec.release_names]))
        return [
            spec._replace(name=name, coordinate_names=(*itertools.islice(coordinates, spec.size),))
            for spec, name in zip(specs, names, strict=True)
        ]

    def _build_parameters(self) -> tuple[dict[str, tuple[float, float]], Any]:
        """One group's parameters and constraint."""
        family = self._family
        parameters = {name: (low, high) for name, (low, high) in family.parameters.items()}
        if isinstance(family, Bounded):
            parameters = build_bounded_parameters(self.statistics)
        if isinstance(family, Poisson) and any(is_user_defined(type(x)) for x in self.statistics):
            parameters["mean"] = 0, MAX_UNCLAMPED_MEAN
        constraint = (function := family._get_constraint()) and Partial(function)
        if self.n is not None:
            return parameters, constraint
        if "n" in parameters:
            raise ValueError(f"{family!r} has a parameter n, which is the name of a private size.")
        parameters["n"] = 0, self.max_n or math.inf
        return parameters, constraint and Partial(_apply_without_size, constraint)

    def _describe_data(self, specs: Sequence[StatisticSpec]) -> list[str]:
        lines = [
            f"{self.population!r}, n {'private' if self.n is None else f'= {self.n}'}",
            f"statistics: {', '.join(map(repr, self.statistics))}",
        ]
        for statistic, spec in zip(self.statistics, specs, strict=True):
            if isinstance(statistic, Histogram) and statistic.edges is not None:
                bins = zip(spec.release_names, statistic._format_bins(), strict=False)
                lines.append(f"bins: {', '.join(map(' '.join, bins))}")
        return lines

    def _align_release(self, observed: Any) -> Any:
        family, names = self._family, self.release_names
        if isinstance(self.population, Grouping):
            observed = self.population._flatten_release(observed, self._coordinate_names)
        if isinstance(family, Table) and names == tuple(family._get_categories()):
            observed = family._flatten_counts("observed", observed)
        histograms = [
            (statistic, spec)
            for statistic, spec in zip(self.statistics, self._calibrations[0].specs, strict=True)
            if isinstance(statistic, Histogram)
        ]
        if len(histograms) != 1 or len(self._calibrations) != 1:
            return super()._align_release(observed)
        ((histogram, spec),) = histograms
        given, values = labels.split_labels("observed", observed, names)
        if given is None:
            is_binary = isinstance(family, Bernoulli) and names == ("successes", "failures")
            if is_binary and labels.split_labels("observed", observed, (0, 1))[0]:
                raise ValueError(
                    "observed has pandas's default index 0, 1, which could be positions or record "
                    "values. Label it successes and failures, or pass a list in that order."
                )
            return values

        def rename_bin(label: Hashable) -> Hashable:
            index = histogram._find_bin(family, label)
            return label if index is None else spec.release_names[index]

        return super()._align_release(
            labels.build_dict("observed", [*map(rename_bin, given)], values)
        )

    def _read_feasible_point(self, simulator: Simulator, theta: Any, argument: str) -> Floats:
        point = super()._read_feasible_point(simulator, theta, argument)
        variances = [x for x in self.statistics if isinstance(x, Variance)]
        if isinstance(self._family, Bounded) and variances:
            is_grouped = isinstance(self.population, Grouping)
            rows = self._generator.split_theta(point) if is_grouped else [point]
            for mean, sd, _ in np.asarray(rows):
                check_attainable_sd(argument, mean, sd, variances[0].clamp)
        return point

    def _suggest_identification(self, parameter: str) -> str | None:
        statistics, names = self.statistics, list(self._family.parameters)
        compared = f"{names[0]}_1" if parameter == "difference" else None
        if self.n is None and not any(isinstance(x, SampleSize | Histogram) for x in statistics):
            return (
                "No statistic measures the private n: release SampleSize() too, or restrict n "
                "with bounds=."
            )
        if isinstance(self._family, Bounded):
            return None
        quantiles = [x for x in statistics if isinstance(x, Quantile)]
        others = [x for x in statistics if not isinstance(x, Quantile | SampleSize)]
        if quantiles and not others:
            return (
                "Records outside a quantile's range make all of its values equally likely, so "
                "quantiles alone exclude no distant population: pass bounds= that keep the "
                f"records within {format_setting(quantiles[0]._get_range())}."
            )
        # Each parameter needs one coordinate, and an exhaustive histogram's last count is implied.
        count = sum(spec.size - (spec.total_range[0] > 0) for spec in self._calibrations[0].specs)
        if count >= len(names) + (self.n is None):
            return None
        has_location = any(isinstance(x, Mean | Sum) for x in statistics)
        missing = "a Variance" if has_location else "a Mean"
        if self.n is None or (has_location and any(isinstance(x, Variance) for x in statistics)):
            missing = "a Histogram"
        nuisance = " and ".join(x for x in self.parameters if x not in (parameter, compared))
        return (
            f"{', '.join(self.release_names)} alone cannot identify {' and '.join(names)}: "
            f"release {missing} too, or restrict {nuisance} with bounds=."
        )


def _apply_without_size(constraint: Callable[[Array], Array], theta: Array) -> Array:
    return constraint(theta[:-1])


def _validate_statistics(statistics: Any) -> tuple[Statistic, ...]:
    items = tuple(statistics) if isinstance(statistics, list | tuple) else (statistics,)
    if not items or not all(isinstance(item, Statistic) for item in items):
        raise TypeError(
            f"statistics must be one or more such as models.Mean((0, 1)), got {statistics!r}."
        )
    return items


def _number_repeats(names: list[str]) -> list[str]:
    totals, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        numbered.append(f"{name}[{seen[name]}]" if totals[name] > 1 else name)
        seen[name] += 1
    return numbered
