"""Models on which searches can fail, one or two for each kind of difficulty."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

import jaxrepro as repro

REAL, POSITIVE = (-inf, inf), (0, inf)


@dataclass(frozen=True)
class Case:
    """A model, the truth that its releases come from, and the interval and test to compute.

    Only the oracle uses `windows`: for each parameter, the range to sample densely. By
    default it is within `0.5 * (1 + |truth|)` of the truth. It also samples far outside.
    """

    model: repro.Model
    truth: dict[str, float]
    parameter: str
    null: dict[str, Any]
    windows: dict[str, tuple[float, float]] = field(default_factory=dict)
    releases: int = 30


def _create_normal_sampler(*shape: int) -> Callable[[Array], Array]:
    return lambda key: jax.random.normal(key, shape)


def _create_noisy_model(
    compute_mean: Callable[[Array], Any], scale: Any, bounds: dict, **options: Any
) -> repro.Model:
    """`compute_mean(theta)` plus normal noise that rotates with `theta`, so ranks are uneven."""
    scale = np.asarray(scale)

    def generate(theta: Array, u: Array) -> Array:
        centre = jnp.asarray(compute_mean(theta))
        angle = 0.1 * jnp.sum(jnp.arcsinh(centre / scale / 30) * 30) / np.sqrt(len(scale))
        return centre + scale * (jnp.cos(angle) * u[0] + jnp.sin(angle) * u[1])

    return repro.Model(generate, _create_normal_sampler(2, len(scale)), bounds, **options)


def _create_moments_model(n: int, low: float, unit: float, bounds: dict) -> repro.Model:
    def generate(theta: Array, u: Array) -> Array:
        x = jnp.clip(theta[0] + theta[1] * u[2:], low, low + 3 * unit)
        noise = u[:2] * jnp.array([3 * unit, 9 * unit**2]) / n
        return jnp.stack([x.mean(), x.var(ddof=1)]) + noise

    return repro.Model(generate, _create_normal_sampler(n + 2), bounds)


def _create_built_in_normal(n: int, clamp: tuple[float, float]) -> repro.Model:
    width = clamp[1] - clamp[0]
    return repro.models.ClampedNormal(n, clamp, repro.noise.Gaussian((width / n, width**2 / n)))


def normal() -> Case:
    return Case(_create_built_in_normal(100, (0, 3)), {"mu": 1, "sigma": 1}, "mu", {"mu": 0.75})


def heavy_clamping() -> Case:
    """Long arms, and sets that are often unbounded."""
    windows = {"mu": (-2, 6), "sigma": (0, 8)}
    model = _create_built_in_normal(100, (0, 1))
    return Case(model, {"mu": 1, "sigma": 1.5}, "sigma", {"sigma": 0.9}, windows)


def far_offset() -> Case:
    """A narrow set a million widths from the origin, with plateaus all around it."""
    model = _create_moments_model(30, 1e6, 1.0, {"mu": REAL, "sigma": POSITIVE})
    windows = {"mu": (1e6 - 3, 1e6 + 4), "sigma": (0, 5)}
    return Case(model, {"mu": 1e6 + 1, "sigma": 1}, "mu", {"sigma": 0.4}, windows)


def wide_box() -> Case:
    """Tiny units, in a box a trillion times wider than the set."""
    model = _create_moments_model(30, 0.0, 1e-6, {"mu": (-1e6, 2e6), "sigma": (0, 1e6)})
    windows = {"mu": (-3e-6, 4e-6), "sigma": (0, 5e-6)}
    return Case(model, {"mu": 1e-6, "sigma": 1e-6}, "sigma", {"mu": 0.5e-6}, windows)


def wild_scales() -> Case:
    def compute_mean(theta: Array) -> list[Array]:
        a, b, c = theta * jnp.array([1e7, 1e-7, 1.0])
        return [a + b, a * c, b - c**3, a - c]

    model = _create_noisy_model(compute_mean, [0.1] * 4, {"a": REAL, "b": POSITIVE, "c": REAL})
    windows = {"a": (1e-7, 3e-7), "b": (2e7, 4e7)}
    return Case(model, {"a": 2e-7, "b": 3e7, "c": 1}, "b", {"a": 2.12e-7}, windows)


def banana() -> Case:
    """A curved ridge, five hundred times longer than it is wide."""
    model = _create_noisy_model(
        lambda t: [t[0], t[1] - t[0] ** 2], [1.0, 0.01], {"x": REAL, "y": REAL}
    )
    return Case(model, {"x": 1, "y": 1}, "y", {"y": 7}, {"x": (-5, 6), "y": (-1, 30)})


def long_arm() -> Case:
    """A saturating curve: its height and half-way point grow together, sometimes without end."""
    doses = np.array([0.5, 1.0, 2.0, 4.0])
    bounds = {"height": POSITIVE, "half": POSITIVE}
    model = _create_noisy_model(lambda t: t[0] * doses / (t[1] + doses), [0.06] * 4, bounds)
    windows = {"height": (0, 12), "half": (0, 40)}
    return Case(model, {"height": 2, "half": 5}, "height", {"half": 2.2}, windows)


def mirror() -> Case:
    """Two components, a hundred widths apart."""
    model = _create_noisy_model(
        lambda t: [t[0] ** 2 + t[1], t[1]], [1.0, 0.5], {"a": REAL, "b": REAL}
    )
    return Case(model, {"a": 12, "b": 3}, "a", {"b": 3.8}, {"a": (-13, 13), "b": (0, 6)})


def waves() -> Case:
    """Many components, of which a weak second coordinate rules out the outer ones."""
    bounds = {"phase": (-40, 40), "level": REAL}
    model = _create_noisy_model(
        lambda t: [jnp.sin(t[0]) + t[1], t[0], t[1]], [0.05, 5.0, 0.05], bounds
    )
    windows = {"phase": (-25, 25), "level": (-0.3, 0.3)}
    return Case(model, {"phase": 0.5, "level": 0}, "phase", {"phase": (9, 40)}, windows)


def swapped_labels() -> Case:
    """Two components that differ in every parameter."""

    def compute_mean(theta: Array) -> list[Array]:
        first, second, share = theta
        return [share * first**k + (1 - share) * second**k for k in (1, 2, 3)]

    model = _create_noisy_model(
        compute_mean, [0.05, 0.2, 0.8], {"first": REAL, "second": REAL, "share": (0.1, 0.9)}
    )
    windows = {"first": (-1, 6), "second": (-1, 6), "share": (0.1, 0.9)}
    return Case(model, {"first": 1, "second": 4, "share": 0.3}, "first", {"share": 0.5}, windows)


def at_bounds() -> Case:
    """Correlated parameters, with the set cut off by two bounds."""
    mixing = np.array([[1.0, 0.9, 0.5], [0.0, 0.4, 0.3], [0.2, 0.0, 0.5]])
    model = _create_noisy_model(
        lambda t: mixing @ t, [0.1] * 3, {"a": POSITIVE, "b": POSITIVE, "c": (0, 1)}
    )
    return Case(model, {"a": 0.5, "b": 0.05, "c": 0.95}, "a", {"a": 0.1})


def unidentified() -> Case:
    """One parameter is ignored, and two matter only through their product."""
    bounds = {"shift": REAL, "a": POSITIVE, "b": POSITIVE, "ignored": REAL}
    model = _create_noisy_model(lambda t: [t[0] + t[1] * t[2], t[1] * t[2]], [0.1, 0.1], bounds)
    return Case(model, {"shift": 1, "a": 2, "b": 1, "ignored": 0}, "shift", {"shift": 1.25})


def open_ridge() -> Case:
    """Only a sum is identified, so one side of the interval has no end."""
    bounds = {"a": REAL, "b": POSITIVE}
    model = _create_noisy_model(lambda t: [t[0] + t[1]], [0.1], bounds)
    return Case(model, {"a": 1, "b": 2}, "a", {"a": 3.15}, {"a": (0, 4), "b": (0, 3)})


def unknown_size() -> Case:
    """An integer nuisance, and a step function of both parameters."""

    def generate(theta: Array, u: tuple[Array, Array]) -> Array:
        successes = jnp.sum((u[0] < theta[0]) & (jnp.arange(60) < theta[1]))
        return jnp.stack([successes, theta[1] - successes]) + u[1]

    def draw(key: Array) -> tuple[Array, Array]:
        data, noise = jax.random.split(key)
        return jax.random.uniform(data, (60,)), jax.random.normal(noise, (2,))

    model = repro.Model(generate, draw, {"p": (0, 1), "n": (1, 60)}, integer="n")
    return Case(model, {"p": 0.3, "n": 40}, "p", {"p": 0.42}, {"n": (30, 50)})


def integer_target() -> Case:
    """A whole number of items whose total is known far better than their number."""
    bounds = {"items": (1, inf), "weight": POSITIVE}
    model = _create_noisy_model(lambda t: [t[0] * t[1], t[1]], [0.05, 0.3], bounds, integer="items")
    windows = {"items": (10, 60), "weight": (0.8, 3.5)}
    return Case(model, {"items": 25, "weight": 2}, "items", {"items": (31, inf)}, windows)


def discrete_count() -> Case:
    """A whole-number release: the rank is a step function, full of ties."""

    def generate(theta: Array, u: Array) -> Array:
        return jnp.sum(u[2:] < theta[0]) + jnp.floor(jnp.log(u[0])) - jnp.floor(jnp.log(u[1]))

    model = repro.Model(generate, lambda key: jax.random.uniform(key, (22,)), {"p": (0, 1)})
    return Case(model, {"p": 0.3}, "p", {"p": (0.45, 1)})


def histogram() -> Case:
    """Six noisy bins of 30 normal values: a step function with little information."""
    edges = np.array([-2.0, -1.0, 0.0, 1.0, 2.0])

    def generate(theta: Array, u: Array) -> Array:
        below = jnp.sum(theta[0] + theta[1] * u[6:] < edges[:, None], axis=1)
        return jnp.diff(below, prepend=0, append=30) + 4.5 * u[:6]

    model = repro.Model(generate, _create_normal_sampler(36), {"mu": REAL, "sigma": POSITIVE})
    return Case(model, {"mu": 0.3, "sigma": 1}, "mu", {"mu": 0.9}, {"mu": (-3, 3), "sigma": (0, 5)})


def spread_only() -> Case:
    """The parameter of interest moves no mean."""

    def generate(theta: Array, u: Array) -> Array:
        return theta[0] + theta[1] * u

    model = repro.Model(generate, _create_normal_sampler(4), {"centre": REAL, "spread": (0, 10)})
    windows = {"centre": (-2, 4), "spread": (0, 2)}
    return Case(model, {"centre": 1, "spread": 1}, "spread", {"spread": 0.4}, windows)


def simplex() -> Case:
    """A space that is not a box, with the set touching its constraint."""
    bounds = {"a": (0, 1), "b": (0, 1)}
    model = _create_noisy_model(
        lambda t: [t[0], t[1], 1 - t[0] - t[1]],
        [0.05, 0.02, 0.05],
        bounds,
        constraint=lambda t: t[0] + t[1] <= 1,
    )
    return Case(model, {"a": 0.6, "b": 0.39}, "a", {"a": 0.63}, {"a": (0.4, 0.8), "b": (0.2, 0.6)})


def log_scale() -> Case:
    """A correct model that overflows long before its bounds."""

    def generate(theta: Array, u: Array) -> Array:
        x = jnp.exp(theta[0]) + jnp.exp(theta[1]) * u
        return jnp.stack([x.mean(), x.std()])

    model = repro.Model(generate, _create_normal_sampler(12), {"log_mean": REAL, "log_sd": REAL})
    return Case(model, {"log_mean": 0, "log_sd": 0.3}, "log_mean", {"log_sd": -0.1})


def create_mixing_matrix(size: int) -> np.ndarray:
    return np.random.default_rng(size).normal(size=(size + 2, size)) / np.sqrt(size)


def create_network_case(size: int) -> Case:
    """Many parameters, mapped nonlinearly to two more coordinates than there are of them."""
    mixing = create_mixing_matrix(size)

    def compute_mean(theta: Array) -> Array:
        return (mixed := mixing @ theta) + 0.3 * jnp.tanh(2 * mixed)

    truth = {f"w{index}": 0.5 * (-1) ** index for index in range(size)}
    model = _create_noisy_model(
        compute_mean,
        [0.05] * (size + 2),
        dict.fromkeys(truth, REAL),
        mean_jacobian=jax.jacfwd(compute_mean),
    )
    return Case(model, truth, "w0", {"w0": 0.62}, releases=10)


def six_parameters() -> Case:
    return create_network_case(6)


def ten_parameters() -> Case:
    return create_network_case(10)


CASES: dict[str, Callable[[], Case]] = {
    build.__name__: build
    for build in (
        *(normal, heavy_clamping, far_offset, wide_box, wild_scales, banana, long_arm, mirror),
        *(waves, swapped_labels, at_bounds, unidentified, open_ridge, unknown_size),
        *(integer_target, discrete_count, histogram, spread_only, simplex, log_scale),
        *(six_parameters, ten_parameters),
    )
}
