"""What one round of a local search shows about the regularity of the rank."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxrepro._engine.kernel import Evaluation
from jaxrepro._numerics.linalg import matvec

from .local_state import LocalSearch
from .proposals import Proposals, is_profile_jagged
from .task import SearchTask

# A change in the simulated scores above `offset + slope * length` shows that the model is curved,
# rough or discontinuous. An end is more sensitive to the first and the last than a p-value is.
_SCORE_CHANGE_LIMITS = (0.01, 0.25), (0.01, 0.5), (0.04, 2.0)


def detect_irregularities(
    task: SearchTask, search: LocalSearch, moves: Proposals, batch: Evaluation, advances: Array
) -> tuple[Array, Array, Array]:
    """Signs that stalling proves little.

    They are whether the rank is jagged, whether it is as high far from the ridge as here, and the
    largest change in the loss within a tiny move, beyond what the move's length explains.
    """
    squared_lengths = jax.vmap(search.setup.metric.squared_length)
    losses, offsets = task.loss(batch), batch.theta - search.at.theta
    rises, lengths = losses - search.loss, jnp.sqrt(squared_lengths(offsets))
    # Smooth scores that lie close together also make the rank jump, but hide nothing.
    score_changes = jnp.abs(batch.checksum - search.at.checksum)
    is_curved, is_rough, is_discontinuous = (
        jnp.any(batch.is_valid & (score_changes > offset + slope * lengths))
        for offset, slope in _SCORE_CHANGE_LIMITS
    )
    jump = jnp.max(jnp.where((lengths < 0.055) & (rises < 0.5), jnp.abs(rises) - lengths, 0.0))
    is_jagged = jump > task.config.large_jump
    has_strides = task.accepts(search.at) & ~search.interpolation.is_scanning
    is_jagged |= has_strides & is_profile_jagged(advances, losses)
    # Progress along the face of a constraint takes many trials, as on a jagged rank.
    is_at_constraint = ~jnp.all(batch.is_feasible | (jnp.sum(moves.draws**2, axis=1) > 0.1))
    to_ridge = matvec(search.setup.frame.correct, search.at.residual)
    is_off_ridge = (squared_lengths(offsets - to_ridge) > 5) & (rises < 0.03)
    return (
        is_rough & is_jagged | task.is_interval & is_discontinuous | is_at_constraint,
        (is_rough | task.is_interval & is_curved) & jnp.any(is_off_ridge),
        jnp.where(is_rough, jump, 0.0),
    )
