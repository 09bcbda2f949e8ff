"""The default depth beside the penalized Wald statistic's published figures."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro._experiments import linear, logistic
from jaxrepro._experiments.normal import TRUTH

from .accuracy import create_normal_model
from .measure import Row

# No constant of the depth was chosen on this key.
_OPTIONS = {"n_seeds": 200, "key": 2027, "progress": False}
_RIVAL = "penalized Wald"


def compare_with_rivals(quick: bool, *names: str) -> Iterator[Row]:
    parts = {
        "normal": _measure_normal,
        "linear": _measure_linear,
        "logistic": _measure_logistic,
        "bounded": _measure_bounded,
        "nuisances": _measure_nuisances,
    }
    for name in names or parts:
        yield from parts[name](quick)


def _measure_normal(quick: bool) -> Iterator[Row]:
    for parameter, rival in {"mu": 0.504, "sigma": 0.614}.items():
        arguments = create_normal_model(), TRUTH, parameter
        study = repro.coverage_study(*arguments, replications=100 if quick else 2000, **_OPTIONS)
        yield Row(f"normal, {parameter}: coverage", study.coverage, "")
        yield Row(f"normal, {parameter}: mean width", study.mean_width, "", rival, _RIVAL)
        yield Row(f"normal, {parameter}: its standard error", study.mean_width_se, "")


def _measure_linear(quick: bool) -> Iterator[Row]:
    for n, slope, rival in (200, 0.2, 0.439), (100, 0.6, 0.731), (200, 0.0, None):
        arguments = linear.create_model(n), {"slope": slope, **linear.NUISANCE}, {"slope": 0}
        study = repro.power_study(*arguments, replications=32 if quick else 600, **_OPTIONS)
        name = f"linear, n = {n}, slope {slope}: rejection rate"
        yield Row(name, study.rejection_rate, "", rival, _RIVAL)


def _measure_logistic(quick: bool) -> Iterator[Row]:
    arguments = models.LogisticRegression(500, 1), logistic.TRUTH, "slope"
    study = repro.coverage_study(*arguments, replications=4 if quick else 32, **_OPTIONS)
    yield Row("logistic: coverage", study.coverage, "")
    yield Row("logistic: median width", study.median_width, "")


def _measure_bounded(quick: bool) -> Iterator[Row]:
    """Wald's interval adds the variance of the mean's Laplace noise, of scale `2 / n`."""
    n, sd = 1000, 0.2
    arguments = models.BoundedMeanVariance(n, (0, 1), noise.PureDP(1)), [0.3, sd, 0.5], "mean"
    study = repro.coverage_study(*arguments, replications=16 if quick else 100, **_OPTIONS)
    wald_width = 2 * 1.96 * np.sqrt(sd**2 / n + 2 * (2 / n) ** 2)
    yield Row("bounded: coverage", study.coverage, "")
    yield Row("bounded: mean width over Wald's", study.mean_width / wald_width, "")


def _measure_nuisances(quick: bool) -> Iterator[Row]:
    """The normal design, beside independent unit normals whose means are further parameters."""
    normal, widths = create_normal_model(), []
    for count in (0, 20):

        def draw(key: Array, count: int = count) -> tuple[object, Array]:
            first, second = jax.random.split(key)
            return normal.draw(first), jax.random.normal(second, (count,))

        model = repro.Model(
            lambda theta, u: jnp.append(normal.generate(theta[:2], u[0]), theta[2:] + u[1]),
            draw,
            {**normal.parameters, **{f"x{index}": (-np.inf, np.inf) for index in range(count)}},
            mean_jacobian=lambda x: jnp.eye(len(x)).at[:2, :2].set(normal.mean_jacobian(x[:2])),
        )
        truth, options = np.append([1, 1], np.zeros(count)), _OPTIONS | {"n_seeds": 999}
        study = repro.coverage_study(model, truth, "mu", replications=4 if quick else 12, **options)
        widths.append(study.mean_width)
    yield Row("width with 20 irrelevant nuisances, over that with none", widths[1] / widths[0], "")
