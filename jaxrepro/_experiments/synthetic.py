"""Coverage and length of exact and approximate intervals, by simulating the synthesis."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from jaxrepro._core.formatting import format_table
from jaxrepro._core.precision import run_in_float64
from jaxrepro._core.validation import validate_integer
from jaxrepro.synthetic._design import FRESH, PLUGIN, SHARED, Design, build_analysis_design
from jaxrepro.synthetic._normal import fit_normal
from jaxrepro.synthetic._planning import precision
from jaxrepro.synthetic._random import create_generator
from jaxrepro.synthetic._reiter import reiter_interval
from jaxrepro.synthetic._synthesis import draw_normal_copies

_SAMPLE_SIZES = (10, 30, 100)
_COPIES = (1, 2, 5)
_PRIOR_EXPONENTS = (2.0, 4.0)
_BLOCK_VALUES = 2**21


class IntervalMetrics(NamedTuple):
    """Coverage and length of one kind of 95% interval."""

    coverage: float
    coverage_se: float
    mean_length: float


def _compute_intervals(design: Design, copies: np.ndarray) -> dict[tuple[str, str], np.ndarray]:
    fit = fit_normal(copies, scheme=design.scheme, n=design.n, prior_exponent=design.prior_exponent)
    exact = {"mean": fit.mean_interval(), "variance": fit.variance_interval(method="shortest")}
    endpoints = {
        ("exact", name): np.stack([interval.low, interval.high]) for name, interval in exact.items()
    }
    if design.m > 1 and design.scheme != SHARED:
        rows = design.n_synthetic
        means, variances = copies.mean(axis=-1).T, copies.var(axis=-1, ddof=1).T
        per_copy = {
            "mean": (means, variances / rows),
            "variance": (variances, 2 * variances**2 / (rows - 1)),
        }
        for name, arguments in per_copy.items():
            combined = reiter_interval(*arguments, n=design.n, n_synthetic=rows)
            endpoints["Reiter", name] = np.stack([combined.low, combined.high])
    return endpoints


def simulate_coverage(
    design: Design, replications: int, generator: np.random.Generator
) -> dict[tuple[str, str], IntervalMetrics]:
    """By method and parameter, over standard normal samples that are synthesized row by row."""
    block = math.ceil(_BLOCK_VALUES / (design.n + design.m * design.n_synthetic))
    blocks = []
    for start in range(0, replications, block):
        samples = generator.standard_normal((min(block, replications - start), design.n))
        blocks.append(_compute_intervals(design, draw_normal_copies(design, samples, generator)))
    metrics = {}
    for method, parameter in blocks[0]:
        low, high = np.hstack([endpoints[method, parameter] for endpoints in blocks])
        truth = 0 if parameter == "mean" else 1
        coverage = float(np.mean((low <= truth) & (truth <= high)))
        error = math.sqrt(coverage * (1 - coverage) / replications)
        metrics[method, parameter] = IntervalMetrics(coverage, error, float(np.mean(high - low)))
    return metrics


def _list_designs() -> list[Design]:
    designs = []
    for n, m in itertools.product(_SAMPLE_SIZES, _COPIES):
        designs.append(build_analysis_design(PLUGIN, n, m, None, None))
        for scheme, exponent in itertools.product((SHARED, FRESH)[:m], _PRIOR_EXPONENTS):
            designs.append(build_analysis_design(scheme, n, m, None, exponent))
    return designs


@run_in_float64
def run_experiment(replications: int, key: int) -> str:
    """Plug-in against posterior sampling, and exact intervals against Reiter's, as text."""
    replications = validate_integer("replications", replications, minimum=2, maximum=10**7)
    generator = create_generator(key, "experiment")
    rows = []
    for design in tqdm(_list_designs(), desc="designs", disable=None, leave=False):
        n, m, exponent = design.n, design.m, design.prior_exponent
        expected = precision(design.scheme, n, m=m, prior_exponent=exponent)
        exact_lengths = {"mean": expected.mean_length, "variance": expected.shortest_length}
        cells: dict[str, list[str]] = {}
        for (method, parameter), result in simulate_coverage(
            design, replications, generator
        ).items():
            length = exact_lengths[parameter] if method == "exact" else result.mean_length
            coverage = f"{result.coverage:.4f} ({result.coverage_se:.4f})"
            cells.setdefault(method, []).extend([coverage, f"{length:.3f}"])
        setting = [str(n), str(m), "-" if exponent is None else f"{exponent:g}"]
        label = "posterior" if m == 1 and exponent is not None else design.scheme
        rows += [(label, [*setting, method, *columns]) for method, columns in cells.items()]
    header = ["scheme", "n", "m", "a", "method"]
    header += ["mean: coverage", "length", "variance: coverage", "length"]
    return (
        f"95% intervals from m synthetic copies of n standard normal values, prior sigma**-a.\n"
        f"Coverage (standard error) is over {replications:,} replications. Expected lengths are\n"
        "computed for the exact intervals (the shortest, for the variance) and simulated for "
        f"Reiter's.\n\n{format_table(header, rows)}"
    )
