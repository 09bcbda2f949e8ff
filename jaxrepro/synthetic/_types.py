"""Type aliases for the arguments and results of this package."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from narwhals.typing import IntoDataFrame, IntoSeries

# A scalar for one release or null value, and an array for several.
type Floats = float | NDArray[np.float64]
type Data = ArrayLike | IntoDataFrame | IntoSeries
type Copies = Data | Sequence[Data]
type NamedValues = Data | Mapping[str, float]
type Selection = str | int | Iterable[str | int]
type Contrasts = str | NamedValues | Sequence[str] | Sequence[NamedValues]
