"""Plots draw the results' own numbers, and users' text as text."""

import itertools
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from scipy import stats

import jaxrepro as repro
from jaxrepro import plots

NAME = r"_$\invalid$"


@pytest.fixture(autouse=True)
def draw_and_close():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def create_cone_set(xs, ys):
    """p = 1 - the distance from (1, 0), so the 90% set is a disc of radius 0.9."""
    pvalues = np.maximum(1 - np.hypot(xs[:, None] - 1, ys), 0)
    settings = {"confidence_level": 0.9, "depth": "targeted", "n_seeds": 999, "key": 0}
    return repro.ConfidenceSet(
        grid={"x": xs, NAME: ys}, pvalues=pvalues, accepted=pvalues > 0.1, notes=(), **settings
    )


def test_outlines_follow_each_level():
    region = create_cone_set(np.linspace(3, -1, 81), np.linspace(-2, 2, 61))
    _, given_axes = pyplot.subplots()
    sets = {NAME: region, "swapped": region.project(NAME, "x")}
    ax = plots.confidence_set(sets, levels=[0.5, 0.9], estimate={"x": 1, NAME: 0}, ax=given_axes)
    outlines = [each.get_paths()[0].vertices for each in ax.collections if not each.filled]
    for vertices, radius in zip(outlines, [0.5, 0.9] * 2, strict=True):
        np.testing.assert_allclose(np.hypot(*(vertices - [1, 0]).T), radius, atol=0.005)
    assert ax is given_axes and len(get_legend_labels(ax)) == 5
    empty = replace(region, pvalues=0 * region.pvalues)
    assert get_legend_labels(plots.confidence_set(empty)) == ["targeted, 90% (empty)"]


def test_an_estimate_is_matched_by_label():
    region = create_cone_set(np.linspace(3, -1, 9), np.linspace(-2, 2, 9))
    ax = plots.confidence_set(region, estimate=pd.Series({"other": 5, NAME: 0.5, "X": 1}))
    assert ax.lines[-1].get_xydata().tolist() == [[1, 0.5]]
    with pytest.raises(ValueError, match="estimate has no value for 'x'"):
        plots.confidence_set(region, estimate={"y": 1, NAME: 0})


def test_the_pvalue_curve():
    region = create_cone_set(np.array([1.0, 0.5, 2.0]), np.zeros(1))
    curve, level = plots.pvalue_curve(region.project("x")).lines
    np.testing.assert_array_equal(curve.get_xydata(), [[0.5, 0.5], [1, 1], [2, 0]])
    assert level.get_ydata()[0] == pytest.approx(0.1)
    with pytest.raises(ValueError, match="project"):
        plots.pvalue_curve(region)


def create_shift_model(scale=1.0):
    def draw(key):
        return jax.random.normal(key, (2,))

    generate = jax.tree_util.Partial(lambda scale, t, u: t[0] + scale * u, float(scale))
    return repro.Model(generate, draw, {"a": (-9, 9)}, release_names=["first", NAME])


def test_simulated_releases_are_those_of_the_key():
    ax = plots.simulated_releases(create_shift_model(), [3, 4], {"a": 1}, n_seeds=50, key=7)
    simulated, observed = (np.asarray(each.get_offsets()) for each in ax.collections)
    np.testing.assert_allclose(simulated, 1 + create_shift_model().draw_seeds(50, key=7))
    assert observed.tolist() == [[3, 4]]
    ax = plots.simulated_releases(create_shift_model(), [3, 4], [1], coordinates=NAME, n_seeds=50)
    assert sum(bar.get_height() for bar in ax.patches) == 50 and ax.lines[0].get_xdata()[0] == 4


def compute_z_pvalue(model, observed, null, *, key):
    return 2 * stats.norm.sf(abs(observed[0] - null["a"]))


def compute_z_interval(model, observed, parameter, *, confidence_level, key):
    return stats.norm.interval(confidence_level, observed[0])


