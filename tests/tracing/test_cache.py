"""Compiled programs are freed once they have not been used for a while."""

import gc

from jax.extend.backend import get_backend  # noqa: TID251

import jaxrepro as repro
from jaxrepro._tracing.cache import MAX_CACHED_PROGRAMS


def test_the_number_of_live_programs_is_bounded():
    def count_programs_after(powers):
        for power in powers:
            model = repro.Model(
                lambda t, u, power=power: t[0] ** power, lambda key: 0.0, {"a": (0, 9)}
            )
            assert model.simulate([2]) == 2**power
        gc.collect()
        return len(get_backend().live_executables())

    filled = count_programs_after(range(2, MAX_CACHED_PROGRAMS + 4))
    assert count_programs_after(range(40, 52)) <= filled
