"""Named parameters: their bounds, and the checks of points and ranges given by name."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .labels import (
    RANGE_LABELS,
    align_columns,
    align_to_any,
    align_vector,
    count_matches,
    is_frame,
    is_labelled,
    is_series,
    match_labels,
    split_labels,
    split_matrix,
    to_dict,
)
from .validation import validate_number

Floats = NDArray[np.float64]
Bounds = Mapping[str, tuple[float, float]]
Names = str | Iterable[str]


@dataclass(frozen=True)
class ParameterSpace:
    """A box of named parameters, some of which may be integers.

    The last `quantity_count` of them are functions of the others.
    """

    names: tuple[str, ...]
    lower: Floats
    upper: Floats
    integer: tuple[bool, ...]
    quantity_count: int = 0

    @classmethod
    def from_bounds(cls, parameters: Bounds, integer: Names = ()) -> ParameterSpace:
        if not is_labelled(parameters) or not len(parameters):
            raise TypeError(
                f"parameters must map each name to its (low, high), got {parameters!r}."
            )
        names = tuple(to_dict("parameters", parameters))
        if not all(isinstance(name, str) for name in names):
            raise TypeError(f"The names of parameters must be strings, got {names!r}.")
        infinity = np.full(len(names), np.inf)
        space = cls(names, -infinity, infinity, (False,) * len(names))
        integer_indices = space.get_indices(integer, "integer")
        space = replace(
            space, integer=tuple(index in integer_indices for index in range(len(names)))
        )
        return space.restrict(parameters, "parameters")

    def add_quantities(self, names: Iterable[str]) -> ParameterSpace:
        """This space with an unbounded coordinate for each of `names`."""
        infinity = np.full(count := len(names := tuple(names)), np.inf)
        lower, upper = np.append(self.lower, -infinity), np.append(self.upper, infinity)
        integer = self.integer + (False,) * count
        return ParameterSpace(
            self.names + names, lower, upper, integer, self.quantity_count + count
        )

    def select(self, names: Iterable[str]) -> ParameterSpace:
        """This space with only those quantities that are among `names`."""
        count, names = len(self.names) - self.quantity_count, list(names)
        kept = [index for index, name in enumerate(self.names) if index < count or name in names]
        selected, integer = [self.names[x] for x in kept], [self.integer[x] for x in kept]
        lower, upper = self.lower[kept], self.upper[kept]
        return ParameterSpace(tuple(selected), lower, upper, tuple(integer), len(kept) - count)

    def get_index(self, parameter: str) -> int:
        """The index of the one name that the argument `parameter` holds."""
        if not isinstance(parameter, str):
            raise TypeError(f"parameter must be one name of {', '.join(self.names)}.")
        return self.get_indices(parameter, "parameter")[0]

    def get_indices(self, names: Names, argument: str) -> list[int]:
        """The index of each of one or several exact names."""
        names = (
            list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        )
        for name in names:
            if name not in self.names:
                kinds = "parameters and quantities" if self.quantity_count else "parameters"
                raise ValueError(
                    f"{argument} names {name!r}, but the model's {kinds} are "
                    f"{', '.join(self.names)}."
                )
        if len(set(names)) < len(names):
            raise ValueError(f"{argument} names a parameter twice: {names}.")
        return [self.names.index(name) for name in names]

    def read_ranges(self, ranges: object, argument: str) -> dict[str, float | tuple[float, float]]:
        """A labelled container of values and `(low, high)` pairs, keyed by the exact names."""
        return {
            name: (validate_range if is_labelled(value) or np.ndim(value) else validate_number)(
                f"{argument}[{name!r}]", value
            )
            for name, value in to_dict(argument, ranges, self.names).items()
        }

    def restrict(self, ranges: object, argument: str) -> ParameterSpace:
        """The part of this space within `ranges`, each a `(low, high)` or a single value."""
        if ranges is None:
            return self
        lower, upper = self.lower.copy(), self.upper.copy()
        for name, given in self.read_ranges(ranges, argument).items():
            index = self.names.index(name)
            low, high = given if isinstance(given, tuple) else (given, given)
            low, high = max(low, lower[index]), min(high, upper[index])
            if self.integer[index]:
                low, high = np.ceil(low), np.floor(high)
            if low > high or low == math.inf or high == -math.inf:
                raise ValueError(
                    f"{argument}[{name!r}] is {given!r}, but {self._describe_range(index)}."
                )
            lower[index], upper[index] = low, high
        return replace(self, lower=lower, upper=upper)

    def read_point(self, theta: Any, argument: str) -> Floats:
        """A point given by name or in order, as an array."""
        values = align_vector(argument, theta, self.names)
        if is_labelled(theta):
            values = [validate_number(argument, value) for value in values]
        return self.read_points([np.atleast_1d(values)], argument)[0]

    def read_points(self, thetas: Any, argument: str) -> Floats:
        """A (K, p) array of points of the space. Labels are matched to the parameters' names."""
        array = np.asarray(self._align_points(thetas, argument), dtype=float)
        if array.ndim < 2:
            array = array.reshape(-1, 1) if len(self.names) == 1 else array.reshape(1, -1)
        if array.ndim != 2 or array.shape[1] != len(self.names):
            raise ValueError(
                f"{argument} must have one value for each of {', '.join(self.names)}, in that "
                f"order; got shape {np.shape(thetas)}."
            )
        for index, column in enumerate(array.T):
            self.check_values(index, column, argument)
        return array

    def _align_points(self, thetas: Any, argument: str) -> Any:
        if is_frame(thetas):
            row_labels, _, values = split_matrix(argument, thetas)
            if row_labels is None or not count_matches(row_labels, self.names):
                return align_columns(argument, thetas, self.names)
            return values.T[:, np.argsort(match_labels(argument, row_labels, self.names))]
        if is_series(thetas) and len(self.names) == 1 and len(thetas) > 1:
            # A numeric index numbers the points, as the index of a frame does.
            labels, values = split_labels(argument, thetas)
            if not any(isinstance(label, str) for label in labels or ()):
                return values
        if is_labelled(thetas):
            return np.column_stack(np.broadcast_arrays(*align_vector(argument, thetas, self.names)))
        if isinstance(thetas, list | tuple):
            return [align_vector(argument, point, self.names) for point in thetas]
        return align_vector(argument, thetas, self.names)

    def check_values(self, index: int, values: Floats, argument: str) -> None:
        """Refuse values that one parameter cannot take."""
        valid = np.isfinite(values) & (values >= self.lower[index]) & (values <= self.upper[index])
        if self.integer[index]:
            valid &= values == np.round(values)
        if not valid.all():
            raise ValueError(
                f"{argument} has {self.names[index]} = {values[~valid][0]:g}, but "
                f"{self._describe_range(index)}."
            )

    def label_point(self, theta: Any) -> dict[str, float]:
        """The first coordinates of `theta`, by name."""
        return dict(zip(self.names, map(float, theta[: len(self.names)]), strict=True))

    def _describe_range(self, index: int) -> str:
        kind = "an integer" if self.integer[index] else "a finite number"
        return f"{self.names[index]} is {kind} from {self.lower[index]:g} to {self.upper[index]:g}"


def validate_range(name: str, pair: Any) -> tuple[float, float]:
    """A `(low, high)` pair in order."""
    pair = align_to_any(name, pair, RANGE_LABELS)
    if np.shape(pair) != (2,):
        raise ValueError(f"{name} must be a pair (low, high), got {pair!r}.")
    low, high = (validate_number(name, value) for value in pair)
    if low > high:
        raise ValueError(f"{name} is reversed: its low end {low:g} is above its high end {high:g}.")
    return low, high
