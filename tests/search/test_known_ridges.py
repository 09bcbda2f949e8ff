"""Searches in more parameters than brute force can reach."""

import pytest

from tests.support.known_ridges import RidgeProblem


@pytest.mark.slow
@pytest.mark.parametrize(("signal", "size", "target"), [("periodic", 5, 40.0), ("linear", 14, 0.5)])
def test_interval_holds_the_accepted_part_of_the_ridge(signal, size, target):
    problem = RidgeProblem(signal, size)
    for key in range(3):
        interval, excess = problem.compare_with_ridge(target, key, n_seeds=200)
        assert excess <= 0.01
        assert interval.width < {"periodic": 80, "linear": 0.8}[signal]
