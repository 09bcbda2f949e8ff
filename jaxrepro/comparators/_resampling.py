"""Simulating releases from a fit, and summarising the resampled estimates."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._core.space import ParameterSpace
from jaxrepro._core.validation import validate_integer
from jaxrepro._engine.simulator import SEED_STREAM, Simulator
from jaxrepro._methods.protocol import IntervalRequest, Request
from jaxrepro._numerics.trees import batched_vmap
from jaxrepro.models._model import MAX_SEEDS


def resample(simulator: Simulator, theta: Array, key: Array, count: int, work: int) -> Array:
    """`count` releases at `theta`, one a row, without holding all their seeds at once."""
    keys = jax.random.split(jax.random.fold_in(key, SEED_STREAM), count)
    return batched_vmap(lambda key: simulator.generate(theta, simulator.draw(key)), keys, work)


def validate_resample_count(name: str, count: object) -> int:
    return validate_integer(name, count, minimum=2, maximum=MAX_SEEDS)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class ResampleSummary:
    """An interval, or the test that inverts it, from an estimate and its bootstrap replicates."""

    axis: Any
    limits: Any  # the parameter's bounds
    target: Any  # an interval's two quantile levels, or a null's range
    reflects: Any  # the basic interval reflects the replicates about the estimate
    is_test: bool = field(metadata={"static": True})

    @classmethod
    def from_request(
        cls, space: ParameterSpace, request: Request, reflects: bool
    ) -> ResampleSummary:
        if isinstance(request, IntervalRequest):
            axis = space.get_index(request.parameter)
            target = 0.5 + request.confidence_level * np.array([-0.5, 0.5])
        else:
            if len(request.null) > 1:
                raise ValueError(
                    f"This method tests one parameter, but null names {', '.join(request.null)}."
                )
            (axis,) = space.get_indices(request.null, "null")
            region = space.restrict(request.null, "null")
            target = np.array([region.lower[axis], region.upper[axis]])
        limits = np.array([space.lower[axis], space.upper[axis]])
        is_test = not isinstance(request, IntervalRequest)
        return cls(np.int64(axis), limits, target, np.bool_(reflects), is_test)

    def __call__(self, estimate: Array, resampled_estimates: Array) -> Array:
        """The output's values, from a `theta` and a row for each replicate. NaN if any is NaN."""
        points = resampled_estimates[:, self.axis]
        points = jnp.where(self.reflects, 2 * estimate[self.axis] - points, points)
        if not self.is_test:
            return jnp.clip(jnp.quantile(points, self.target), *self.limits)
        counts = jnp.stack([jnp.sum(points >= self.target[0]), jnp.sum(points <= self.target[1])])
        # A side of the null that lies on the parameter's bound cannot be rejected.
        open_sides = self.target != self.limits
        tail = jnp.min(jnp.where(open_sides, rank_to_pvalue(counts, len(points)), 1.0))
        pvalue = jnp.minimum(jnp.maximum(jnp.sum(open_sides), 1) * tail, 1.0)
        return jnp.where(jnp.any(jnp.isnan(points)), jnp.nan, pvalue)
