"""Chooses the model of a plan, or refuses a plan whose joint law is not that of one sample."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jaxrepro.noise import RandomizedResponse

from .._bounded import Bounded
from .._categorical import Bernoulli, Categorical, FinitePopulation
from .._counts import Count, Histogram, SampleSize
from .._model import Model
from .._population import Population
from .._quantiles import Quantile
from .._statistic import Statistic
from .models import Layout, OpenDPCount, OpenDPRelease
from .plan import Aggregate, Plan, Variable, build_refusal


def build_model(
    plan: Plan,
    population: Population | None,
    n: int | None,
    max_n: int | None,
    groups: Sequence[Hashable],
) -> Model:
    """The model of `plan`, for an input of `n` rows if that is public."""
    grouping, aggregates = plan.grouping, plan.aggregates
    if grouping and grouping.min_count is not None and n is not None:
        if plan.n is None:
            raise ValueError(f"n={n} cannot be used with a threshold on groups: leave it out.")
        n = None
    # With a public n, a noisy count of all rows carries no information.
    public_sizes = [
        item
        for item in aggregates
        if n is not None and grouping is None and item.variable is None and not item.filters
    ]
    aggregates = tuple(item for item in aggregates if item not in public_sizes)
    if not aggregates:
        raise ValueError(f"The measurement only counts all rows, whose number is public: {n}.")
    names = [str(item.name) for item in aggregates] if plan.is_frame else None
    layout = Layout(plan, aggregates, public_sizes, n, groups, names)
    if any(item.variable for item in aggregates):
        return _build_variable_model(layout, population, max_n)
    if grouping and population is not None and len(aggregates) == 1:
        return _build_joint_model(layout, population, max_n)
    return _build_count_model(layout, population, max_n)


def _build_release(
    layout: Layout,
    population: Population,
    statistics: Sequence[Statistic],
    n: int | None,
    max_n: int | None,
) -> Model:
    noise = [item.mechanism for item in layout.aggregates]
    max_n = None if n else max_n or layout.public_n
    return OpenDPRelease(layout, population, statistics, n, noise, max_n=max_n)


def _build_count_model(layout: Layout, population: Any, max_n: int | None) -> Model:
    """One number of rows; or a proportion, out of a public n or of a count of more rows."""
    aggregates, n = layout.aggregates, layout.public_n
    widest = min(aggregates, key=lambda item: len(item.filters))
    if any(item.sample_size for item in aggregates):
        raise build_refusal("make_count after make_resize", "that count is a constant")
    if len(aggregates) == 1 and n is None and population is None:
        return OpenDPCount(layout, max_n=max_n)
    if not isinstance(population or Bernoulli(), Bernoulli):
        raise ValueError(f"A count of rows takes no population but Bernoulli(), got {population}.")
    if len(aggregates) == 1 and n is not None:
        return _build_release(layout, Bernoulli(), [Count()], n, None)
    if len(aggregates) != 2 or not any(widest.filters < item.filters for item in aggregates):
        raise build_refusal(
            f"the counts {[item.name for item in aggregates]} as a proportion",
            "that takes n= and one count, or two counts of which one has more filters",
        )
    statistics = [SampleSize() if item is widest else Count() for item in aggregates]
    return _build_release(layout, Bernoulli(), statistics, None, max_n)


def _build_joint_model(layout: Layout, population: Population, max_n: int | None) -> Model:
    """The counts of all groups as one histogram."""
    grouping, (item,) = layout.plan.grouping, layout.aggregates
    assert grouping is not None
    if grouping.min_count is not None:
        raise build_refusal("suppressed groups as one histogram", "leave out population=")
    histogram: Statistic = Histogram()
    if not isinstance(population, FinitePopulation):
        if grouping.bins is None:
            raise build_refusal(
                f"counts by {grouping.keys} under {population!r}",
                "a numeric population needs one key, made by cut without labels",
            )
        variable, histogram = grouping.bins
        _check_population(population, variable, has_ties=True)
    layout = layout._replace(release_names=None, is_joint=True)
    n = None if item.filters else layout.public_n
    return _build_release(layout, population, [histogram], n, max_n)


def _build_variable_model(layout: Layout, population: Any, max_n: int | None) -> Model:
    """Statistics of one variable, and perhaps the number of its rows."""
    aggregates, n = layout.aggregates, _find_sample_size(layout)
    first = next(item for item in aggregates if item.variable)
    assert first.variable is not None
    for item in aggregates:
        if item.filters != first.filters or (
            item.variable and item.variable.identity != first.variable.identity
        ):
            raise build_refusal(
                f"the outputs {first.name!r} and {item.name!r} together",
                "they describe different variables or rows. Select one variable's with outputs=",
            )
    if isinstance(first.mechanism, RandomizedResponse):
        return _build_response_model(layout, population)
    has_size = any(isinstance(item.statistic, SampleSize | Histogram) for item in aggregates)
    if n is None and not has_size and max_n is None:
        raise ValueError(
            f"The law of the output {first.name!r} depends on the number of rows, which is not "
            "released with it. Add a count of the same rows, such as dp.len(), or pass n= if the "
            "number is public and no step filters or groups the rows."
        )
    max_rows = min(item.max_rows for item in aggregates)
    if (size := n or (0 if has_size else max_n or 0)) > max_rows:
        raise build_refusal(
            f"a sum of {size} rows", f"beyond {max_rows:.0f} OpenDP samples them or overflows"
        )

    histograms = [item for item in aggregates if item.categories]
    if population is None and histograms:
        return _build_category_model(layout, histograms[0], n, max_n)
    if population is None and any(isinstance(item.statistic, Quantile) for item in aggregates):
        raise ValueError(
            "A quantile's law depends on the population's shape: pass population=, such as "
            "models.LogNormal(), or leave the quantile out with outputs=."
        )
    population = population or Bounded()
    for item in aggregates:
        if item.variable and not isinstance(population, Bounded | FinitePopulation):
            has_ties = isinstance(item.statistic, Quantile | Histogram)
            _check_population(population, item.variable, has_ties=has_ties)
    statistics = [_build_bins(x, population) if x.categories else x.statistic for x in aggregates]
    return _build_release(layout, population, statistics, n, max_n)


def _find_sample_size(layout: Layout) -> int | None:
    """The number of rows that the statistics read, if it is public."""
    aggregates, n = layout.aggregates, layout.public_n
    for item in aggregates:
        if item.sample_size in (None, n):
            continue
        step = f"make_resize to {item.sample_size} rows"
        if n is None or n < item.sample_size:
            raise build_refusal(
                step,
                "it pads a shorter input with a constant. If the data are known to have at least "
                "that many rows, pass their number as n=",
            )
        if len(aggregates) > 1:
            raise build_refusal(f"{step} for several outputs", "each may sample other rows")
        return item.sample_size
    is_subset = layout.plan.grouping is not None or any(item.filters for item in aggregates)
    return None if is_subset else n


def _build_response_model(layout: Layout, population: Any) -> Model:
    (item,), n = layout.aggregates, layout.public_n
    if n is None or n <= max(len(item.categories), 2) or population is not None:
        raise ValueError(
            "Randomized response takes no population, and needs n=: the number of responses, "
            f"which must exceed the number of categories. Got n={n}."
        )
    if not item.categories:
        return _build_release(layout, Bernoulli(), [Count()], n, None)
    return _build_release(layout, Categorical(item.categories), [Histogram()], n, None)


def _build_category_model(
    layout: Layout, item: Aggregate, n: int | None, max_n: int | None
) -> Model:
    """Counts by category, with a probability for each."""
    others = [x for x in layout.aggregates if x is not item]
    if any(x.variable or not item.has_other for x in others):
        raise build_refusal(
            f"the counts by category with the output {others[0].name!r}",
            "pass a numeric population=, or select the counts with outputs=",
        )
    names, histogram = [*map(str, item.categories)], Histogram()
    other = "other" + "_" * max((len(x) - 4 for x in names if x.rstrip("_") == "other"), default=0)
    if n is not None and not item.has_other:
        histogram = Histogram([index - 0.5 for index in range(len(names) + 1)])
        layout = layout._replace(release_names=names)
    population = Categorical([*names, other] if item.has_other or n is not None else names)
    statistics = [histogram if x is item else x.statistic for x in layout.aggregates]
    return _build_release(layout, population, statistics, n, max_n)


def _build_bins(item: Aggregate, population: Population) -> Histogram:
    """Counts of consecutive integers, or of consecutive bins of `find_bin`, as a histogram."""
    values: Any = item.categories
    is_consecutive = type(values[0]) is int and np.array_equal(
        np.diff(values), [1] * len(values[1:])
    )
    bin_count = math.inf if item.edges is None else len(item.edges) + 1
    if isinstance(population, Bounded | FinitePopulation) or not (
        is_consecutive and values[-1] < bin_count
    ):
        raise build_refusal(
            f"the categories {list(values)} under {population!r}",
            "population= must be numeric and parametric, and the categories consecutive integers "
            "or bins. Without population=, each category has its own probability",
        )
    edges = [*values, values[-1] + 1]
    if item.edges is not None:
        edges = [-math.inf, *item.edges, math.inf][values[0] : values[-1] + 2]
    # OpenDP's last bin is open on the right, and Histogram's is closed.
    edges[-1] = population._get_cut(edges[-1], inclusive=False)
    return Histogram(edges, other=item.has_other)


def _check_population(population: Population, variable: Variable, *, has_ties: bool) -> None:
    if variable.altered_by is not None:
        raise build_refusal(
            f"{variable.altered_by} under {population!r}",
            "that step changes the variable's law. Apply it to the data before OpenDP if the "
            "population describes its result",
        )
    if has_ties and variable.is_integer and not population.is_integer:
        raise build_refusal(
            f"the integers of {variable.description} under {population!r}",
            "integers tie with candidates and edges. Use an integer population such as Poisson()",
        )
