"""Plans against designs whose best settings are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxrepro as repro
from jaxrepro import models, noise
from tests.support.containers import RANGES, VECTORS, change_labels
from tests.support.example_models import REAL

OPTIONS = {"n_seeds": 200, "key": 0}


def create_exponential_model(upper, epsilon=1.0):
    return models.ClampedExponential(100, (0, upper), noise.PureDP(epsilon))


@pytest.mark.slow
def test_the_exponential_clamp_matches_a_grid_of_exact_studies():
    options = OPTIONS | {"replications": 48}
    plan = repro.plan_design(
        create_exponential_model,
        {"mean": 10},
        "mean",
        start={"upper": 150},
        ranges={"upper": (2, 300)},
        **options,
    )
    uppers = [plan.settings["upper"], 15, 22, 30, 40, 55]
    grid = repro.coverage_sweep(
        create_exponential_model, {"mean": 10}, "mean", settings={"upper": uppers}, **options
    )
    chosen, *others = (study.mean_width for study in grid.studies)
    assert 20 < uppers[0] < 50 and chosen < 1.03 * min(others)
    assert plan.gain == pytest.approx(1 - plan.figure.value / plan.starting_figure.value)
    assert plan.figure.value == pytest.approx(plan.figure.study.studies[0].mean_width)
    assert plan.gain > 0.4 and "narrower" in str(plan)


def test_a_budget_is_split_for_power_as_theory_says():
    # The noise variances are 1 / share and 9 / (1 - share), and their sum is least at 1 / 4.
    def create_model(share):
        def generate(theta, u):
            return theta[0] + u[0] / jnp.sqrt(share) + 3 * u[1] / jnp.sqrt(1 - share)

        return repro.Model(generate, lambda key: jax.random.normal(key, (2,)), {"total": REAL})

    plan = repro.plan_design(
        create_model,
        [{"total": 10}, {"total": -10}],
        null={"total": 0},
        start={"share": 0.9},
        ranges={"share": (0, 0.99)},
        steps=80,
        **OPTIONS,
    )
    share = plan.settings["share"]
    assert 1 / share + 9 / (1 - share) < 16 * 1.03**2
    # A test on 200 seeds has about 0.01 less power than the z-test.
    assert plan.figure.value == pytest.approx(
        stats.norm.sf(1.96 - 2.5) - 0.01, abs=4 * plan.figure.se
    )


def create_proportion_model(n):
    return models.Proportion(n, noise.Gaussian(scale=3))


def test_the_smallest_n_for_a_power():
    plan = repro.plan_size(
        create_proportion_model,
        {"p": 0.55},
        null={"p": 0.5},
        within=(10, 10**6),
        power=0.8,
        **OPTIONS,
    )
    spread = np.sqrt(plan.value / 4 + 9)
    power = stats.norm.sf(1.96 - 0.05 * plan.value / spread)
    assert isinstance(plan.value, int) and len(plan.tried) <= 8
    assert power == pytest.approx(0.8, abs=4 * plan.figure.se)
    assert all(rate < 0.8 + plan.figure.se for n, rate in plan.tried.items() if n < plan.value)
    with pytest.raises(ValueError, match="Even 50 gives a power of"):
        repro.plan_size(
            create_proportion_model,
            {"p": 0.55},
            null={"p": 0.5},
            within=(10, 50),
            power=0.8,
            **OPTIONS,
        )


def test_the_smallest_budget_for_a_width():
    plan = repro.plan_size(
        lambda epsilon: create_exponential_model(20, epsilon),
        {"mean": 10},
        "mean",
        within=(0.05, 20.0),
        width=6,
        replications=48,
        **OPTIONS,
    )
    assert plan.tried[plan.value] <= 6
    assert plan.figure.value == pytest.approx(6, abs=4 * np.sqrt(2) * plan.figure.se)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": {"upper": 500}}, "outside its range"),
        ({"ranges": {"clamp": (1, 2)}}, "match no name.*'clamp'"),
        ({"start": {"upper": 20, "epsilon": 1}}, "same settings"),
        ({"ranges": {"upper": (1, np.inf)}}, "must be finite"),
        ({"null": {"mean": 1}}, "Give parameter"),
        ({"parameter": "mu"}, "parameters are mean"),
        ({"truth": {"mean": -1}}, "mean = -1"),
        ({"truth": {"mean": [1, 2]}}, "list of mappings"),
        ({"depth": "spatial"}, "targeted or mahalanobis"),
        ({"design": lambda upper: upper}, "must be a jaxrepro Model"),
        (
            {"design": lambda upper: create_exponential_model(20), "steps": 2},
            "does not respond to upper",
        ),
    ],
)
def test_invalid_arguments(change, message):
    arguments = {"design": create_exponential_model, "truth": {"mean": 10}, "parameter": "mean"}
    arguments |= {"start": {"upper": 20}, "ranges": {"upper": (2, 300)}} | OPTIONS
    with pytest.raises((TypeError, ValueError), match=message):
        repro.plan_design(**arguments | change)


@pytest.mark.parametrize(
    ("vector", "ranges"),
    [
        ("Series", "Series"),
        ("pandas frame", "pandas rows"),
        ("Polars frame", "Polars columns"),
    ],
)
def test_labelled_arguments_give_the_design_of_dicts(vector, ranges):
    def plan_design(truth, start, limits):
        options = OPTIONS | {"start": start, "ranges": limits, "steps": 2, "replications": 2}
        plan = repro.plan_design(create_exponential_model, truth, "mean", **options)
        return plan.settings, plan.start, plan.gain

    truth, start = {"mean": 10}, {"upper": 40, "epsilon": 1}
    limits, convert = {"upper": (2, 300), "epsilon": (0.5, 2.0)}, VECTORS[vector]
    actual = plan_design(
        convert(change_labels(truth)), convert(start), RANGES[ranges](change_labels(limits))
    )
    assert actual == plan_design(truth, start, limits) and actual[0] != start


@pytest.mark.parametrize("convert", VECTORS.values(), ids=VECTORS)
def test_labelled_arguments_give_the_size_of_dicts(convert):
    def plan_size(truth, null, within):
        options = OPTIONS | {"null": null, "within": within, "power": 0.8, "replications": 64}
        return repro.plan_size(create_proportion_model, truth, **options)

    arguments = {"p": 0.55}, {"p": 0.5}, {"low": 10, "high": 10**6}
    plan = plan_size(*(convert(change_labels(each)) for each in arguments))
    assert plan.tried == plan_size(*arguments[:2], (10, 10**6)).tried
    assert isinstance(plan.value, int)
