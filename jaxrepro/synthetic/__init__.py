"""Exact, likelihood-based inference from synthetic copies of normal data.

The methods are those of Klein and Sinha (2015) and Klein, Moura and Sinha (2021).
"""

from ._full_regression import FullySyntheticRegressionFit
from ._multivariate import MeanRegion, MultivariateFit, fit_multivariate
from ._normal import MaximumLikelihood, NormalFit, fit_normal
from ._pivots import Distribution
from ._planning import Constants, Pivots, Precision, constants, pivots, precision
from ._regression import RegressionFit, fit_regression
from ._reiter import CombinedEstimate, reiter_interval
from ._results import HypothesisTest, Interval
from ._synthesis import synthesize, synthesize_response

__all__ = [
    "CombinedEstimate",
    "Constants",
    "Distribution",
    "FullySyntheticRegressionFit",
    "HypothesisTest",
    "Interval",
    "MaximumLikelihood",
    "MeanRegion",
    "MultivariateFit",
    "NormalFit",
    "Pivots",
    "Precision",
    "RegressionFit",
    "constants",
    "fit_multivariate",
    "fit_normal",
    "fit_regression",
    "pivots",
    "precision",
    "reiter_interval",
    "synthesize",
    "synthesize_response",
]
