"""Control of XLA's optimisations, and observation of compilation."""

import contextlib
import os

import jax


def set_optimisations(enabled):
    """Turn XLA's optimisations on or off, here and in child processes.

    The setting is in the key of JAX's persistent cache, but not of its in-memory caches.
    """
    if jax.config.read("jax_disable_most_optimizations") == enabled:
        jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", not enabled)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(not enabled)


@contextlib.contextmanager
def record_compilations():
    """Yield a list with an entry for each program that is compiled or read from disk."""
    durations = []

    def record_event(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            durations.append(duration)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    try:
        yield durations
    finally:
        jax.monitoring.unregister_event_duration_listener(record_event)
