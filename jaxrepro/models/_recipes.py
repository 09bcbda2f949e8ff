"""Named models that are `Release` with its parts filled in."""

from collections.abc import Hashable, Mapping, Sequence

from jaxrepro._core.validation import validate_number
from jaxrepro.noise._calibration import NoiseLike
from jaxrepro.noise._settings import Range, validate_vector

from ._bounded import Bounded
from ._categorical import Bernoulli, Categorical, Table
from ._continuous import Exponential, Normal
from ._counts import Count, Histogram
from ._groups import TwoGroups
from ._moments import Mean, Variance
from ._poisson import Poisson
from ._population import Population
from ._release import GroupSizes, Release


class _ClampedMoments(Release):
    _population_type: type[Population]
    _statistic_types: tuple[type[Mean | Variance], ...] = (Mean,)

    def __init__(self, n: int, clamp: Range, noise: NoiseLike) -> None:
        self.clamp = Mean(clamp).clamp
        statistics = [statistic_type(self.clamp) for statistic_type in self._statistic_types]
        super().__init__(self._population_type(), statistics, n, noise)


class BoundedMean(_ClampedMoments):
    """The noisy mean of clamped records from any population.

    The target is `mean`, that of the clamped variable; `shape` is a nuisance. The interval allows
    for the largest variance that the clamp permits.

    Args:
        n: The number of records.
        clamp: The `(low, high)` to which each record is clipped.
        noise: A mechanism or a budget.

    Examples:
        >>> models.BoundedMean(1000, (0, 20), noise.PureDP(1)).parameters
        {'mean': (0.0, 20.0), 'shape': (0.0, 1.0)}
    """

    _population_type = Bounded


class BoundedMeanVariance(_ClampedMoments):
    """The noisy mean and variance (ddof 1) of clamped records from any population.

    The targets are `mean` and `sd`, those of the clamped variable; `shape` is a nuisance.

    Args:
        n: The number of records.
        clamp: The `(low, high)` to which each record is clipped.
        noise: A mechanism or a budget, or one for each statistic.

    Examples:
        >>> models.BoundedMeanVariance(1000, (0, 20), noise.PureDP(1)).parameters
        {'mean': (0.0, 20.0), 'sd': (0.0, 10.0), 'shape': (0.0, 1.0)}
    """

    _population_type, _statistic_types = Bounded, (Mean, Variance)


class ClampedNormal(_ClampedMoments):
    """The noisy mean and variance (ddof 1) of clamped normal records.

    The parameters are `mu` and `sigma`.

    Args:
        n: The number of records.
        clamp: The `(low, high)` to which each record is clipped.
        noise: A mechanism or a budget, or one for each statistic.

    Examples:
        >>> models.ClampedNormal(100, (0, 3), noise.GDP(1)).release_names
        ('mean', 'variance')
    """

    _population_type, _statistic_types = Normal, (Mean, Variance)


class ClampedExponential(_ClampedMoments):
    """The noisy mean of clamped exponential records. The parameter is `mean`.

    Args:
        n: The number of records.
        clamp: The `(low, high)` to which each record is clipped.
        noise: A mechanism or a budget.

    Examples:
        >>> models.ClampedExponential(100, (0, 20), noise.PureDP(1)).parameters
        {'mean': (0.0, inf)}
    """

    _population_type = Exponential


class ClampedPoisson(_ClampedMoments):
    """The noisy mean of clamped Poisson records. The parameter is `mean`.

    Args:
        n: The number of records.
        clamp: The `(low, high)` to which each record is clipped.
        noise: A mechanism or a budget.

    Examples:
        >>> models.ClampedPoisson(100, (0, 14), noise.GDP(1)).parameters
        {'mean': (0.0, inf)}
    """

    _population_type = Poisson


class Proportion(Release):
    """The noisy count of successes in `n` trials. The parameter is `p`.

    Args:
        n: The number of trials. With None, successes and failures are both released, and `n` is
            a parameter too.
        noise: A mechanism or a budget.

    Examples:
        >>> models.Proportion(None, noise.DiscreteLaplace(2)).release_names
        ('successes', 'failures')
    """

    def __init__(self, n: int | None, noise: NoiseLike) -> None:
        super().__init__(Bernoulli(), Histogram() if n is None else Count(), n, noise)


class TwoProportions(Release):
    """Noisy counts of successes in two groups.

    The parameters are `difference`, which is `p_2 - p_1`, and `p_1`.

    Args:
        n: The groups' sizes, in order or labelled `n_1` and `n_2`; or None, as in `Proportion`.
        noise: A mechanism or a budget, or one for each group.

    Examples:
        >>> models.TwoProportions((200, 300), noise.PureDP(1)).release_names
        ('count_1', 'count_2')
    """

    def __init__(self, n: GroupSizes | None, noise: NoiseLike) -> None:
        super().__init__(TwoGroups(Bernoulli()), Histogram() if n is None else Count(), n, noise)


class GoodnessOfFit(Release):
    """A noisy count for each category. The parameters are `Categorical`'s.

    Args:
        n: The number of records, or None if it is private.
        probabilities: Each category's probability under `null`, in order or by label.
        noise: A mechanism or a budget.

    Attributes:
        null: The hypothesis that the categories have these probabilities.

    Examples:
        >>> models.GoodnessOfFit(500, {"a": 0.5, "b": 0.25, "c": 0.25}, noise.GDP(1)).null
        {'p_a': 0.5, 'p_b': 0.25}
    """

    def __init__(
        self,
        n: int | None,
        probabilities: Sequence[float] | Mapping[Hashable, float],
        noise: NoiseLike,
    ) -> None:
        vector = validate_vector("probabilities", probabilities, validate_number)
        by_label = vector if isinstance(vector, Mapping) else dict(enumerate(vector))
        population = Categorical([*map(str, by_label)])
        self.probabilities = values = tuple(by_label.values())
        if min(values) < 0 or abs(sum(values) - 1) > 1e-9:
            raise ValueError(f"probabilities must be non-negative and sum to 1, got {values}.")
        normalised = (value / sum(values) for value in values[:-1])
        self.null = dict(zip(population.parameters, normalised, strict=True))
        super().__init__(population, Histogram(), n, noise)


class Independence(Release):
    """A noisy contingency table. The parameters are `Table`'s.

    The release is a matrix, a labelled crosstab, or a vector that lists the cells row by row.

    Args:
        n: The number of records, or None if it is private.
        rows: Their number, or their labels.
        columns: Their number, or their labels.
        noise: A mechanism or a budget.

    Attributes:
        null: The hypothesis that rows and columns are independent.

    Examples:
        >>> models.Independence(1000, ["f", "m"], ["yes", "no"], noise.GDP(1)).null
        {'log_odds_ratio_f_yes': 0.0}
    """

    def __init__(
        self,
        n: int | None,
        rows: int | Sequence[Hashable],
        columns: int | Sequence[Hashable],
        noise: NoiseLike,
    ) -> None:
        table = Table(rows, columns)
        self.rows, self.columns = table._axes
        self.null = dict.fromkeys(table._association_names, 0.0)
        super().__init__(table, Histogram(), n, noise)
