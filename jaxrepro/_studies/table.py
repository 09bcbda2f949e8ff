"""A sweep's result: its studies, and the tidy table of them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from jaxrepro._core.formatting import format_table
from jaxrepro._core.keys import format_key
from jaxrepro._core.result import Result
from jaxrepro._methods.protocol import NO_GUARANTEE

from .results import CoverageStudy, PowerStudy, Study

if TYPE_CHECKING:
    from pandas import DataFrame

# The names that a sweep's settings may not take.
COLUMNS = frozenset(
    {"parameter", "confidence_level", "null", "alpha", "method", "guaranteed", "replications"}
    | {"replication", "low", "high", "covered", "width", "pvalue", "rejected", "failed"}
    | {*CoverageStudy._statistic_names, *PowerStudy._statistic_names}
)
COLUMN_PREFIXES = ("true_", "release_")


@dataclass(frozen=True, repr=False, eq=False)
class Sweep(Result):
    """One study for each cell, ordered by settings, then truth, parameter and method."""

    studies: tuple[Any, ...]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The table, as a mapping from column to value for each cell."""
        return [
            _get_labels(study)
            | {name: getattr(study, name) for name in ("guaranteed", "replications")}
            | {name: getattr(study, name) for name in study._statistic_names}
            for study in self.studies
        ]

    @property
    def labels(self) -> list[str]:
        """The columns that identify a row's cell."""
        return list(_get_labels(self.studies[0]))

    def to_dict(self) -> dict[str, Any]:
        """The table, as a list of values for each column."""
        rows = self.rows
        columns = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in columns}

    def to_pandas(self) -> DataFrame:
        """The table as a DataFrame, with a row for each cell."""
        import pandas as pd

        return pd.DataFrame(self.to_dict())

    def replications_to_pandas(self) -> DataFrame:
        """A DataFrame with a row for each replication of each cell."""
        import pandas as pd

        frames = [
            pd.DataFrame(_get_labels(study), index=range(study.replications)).join(
                study.to_pandas()
            )
            for study in self.studies
        ]
        return pd.concat(frames, ignore_index=True)

    def summary(self) -> str:
        first = self.studies[0]
        text = {name: list(map(_format_value, column)) for name, column in self.to_dict().items()}
        for name in first._statistic_names:
            if not name.startswith("n_"):
                digits = ".3f" if name.startswith(("coverage", "rejection")) else ".4g"
                text[name] = [format(getattr(study, name), digits) for study in self.studies]
        methods = text.pop("method")
        del text["guaranteed"]
        # A label that never varies is printed once, above the table.
        constant_columns = [
            name
            for name in text
            if name not in first._statistic_names and len(set(text[name])) == 1
        ]
        title = ", ".join([*(f"{name} = {text.pop(name)[0]}" for name in constant_columns), ""])
        rows = zip(methods, zip(*text.values(), strict=True), strict=True)
        unguaranteed = dict.fromkeys(study.method for study in self.studies if not study.guaranteed)
        return "\n".join(
            [f"{title}key = {format_key(first.key)}", format_table(["method", *text], rows)]
            + [f"{method} {NO_GUARANTEE}." for method in unguaranteed]
        )


def _get_labels(study: Study) -> dict[str, Any]:
    truth = {f"true_{name}": value for name, value in study.truth.items()}
    return study.settings | truth | study._describe_request() | {"method": study.method}


def _format_value(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else " ".join(str(value).split())
