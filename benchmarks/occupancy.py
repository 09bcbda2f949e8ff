"""How much of a study's evaluation is spent on searches that have not finished."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np

from jaxrepro._core.keys import get_key_data
from jaxrepro._execution import lanes
from jaxrepro._execution.search_programs import SearchJob
from jaxrepro._execution.searches import run_searches
from jaxrepro._inference.config import InferenceConfig
from jaxrepro._search.state import Phase

from .measure import Row
from .workloads import create_normal_workload

_LANE_COUNT = 32


def measure_live_share(quick: bool) -> Iterator[Row]:
    """The accelerators' scheduler on one chunk of a study. The count is the same on any device."""
    workload, advance_lanes = create_normal_workload(100), lanes.advance_lanes
    shares: list[float] = []

    def record_share(layout: Any, states: Any, responses: Any) -> Any:
        shares.append(np.mean(np.asarray(states)[:, 0] != Phase.FINISHED))
        return advance_lanes(layout, states, responses)

    keys = range(lanes.get_chunk_size(_LANE_COUNT) // (4 if quick else 1))
    releases = [workload.model.simulate(workload.truth, key=key) for key in keys]
    with jax.enable_x64(True), mock.patch.object(lanes, "advance_lanes", record_share):
        config = InferenceConfig.from_arguments(workload.model, n_seeds=200)
        for name, inputs in {
            "intervals": config.prepare_interval(workload.parameter, 0.95),
            "tests": config.prepare_test({workload.parameter: workload.null}),
        }.items():
            shares.clear()
            jobs = [SearchJob(*inputs, releases[key], get_key_data(key)) for key in keys]
            run_searches(jobs, _LANE_COUNT)
            yield Row(f"{name}: lanes with a live search", 100 * np.mean(shares), "%")
