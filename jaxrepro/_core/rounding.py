"""The precision to which a released number may have been rounded."""

from decimal import Decimal

import numpy as np

# Arithmetic in a narrow float type can be off by a few units in the last place.
_ULP_COUNT = 2


def estimate_rounding_error(value: float) -> float:
    """The largest error that printing `value`, or storing it in a narrow float, may have caused.

    That is half a unit of the last decimal digit, or two units in the last place of a float16 or
    float32 that holds `value` exactly. A whole number is taken to be exact.
    """
    if value.is_integer():
        return 0.0
    with np.errstate(over="ignore"):
        stored = [x for x in (np.float16(value), np.float32(value)) if float(x) == value]
    exponent = max(int(Decimal(str(x)).as_tuple().exponent) for x in (value, *stored[-1:]))
    return max([0.5 * 10.0**exponent, *(_ULP_COUNT * abs(float(np.spacing(x))) for x in stored)])
