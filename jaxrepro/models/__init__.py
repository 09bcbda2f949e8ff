"""Ready-made models, and the parts from which `Release` assembles others."""

from ._bounded import Bounded
from ._categorical import Bernoulli, Categorical, Table
from ._continuous import Beta, Exponential, LogNormal, Normal
from ._counts import Count, Histogram, SampleSize
from ._groups import Groups, TwoGroups
from ._linear import LinearRegression
from ._logistic import LogisticRegression
from ._mann_whitney import MannWhitney
from ._moments import Mean, Sum, Variance
from ._opendp.adapter import from_opendp
from ._poisson import Poisson
from ._population import Population
from ._quantiles import Quantile
from ._recipes import (
    BoundedMean,
    BoundedMeanVariance,
    ClampedExponential,
    ClampedNormal,
    ClampedPoisson,
    GoodnessOfFit,
    Independence,
    Proportion,
    TwoProportions,
)
from ._regression import MultipleRegression
from ._release import Release
from ._statistic import Statistic

__all__ = [
    "Bernoulli",
    "Beta",
    "Bounded",
    "BoundedMean",
    "BoundedMeanVariance",
    "Categorical",
    "ClampedExponential",
    "ClampedNormal",
    "ClampedPoisson",
    "Count",
    "Exponential",
    "GoodnessOfFit",
    "Groups",
    "Histogram",
    "Independence",
    "LinearRegression",
    "LogNormal",
    "LogisticRegression",
    "MannWhitney",
    "Mean",
    "MultipleRegression",
    "Normal",
    "Poisson",
    "Population",
    "Proportion",
    "Quantile",
    "Release",
    "SampleSize",
    "Statistic",
    "Sum",
    "Table",
    "TwoGroups",
    "TwoProportions",
    "Variance",
    "from_opendp",
]
