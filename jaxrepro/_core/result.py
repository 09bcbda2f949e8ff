"""The behaviour that every result object shares."""

import dataclasses
import html
from abc import ABC, abstractmethod
from typing import Any

from .json_data import convert_to_json
from .versions import get_versions


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result(ABC):
    """An immutable record of NumPy values that prints as a short summary.

    Subclasses are declared with `@dataclass(frozen=True, repr=False, eq=False)`.
    """

    @abstractmethod
    def summary(self) -> str:
        """The result in a few readable lines."""

    def to_dict(self) -> dict[str, Any]:
        """The public fields and the `versions` of the software, as strictly valid JSON data.

        Arrays become lists. A number that is not finite becomes "Infinity", "-Infinity" or "NaN",
        which `float` reads back.
        """
        return convert_to_json(self._get_fields() | {"versions": get_versions()})

    def _get_fields(self) -> dict[str, Any]:
        names = (field.name for field in dataclasses.fields(self))
        return {name: getattr(self, name) for name in names if not name.startswith("_")}

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self.summary())}</pre>"
