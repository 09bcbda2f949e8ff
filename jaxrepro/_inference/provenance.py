"""The record of a call, from which its result can be repeated."""

import functools
from typing import Any

import jax

from jaxrepro._core.json_data import convert_to_json
from jaxrepro._core.keys import KeyLike
from jaxrepro.models._description import describe_recipe

from .config import InferenceConfig
from .optimizers import resolve_optimizer


class CallRecord:
    """Holds references only, and builds the description when it is first needed."""

    def __init__(
        self, function: str, config: InferenceConfig, key: KeyLike, **arguments: Any
    ) -> None:
        self._function, self._config, self._arguments = function, config, arguments | {"key": key}
        self._is_partitionable = jax.config.jax_threefry_partitionable

    @functools.cached_property
    def description(self) -> dict[str, Any]:
        """The function, the model, the release as it was read, and the other arguments."""
        config, model = self._config, self._config.model
        return {
            "function": self._function,
            "model": describe_recipe(model),
            "model_summary": repr(model),
            "observed": dict(zip(model.release_names, config.release, strict=True)),
            "arguments": self._arguments | _describe_options(config, self._function),
            "jax_threefry_partitionable": self._is_partitionable,
        }

    def __getstate__(self) -> dict[str, Any]:
        # A user's model may not be picklable, but its results are.
        return {"description": convert_to_json(self.description)}


def _describe_options(config: InferenceConfig, function: str) -> dict[str, Any]:
    space, whole = config.target_space, config.model._target_space
    ranges = zip(space.names, space.lower, space.upper, whole.lower, whole.upper, strict=True)
    options: dict[str, Any] = {
        "depth": config.depth_name,
        "n_seeds": config.n_seeds,
        "seeds": config.seeds,
        "bounds": {name: ends[:2] for name, *ends in ranges if ends[:2] != ends[2:]},
        "effort": config.effort,
    }
    if function in ("confidence_interval", "hypothesis_test"):
        default = resolve_optimizer("auto", config.depth, config.traced)
        is_default = config.optimizer is default
        options["optimizer"] = "auto" if is_default else config.optimizer and "user-written"
    return options