def test_rates_and_the_heat_map():
    options = {"settings": {"scale": [2, 1]}, "replications": 16, "key": 0}
    sweep = repro.power_sweep(
        create_shift_model,
        {"a": [0, 2]},
        {"a": 0},
        method={NAME: compute_z_pvalue, "z": compute_z_pvalue},
        **options,
    )
    rates = np.reshape([row["rejection_rate"] for row in sweep.rows], (2, 2, 2))[::-1]
    ax = plots.power(sweep, "scale")
    assert len(get_legend_labels(ax)) == 5
    np.testing.assert_array_equal(ax.containers[2][0].get_xydata().T, [[1, 2], rates[:, 1, 0]])
    image = plots.rejection_map(sweep, "true_a", "scale", where={"method": "z"}).images[0]
    np.testing.assert_array_equal(image.get_array(), rates[..., 1])
    for call, message in [
        (lambda: plots.rejection_map(sweep, "true_a", "scale"), "method also varies"),
        (lambda: plots.power(sweep, "a"), "it has scale, true_a"),
        (lambda: plots.coverage(sweep, "scale"), "coverage_sweep"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()

    sweep = repro.coverage_sweep(
        create_shift_model, {"a": 0}, "a", method=compute_z_interval, **options
    )
    (bars,), study = plots.coverage(sweep, "scale").containers[0][2], sweep.studies[0]
    expected = study.coverage + np.array([-2, 2]) * study.coverage_se
    np.testing.assert_allclose(bars.get_segments()[1][:, 1], expected)


def compute_unbounded_interval(model, observed, parameter, *, confidence_level, key):
    """Unbounded if the release is beyond 100, which grows likelier with the scale."""
    return observed[0] - 1, np.inf if abs(observed[0]) > 100 else observed[0] + 2


@pytest.fixture(scope="module")
def width_sweep():
    methods = {"z": compute_z_interval, NAME: compute_unbounded_interval}
    options = {"settings": {"scale": [3, 4, 5, 70, 2000]}, "replications": 32, "key": 0}
    return repro.coverage_sweep(create_shift_model, {"a": 0}, "a", method=methods, **options)


def test_widths_show_the_share_of_unbounded_intervals(width_sweep):
    ax = plots.width(width_sweep, "scale")
    np.testing.assert_allclose(ax.lines[0].get_ydata(), 2 * stats.norm.ppf(0.975))
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [3, 3, 3, 3, np.inf])
    shares = [np.mean(np.abs(width_sweep.studies[i].releases[:, 0]) > 100) for i in (7, 9)]
    assert [(x.xy[0], x.get_text()) for x in ax.texts] == [
        (70, f"{shares[0]:.0%}"),
        (2000, f"{shares[1]:.0%}"),
    ]


def test_logarithmic_tick_labels_do_not_overlap(width_sweep):
    ax = plots.coverage(width_sweep, "scale", ax=pyplot.subplots(figsize=(4, 3))[1])
    ax.figure.canvas.draw()
    texts = [text for text in ax.get_xticklabels(which="both") if text.get_text()]
    assert ax.get_xscale() == "log" and [x.get_text() for x in texts] == ["3", "70", "2,000"]
    boxes = [text.get_window_extent() for text in texts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_a_method_keeps_its_colour(width_sweep):
    def get_colors(studies):
        ax = plots.width(repro.Sweep(tuple(studies)), "scale")
        return {
            line.get_label(): line.get_color() for line in ax.lines if len(line.get_xdata()) > 1
        }

    studies = width_sweep.studies
    colors = get_colors(studies)
    assert len(set(colors.values())) == 2 and get_colors(studies[::-1]) == colors
    assert get_colors(studies[1::2]).items() < colors.items()


@pytest.mark.parametrize("library", [pd, pl])
def test_the_forest_plot_shows_unbounded_and_missing_intervals(library):
    ends = {"High": [3.0, np.inf, np.nan], "low": [1.0, 2.0, np.nan]}
    ax = plots.forest(library.DataFrame(ends | {"name": ["a", NAME, "c"]}), reference=0)
    edge = ax.get_xlim()[1]
    segments = [x.tolist() for x in ax.collections[0].get_segments() if len(x)]
    assert segments == [[[1, 0], [3, 0]], [[2, 1], [edge, 1]]] and ax.get_xlim()[0] < 0
    assert {x.get_marker(): x.get_xydata().tolist() for x in ax.lines}[">"] == [[edge, 1]]
    assert [(x.get_position()[1], x.get_text()) for x in ax.texts] == [(2, "no interval")]
    assert ax.get_yticklabels()[1].get_text() == NAME.replace("$", r"\$") and ax.yaxis_inverted()


def test_the_null_distribution_shades_the_rejection_region():
    table = np.random.default_rng(0).normal(size=(12, 3))
    model = repro.synthetic.fit_multivariate(table, scheme="plugin", n=12)
    fit = model.regress(0)
    for test, tail_count, tolerance in [
        (replace(fit.test_coefficients(), names=(NAME, "z"), hypothesis=NAME), 2, 1e-3),
        (fit.test_joint([[1, 0]]), 1, 1e-3),
        # The cut-off splits one bin, which holds up to 0.02 of the draws.
        (model.test_sphericity(key=0), 1, 0.02),
    ]:
        ax = plots.null_distribution(test, confidence_level=0.9)
        curve, *markers = ax.lines
        transform = np.log10 if ax.get_xscale() == "log" else np.asarray
        x, density = curve.get_xydata().T
        assert np.trapezoid(density, transform(x)) == pytest.approx(0.996, abs=tolerance)
        polygons = [path.vertices.T for path in ax.collections[0].get_paths()]
        area = sum(abs(np.trapezoid(y, transform(x))) for x, y in polygons)
        assert len(polygons) == tail_count
        assert area == pytest.approx(0.1 - 0.002 * tail_count, abs=tolerance)
        assert (polygons[0][0].min() == x[0]) == (test.tail != "upper")
        assert [line.get_xdata()[0] for line in markers] == list(np.ravel(test.statistic))
    with pytest.raises(TypeError, match="result of a test"):
        plots.null_distribution(fit)
