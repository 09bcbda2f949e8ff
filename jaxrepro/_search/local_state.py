"""The state of one local search."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxrepro._engine.kernel import Evaluation

from .interpolation import Interpolation
from .metric import Metric
from .proposals import Frame, ProposalState
from .task import SearchTask


class LocalSetup(NamedTuple):
    """What stays fixed during a local search."""

    side: Array
    origin: Array
    metric: Metric
    frame: Frame
    needed_loss: Array  # below this, the search can improve the incumbent
    stops_early: Array  # at the first sign of stalling, because another search will resume it
    is_secondary: Array  # it looks for a maximum, and a better point was known at its start
    stream_index: Array

    def get_deviation(self, task: SearchTask) -> Array:
        """One standard deviation along the axis."""
        return self.side * task.position(self.frame.tangent)


class LocalSearch(NamedTuple):
    """A local search in progress."""

    setup: LocalSetup
    is_active: Array
    at: Evaluation
    loss: Array
    proposal_state: ProposalState
    progress: Array  # since the last round that counted as moving
    stalled: Array
    extra_rounds: Array  # stalled rounds that are allowed because the set is irregular
    rounds: Array
    is_polished: Array  # short moves have stopped gaining, so a round makes only long ones
    interpolation: Interpolation

    @property
    def deficit(self) -> Array:
        return jnp.maximum(self.loss - self.setup.needed_loss, 0.0)


def count_stalled_rounds(task: SearchTask) -> Array:
    """How many stalled rounds end a local search."""
    size = min(task.domain.parameter_count, 4)
    # A maximum may get no second sweep, so its search is longer.
    return 2 + size + size**2 // 4 + 3 * ~task.is_interval
