"""Finite-sample inference from differentially private and synthetic data."""

from jaxrepro._core.errors import SearchError, SimulationError, StudyFolderError, WorkerError
from jaxrepro._core.versions import __version__ as __version__
from jaxrepro._engine.depth import Depth
from jaxrepro._inference.coefficients import CoefficientTable, coefficient_table
from jaxrepro._inference.confidence_set import ConfidenceSet, confidence_set
from jaxrepro._inference.functions import confidence_interval, estimate, hypothesis_test, pvalues
from jaxrepro._inference.results import ConfidenceInterval, Estimate, HypothesisTest
from jaxrepro._inference.surrogate import (
    continuous_objective,
    log_surrogate_pvalue,
    surrogate_pvalue,
)
from jaxrepro._inference.table_results import ConfidenceIntervals, HypothesisTests
from jaxrepro._inference.tables import confidence_intervals, hypothesis_tests
from jaxrepro._methods.repro import ReproMethod
from jaxrepro._planning.design import DesignPlan, plan_design
from jaxrepro._planning.size import SizePlan, plan_size
from jaxrepro._studies.api import coverage_study, coverage_sweep, power_study, power_sweep
from jaxrepro._studies.results import CoverageStudy, PowerStudy
from jaxrepro._studies.run import load_study
from jaxrepro._studies.table import Sweep
from jaxrepro.models._model import Model

from . import comparators, models, noise, plots, synthetic

__all__ = [
    "CoefficientTable",
    "ConfidenceInterval",
    "ConfidenceIntervals",
    "ConfidenceSet",
    "CoverageStudy",
    "Depth",
    "DesignPlan",
    "Estimate",
    "HypothesisTest",
    "HypothesisTests",
    "Model",
    "PowerStudy",
    "ReproMethod",
    "SearchError",
    "SimulationError",
    "SizePlan",
    "StudyFolderError",
    "Sweep",
    "WorkerError",
    "coefficient_table",
    "comparators",
    "confidence_interval",
    "confidence_intervals",
    "confidence_set",
    "continuous_objective",
    "coverage_study",
    "coverage_sweep",
    "estimate",
    "hypothesis_test",
    "hypothesis_tests",
    "load_study",
    "log_surrogate_pvalue",
    "models",
    "noise",
    "plan_design",
    "plan_size",
    "plots",
    "power_study",
    "power_sweep",
    "pvalues",
    "surrogate_pvalue",
    "synthetic",
]
