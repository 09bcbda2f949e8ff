"""Explanations of an empty or unbounded confidence set, with what the user can do about it."""

import numpy as np

from jaxrepro._core.formatting import format_percent, format_point
from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._search.stopping import SearchResult

from .config import InferenceConfig


def explain_interval(
    config: InferenceConfig, axis: int, level: float, result: SearchResult
) -> list[str]:
    """Sentences on each end of an interval that the release does not determine."""
    limits = np.asarray(result.limits)
    if np.isnan(limits[0]):
        return _explain_empty_set(config, level, result)
    space, notes = config.space, []
    if not result.incumbent.evaluations:
        return [*filter(None, [config.model._suggest_identification(space.names[axis])])]
    bounds = space.lower[axis], space.upper[axis]
    for side, end, bound, theta in zip(
        ("lower", "upper"), limits, bounds, result.incumbent.ends, strict=True
    ):
        if np.isinf(end):
            point = format_point(space.label_point(theta))
            notes.append(f"The release sets no {side} limit: it still fits at {point}.")
        elif end == bound:
            notes.append(f"The {side} end is a bound of the parameter, not set by the release.")
    is_whole_range = len(notes) == 2 and bounds == config.model.parameters.get(space.names[axis])
    if np.isinf(limits).any() and axis >= len(config.model.parameters):
        notes.append(
            f"{space.names[axis]} has no limit on the confidence set: it is a ratio whose "
            "denominator can be 0, or it diverges in another way, or it depends on a parameter "
            "that the release does not determine."
        )
    elif np.isinf(limits).any() or is_whole_range:
        notes += _explain_nonidentification(config, axis)
    return notes


def _explain_empty_set(config: InferenceConfig, level: float, result: SearchResult) -> list[str]:
    best_fit = format_point(config.space.label_point(result.incumbent.best))
    rank = int(result.incumbent.best_rank)
    pvalue = f"p = {rank_to_pvalue(rank, config.n_seeds):.3g}"
    if rank == 0:
        pvalue += " (the least that n_seeds allows)"
    return [
        f"The release does not fit the model at this level. "
        f"The best fit, {best_fit}, has {pvalue}.",
        f"A correct model gives an empty set up to {format_percent(1 - level)} of the time, when "
        "the noise is extreme. A very small p-value suggests a wrong n, clamp, noise scale, "
        "population or bound, or a release in another order than model.release_names.",
    ]


def _explain_nonidentification(config: InferenceConfig, axis: int) -> list[str]:
    space, dimension = config.parameter_space, config.traced.dimension
    name = space.names[axis]
    free_names = [space.names[index] for index in np.flatnonzero(space.lower < space.upper)]
    if len(free_names) > dimension:
        others = ", ".join(other for other in free_names if other != name)
        note = (
            f"{name} is not identified: the release has {dimension} number(s) for "
            f"{len(free_names)} free parameters. Fix or limit {others} with bounds=, if you know "
            "them, or release another statistic."
        )
    else:
        note = (
            f"{name} is not identified by this release: its effect is lost in the noise or the "
            "clamp, other parameters offset it, or the release is periodic in it. Limit "
            f"{' or '.join(free_names)} with bounds=, if you know a range. Otherwise it needs "
            "more records, less noise, a wider clamp or another statistic."
        )
    return [note, *filter(None, [config.model._suggest_identification(name)])]
