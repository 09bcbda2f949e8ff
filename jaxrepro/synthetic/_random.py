"""Random numbers, for synthesis and for simulated null distributions."""

import numpy as np

from jaxrepro._core.keys import KeyLike, get_key_data
from jaxrepro._core.precision import run_in_float64
from jaxrepro._core.validation import validate_integer

_MAX_DRAWS = 10**7


def validate_draw_count(n_draws: int) -> int:
    """A checked number of Monte Carlo draws."""
    return validate_integer("n_draws", n_draws, minimum=19, maximum=_MAX_DRAWS)


@run_in_float64
def create_generator(key: KeyLike, purpose: str) -> np.random.Generator:
    """A NumPy generator seeded by a key; its chi-square sampler is far faster than JAX's.

    `purpose` separates the stream from other uses of the same seed. Without it, key 0 would
    synthesize with the same normal variates as data drawn from `default_rng(0)`.
    """
    return np.random.default_rng([*get_key_data(key).tolist(), *purpose.encode()])
