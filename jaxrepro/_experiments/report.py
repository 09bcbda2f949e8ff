"""What the experiments share: their methods, and a table beside the published results."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxrepro._core.formatting import format_table
from jaxrepro._core.space import Bounds
from jaxrepro._methods.protocol import NO_GUARANTEE
from jaxrepro._methods.repro import ReproMethod
from jaxrepro._studies.methods import MethodLike
from jaxrepro._studies.table import Sweep

N_SEEDS = 200
MAHALANOBIS, TARGETED = "repro, Mahalanobis", "repro, targeted"
_HEADINGS = {"mean_width": "width", "rejection_rate": "rejected"}
_STANDARD_ERROR_COLUMNS = {
    "coverage": "coverage_se",
    "mean_width": "mean_width_se",
    "rejection_rate": "rejection_se",
}


def create_repro_methods(bounds: Bounds | None = None) -> dict[str, MethodLike]:
    """The published procedure, and this library's default."""
    return {
        MAHALANOBIS: ReproMethod(depth="mahalanobis", n_seeds=N_SEEDS, bounds=bounds),
        TARGETED: ReproMethod(n_seeds=N_SEEDS, bounds=bounds),
    }


def format_report(
    title: str,
    sweep: Sweep,
    labels: Sequence[str],
    statistics: Sequence[str],
    published: Mapping[Any, Sequence[float]],
) -> str:
    """The sweep's `statistics`, beside `published[method, *labels]` where that exists."""
    rows = sweep.rows
    count_columns = [name for name in rows[0] if name.startswith("n_")]
    header = ["method", *(label.removeprefix("true_") for label in labels)]
    for name in statistics:
        header += [f"{_HEADINGS.get(name, name)} (se)", "published"]
    header += [name.removeprefix("n_") for name in count_columns]

    def format_cells(row: dict[str, Any]) -> list[Any]:
        line = [row[label] for label in labels]
        reference = published.get((row["method"], *line))
        for index, name in enumerate(statistics):
            line.append(f"{row[name]:.3f} ({row[_STANDARD_ERROR_COLUMNS[name]]:.3f})")
            line.append(f"{reference[index]:.3f}" if reference else "-")
        return line + [row[name] for name in count_columns]

    unguaranteed = dict.fromkeys(row["method"] for row in rows if not row["guaranteed"])
    return "\n".join(
        [
            title,
            f"{rows[0]['replications']:,} replications (published: 1,000), {N_SEEDS} seeds.\n",
            format_table(header, ((row["method"], format_cells(row)) for row in rows)),
            "",
            *(f"{method} {NO_GUARANTEE}." for method in unguaranteed),
        ]
    )
