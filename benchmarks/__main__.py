"""Run benchmarks. With no section named, the timings; results are printed and saved as JSON."""

import argparse
import dataclasses
import json
import os
import pkgutil
import platform
from pathlib import Path

import jax

from jaxrepro._core.versions import get_versions

from .measure import Row

TIMINGS = {
    "engine-timings": "engine:measure_timings",
    "function-timings": "functions:measure_timings",
    "models-timings": "models:measure_timings",
    "synthetic-timings": "synthetic:timings",
}
SECTIONS = TIMINGS | {
    "normal-published": "accuracy:measure_published_design",
    "depth-rivals": "rivals:compare_with_rivals",
    "normal-sweep": "accuracy:measure_extreme_designs",
    "search": "search:measure_completeness",
    "search-periodic": "search:measure_periodic_completeness",
    "search-ridges": "search:measure_ridge_completeness",
    "search-occupancy": "occupancy:measure_live_share",
    "standard-errors": "accuracy:measure_standard_errors",
    "search-revisions": "revisions:compare_revisions",
    "search-depths": "search:compare_depths",
    "search-oracle": "search:recompute_oracle_points",
    "gradient-search": "gradients:compare_searches",
    "gradient-size": "gradients:measure_size",
    "planning": "gradients:compare_plans",
    "models-published": "models:measure_published_cells",
    "opendp-laws": "opendp_releases:measure_laws",
    "opendp-real": "opendp_releases:measure_real_coverage",
    "regression-real": "regression:measure_real_coverage",
    "regression-normal": "regression:measure_normal_coverage",
    "regression-nonlinear": "regression:measure_nonlinear_coverage",
    "regression-widths": "regression:measure_widths",
    "bounded-real": "bounded:measure_real_coverage",
    "bounded-adversarial": "bounded:search_populations",
    "bounded-width": "bounded:measure_width",
    "bounded-groups": "bounded:measure_equal_means",
    "studies-scaling": "studies:measure_scaling",
    "studies-comparators": "studies:measure_comparators",
    "synthetic-coverage": "synthetic:coverage",
    "synthetic-regression": "synthetic:measure_regression_coverage",
    "synthetic-real": "synthetic:measure_real_coverage",
}


def _format_row(row: Row) -> str:
    line = f"{row.name:<64} {row.value:>10.4g} {row.unit}"
    if row.baseline is None:
        return line
    ratio = f" ({row.baseline / row.value:.3g} x jaxrepro)" if 0 < row.value < float("inf") else ""
    return f"{line:<86} {row.baseline_name} {row.baseline:.4g}{ratio}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="section", help=", ".join(SECTIONS))
    parser.add_argument("--quick", action="store_true", help="smaller inputs")
    parser.add_argument("--cases", nargs="+", default=[], help="only these cases of the section")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results.json"))
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")

    report = {
        "hardware": f"{platform.machine()}, {os.cpu_count()} cores, {jax.devices()[0].device_kind}",
        "versions": get_versions(),
        "quick": arguments.quick,
    }
    for section in arguments.sections or TIMINGS:
        run = pkgutil.resolve_name(f"benchmarks.{SECTIONS[section]}")
        print(f"\n{section}")
        report[section] = []
        for row in run(arguments.quick, *arguments.cases):
            print(_format_row(row), flush=True)
            report[section].append(dataclasses.asdict(row))
            arguments.out.write_text(json.dumps(report, indent=1, default=float))


if __name__ == "__main__":
    main()
