"""Calibrated additive noise and its post-processing, as a pytree."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxrepro._core.validation import as_floats, is_traced
from jaxrepro._numerics.derivatives import straight_through

from ._calibration import Calibration
from ._mechanism import UNBOUNDED, NoiseSampler


class _NoiseBlock(NamedTuple):
    """The coordinates that one call of `sampler` covers, without those that get no noise."""

    sampler: NoiseSampler | None
    indices: tuple[int, ...]
    is_integer: bool


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Perturbation:
    """Turns a vector of exact statistics into the release. Other mechanisms' entries pass through.

    Seeds hold the noise divided by its scale, so that the release is differentiable in the scale.
    """

    blocks: tuple[_NoiseBlock, ...] = field(metadata={"static": True})
    scale: Any  # (d,)
    within: Any  # (2, d) limits, or None if no coordinate is conditioned
    is_conditioned: Any  # (d,), or None likewise
    clip: Any  # (2, d) limits, or None if no coordinate is clipped

    @classmethod
    def from_calibration(cls, calibration: Calibration) -> Perturbation:
        owners, scales, blocks = [], list[Any](), []
        for mechanism, spec in zip(calibration.mechanisms, calibration.specs, strict=True):
            own_scales = get_coordinate_scales(mechanism, spec.size)
            indices = (i for i, x in enumerate(own_scales, len(scales)) if is_traced(x) or x > 0)
            blocks.append(_NoiseBlock(mechanism._get_sampler(), (*indices,), mechanism.is_integer))
            owners += [mechanism] * spec.size
            scales += own_scales
        if calibration.is_joint:
            blocks = [blocks[0]._replace(indices=sum((block.indices for block in blocks), ()))]
        # An unused sampler may be a bound method, which would prevent sharing a program.
        blocks = [block if block.indices else _NoiseBlock(None, (), False) for block in blocks]

        def stack_limits(name: str) -> Any:
            pairs = [getattr(mechanism, name, None) for mechanism in owners]
            return as_floats([pair or UNBOUNDED for pair in pairs]).T if any(pairs) else None

        within = stack_limits("within")
        is_conditioned = np.array([bool(getattr(owner, "within", None)) for owner in owners])
        mask = None if within is None else is_conditioned
        return cls(tuple(blocks), as_floats(scales), within, mask, stack_limits("clip"))

    def draw(self, key: Array) -> Array:
        """The noise over its scale; for a conditioned coordinate, the uniform to invert."""
        keys = jax.random.split(key, len(self.blocks)) if len(self.blocks) > 1 else [key]
        scales = lax.stop_gradient(self._get_positive_scale())
        seed = jnp.zeros_like(scales)
        for block, block_key in zip(self.blocks, keys, strict=True):
            if block.sampler is not None:
                scale = scales[np.array(block.indices)]
                noise = jnp.asarray(block.sampler(block_key, scale))
                if noise.shape != scale.shape:
                    raise ValueError(
                        f"sample_noise must return shape {scale.shape}, as scale has; got "
                        f"{noise.shape}."
                    )
                seed = seed.at[np.array(block.indices)].set(noise / scale)
        return seed

    def apply(self, exact: Array, seed: Array) -> Array:
        noise = self.scale * seed
        integers = [index for block in self.blocks if block.is_integer for index in block.indices]
        if integers:
            is_integer = np.isin(np.arange(len(noise)), integers)
            noise = straight_through(noise, jnp.where(is_integer, jnp.round(noise), noise))
        noisy = exact + noise
        if self.within is not None:
            is_conditioned = self.is_conditioned & (self.scale > 0)
            uniform = jnp.where(is_conditioned, seed, 0.5)
            inside = _invert_bounded_laplace(
                exact, self._get_positive_scale(), self.within, uniform
            )
            noisy = jnp.where(is_conditioned, inside, jnp.clip(noisy, *self.within))
        return noisy if self.clip is None else jnp.clip(noisy, *self.clip)

    def _get_positive_scale(self) -> Array:
        return jnp.where(self.scale > 0, self.scale, 1.0)


def get_coordinate_scales(mechanism: Any, size: int) -> list[Any]:
    """The scale of the additive noise on each of a statistic's `size` coordinates."""
    scale = mechanism.scale if mechanism._is_additive else 0.0
    return list(scale) if isinstance(scale, tuple) else [scale] * size


def _invert_bounded_laplace(exact: Array, scale: Array, limits: Array, uniform: Array) -> Array:
    """The quantile of a Laplace distribution at `exact`, conditioned on lying within `limits`."""
    # Beyond a limit, moving the centre to that limit does not change the conditional distribution.
    centre = jnp.clip(exact, *limits)
    # No mass is left 800 scales away, and an infinite limit would make the gradient NaN.
    left, right = -jnp.expm1(-jnp.minimum(jnp.abs(limits - centre), 800 * scale) / scale)
    signed_mass = uniform * (left + right) - left
    distance = -scale * jnp.log1p(
        -jnp.minimum(jnp.abs(signed_mass), 1 - jnp.finfo(scale.dtype).epsneg)
    )
    return jnp.clip(centre + jnp.sign(signed_mass) * distance, *limits)
