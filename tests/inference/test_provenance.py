"""A result can be repeated from its `to_dict()` alone."""

import inspect
import json
import pickle
import re
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro import models, noise


def save_and_load(result):
    def reject_constant(name):
        raise AssertionError(f"{name} is not JSON")

    return json.loads(json.dumps(result.to_dict()), parse_constant=reject_constant)


def decode(value):
    """Builds parts by their public constructors, and reads numbers that are not finite."""
    if isinstance(value, list):
        return [*map(decode, value)]
    if not isinstance(value, dict):
        return float(value) if value in ("Infinity", "-Infinity", "NaN") else value
    items = {name: decode(item) for name, item in value.items()}
    if "class" not in items:
        return items
    constructor = getattr(models, items["class"], None) or getattr(noise, items["class"])
    return constructor(**{name: items[name] for name in inspect.signature(constructor).parameters})


def repeat_call(record):
    model, observed, arguments = (decode(record[x]) for x in ("model", "observed", "arguments"))
    if isinstance(arguments["key"], list):
        arguments["key"] = jax.random.wrap_key_data(np.array(arguments["key"], np.uint32))
    return getattr(repro, record["function"])(model, observed, **arguments)


def test_an_unbounded_interval_with_a_fresh_key_is_repeated(clamped_normal):
    options = {"n_seeds": 200, "confidence_level": 0.9, "bounds": {"sigma": (0.5, np.inf)}}
    observed = {"Variance": 0.0, "mean": 3.0}
    record = save_and_load(repro.confidence_interval(clamped_normal, observed, "mu", **options))
    assert record["high"] == "Infinity" and record["versions"]["jaxrepro"] == repro.__version__
    assert record["arguments"]["bounds"] == {"sigma": [0.5, "Infinity"]}
    assert save_and_load(repeat_call(record)) == record


def test_a_set_with_a_jax_key_is_repeated_after_projection():
    mechanisms = {"mean": noise.Laplace(0.1, clip=(0, np.inf)), "count": noise.PureDP(0.5)}
    statistics = [models.Mean((0, 3)), models.Count((1, np.inf))]
    model = models.Release(models.Normal(), statistics, 50, mechanisms)
    grid = {"sigma": [0.8, 1.2], "mu": np.linspace(0.5, 1.5, 5)}
    options = {"parameter": "mu", "n_seeds": 99, "key": jax.random.split(jax.random.key(3))[1]}
    record = save_and_load(repro.confidence_set(model, [1.1, 24.5], grid, **options).project("mu"))
    assert len(set(record["pvalues"])) > 2
    assert save_and_load(repeat_call(record).project("mu")) == record


def test_the_result_of_a_written_model_can_be_pickled():
    model = repro.Model(lambda theta, u: theta + u, jax.random.normal, {"a": (-9, 9)})
    result = repro.confidence_set(model, 0.5, {"a": [0, 1]}, seeds=np.linspace(-2, 2, 19), key=0)
    record = save_and_load(pickle.loads(pickle.dumps(result)))
    assert record == save_and_load(result) and record["model"] == {"class": "user-written"}
    assert record["arguments"]["seeds"] == pytest.approx(np.linspace(-2, 2, 19))


def test_the_citation_and_the_changelog_have_the_version():
    root = Path(__file__).parents[2]
    assert f"\nversion: {repro.__version__}\n" in (root / "CITATION.cff").read_text()
    assert re.search("## (.*)", (root / "CHANGELOG.md").read_text())[1] == repro.__version__
