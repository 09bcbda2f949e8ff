"""Saving, resuming and opening studies, and distinguishing them."""

import functools
import io
import json
import math
import os
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrepro as repro
from jaxrepro._studies import software
from jaxrepro._studies.cell import Chunk
from jaxrepro._studies.store import StudyStore
from jaxrepro.comparators import Bootstrap
from jaxrepro.models import ClampedNormal
from jaxrepro.noise import Gaussian, Laplace
from tests.support.study_examples import (
    BOOTSTRAP,
    TRUTH,
    RandomInterval,
    assert_studies_equal,
    compute_z_interval,
    create_mean_model,
    read_files,
    run_mean_study,
)

FORMAT_1 = Path(__file__).parent / "format_1"
PROBE_CALLS = 3  # on resuming, a procedure is checked against a few saved outputs


def test_a_rerun_computes_only_what_is_missing(tmp_path):
    run_mean_study(25, out=tmp_path)
    method = RandomInterval()
    assert_studies_equal(run_mean_study(60, out=tmp_path, method=method), run_mean_study(60))
    assert method.calls == PROBE_CALLS + 35
    assert_studies_equal(run_mean_study(10, out=tmp_path, method=method), run_mean_study(10))
    assert method.calls == 2 * PROBE_CALLS + 35
    assert_studies_equal(repro.load_study(tmp_path), run_mean_study(60))


@pytest.mark.parametrize("key", [None, jax.random.key(5)], ids=["fresh", "jax"])
def test_a_rerun_without_a_key_takes_the_saved_one(tmp_path, key):
    first = run_mean_study(10, out=tmp_path, key=key)
    resumed = run_mean_study(20, out=tmp_path, key=None)
    assert resumed.key == first.key == repro.load_study(tmp_path).key
    np.testing.assert_equal(resumed.low, run_mean_study(20, key=first.key).low)


def test_an_interrupted_study_keeps_its_work_and_opens_in_part(tmp_path):
    def interrupt(calls):
        if calls == 30:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_mean_study(out=tmp_path, method=RandomInterval(interrupt))
    finished = 29 - 2 * PROBE_CALLS
    with pytest.raises(repro.StudyFolderError, match=f"with replications={finished}"):
        repro.load_study(tmp_path)
    assert_studies_equal(
        repro.load_study(tmp_path, replications=finished), run_mean_study(finished)
    )


def flip_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("corrupt", [lambda data: data[:-99], lambda data: b"", flip_bit])
def test_a_damaged_chunk_is_recomputed(tmp_path, save_every_chunk, corrupt):
    expected = run_mean_study(out=tmp_path, chunk_size=20)
    path = sorted(tmp_path.glob("chunks/*.npz"))[1]
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(repro.StudyFolderError, match="lacks 20 of 60"):
        repro.load_study(tmp_path)
    method = RandomInterval()
    assert_studies_equal(run_mean_study(out=tmp_path, method=method), expected)
    assert method.calls == PROBE_CALLS + 20
    assert_studies_equal(repro.load_study(tmp_path), expected)


def test_chunks_of_another_study_are_not_mixed_in(tmp_path):
    run_mean_study(5, out=tmp_path / "first")
    run_mean_study(20, out=tmp_path / "second", key=8)
    shutil.copytree(tmp_path / "second/chunks", tmp_path / "first/chunks", dirs_exist_ok=True)
    assert_studies_equal(run_mean_study(20, out=tmp_path / "first"), run_mean_study(20))


def assert_refused(directory, message, run_study, **changes):
    before = read_files(directory)
    with pytest.raises(repro.StudyFolderError, match=message):
        run_study(out=directory, **changes)
    assert read_files(directory) == before


