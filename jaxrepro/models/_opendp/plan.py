"""What an OpenDP object releases, in terms that both of OpenDP's APIs share."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from jaxrepro.noise import DiscreteGaussian, DiscreteLaplace, Gaussian, Laplace, Mechanism

from .._statistic import Statistic

# Given the names of all outputs, it returns the indices of those to model.
type Selector = Callable[[Sequence[Hashable]], list[int]]

# The types in which arithmetic is exact, or as precise as the simulator's.
TYPE_RANGES: dict[str, tuple[float, float]] = {
    "i32": (-(2**31), 2**31 - 1),
    "i64": (-(2**63), 2**63 - 1),
    "u32": (0, 2**32 - 1),
    "u64": (0, 2**64 - 1),
    "usize": (0, 2**64 - 1),
    "f64": (-math.inf, math.inf),
}
# Laplace noise exceeds this many scales with probability 4e-18, and Gaussian noise less often.
MAX_NOISE_SCALES = 40


class Variable(NamedTuple):
    """A function of one row."""

    description: str
    identity: str  # equal only for equal functions
    is_integer: bool = False  # whether it, or the column that it was cast from, is an integer
    altered_by: str | None = None  # a step, besides cleaning, that changes its law


class Aggregate(NamedTuple):
    """One output of a measurement."""

    name: str | int  # its column, or its index in a composition
    statistic: Statistic
    mechanism: Mechanism
    variable: Variable | None = None  # None for a number of rows
    filters: frozenset[Variable] = frozenset()  # the conditions that its rows meet
    max_rows: float = math.inf  # beyond this OpenDP samples the rows, or the sum may overflow
    sample_size: int | None = None  # the size to which the rows are resized
    categories: tuple[Hashable, ...] = ()  # of counts by category
    has_other: bool = False  # whether a last count holds the other categories
    edges: tuple[float, ...] | None = None  # if the categories are indices of bins
    denominator: Mechanism | None = None  # for a sum that is divided by a noisy number of rows
    imputed: float | None = None  # the value that the aggregate itself gives to nulls and NaN


class Grouping(NamedTuple):
    """How the aggregates are repeated over groups."""

    keys: tuple[str, ...]  # the key columns of a frame; empty for a dict by key
    min_count: int | None = None  # groups with a smaller noisy count are suppressed
    count_name: str | int | None = None  # the output that holds that count
    bins: tuple[Variable, Statistic] | None = None  # if the one key is `cut`: its operand and bins


class Plan(NamedTuple):
    aggregates: tuple[Aggregate, ...]
    outputs: Any  # the names of all outputs, modelled or not, nested as OpenDP returns them
    n: int | None = None  # the number of input rows, if the input domain fixes it
    grouping: Grouping | None = None
    is_frame: bool = False


def build_refusal(step: str, reason: str = "it does not know that step's law") -> ValueError:
    return ValueError(f"from_opendp cannot model {step}: {reason}.")


def get_type_range(type_name: str, step: str) -> tuple[float, float]:
    if type_name not in TYPE_RANGES:
        raise build_refusal(
            f"{step} in the type {type_name}",
            "it rounds or saturates. Use 64-bit floats, or integers of 32 or 64 bits",
        )
    return TYPE_RANGES[type_name]


def is_lossy_cast(source: str, target: str) -> bool:
    """Whether a cast between two of OpenDP's or Polars's types truncates numbers."""
    source, target = source.lower()[0], target.lower()[0]  # bool, int, uint, float or decimal
    return (target == "b" and source in "iufd") or (target in "iu" and source in "fd")


def build_additive_noise(is_gaussian: bool, scale: float, type_name: str, step: str) -> Mechanism:
    """OpenDP's noise on a value of `type_name`: discrete for integers, and clipped if unsigned."""
    clip = (0, math.inf) if get_type_range(type_name, step)[0] == 0 else None
    if type_name == "f64":
        return (Gaussian if is_gaussian else Laplace)(scale)
    return (DiscreteGaussian if is_gaussian else DiscreteLaplace)(scale, clip=clip)


def compute_max_rows(type_name: str, clamp: tuple[float, float], mechanism: Any) -> float:
    """The most rows whose noisy sum cannot reach the limits of its type."""
    limit = TYPE_RANGES[type_name][1] - MAX_NOISE_SCALES * mechanism.scale
    return limit / max(map(abs, clamp))


def compute_quantile_fraction(q: float, max_rows: int | None) -> tuple[int, int]:
    """The fraction by which OpenDP replaces `q`, so that scores fit in 64 bits."""
    numerator, denominator = float(q).as_integer_ratio()
    limit = 10_000 if max_rows is None else (2**64 - 1) // max_rows
    return (numerator, denominator) if denominator < limit else (int(q * limit + 0.5), limit)
