"""The search by gradients."""

import jax
import numpy as np
import optax
import pytest

import jaxrepro as repro
from jaxrepro import models, noise
from jaxrepro._inference.config import InferenceConfig
from tests.support.example_models import create_normal_model
from tests.support.search_suite.cases import create_network_case


@pytest.mark.optimised
@pytest.mark.slow
def test_thirty_one_nuisance_parameters_keep_the_size():
    case = create_network_case(32)
    model, truth, null = case.model, case.truth, {"w0": case.truth["w0"]}
    for key in range(6):
        observed, options = model.simulate(truth, key=key), {"n_seeds": 200, "key": key}
        test = repro.hypothesis_test(model, observed, null, **options)
        points = [list(truth.values()), list(test.theta.values())]
        at_truth, at_best = repro.pvalues(model, observed, points, parameter="w0", **options)
        # The p-value at the truth is uniform, so a p-value that is never below it is valid.
        assert at_truth <= test.pvalue == at_best
    assert repro.hypothesis_test(model, observed, {"w0": 3}, **options).pvalue == 1 / 201


@pytest.mark.slow
def test_a_line_search_optimizer_finds_what_a_grid_does():
    options = {"depth": "mahalanobis", "n_seeds": 59, "key": 0}
    grid = {"mu": np.linspace(0.3, 1.4, 221), "sigma": np.linspace(0.6, 1.9, 131)}
    projection = repro.confidence_set(create_normal_model(), [1, 0.75], grid, **options).project(
        "mu"
    )
    inside, options["optimizer"] = grid["mu"][projection.accepted], optax.lbfgs()
    interval = repro.confidence_interval(create_normal_model(), [1, 0.75], "mu", **options)
    assert 0 <= inside[0] - interval.low < 0.02 and 0 <= interval.high - inside[-1] < 0.02
    test = repro.hypothesis_test(
        create_normal_model(), [1, 0.75], {"mu": grid["mu"][70]}, **options
    )
    assert 0 <= test.pvalue - projection.pvalues[70] < 2 / 60


@pytest.mark.parametrize(
    ("create_model", "expected"),
    [
        (lambda: models.GoodnessOfFit(3000, [1 / 42] * 42, noise.GDP(1)), True),
        (lambda: models.GoodnessOfFit(3000, [1 / 4] * 4, noise.GDP(1)), False),
        (lambda: create_network_case(42).model, False),
    ],
    ids=["large and discrete", "small and discrete", "large and smooth"],
)
def test_only_a_large_discontinuous_model_uses_gradients_by_default(create_model, expected):
    with jax.enable_x64(True):
        assert (InferenceConfig.from_arguments(create_model()).optimizer is not None) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "adam"}, "such as optax.adam"),
        ({"optimizer": optax.sgd(0.1), "depth": "spatial"}, "needs the targeted or mahalanobis"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        repro.hypothesis_test(create_normal_model(), [1, 0.75], {"mu": 1}, **options)
