"""Digests of the constants in users' functions, which show changes too local for a probe."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from jaxrepro._tracing.trace import TracedFunction

# Larger arrays are data, which a rewrite of the code does not change.
LARGE_ARRAY_BYTES = 1024
# Digests ignore the last bits, in which the same formula can differ between machines.
_MANTISSA_BITS = 32


def digest_constants(functions: Mapping[str, TracedFunction]) -> dict[str, str]:
    """Digests by label. Two studies differ if their digests differ for a label that both have.

    All of a function's constants are labelled by its operations. Large arrays are also labelled
    by their shape, so that they are still compared after the code has been rewritten.
    """
    groups = defaultdict[str, list[bytes]](list)
    for name, function in functions.items():
        values = function.list_values()
        digests = [_digest_array(value) for value in values]
        operations = _hash_parts([repr(function.list_operations()).encode()])
        groups[f"a constant in {name} (operations {operations})"] = digests
        for value, digest in zip(values, digests, strict=True):
            if value.nbytes > LARGE_ARRAY_BYTES:
                label = f"an array of shape {value.shape} in {name}"
                groups[label] = sorted({*groups[label], digest})
    return {label: _hash_parts(digests) for label, digests in groups.items()}


def _digest_array(array: np.ndarray) -> bytes:
    if array.dtype.kind in "fiub":
        mantissas, exponents = np.frexp(array.astype(float))
        with np.errstate(over="ignore"):
            array = np.ldexp(np.round(mantissas * 2**_MANTISSA_BITS), exponents - _MANTISSA_BITS)
    return hashlib.sha256(array.tobytes()).digest()


def _hash_parts(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:20]
