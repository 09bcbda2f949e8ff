"""Numbers, points and tables as text."""

import math
from collections.abc import Iterable, Mapping, Sequence
from decimal import MAX_PREC, ROUND_CEILING, Decimal, localcontext
from typing import Any

import numpy as np
from numpy.typing import ArrayLike


def format_percent(level: float) -> str:
    """A level such as 0.95 as "95%"."""
    return f"{100 * level:.10g}%"


def format_number(value: ArrayLike) -> str:
    """A number, or an abridged array, to six digits."""
    array, text = np.asarray(value), "{:.6g}".format
    if array.ndim == 1 and len(array) <= 5:  # every test names its null, and NumPy is slow at this
        return f"[{' '.join(map(text, array))}]"
    return np.array2string(array, threshold=6, formatter={"all": text})


def format_pvalue(pvalue: Any, resolution: float) -> str:
    """A p-value, shown as a bound where it is smaller than can be computed."""
    if np.ndim(pvalue) > 0:
        return format_number(pvalue)
    return f"< {resolution:g}" if pvalue <= resolution else f"{pvalue:.4g}"


def format_table(header: Sequence[str], rows: Iterable[tuple[str, Iterable[Any]]]) -> str:
    """Labelled rows of numbers or text, in aligned columns."""
    cells = [list(header)] + [
        [label, *(cell if isinstance(cell, str) else format_number(cell) for cell in row)]
        for label, row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([label.ljust(widths[0]), *map(str.rjust, rest, widths[1:], strict=False)])
        for label, *rest in cells
    )


def format_range(low: float, high: float) -> str:
    """`[low, high]`, with enough digits to distinguish the limits."""
    digits, width = 4, high - low
    if 0 < width < math.inf:
        digits = min(17, max(4, 3 + math.ceil(math.log10(max(abs(low), abs(high)) / width))))
    return f"[{low:.{digits}g}, {high:.{digits}g}]"


def format_rounded(value: float, standard_error: float, rounding: str = ROUND_CEILING) -> str:
    """`value`, rounded in one direction at the first significant digit of its standard error."""
    if not (0 < standard_error < math.inf and math.isfinite(value)):
        return f"{value:.12g}"
    exponent = Decimal(f"{standard_error:.0e}").adjusted()
    with localcontext(prec=MAX_PREC):
        rounded = Decimal(repr(value)).quantize(Decimal(1).scaleb(exponent), rounding) + 0
    return f"{rounded:f}" if abs(exponent) < 9 else f"{rounded.normalize():e}"


def format_point(theta: dict[str, float]) -> str:
    return ", ".join(
        f"{name} = {value:.{4 if abs(value) < 100 else 10}g}" for name, value in theta.items()
    )


def format_null(null: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name} in [{value[0]:.12g}, {value[1]:.12g}]"
        if np.ndim(value)
        else f"{name} = {value:.12g}"
        for name, value in null.items()
    )