def create_variant_model(generate=lambda theta, u: theta[0] + u, low=-math.inf, **options):
    return repro.Model(generate, jax.random.normal, {"mu": (low, math.inf)}, **options)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": 8}, "key is 7, not 8"),
        ({"truth": {"mu": 0.5001}}, "truth"),
        ({"confidence_level": 0.9}, "question"),
        ({"method": compute_z_interval}, "method"),
        ({"method": Bootstrap(estimator=lambda s: s, n_seeds=99)}, "n_seeds is 200, not 99"),
        ({"method": Bootstrap(estimator=lambda s: s, bounds={"mu": (0, 1)})}, "bounds"),
        ({"method": Bootstrap(estimator=lambda s: 1.001 * s)}, "other outputs"),
        ({"data_model": create_mean_model(2.0)}, "no data_model"),
        ({"model": create_mean_model(1.0001)}, "another generate"),
        ({"model": create_mean_model(sampler=jax.random.laplace)}, "another generate"),
        (
            {"model": create_variant_model(lambda theta, u: jnp.minimum(theta[0], 1) + u)},
            "another generate",
        ),
        ({"model": create_variant_model(constraint=lambda theta: theta > 0)}, "another generate"),
        ({"model": create_variant_model(low=-100)}, "parameters"),
    ],
)
def test_a_different_study_is_refused_and_unchanged(tmp_path, changes, message):
    run_mean_study(5, out=tmp_path, method=BOOTSTRAP)
    assert_refused(tmp_path, message, run_mean_study, **{"method": BOOTSTRAP} | changes)


def test_a_changed_procedure_or_depth_is_refused(tmp_path):
    def create_fixed_width_method(radius):
        return lambda model, observed, *_, **__: (observed[0] - radius, observed[0] + radius)

    run_mean_study(5, out=tmp_path / "procedure", method=create_fixed_width_method(1))
    assert_refused(
        tmp_path / "procedure", "other outputs", run_mean_study, method=create_fixed_width_method(2)
    )

    def run_study(sign, out):
        def compute_depth(pool, theta):
            return sign * pool[:, 0]

        repro.power_study(
            create_mean_model(), TRUTH, TRUTH, depth=compute_depth, replications=5, out=out
        )

    run_study(1, tmp_path / "depth")
    run_study(1, tmp_path / "depth")
    assert_refused(tmp_path / "depth", "other outputs", run_study, sign=-1)


def test_rewritten_code_that_computes_the_same_resumes(tmp_path):
    run_mean_study(5, out=tmp_path)
    rewritten = create_variant_model(lambda theta, u: (3 * u + 3 * theta[0]) / 3)
    resumed = run_mean_study(10, out=tmp_path, model=rewritten, key=jax.random.key(7))
    np.testing.assert_allclose(resumed.low, run_mean_study(10).low, atol=1e-14)


def test_a_procedure_that_ignores_its_key_cannot_be_saved(tmp_path):
    with pytest.raises(ValueError, match="randomness must come from key"):
        run_mean_study(out=tmp_path, method=lambda *_, **__: (0, np.random.default_rng().random()))
    assert not read_files(tmp_path)


def edit_definition(directory, edit):
    path = directory / "definition/study.json"
    definition = json.loads(path.read_text())
    edit(definition)
    path.write_text(json.dumps(definition))


def save_with_other_seeds(directory, run_study):
    """Save a study as a JAX with another random stream would have."""
    with jax.threefry_partitionable(not jax.config.jax_threefry_partitionable):
        study = run_study(out=directory)
    edit_definition(directory, lambda saved: saved["software"].update(jax="0.9.0", stream=[0, 0]))
    return study


def test_another_random_setting_is_named_and_never_mixed_in(tmp_path):
    with jax.threefry_partitionable(False):
        run_mean_study(5, out=tmp_path)
    assert_refused(tmp_path, "jax_threefry_partitionable=False", run_mean_study)


def test_an_upgrade_of_jax_resumes_the_same_model_only(tmp_path):
    first = save_with_other_seeds(tmp_path, functools.partial(run_mean_study, 20))
    assert not np.allclose(run_mean_study(20).low, first.low)
    np.testing.assert_equal(run_mean_study(30, out=tmp_path).low[:20], first.low)
    for other in create_mean_model(1.0001), create_mean_model(sampler=jax.random.exponential):
        assert_refused(tmp_path, "another generate", run_mean_study, model=other)


