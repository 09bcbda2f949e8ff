"""`from_opendp` against OpenDP's own releases. Polars calls need the group `opendp-polars`."""

from collections.abc import Iterator

import numpy as np
import opendp.prelude as dp
import polars as pl
from statsmodels.datasets import randhie

import jaxrepro as repro
from tests.support import opendp_cases as cases

from .measure import Row

ALPHA, N_SEEDS, SIMULATION_COUNT = 0.05, 199, 200_000
ROW_COUNT, CLAMP = 1000, (0, 20)


def measure_laws(quick: bool, *names: str) -> Iterator[Row]:
    """For each call: tests of the model and of models whose scales are 10% off, and coverage."""
    selected = cases.CORE_CASES | (cases.POLARS_CASES if cases.HAS_OPENDP_POLARS else {})
    release_count, coverage_count = (1000, 100) if quick else (20_000, 2000)
    for name in names or selected:
        case = selected[name]
        releases = case.release(np.random.default_rng(0), release_count)
        yield Row(f"{name}: releases", len(releases), "")
        for factor in (1, 0.9, 1.1):
            model = case.build_model(factor)
            pvalue = cases.compare_laws(model, case.truth, releases, SIMULATION_COUNT)
            yield Row(f"{name}: two-sample p-value, scales x {factor}", pvalue, "")
        pvalues = cases.compute_truth_pvalues(
            case.build_model(), case.truth, releases[:coverage_count], N_SEEDS
        )
        yield Row(f"{name}: coverage, at least", np.mean(pvalues > ALPHA), "")


def measure_real_coverage(quick: bool, *names: str) -> Iterator[Row]:
    """Intervals for the clamped mean of doctor's visits, from samples of the RAND rows."""
    visits = randhie.load_pandas().data["mdvis"].to_numpy(int)
    truth, rng = np.clip(visits, *CLAMP).mean(), np.random.default_rng(0)
    samples = rng.choice(visits, (50 if quick else 1000, ROW_COUNT))
    space = cases.get_space(int, ROW_COUNT)
    total = space >> dp.t.then_clamp(CLAMP) >> dp.t.then_sum() >> dp.m.then_laplace(20.0)
    calls = {"sum, public n": (total, [*map(total, samples.tolist())])}
    if cases.HAS_OPENDP_POLARS:
        samples = samples[: len(samples) * 3 // 10]  # these searches have one more parameter
        groups = np.repeat(np.arange(len(samples)), ROW_COUNT)
        frame = pl.LazyFrame({"g": groups, "x": samples.ravel()})
        plan = frame.head(0).collect().lazy().group_by("g")
        domain = dp.with_margin(dp.domain_of(frame, infer=True), dp.polars.Margin(max_length=10**7))
        means = dp.m.make_private_lazyframe(
            domain,
            dp.symmetric_distance(),
            dp.approximate(cases.PURE),
            plan.agg(pl.col("x").dp.mean(CLAMP), dp.len(signed=True)),
            global_scale=3.0,
            threshold=50,
        )
        calls["mean and len by group"] = means, means(frame).collect()
    for name in names or calls:
        measurement, releases = calls[name]
        model = repro.models.from_opendp(measurement)
        _, row_models, rows = model._split_rows(releases)
        # Each release has its own key, so that coverage averages over the seeds too.
        results = [
            repro.confidence_interval(row_model, row, "mean", n_seeds=N_SEEDS, key=key)
            for key, (row_model, row) in enumerate(zip(row_models, rows, strict=True))
        ]
        yield Row(f"{name}: coverage", np.mean([x.low <= truth <= x.high for x in results]), "")
        yield Row(f"{name}: mean width", np.mean([x.width for x in results]), "")
