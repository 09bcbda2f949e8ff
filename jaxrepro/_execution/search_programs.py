"""The compiled parts of a search. Only `advance_search` is shared between models."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from jaxrepro._core.keys import KeyData, wrap_key_data
from jaxrepro._core.space import Floats
from jaxrepro._engine.procedure import Procedure
from jaxrepro._numerics.packing import Layout
from jaxrepro._search.config import SearchConfig
from jaxrepro._search.evaluator import Evaluator
from jaxrepro._search.machine import advance
from jaxrepro._search.state import Phase, Response, SearchState
from jaxrepro._search.task import SearchTask

from .compilation import compile_program

# A fraction of a second, after which the host can see an interrupt.
_MAX_FUSED_STEPS = 128


class SearchJob(NamedTuple):
    """One search: what to find for a release, with the key of its seeds.

    If `is_unbounded`, nothing runs: the interval is the whole line, or the p-value is 1.
    """

    procedure: Procedure
    task: SearchTask
    observed: Floats
    key_data: KeyData
    is_unbounded: bool = False


def create_evaluator(
    config: SearchConfig, procedure: Procedure, observed: Array, key_data: Array
) -> Evaluator:
    return Evaluator.from_procedure(config, procedure, observed, wrap_key_data(key_data))


def compute_response(layout: Layout[SearchState], evaluator: Evaluator, state: Array) -> Response:
    return evaluator.respond(layout.unpack(state))


def _run_steps(layout: Layout[SearchState], evaluator: Evaluator, state: Array) -> Array:
    def run_step(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        state, step_count = carry
        return advance(layout, state, compute_response(layout, evaluator, state)), step_count + 1

    def continues(carry: tuple[Array, Array]) -> Array:
        return (carry[0][0] != Phase.FINISHED) & (carry[1] < _MAX_FUSED_STEPS)

    return lax.while_loop(continues, run_step, (state, jnp.asarray(0)))[0]


run_steps = compile_program(_run_steps, static_argnums=(0,))
build_evaluator = compile_program(create_evaluator, static_argnums=(0,))
answer_request = compile_program(compute_response, static_argnums=(0,))
advance_search = compile_program(advance, static_argnums=(0,))
