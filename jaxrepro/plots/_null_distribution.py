"""The plot of a synthetic-data test."""

import textwrap

import numpy as np
lazy from matplotlib.axes import Axes

from jaxrepro import synthetic
from jaxrepro._core.formatting import format_percent
from jaxrepro._core.validation import validate_probability

from ._axes import Handles, add_legend, escape_text, prepare_axes


def null_distribution(
    test: synthetic.HypothesisTest, *, confidence_level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """The null distribution of a synthetic-data test, its rejection region and its statistic.

    An exact distribution is drawn as a curve, and a simulated one as a histogram. The axis is
    logarithmic if the values are positive and span more than two orders of magnitude.

    Args:
        test: The result of any test in `jaxrepro.synthetic`, with at most 50 statistics.
        confidence_level: One minus the probability of the shaded rejection region.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> fit = synthetic.fit_normal([3, 1, 4, 1, 5, 9], scheme="plugin", n=6)
        >>> repro.plots.null_distribution(fit.test_mean(0)).get_xlabel()
        'statistic'
    """
    if not isinstance(test, synthetic.HypothesisTest):
        raise TypeError("test must be the result of a test in jaxrepro.synthetic.")
    alpha = 1 - validate_probability("confidence_level", confidence_level)
    observed, exact = np.ravel(test.statistic), test.pivot_distribution
    if len(observed) > 50 or not np.isfinite(observed).all():
        raise ValueError("test.statistic must hold at most 50 values, all finite.")
    lower_tail = {"lower": alpha, "both": alpha / 2, "upper": 0}[test.tail]
    margin = min(0.002, alpha / 4)
    probabilities = np.clip([0, lower_tail, 1 - alpha + lower_tail, 1], margin, 1 - margin)
    draws = np.asarray(test.null_distribution)
    quantiles = np.asarray(exact.ppf(probabilities)) if exact else np.quantile(draws, probabilities)
    low, lower_cutoff, upper_cutoff, high = quantiles
    x_min, x_max = min(low, *observed), max(high, *observed)
    is_log = bool(0 < 100 * x_min < x_max)
    # The cut-offs are grid points, so that the shading starts exactly at them.
    count = 400 if exact else 50
    grid = np.geomspace(low, high, count) if is_log else np.linspace(low, high, count)
    if exact:
        grid = np.union1d(grid, quantiles)
        density = exact.pdf(grid) * (grid * np.log(10) if is_log else 1)
    else:
        widths = np.diff(np.log10(grid) if is_log else grid)
        heights = np.histogram(draws, grid)[0] / (len(draws) * widths)
        edges, grid = grid, np.union1d(grid, quantiles)
        density = heights[np.searchsorted(edges[1:-1], grid, side="right")]
    ax = prepare_axes(ax, "statistic", "density of log10(statistic)" if is_log else "density")
    ax.set_xscale("log" if is_log else "linear")
    ax.set_title(escape_text(textwrap.fill(f"Test that {test.hypothesis}", 50)), fontsize="medium")
    (curve,) = ax.plot(grid, density, drawstyle="default" if exact else "steps-post")
    is_rejected = (grid <= lower_cutoff) & (test.tail != "upper")
    is_rejected |= (grid >= upper_cutoff) & (test.tail != "lower")
    region = ax.fill_between(
        grid, density, where=is_rejected, step=None if exact else "post", color="C0", alpha=0.3
    )
    handles: Handles = [
        (curve, f"{'exact' if exact else 'simulated'} null distribution"),
        (region, f"rejected at {format_percent(alpha)}"),
    ]
    names = test.names or ["observed"] * len(observed)
    for index, (name, pvalue) in enumerate(zip(names, test.format_pvalues(), strict=True)):
        line = ax.axvline(observed[index], color=f"C{1 + index % 9}", linestyle="--")
        handles.append((line, f"{name}, p-value {pvalue}"))
    ax.set_ylim(0, 1.3 * np.max(density))
    return add_legend(ax, handles)
