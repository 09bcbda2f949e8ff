"""Statistics that count records. One person changes a count by at most 1."""

import itertools
import math
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.labels import count_matches, match_labels
from jaxrepro._core.space import validate_range
from jaxrepro.noise._mechanism import Mechanism, StatisticSpec
from jaxrepro.noise._settings import Range

from ._categorical import MAX_CELLS, Bernoulli, FinitePopulation
from ._population import Population
from ._samplers import Sample, Sampler
from ._statistic import Evaluator, SampleLayout, Statistic, validate_increasing

_NUMBER = r"\s*([-+]?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?))\s*"
_INTERVAL_LABEL = re.compile(rf"([\[(]){_NUMBER},{_NUMBER}([\])])")


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _CountEvaluator(Evaluator):
    """Counts the records between pairs of cuts and, if `has_other`, all the remaining ones."""

    starts: tuple[int, ...] = field(metadata={"static": True})
    stops: tuple[int, ...] = field(metadata={"static": True})
    has_other: bool = field(metadata={"static": True})

    def _count_bins(self, below: Array) -> Array:
        counts = below[np.array(self.stops)] - below[np.array(self.starts)]
        return jnp.append(counts, below[-1] - jnp.sum(counts)) if self.has_other else counts

    def evaluate(self, sample: Sample, seed: Any) -> Array:
        return self._count_bins(sample.below)

    def compute_jacobian(self, sampler: Sampler, theta: Array, n: Array) -> tuple[Array, Array]:
        cell_count = len(sampler.cuts) + 1
        # A matrix, not differences of cumulative sums, so that rare cells keep their precision.
        membership = jax.vmap(self._count_bins, 1, 1)(jnp.tri(cell_count + 1, cell_count, -1))
        jacobian = membership @ jax.jacfwd(sampler.compute_probabilities)(theta)
        is_total = jnp.all(membership == 1, axis=1, keepdims=True)
        probabilities = membership @ sampler.compute_probabilities(theta)
        return n * jnp.where(is_total, 0.0, jacobian), probabilities


class _CountStatistic(Statistic):
    def _get_bins(self, population: Population) -> list[Range]:
        """The cuts on either side of each coordinate's records."""
        raise NotImplementedError

    def _get_cuts(self, population: Population) -> list[float]:
        return [cut for pair in self._get_bins(population) for cut in pair]

    def _get_max_value(self) -> float:
        return 0.0

    def _reads_records(self) -> bool:
        return False

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        count = len(population._get_categories()) if isinstance(population, FinitePopulation) else 0
        return StatisticSpec("count", 1.0, (0, max_n), denominator=1, category_count=count)

    def _build_evaluator(self, layout: SampleLayout, mechanism: Mechanism) -> Evaluator:
        starts, stops = layout.find_cuts(self._get_bins(layout.population)).T.tolist()
        return _CountEvaluator(tuple(starts), tuple(stops), getattr(self, "other", False))


@dataclass(frozen=True, repr=False)
class Count(_CountStatistic):
    """The number of records in a range.

    Args:
        within: `(low, high)`, with both ends included. Without it, the ones of a Bernoulli
            population are counted.

    Examples:
        >>> models.Count(within=(65, np.inf))
        Count(within=(65, inf))
    """

    within: Range | None = None

    def __post_init__(self) -> None:
        if self.within is not None:
            self._set_field("within", validate_range("within", self.within))

    def _get_bins(self, population: Population) -> list[Range]:
        if self.within is None and not isinstance(population, Bernoulli):
            raise ValueError(
                f"Count needs within=(low, high) for {population!r}. The number of all records "
                "is SampleSize()."
            )
        low, high = self.within or (1, 1)
        get_cut = population._get_cut
        return [(get_cut(low, inclusive=False), get_cut(high, inclusive=True))]


class SampleSize(_CountStatistic):
    """The number of records, when it is private (`n=None`).

    Examples:
        >>> statistics = [models.Count(), models.SampleSize()]
        >>> models.Release(models.Bernoulli(), statistics, None, noise.PureDP(1)).release_names
        ('count', 'size')
    """

    def _get_bins(self, population: Population) -> list[Range]:
        return [(-math.inf, math.inf)]

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        if n is not None:
            raise ValueError("SampleSize is for a private n: pass n=None, or leave it out.")
        return StatisticSpec("size", 1.0, (0, max_n), denominator=1)