def test_a_new_version_resumes_the_same_built_in_model_only(tmp_path, clamped_normal, monkeypatch):
    def run_study(model=clamped_normal, **options):
        return run_mean_study(5, model=model, truth={"mu": 1, "sigma": 1}, **options)

    first, scale = save_with_other_seeds(tmp_path, run_study), clamped_normal.noise.scale
    monkeypatch.setattr(software, "_digest_package", lambda: "later")
    monkeypatch.setattr(ClampedNormal, "__repr__", lambda self: "reworded")
    renamed = type("Renamed", (ClampedNormal,), {})(100, (0, 3), Gaussian(scale=scale))
    assert_studies_equal(run_study(renamed, out=tmp_path), first)
    other = ClampedNormal(100, (0, 3.001), Gaussian(scale=scale))
    assert_refused(tmp_path, r"is 3\.0, not 3\.001", run_study, model=other)
    other = ClampedNormal(100, (0, 3), Laplace(scale=scale))
    assert_refused(tmp_path, "'Gaussian', not 'Laplace'", run_study, model=other)


def create_covariate_model(x, cap=1e6):
    return create_variant_model(lambda theta, u: jnp.minimum(theta[0] * x, cap).mean() + u)


def test_a_model_that_differs_in_one_constant_is_refused(tmp_path):
    x = np.linspace(0, 2, 1000)
    first = run_mean_study(5, out=tmp_path, model=create_covariate_model(x))
    assert_studies_equal(
        run_mean_study(5, out=tmp_path, model=create_covariate_model(x.copy())), first
    )
    assert_refused(
        tmp_path, "another generate", run_mean_study, model=create_covariate_model(10 * x)
    )
    # The probes cannot show these: the first cancels in the mean, and they never reach the cap.
    shifted = x + np.r_[0.001, -0.001, np.zeros(998)]
    rewritten = create_variant_model(lambda theta, u: u + jnp.sum(theta[0] * shifted) / 1000)
    for model in create_covariate_model(shifted), create_covariate_model(x, cap=2e6), rewritten:
        assert_refused(tmp_path, "in model.generate.* another value", run_mean_study, model=model)


@pytest.mark.parametrize("jax_version", ["0.10.2", "0.12.2"])
def test_a_study_without_digests_is_extended_only_if_its_arrays_were_safe(tmp_path, jax_version):
    def remove_digests(saved):
        saved["software"]["jax"] = jax_version
        del saved["cells"][0]["constants"]

    run_study = functools.partial(
        run_mean_study, model=create_covariate_model(np.linspace(0, 2, 1000))
    )
    first = run_study(5, out=tmp_path)
    edit_definition(tmp_path, remove_digests)
    assert_studies_equal(repro.load_study(tmp_path), first)
    if jax_version == "0.12.2":
        assert_refused(
            tmp_path, "identity cannot be confirmed.*array of over 1,024 bytes", run_study
        )
    else:
        assert_studies_equal(run_study(out=tmp_path), run_study())


def test_an_intact_chunk_is_not_replaced(tmp_path):
    store, chunk = StudyStore(tmp_path), Chunk(np.arange(2), *np.zeros((3, 2, 2)))
    store.save_chunks("id", 0, [chunk])
    (path,) = tmp_path.glob("chunks/*")
    with path.open("rb") as reader:
        store.save_chunks("id", 0, [chunk])
        assert os.path.samestat(os.fstat(reader.fileno()), path.stat())


def test_format_1_is_written_with_the_names_of_the_fixture(tmp_path, clamped_normal):
    def read_names(directory):
        definition = json.loads((directory / "definition/study.json").read_text())
        paths = directory / "definition/probe-0.npz", next(directory.glob("chunks/*"))
        return definition, [sorted(np.load(io.BytesIO(x.read_bytes())).files) for x in paths]

    options = {"method": "bootstrap", "n_seeds": 200, "replications": 1, "out": tmp_path}
    repro.coverage_study(clamped_normal, {"mu": 1, "sigma": 1}, "mu", **options)
    (new, new_arrays), (old, old_arrays) = read_names(tmp_path), read_names(FORMAT_1 / "coverage")
    assert (new.keys(), new_arrays) == (old.keys(), old_arrays)
    new_cell, old_cell = new["cells"][0], old["cells"][1]
    recipe = old_cell.pop("recipes")["model"]
    assert {name: new_cell[name] for name in old_cell} == old_cell
    assert new_cell["recipes"]["model"].items() >= {x for x in recipe.items() if x[1] is not None}


