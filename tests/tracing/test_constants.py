"""Models that differ in one constant never share a result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxrepro as repro
from tests.support.example_models import REAL
from tests.support.intervals import assert_endpoints_close, get_endpoints

N_SEEDS = 99
SHAPES = {"scalar": (), "small array": (3,), "large array": (1000,)}


def wrap_in_custom_jvp(function):
    wrapped = jax.custom_jvp(function)
    wrapped.defjvp(lambda x, tangent: (function(*x), function(*tangent)))
    return wrapped


def wrap_in_custom_vjp(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda x: (function(x), None), lambda _, cotangent: (function(cotangent),))
    return wrapped


def wrap_in_jit_and_scan(function):
    jitted = jax.jit(function)
    return lambda x: lax.map(jitted, x[None])[0]


WRAPPERS = {
    "plain": lambda function: function,
    "jit": jax.jit,
    "scan": lambda function: lambda x: lax.scan(lambda c, _: (function(c), None), x, length=1)[0],
    "cond": lambda function: lambda x: lax.cond(jnp.isfinite(x), function, function, x),
    "jit in a scan": wrap_in_jit_and_scan,
    "custom_jvp": wrap_in_custom_jvp,
    "custom_vjp": wrap_in_custom_vjp,
}


def create_model(constant, wrapper):
    """The release is `a * mean(constant)` plus standard normal noise."""
    multiply = WRAPPERS[wrapper](lambda x: jnp.mean(x * constant))
    return repro.Model(lambda theta, u: multiply(theta[0]) + u, jax.random.normal, {"a": REAL})


def draw_pair(shape, wrapper):
    """Two constants that differ in one element, by enough to double or triple their mean."""
    rng = np.random.default_rng([len(shape), *shape, *wrapper.encode()])
    first = np.array(rng.uniform(0.5, 2, shape))
    second = first.copy()
    second.flat[rng.integers(first.size)] += rng.uniform(1, 2) * first.sum()
    return [constant if shape else float(constant) for constant in (first, second)]


def compute_pvalue(mean, seeds, observed, temperature=None):
    """The exact or surrogate p-value by direct simulation in NumPy."""
    pool = np.r_[observed, mean + seeds]
    scores = np.sqrt(1 + (pool - pool.mean()) ** 2 / pool.var(ddof=1))
    if temperature is None:
        return np.mean(scores >= scores[0])
    return np.mean(np.exp(-((np.maximum(scores[0] - scores, 0) / temperature) ** 2) / 2))


def mark_slow_except(*fast):
    cases = ((shape, wrapper) for shape in SHAPES for wrapper in WRAPPERS)
    return [pytest.param(*x, marks=() if x in fast else pytest.mark.slow) for x in cases]


@pytest.mark.parametrize(
    ("shape", "wrapper"),
    mark_slow_except(
        *(("large array", wrapper) for wrapper in WRAPPERS),
        ("scalar", "jit"),
        ("small array", "jit"),
    ),
)
def test_studies_match_direct_simulation(shape, wrapper):
    for constant in draw_pair(SHAPES[shape], wrapper):
        model, factor = create_model(constant, wrapper), np.mean(constant)
        study = repro.power_study(model, [1.0], {"a": 0.7}, n_seeds=N_SEEDS, replications=1, key=0)
        key = jax.random.fold_in(jax.random.key(0), 0)
        with jax.enable_x64(True):
            noise = model.simulate([0.0], key=key)
        np.testing.assert_allclose(study.releases[0], factor + noise)
        seeds = model.draw_seeds(N_SEEDS, key)
        assert study.pvalues[0] == compute_pvalue(0.7 * factor, seeds, study.releases[0])


@pytest.mark.parametrize(
    ("shape", "wrapper"),
    mark_slow_except(("large array", "jit"), ("scalar", "custom_jvp")),
)
def test_surrogate_gradients_match_direct_simulation(shape, wrapper):
    for constant in draw_pair(SHAPES[shape], wrapper):
        model, factor = create_model(constant, wrapper), np.mean(constant)
        seeds = model.draw_seeds(N_SEEDS, 0)
        ahead, behind = (
            compute_pvalue(factor * a, seeds, 1.5, 0.1) for a in (0.1 + 1e-6, 0.1 - 1e-6)
        )
        with jax.enable_x64(True):
            gradient = jax.grad(repro.surrogate_pvalue, 2)(model, 1.5, jnp.array([0.1]), seeds)
        assert gradient.item() == pytest.approx((ahead - behind) / 2e-6, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "wrapper"),
    [
        ("large array", "plain"),
        pytest.param("large array", "jit", marks=pytest.mark.slow),
        pytest.param("scalar", "scan", marks=pytest.mark.slow),
        pytest.param("small array", "cond", marks=pytest.mark.slow),
        pytest.param("large array", "custom_jvp", marks=pytest.mark.slow),
    ],
)
def test_intervals_match_direct_simulation(shape, wrapper):
    for constant in draw_pair(SHAPES[shape], wrapper):
        model = create_model(constant, wrapper)
        interval = repro.confidence_interval(model, 10.0, "a", n_seeds=N_SEEDS, key=0)
        means, seeds = np.linspace(6, 14, 2001), model.draw_seeds(N_SEEDS, 0)
        accepted = means[[compute_pvalue(mean, seeds, 10.0) > 0.05 for mean in means]]
        assert_endpoints_close(get_endpoints(interval), accepted[[0, -1]] / np.mean(constant))


@pytest.mark.parametrize("kind", ["custom_jvp", "custom_vjp"])
def test_models_that_differ_only_in_a_derivative_rule_have_their_own_gradients(kind):
    def compute_gradient(factor):
        identity = getattr(jax, kind)(lambda x: x)
        if kind == "custom_jvp":
            identity.defjvp(lambda x, tangent: (x[0], factor * tangent[0]))
        else:
            identity.defvjp(lambda x: (x, None), lambda _, cotangent: (factor * cotangent,))
        model = repro.Model(lambda t, u: identity(t[0]) + u, jax.random.normal, {"a": REAL})
        seeds = model.draw_seeds(N_SEEDS, 0)
        return jax.grad(repro.surrogate_pvalue, 2)(model, 1.5, jnp.zeros(1), seeds).item()

    assert (unit := compute_gradient(1.0)) > 0
    assert compute_gradient(5.0) == pytest.approx(5 * unit, rel=1e-5)


def test_a_constant_changed_in_place_does_not_reach_a_model_with_its_old_value():
    first = np.ones(1000)
    second = first.copy()
    assert create_model(first, "jit in a scan").simulate([100], key=0) < 110
    first *= 2
    assert create_model(second, "jit in a scan").simulate([100], key=0) < 110
    assert create_model(first, "jit in a scan").simulate([100], key=0) > 190


def test_new_values_of_constants_share_a_program():
    def get_structure(constant):
        return jax.tree.structure(create_model(constant, "jit")._trace().simulator)

    for shape in SHAPES.values():
        first, second = draw_pair(shape, "jit")
        assert get_structure(first) == get_structure(second)
