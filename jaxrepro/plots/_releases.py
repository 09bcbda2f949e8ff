"""The plot of simulated releases."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.axes import Axes

from jaxrepro._core.formatting import format_point
from jaxrepro._core.keys import KeyLike
from jaxrepro._core.space import Floats
from jaxrepro._engine.simulator import Simulator
from jaxrepro._execution.compilation import compile_program
from jaxrepro._inference.config import DEFAULT_SEEDS
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models._model import Model

from ._axes import add_legend, prepare_axes

_simulate = compile_program(Simulator.simulate)


@run_eagerly
def simulated_releases(
    model: Model,
    observed: object,
    theta: object,
    *,
    coordinates: Sequence[str] | None = None,
    n_seeds: int = DEFAULT_SEEDS,
    key: KeyLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The releases simulated at `theta`, around the observed one.

    Args:
        model, observed, n_seeds, key: As in `jaxrepro.confidence_interval`.
        theta: The parameters, by name or in the order of `model.parameters`.
        coordinates: One or two of `model.release_names`; by default the first two.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> repro.plots.simulated_releases(model, [1.0, 0.75], {"mu": 1, "sigma": 1}).get_ylabel()
        'variance'
    """
    names = model.release_names
    shown = [coordinates] if isinstance(coordinates, str) else list(coordinates or names[:2])
    if len(shown) > 2 or not set(shown) <= set(names):
        raise ValueError(f"coordinates must be one or two of {', '.join(names)}; got {shown}.")
    simulator, rows = model._trace().simulator, [names.index(name) for name in shown]
    point = model._read_feasible_point(simulator, theta, "theta")
    release = model._read_release(observed)[rows]
    releases = np.asarray(_simulate(simulator, point, model.draw_seeds(n_seeds, key)))[rows]
    ax = prepare_axes(ax, *[*shown, "simulated releases"][:2])
    if len(shown) == 1:
        simulated_artist: Any = ax.hist(releases[0], bins=_choose_bins(releases[0]), alpha=0.6)[2]
        observed_artist: Any = ax.axvline(release[0], color="C3")
    else:
        simulated_artist = ax.scatter(releases[0], releases[1], s=8, alpha=0.4, linewidths=0)
        observed_artist = ax.scatter(release[0], release[1], s=120, color="C3", marker="*")
    label = f"simulated at {format_point(model._space.label_point(point))}"
    return add_legend(ax, [(simulated_artist, label), (observed_artist, "observed")])


def _choose_bins(values: Floats) -> Any:
    """NumPy's bin edges; for integers, edges that put equally many of them in every bin."""
    edges = np.histogram_bin_edges(values, "auto")
    if np.any(values % 1):
        return edges
    step = max(round(edges[1] - edges[0]), 1)
    return np.arange(values.min(), values.max() + step + 1, step) - 0.5
