"""Reiter's (2003) combining rule, the approximate comparator."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from jaxrepro._core import labels
from jaxrepro._core.formatting import format_number, format_percent, format_table
from jaxrepro._core.result import Result
from jaxrepro._core.validation import validate_integer, validate_probability

from ._inputs import (
    Names,
    has_columns,
    has_labelled_items,
    read_finite_array,
    read_named_vector,
    read_table,
)
from ._types import Copies, Floats


@dataclass(frozen=True, repr=False, eq=False)
class CombinedEstimate(Result):
    """An estimate with its approximate interval.

    Attributes:
        estimate: The mean of the copies' estimates.
        standard_error: Its standard error, counting sampling and synthesis.
        dof: The degrees of freedom of Student's t distribution.
        low: The lower endpoint.
        high: The upper endpoint.
        confidence_level: The nominal coverage.
        names: The estimands' names, if the input had them.
    """

    estimate: Floats
    standard_error: Floats
    dof: Floats
    low: Floats
    high: Floats
    confidence_level: float
    names: tuple[str, ...] | None

    def summary(self) -> str:
        title = f"Reiter's rule, approximate {format_percent(self.confidence_level)} interval"
        columns = self.estimate, self.standard_error, self.dof, self.low, self.high
        if self.names is None:
            rows = [("", [format_number(column) for column in columns])]
        else:
            rows = list(zip(self.names, np.column_stack(columns), strict=True))
        return f"{title}\n{format_table(['', 'estimate', 'std err', 'dof', 'low', 'high'], rows)}"


def _read_per_copy(
    argument: str, data: Any, names: Names | None = None
) -> tuple[np.ndarray, Names | None]:
    """An array with a row for each copy, and the estimands' names, in the order of `names`."""
    if labels.is_frame(data):
        has_text_rows = any(isinstance(label, str) for label in labels.get_row_labels(data) or ())
        if has_text_rows and labels.get_column_labels(data) is None:
            raise ValueError(
                f"{argument} has named rows and unnamed columns, but each row must be one copy. "
                "Transpose it, or name its columns."
            )
        values, own_names = read_table(argument, data)
        names = names or own_names
        return values[:, np.argsort(labels.match_labels(argument, own_names, names))], names
    if not has_labelled_items(data):
        return read_finite_array(argument, data), names
    rows = []
    for index, row in enumerate(data):
        row_labels, _ = labels.split_labels(f"{argument}[{index}]", row)
        if row_labels is None:
            raise ValueError(f"{argument}[{index}] has no labels, but other copies have them.")
        names = names or tuple(map(str, row_labels))
        rows.append(read_named_vector(f"{argument}[{index}]", row, names))
    return np.array(rows), names


def _check_copy_labels(estimates: Copies, variances: Copies) -> None:
    """Refuse row labels that name different copies. Their order does not affect the result."""
    if has_columns(estimates) and has_columns(variances):
        expected, actual = labels.get_row_labels(estimates), labels.get_row_labels(variances)
        if expected is not None and actual is not None and Counter(expected) != Counter(actual):
            raise ValueError("estimates and variances have different row labels.")


def reiter_interval(
    estimates: Copies,
    variances: Copies,
    *,
    n: int,
    n_synthetic: int,
    confidence_level: float = 0.95,
) -> CombinedEstimate:
    """Combine any estimate over several copies by Reiter's large-sample rule.

    The rule is for plug-in sampling or fresh posterior draws, not for one shared draw. It covers
    less than `confidence_level` when `n` or the number of copies is small.

    Args:
        estimates: The estimate from each copy, along the first axis. A frame's columns, or the
            labels of a list of Series, name several estimands.
        variances: Their estimated variances, each computed as if the copy were real data.
        n: The size of the confidential sample.
        n_synthetic: The rows in each copy.
        confidence_level: The nominal coverage.

    Returns:
        The combined estimate and its interval.

    Examples:
        >>> combined = synthetic.reiter_interval([1, 2, 3], [0.5, 0.25, 0.75], n=10, n_synthetic=10)
        >>> print(f"{combined.estimate:.1f} {combined.dof:.1f}")
        2.0 12.5
    """
    level = validate_probability("confidence_level", confidence_level)
    size_ratio = validate_integer("n_synthetic", n_synthetic) / validate_integer("n", n)
    _check_copy_labels(estimates, variances)
    estimates, names = _read_per_copy("estimates", estimates)
    variances, names = _read_per_copy("variances", variances, names)
    if estimates.shape != variances.shape:
        raise ValueError(f"estimates has shape {estimates.shape}, but variances {variances.shape}.")
    m = validate_integer("The number of copies", len(np.atleast_1d(estimates)), minimum=2)
    within, between = size_ratio * variances.mean(axis=0), estimates.var(axis=0, ddof=1) / m
    if np.any(variances < 0) or np.any(within + between == 0):
        raise ValueError("variances must not be negative, nor all zero for a constant estimate.")
    with np.errstate(divide="ignore", over="ignore"):
        dof = (m - 1) * (1 + within / between) ** 2
    estimate, error = estimates.mean(axis=0), np.sqrt(within + between)
    margin = scipy.stats.t.isf((1 - level) / 2, dof) * error
    low, high = estimate - margin, estimate + margin
    return CombinedEstimate(estimate, error, dof, low, high, level, names)
