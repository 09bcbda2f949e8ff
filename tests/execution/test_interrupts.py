"""Ctrl-C during a search."""

import signal
import threading
import time

import pytest

import jaxrepro as repro


@pytest.fixture(autouse=True)
def handle_interrupts():
    """A process that a shell starts in the background ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


@pytest.mark.parametrize(
    "is_fused", [False, pytest.param(True, marks=[pytest.mark.optimised, pytest.mark.slow])]
)
def test_an_interrupt_stops_the_computation(clamped_normal, is_fused):
    arguments, options = (clamped_normal, [1.0, 0.75], "mu"), {"n_seeds": 200, "key": 0}
    expected = repro.confidence_interval(*arguments, **options)
    interrupt = threading.main_thread().ident, signal.SIGINT
    threading.Timer(0.1, signal.pthread_kill, interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        repro.confidence_interval(*arguments, effort=80, **options)  # tens of thousands of steps
    # Work that continued in the background would delay this call, or use the processor after it.
    assert repro.confidence_interval(*arguments, **options).low == expected.low
    start = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - start < 0.15
