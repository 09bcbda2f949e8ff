"""A model's class and settings. Saved studies store these names, so each is a literal here."""

import dataclasses
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxrepro import models, noise

from ._built_in import BuiltInModel
from ._model import Model
from ._opendp.models import OpenDPAbsentGroup, OpenDPCount, OpenDPRelease

_RELEASE, _ADDITIVE = "population noise statistics n max_n", "budget scale clip"
# For each built-in model and part, its stored name and the attributes that are stored.
RECIPES: dict[type, tuple[str, str]] = {
    models.Release: ("Release", _RELEASE),
    models.BoundedMean: ("BoundedMean", f"clamp {_RELEASE}"),
    models.BoundedMeanVariance: ("BoundedMeanVariance", f"clamp {_RELEASE}"),
    models.ClampedNormal: ("ClampedNormal", f"clamp {_RELEASE}"),
    models.ClampedExponential: ("ClampedExponential", f"clamp {_RELEASE}"),
    models.ClampedPoisson: ("ClampedPoisson", f"clamp {_RELEASE}"),
    models.Proportion: ("Proportion", _RELEASE),
    models.TwoProportions: ("TwoProportions", _RELEASE),
    models.GoodnessOfFit: ("GoodnessOfFit", f"probabilities {_RELEASE}"),
    models.Independence: ("Independence", f"rows columns {_RELEASE}"),
    OpenDPRelease: ("OpenDPRelease", f"denominators min_count {_RELEASE}"),
    OpenDPCount: ("OpenDPCount", "noise max_n min_count"),
    OpenDPAbsentGroup: ("OpenDPAbsentGroup", "noise min_count"),
    models.MannWhitney: ("MannWhitney", "n noise"),
    models.LinearRegression: ("LinearRegression", "n clamp noise"),
    models.LogisticRegression: ("LogisticRegression", "n epsilon"),
    models.MultipleRegression: (
        "MultipleRegression",
        "n predictors response noise centered errors",
    ),
    models.Bounded: ("Bounded", ""),
    models.Normal: ("Normal", ""),
    models.LogNormal: ("LogNormal", ""),
    models.Exponential: ("Exponential", ""),
    models.Poisson: ("Poisson", ""),
    models.Beta: ("Beta", ""),
    models.Bernoulli: ("Bernoulli", ""),
    models.Categorical: ("Categorical", "categories"),
    models.Table: ("Table", "rows columns"),
    models.Groups: ("Groups", "population labels"),
    models.TwoGroups: ("TwoGroups", "population"),
    models.Count: ("Count", "within"),
    models.SampleSize: ("SampleSize", ""),
    models.Histogram: ("Histogram", "edges other closed"),
    models.Sum: ("Sum", "clamp"),
    models.Mean: ("Mean", "clamp"),
    models.Variance: ("Variance", "clamp ddof"),
    models.Quantile: ("Quantile", "q clamp candidates"),
    noise.Gaussian: ("Gaussian", _ADDITIVE),
    noise.DiscreteGaussian: ("DiscreteGaussian", _ADDITIVE),
    noise.Laplace: ("Laplace", f"{_ADDITIVE} within"),
    noise.DiscreteLaplace: ("DiscreteLaplace", _ADDITIVE),
    noise.Tulap: ("Tulap", _ADDITIVE),
    noise.KNorm: ("KNorm", f"{_ADDITIVE} norm"),
    noise.ExponentialMechanism: ("ExponentialMechanism", "budget scale"),
    noise.PermuteAndFlip: ("PermuteAndFlip", "budget scale"),
    noise.RandomizedResponse: ("RandomizedResponse", "budget keep"),
    noise.PureDP: ("PureDP", "weights epsilon"),
    noise.GDP: ("GDP", "weights mu"),
    noise.ZCDP: ("ZCDP", "weights rho"),
    noise.ApproxDP: ("ApproxDP", "weights epsilon delta"),
}


class Part(dict[str, Any]):
    """The name of a model or of one of its parts, under "class", and its settings."""


def describe_recipe(model: Model) -> Part:
    """The settings of a built-in model, as nested parts, dicts, lists, numbers and text."""
    if not isinstance(model, BuiltInModel):
        return Part({"class": "user-written"})
    return _describe_setting(model)


def _describe_setting(value: Any) -> Any:
    if value is None or isinstance(value, numbers.Real | str):
        return value
    if isinstance(value, tuple | list | np.ndarray):
        items = value.ravel().tolist() if isinstance(value, np.ndarray) else value
        return [_describe_setting(item) for item in items]
    if isinstance(value, Mapping):
        return {key: _describe_setting(item) for key, item in value.items()}
    if known := [RECIPES[base] for base in type(value).__mro__ if base in RECIPES]:
        name, attributes = known[0][0], known[0][1].split()
    else:  # a user's part, whose names are the user's
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        name, attributes = type(value).__name__, [field.name for field in fields]
    return Part({"class": name} | {x: _describe_setting(getattr(value, x)) for x in attributes})
