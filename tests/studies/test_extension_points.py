"""Users' comparators and depths, in studies."""

from dataclasses import dataclass

import jax
import numpy as np
import pytest
from scipy.special import ndtr

import jaxrepro as repro
from tests.support.study_examples import (
    TRUTH,
    assert_rate,
    assert_studies_equal,
    compute_z_interval,
    create_mean_model,
)


@dataclass(frozen=True)
class ScaledZInterval(repro.comparators.Comparator):
    """A z interval from a release of its own, whose noise has this scale."""

    scale: float
    name = "scaled z"

    def release_model(self, model):
        return create_mean_model(self.scale)

    def confidence_interval(self, model, observed, parameter, **options):
        limits = compute_z_interval(model, observed / self.scale, parameter, **options)
        return self.scale * np.array(limits)


def test_a_comparator_subclass_reads_its_own_release(tmp_path):
    model, options = create_mean_model(), {"replications": 400, "key": 0, "out": tmp_path}
    options["method"] = [compute_z_interval, ScaledZInterval(3.0)]
    default, scaled = repro.coverage_sweep(model, TRUTH, "mu", **options).studies
    np.testing.assert_allclose(scaled.releases - 0.5, 3 * (default.releases - 0.5))
    np.testing.assert_allclose(scaled.widths, 3 * default.widths)
    assert_rate(scaled.coverage, 0.95, 400)
    assert (scaled.method, scaled.guaranteed) == ("scaled z", False)
    assert_studies_equal(repro.load_study(tmp_path).studies[1], scaled)

    options["method"][1] = ScaledZInterval(2.0)
    with pytest.raises(repro.StudyFolderError, match="another generate"):
        repro.coverage_sweep(model, TRUTH, "mu", **options)
    with pytest.raises(TypeError, match="scaled z defines no hypothesis_test"):
        repro.power_study(model, TRUTH, TRUTH, method=ScaledZInterval(3.0))


@dataclass
class OneSidedDepth(repro.Depth):
    sign: float

    def __call__(self, pool, theta):
        return self.sign * pool[:, 0]


def test_a_callable_object_is_a_depth():
    model, depth = create_mean_model(), OneSidedDepth(1.0)
    for depth.sign in (-1.0, 1.0):
        study = repro.power_study(
            model, {"mu": 2}, {"mu": 0}, depth=depth, n_seeds=199, replications=200, key=0
        )
        seeds = model.draw_seeds(199, jax.random.fold_in(jax.random.key(0), 7))
        rank = np.sum(depth.sign * seeds <= depth.sign * study.releases[7])
        assert study.pvalues[7] == (1 + rank) / 200
        assert_rate(study.rejection_rate, ndtr(-2 * depth.sign - 1.645), 200)
        assert study.guaranteed and study.options["depth"] == "user-written"
