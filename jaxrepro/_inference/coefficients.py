"""The table of a regression's coefficients."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
lazy import pandas as pd

from jaxrepro._core.formatting import format_percent, format_rounded, format_table
from jaxrepro._core.keys import KeyLike, resolve_key
from jaxrepro._core.space import Bounds
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models import MultipleRegression

from .calls import prepare_interval_call, prepare_test_call
from .config import InferenceConfig
from .optimizers import OptimizerLike
from .results import ConfidenceInterval, HypothesisTest, ReproResult


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class CoefficientTable(ReproResult):
    """The result of `coefficient_table`. Each row is valid on its own, not simultaneously.

    Attributes:
        estimates: The least-squares solution for the noisy sums, by name; NaN if there is none.
        intervals: Each coefficient's interval.
        tests: Each coefficient's test of the value 0.
        notes: Why an estimate is missing, or an interval is empty or unbounded.
    """

    estimates: dict[str, float]
    intervals: dict[str, ConfidenceInterval]
    tests: dict[str, HypothesisTest]
    notes: tuple[str, ...]
    confidence_level: float

    def to_pandas(self) -> pd.DataFrame:
        """A DataFrame with a row for each coefficient: `estimate`, `low`, `high` and `pvalue`."""
        rows = [
            (self.estimates[name], interval.low, interval.high, self.tests[name].pvalue)
            for name, interval in self.intervals.items()
        ]
        return pd.DataFrame(rows, list(self.intervals), ["estimate", "low", "high", "pvalue"])

    def summary(self) -> str:
        header = "", "estimate", f"{format_percent(self.confidence_level)} interval", "p-value"
        table = format_table(header, ((name, self._format_row(name)) for name in self.intervals))
        title = "The population's least-squares coefficients, for the clamped variables"
        return self._format_summary(title, [table, *self.notes])

    def _format_row(self, name: str) -> tuple[str, str, str]:
        test = self.tests[name]
        pvalue = format_rounded(test.pvalue, test.standard_error)
        return f"{self.estimates[name]:.4g}", self.intervals[name]._format_ends(), pvalue


@run_eagerly
def coefficient_table(
    model: MultipleRegression,
    observed: object,
    *,
    confidence_level: float = 0.95,
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    bounds: Bounds | None = None,
    effort: int = 1,
    optimizer: OptimizerLike = "auto",
) -> CoefficientTable:
    """Estimate each coefficient of a regression, with its interval and its p-value for 0.

    Args:
        model: A `MultipleRegression`.
        observed, confidence_level, n_seeds, key, bounds, effort, optimizer: As in
            `confidence_interval`.

    Returns:
        Each coefficient's `confidence_interval` and `hypothesis_test`. If the release cannot
        exclude collinear predictors, each interval is the whole line and each p-value is 1.

    Examples:
        >>> model = models.MultipleRegression(1000, {"x": (-1, 1)}, (-4, 4), noise.GDP(1))
        >>> table = repro.coefficient_table(model, [3, 12, 330, 670, 2350], key=0)
        >>> round(table.estimates["x"], 1), table.intervals["x"].low > 0
        (2.0, True)
    """
    if not isinstance(model, MultipleRegression):
        raise TypeError(f"model must be a MultipleRegression, got {type(model).__name__}.")
    options = n_seeds, None, bounds, effort, optimizer
    config = InferenceConfig.from_arguments(model, "targeted", *options).with_release(observed)
    key, names, intervals, tests = resolve_key(key), model.coefficients, {}, {}
    for name in names:
        intervals[name] = prepare_interval_call(config, name, confidence_level, key).run()
        tests[name] = prepare_test_call(config, {name: 0.0}, key).run()
    notes = []
    try:
        theta = model.fit_parameters(config.release)
    except np.linalg.LinAlgError:
        theta = dict.fromkeys(names, math.nan)
        notes.append("There is no estimate: the predictors' noisy sums are not positive definite.")
    names_by_note = defaultdict(list)
    for name, interval in intervals.items():
        # The last note on an unbounded interval is the model's, which names the cause.
        for note in interval.notes[-1:] if math.isinf(interval.width) else interval.notes:
            names_by_note[note].append(name)
    notes += [f"{', '.join(group)}: {note}" for note, group in names_by_note.items()]
    return CoefficientTable(
        estimates={name: theta[name] for name in names},
        intervals=intervals,
        tests=tests,
        notes=tuple(notes),
        confidence_level=float(confidence_level),
        depth=config.depth_name,
        n_seeds=config.n_seeds,
        key=key,
    )
