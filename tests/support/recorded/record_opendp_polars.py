# /// script
# requires-python = ">=3.15"
# dependencies = ["opendp[polars]==0.17.0"]
# ///
"""Record releases of OpenDP's Polars API in opendp_polars.json: `uv run` this file.

That API needs the Polars version that OpenDP pins, so it cannot share the tests' environment.
OpenDP's noise cannot be seeded, so each run records different releases.
"""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
import opendp.prelude as dp
import polars as pl

dp.enable_features("contrib")

N, RELEASE_COUNT, MEAN = 20, 1500, 1.5
CANDIDATES = np.linspace(0, 3, 13).tolist()
rng = np.random.default_rng(0)


def record_quantile(q, **loss):
    """One release for each of many disjoint groups of exponential records."""
    groups = np.repeat(np.arange(RELEASE_COUNT), N)
    context = dp.Context.compositor(
        data=pl.LazyFrame({"group": groups, "x": rng.exponential(MEAN, len(groups))}),
        privacy_unit=dp.unit_of(contributions=1),
        privacy_loss=dp.loss_of(**loss),
        split_evenly_over=1,
        margins=[dp.polars.Margin(by=["group"], invariant="keys", max_length=N)],
    )
    column = pl.col("x").fill_nan(0.0).fill_null(0.0)
    query = context.query().group_by("group").agg(column.dp.quantile(q, CANDIDATES))
    (summary,) = query.summarize().to_dicts()
    releases = query.release().collect().sort("group")["x"].to_list()
    return {"q": q, "loss": loss, "summary": summary, "releases": releases}


recorded = {
    "version": version("opendp"),
    "quantiles": [
        record_quantile(0.5, epsilon=0.5),
        record_quantile(0.25, epsilon=0.75),
        record_quantile(0.375, rho=0.05),
        record_quantile(0.3, epsilon=0.7),
    ],
}
Path(__file__).with_name("opendp_polars.json").write_text(
    json.dumps(recorded, separators=(",", ":")) + "\n"
)