@dataclass(frozen=True, repr=False)
class Histogram(_CountStatistic):
    """A count for each category, or for each bin between `edges`.

    Args:
        edges: Increasing numbers, of which the first and last may be infinite. Leave it out for
            a Bernoulli, Categorical or Table population.
        closed: "left" for NumPy's bins `[a, b)`, of which the last includes its right edge too.
            "right" for bins `(a, b]`, as `cut` makes in pandas and Polars.
        other: Whether a final bin counts the records outside the edges. By default they are
            dropped.

    Examples:
        >>> histogram = models.Histogram([-np.inf, 4, np.inf], closed="right")
        >>> model = models.Release(models.Poisson(), histogram, 1000, noise.DiscreteLaplace(2))
        >>> "bin_0 (-inf, 4], bin_1 (4, inf]" in repr(model)
        True
    """

    edges: Sequence[float] | None = None
    closed: Literal["left", "right"] = field(default="left", kw_only=True)
    other: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.closed not in ("left", "right"):
            raise ValueError(f'closed must be "left" or "right", got {self.closed!r}.')
        if self.edges is not None:
            self._set_field("edges", validate_increasing("edges", self.edges, MAX_CELLS + 1))

    def _get_bins(self, population: Population) -> list[Range]:
        if self.edges is not None:
            is_right = self.closed == "right"
            cuts = [population._get_cut(edge, inclusive=is_right) for edge in self.edges[:-1]]
            cuts.append(population._get_cut(self.edges[-1], inclusive=True))
            return list(itertools.pairwise(cuts))
        if not isinstance(population, FinitePopulation):
            raise ValueError(f"Histogram needs edges for {population!r}.")
        return [(value - 0.5, value + 0.5) for value in population._get_categories().values()]

    def _build_spec(self, population: Population, n: int | None, max_n: float) -> StatisticSpec:
        bins = self._get_bins(population)
        names = [f"bin_{index}" for index in range(len(bins))]
        low, high = _get_cut_range(population)
        if self.edges is None and isinstance(population, FinitePopulation):
            names = list(population._get_categories())
        names += ["other"] * self.other
        is_exhaustive = self.other or (np.min(bins) <= low and np.max(bins) >= high)
        return (
            super()
            ._build_spec(population, n, max_n)
            ._replace(
                name="histogram",
                coordinate_names=tuple(names),
                changed_count=1 if n is None else min(len(names), 2),
                total_range=(n if n and is_exhaustive else 0, max_n),
            )
        )

    def _format_bins(self) -> list[str]:
        pairs = list(itertools.pairwise(self.edges or ()))
        left, right = "(]" if self.closed == "right" else "[)"
        return [
            f"{left}{low:.12g}, {high:.12g}{']' if index == len(pairs) else right}"
            for index, (low, high) in enumerate(pairs, 1)
        ]

    def _find_bin(self, population: Population, label: Hashable) -> int | None:
        """The index of the bin for an interval such as "(0, 4]", or for a Bernoulli 0 or 1."""
        if self.edges is None:
            is_value = isinstance(population, Bernoulli) and count_matches([label], (1, 0))
            return match_labels("", [label], (1, 0), partial=True)[0] if is_value else None
        if not (interval := _INTERVAL_LABEL.fullmatch(str(label))):
            return None
        left, low, high, right = interval.groups()
        closed = {"(]": "right", "[)": "left"}.get(left + right, self.closed)
        if closed != self.closed:
            raise ValueError(
                f"observed has the bin {label}, but the model's bins are closed on the "
                f'{self.closed}. Use Histogram(edges, closed="{closed}").'
            )
        cuts = (
            population._get_cut(float(low), inclusive=left == "("),
            population._get_cut(float(high), inclusive=right == "]"),
        )
        limits = _get_cut_range(population)
        bins = np.clip(self._get_bins(population), *limits)
        # pandas prints three decimals, and include_lowest subtracts 0.001 from the first edge.
        tolerance = 5e-4 * np.minimum(1, 10 * np.abs(bins))
        tolerance[0, 0] += 1e-3 * (cuts[0] < bins[0, 0] and not population._may_have_atoms)
        is_match = np.isclose(bins, np.clip(cuts, *limits), rtol=1e-12, atol=tolerance).all(axis=1)
        if is_match.sum() != 1:
            # Bins outside the population's range are all empty, so their text tells them apart.
            is_match = np.array(list(itertools.pairwise(self.edges))) == (float(low), float(high))
            is_match = is_match.all(axis=1) & (bins == np.clip(cuts, *limits)).all(axis=1)
        if is_match.sum() != 1:
            raise ValueError(
                f"observed has the bin {label}, which does not hold the same records as one of "
                f"the model's bins: {', '.join(self._format_bins())}."
            )
        return int(is_match.argmax())


def _get_cut_range(population: Population) -> Range:
    """The cuts below and above all possible records."""
    low, high = population._value_range
    if isinstance(population, FinitePopulation):
        low, high = 0, len(population._get_categories()) - 1
    return population._get_cut(low, inclusive=False), population._get_cut(high, inclusive=True)