def test_unreadable_and_newer_directories_are_refused(tmp_path):
    with pytest.raises(repro.StudyFolderError, match="no saved study"):
        repro.load_study(tmp_path)
    run_mean_study(5, out=tmp_path)
    path = tmp_path / "definition/study.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert_refused(tmp_path, "Upgrade", run_mean_study)
    path.write_text("{")
    assert_refused(tmp_path, "damaged", run_mean_study)


def test_a_saved_sweep_opens_with_its_failures(tmp_path):
    def return_nan_for_large_release(model, observed, null, *, key):
        return math.nan if observed[0] > 1 else 0.01

    arguments = create_mean_model, {"mu": [0, 1]}, {"mu": (-math.inf, 0)}
    options = {
        "settings": {"scale": [1.0, 2.0]},
        "method": return_nan_for_large_release,
        "replications": 20,
        "key": 0,
    }
    with pytest.warns(RuntimeWarning, match="failed"):
        sweep = repro.power_sweep(*arguments, **options, out=tmp_path)
    with pytest.warns(RuntimeWarning, match="failed"):
        loaded = repro.load_study(tmp_path)
    assert str(loaded) == str(sweep)
    for study, expected in zip(loaded.studies, sweep.studies, strict=True):
        assert_studies_equal(study, expected)


# The directories in format_1 represent users' saved work. Never regenerate or edit them.
@pytest.mark.parametrize("name", ["coverage", "power"])
def test_format_1_loads_every_field(name):
    expected = json.loads((FORMAT_1 / f"{name}.json").read_text())
    before = read_files(FORMAT_1)
    loaded = repro.load_study(FORMAT_1 / name)
    for study, fields in zip(getattr(loaded, "studies", [loaded]), expected, strict=True):
        for field, value in fields.items():
            if isinstance(value, float):
                assert getattr(study, field) == pytest.approx(value, rel=1e-12), field
            else:
                np.testing.assert_equal(getattr(study, field), value, err_msg=field)
    assert read_files(FORMAT_1) == before


def test_format_1_resumes(tmp_path, clamped_normal):
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)
    sweep = repro.coverage_sweep(
        clamped_normal,
        {"mu": 1, "sigma": 1},
        "mu",
        method=["repro", "bootstrap"],
        n_seeds=200,
        replications=8,
        out=tmp_path / "coverage",
    )
    assert sweep.to_dict() == repro.load_study(FORMAT_1 / "coverage").to_dict()
    power = repro.power_study(
        create_mean_model(), TRUTH, {"mu": 0}, n_seeds=19, replications=12, out=tmp_path / "power"
    )
    np.testing.assert_equal(power.pvalues[:8], repro.load_study(FORMAT_1 / "power").pvalues)


def test_format_1_is_not_extended_with_another_targeted_depth(tmp_path, clamped_normal):
    shutil.copytree(FORMAT_1 / "coverage", tmp_path, dirs_exist_ok=True)
    arguments = clamped_normal, {"mu": 1, "sigma": 1}, "mu"
    run_sweep = functools.partial(repro.coverage_sweep, *arguments, method=["repro", "bootstrap"])
    assert_refused(tmp_path, "targeted depth has changed", run_sweep, n_seeds=200, replications=9)
    assert repro.load_study(tmp_path).to_dict() == repro.load_study(FORMAT_1 / "coverage").to_dict()


@pytest.mark.parametrize("depth", ["targeted", "mahalanobis"])
def test_a_procedure_is_not_extended_across_a_change_of_its_depth(tmp_path, clamped_normal, depth):
    def compute_decision(model, observed, null, *, key):
        options = {"parameter": "mu", "depth": depth, "n_seeds": 39, "key": key}
        return float(repro.pvalues(model, observed, [[1, 1]], **options)[0] > 0.05)

    run_study = functools.partial(
        repro.power_study, clamped_normal, [1, 1], {"mu": 1}, method=compute_decision
    )
    run_study(replications=5, out=tmp_path)
    path = tmp_path / "definition/study.json"
    definition = json.loads(path.read_text())
    definition["software"]["jaxrepro"] = "0.4.0"
    del definition["cells"][0]["depth_version"]
    path.write_text(json.dumps(definition))
    if depth == "targeted":
        assert_refused(tmp_path, "targeted depth has changed", run_study, replications=6)
    else:
        assert run_study(replications=6, out=tmp_path).replications == 6
