"""Applying a traceable function to many items, on every core and every local device."""

import functools
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from jaxrepro._numerics.trees import get_batch_length, tree_index

from .compilation import compile_program
from .random_config import RandomConfig

# A program with this many lanes computes them one after another. With more, it vectorises them,
# and every lane then takes as many iterations as the slowest.
SEQUENTIAL_LANES = 16
MAX_LANES = 8192
# Small batches use fewer lanes, in steps of this factor, each of which is a separate program.
_LANE_FACTOR = 8
_CALLS_PER_ACCELERATOR = 2
# Of an accelerator's memory, for the estimated work of all concurrent calls.
_MEMORY_FRACTION = 0.5

_call_counter = itertools.count()


class BatchFunction(NamedTuple):
    """A traceable `apply(shared, item)`, and a placeholder with the shapes of its output."""

    apply: Callable[[PyTree, PyTree], PyTree]
    create_placeholder: Callable[[PyTree], PyTree]


def choose_lane_count(item_elements: int) -> int:
    """The items in one call, if each needs `item_elements` float64 values of working memory."""
    if jax.default_backend() == "cpu":
        return SEQUENTIAL_LANES
    budget = _MEMORY_FRACTION * get_device_memory() / _CALLS_PER_ACCELERATOR
    lane_count = 2 ** math.floor(math.log2(budget / (8 * item_elements)))
    return max(SEQUENTIAL_LANES, min(lane_count, MAX_LANES))


def fit_lane_count(item_count: int, max_lanes: int) -> int:
    """The fewest lanes, among a few counts, that hold `item_count` items; at most `max_lanes`."""
    lane_count = SEQUENTIAL_LANES
    while lane_count < min(item_count, max_lanes):
        lane_count = min(_LANE_FACTOR * lane_count, max_lanes)
    return lane_count


def place_on_next_device(inputs: PyTree) -> PyTree:
    """Assign successive calls to the local devices in turn."""
    if len(devices := jax.local_devices()) == 1:
        return inputs
    return jax.device_put(inputs, devices[next(_call_counter) % len(devices)])


def get_device_memory() -> int:
    """The bytes that JAX may allocate on each local accelerator."""
    return min(device.memory_stats()["bytes_limit"] for device in jax.local_devices())


def get_thread_count() -> int:
    """The number of concurrent calls that keeps every core or accelerator busy."""
    if jax.default_backend() == "cpu":
        return os.process_cpu_count() or 1
    return _CALLS_PER_ACCELERATOR * jax.local_device_count()


def run_batch(function: BatchFunction, shared: PyTree, items: PyTree, max_lanes: int) -> PyTree:
    """The outputs, as NumPy values, for `items` stacked on a leading axis."""
    item_count = get_batch_length(items)
    lane_count = fit_lane_count(item_count, max_lanes)
    program = create_program(function, lane_count > SEQUENTIAL_LANES)

    def run_call(start: int) -> PyTree:
        indices = np.minimum(np.arange(start, start + lane_count), item_count - 1)
        inputs = shared, tree_index(items, indices)
        inputs = place_on_next_device(inputs) if item_count > 1 else inputs
        return jax.device_get(program(*inputs, min(item_count - start, lane_count)))

    starts = range(0, item_count, lane_count)
    if len(starts) == 1:
        return tree_index(run_call(0), slice(item_count))
    outputs = map_in_threads(run_call, starts)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:item_count], *outputs)


@functools.cache
def create_program(function: BatchFunction, is_vectorized: bool) -> Callable[..., PyTree]:
    """The compiled `(shared, items, item_count) -> outputs`."""

    def run_sequentially(shared: PyTree, items: PyTree, item_count: Array) -> PyTree:
        # `item_count` is dynamic, so single calls and studies share one program.
        def run_item(index: Array, outputs: PyTree) -> PyTree:
            output = function.apply(shared, tree_index(items, index))
            return jax.tree.map(lambda stack, leaf: stack.at[index].set(leaf), outputs, output)

        placeholder = function.create_placeholder(shared)
        outputs = jax.tree.map(lambda leaf: jnp.stack([leaf] * SEQUENTIAL_LANES), placeholder)
        return lax.fori_loop(0, item_count, run_item, outputs)

    def run_vectorized(shared: PyTree, items: PyTree, item_count: Array) -> PyTree:
        return jax.vmap(function.apply, in_axes=(None, 0))(shared, items)

    return compile_program(run_vectorized if is_vectorized else run_sequentially)


def map_in_threads[A, T](function: Callable[[A], T], arguments: Iterable[A]) -> Iterator[T]:
    """`map`, in float64 and with the caller's random settings, with few results buffered."""
    config, thread_count, arguments = RandomConfig.capture(), get_thread_count(), iter(arguments)

    def call_function(argument: A) -> T:
        with config.activate():
            return function(argument)

    # The first call runs alone, so that it compiles once and invalid input fails at once.
    yield from map(function, itertools.islice(arguments, 1))
    with ThreadPoolExecutor(thread_count) as pool:
        yield from pool.map(call_function, arguments, buffersize=thread_count + 1)
