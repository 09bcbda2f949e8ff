"""Each call uses the model as it is now, whatever JAX has cached."""

import functools
import math
import os
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial

import jaxrepro as repro
from tests.support.example_models import REAL

# Each defines `read()`, which gives 1 until `change()` makes it give 2.
SOURCES = {
    "global": "x = 1\ndef read(): return x\ndef change(): globals()['x'] = 2",
    "helper": "def g(): return 1\ndef read(): return g()\ndef change(): globals()['g'] = lambda: 2",
    "nested": "x = [1]\ndef read(): return (lambda: sum(y for y in x))()\ndef change(): x[0] = 2",
    "dict": "x = {'a': {'b': 1}}\ndef read(): return x['a']['b']\ndef change(): x['a']['b'] = 2",
    "view": "x = np.ones(4); y = x[::2]\ndef read(): return y[1]\ndef change(): x[2] = 2",
    "large": "x = np.ones(10**6)\ndef read(): return x[-1]\ndef change(): x[-1] = 2",
    "default": "def read(x=[1]): return x[0]\ndef change(): read.__defaults__[0][0] = 2",
    "attribute": "def read(): return read.x\nread.x = 1\ndef change(): read.x = 2",
    "module": "m = Module('m'); m.x = 1\ndef read(): return m.x\ndef change(): m.x = 2",
    "alias": "m = Module('m'); m.x = 1\ndef read(): k = m; return k.x\ndef change(): m.x = 2",
    "class": "class C: x = 1\ndef read(): return C.x\ndef change(): C.x = 2",
    "builtin": "def read(): return abs(1)\ndef change(): globals()['abs'] = lambda _: 2",
    "signed zero": "x = [-0.0]\ndef read(): return 1.5 + math.copysign(0.5, x[0])\n"
    "def change(): x[0] = 0.0",
    "partial": "x = [1]; read = partial(lambda x: x[0], x=x)\ndef change(): x[0] = 2",
    "transformed": "x = [1.0]; f = jax.jacfwd(lambda t: t * x[0])\ndef read(): return f(0.0)\n"
    "def change(): x[0] = 2.0",
    "file": "np.save(path, 1)\ndef read(): return jnp.load(path)\ndef change(): np.save(path, 2)",
    "import": "def read(): import os; return 1 + os.path.exists(path)\n"
    "def change(): np.save(path, 0)",
    "environment": "def read(): return 1 + os.path.exists(path)\ndef change(): np.save(path, 0)",
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_change_is_detected_however_it_is_reached(name, tmp_path):
    scope = {"jax": jax, "jnp": jnp, "np": np, "math": math, "os": os, "Module": types.ModuleType}
    scope |= {"partial": functools.partial, "path": str(tmp_path / "x.npy")}
    exec(SOURCES[name], scope)
    read = scope["read"]
    model = repro.Model(lambda theta, u: theta[0] * read(), lambda key: 0.0, {"a": REAL})
    assert model.simulate([3]) == 3
    scope["change"]()
    assert model.simulate([3]) == 6


def test_a_bound_array_is_copied():
    def create_model(shift):
        generate = Partial(lambda shift, theta, u: theta[0] + shift[0], shift)
        return repro.Model(generate, lambda key: 0.0, {"a": REAL})

    # Aligned like this, JAX would share the memory.
    memory = np.ones(256)
    shift = memory[-memory.ctypes.data % 64 // 8 :][:64]
    assert create_model(shift).simulate([0]) == 1
    shift[0] = 2
    assert create_model(shift).simulate([0]) == 2
    assert create_model(np.ones(64)).simulate([0]) == 1


SCALE = 1.0


def scale_noise(u):
    return SCALE * u


def add_scaled_noise(total, u):
    return total + SCALE * u, None


def scale_in_loop(index, u):
    return SCALE * u


JITTED, INLINED = jax.jit(scale_noise), jax.jit(scale_noise, inline=True)
CHECKPOINTED = jax.checkpoint(scale_noise)
CACHED_BY_JAX = {
    "jit": JITTED,
    "inline jit": INLINED,
    "scan": lambda u: jax.lax.scan(add_scaled_noise, 0.0, u[None])[0],
    "cond": lambda u: jax.lax.cond(u > 0, scale_noise, scale_noise, u),
    "fori_loop": lambda u: jax.lax.fori_loop(0, 1, scale_in_loop, u),
    "switch": lambda u: jax.lax.switch((u > 0).astype(int), [scale_noise, scale_noise], u),
    "checkpoint": CHECKPOINTED,
    "piecewise": lambda u: jnp.piecewise(u, [u > 0], [scale_noise, scale_noise]),
    "jit in a scan": lambda u: jax.lax.map(JITTED, u[None])[0],
    "jit beside a direct call": lambda u: (scale_noise(u) + JITTED(u)) / 2,
}


@pytest.mark.parametrize("name", CACHED_BY_JAX)
def test_a_global_inside_a_cached_trace_is_read_again(name, monkeypatch):
    def draw(key):
        return CACHED_BY_JAX[name](jax.random.normal(key))

    model = repro.Model(lambda theta, u: theta[0] + CACHED_BY_JAX[name](u), draw, {"a": REAL})
    first = model.simulate([0], key=0)
    for scale in (10.0, 1.0, 3.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert model.simulate([0], key=0) == pytest.approx(scale**2 * first)


def test_a_global_in_a_jitted_helper_scales_the_interval(monkeypatch):
    model = repro.Model(lambda theta, u: theta[0] + JITTED(u), jax.random.normal, {"a": REAL})
    narrow = repro.confidence_interval(model, 0.0, "a", n_seeds=99, key=0)
    monkeypatch.setitem(globals(), "SCALE", 10.0)
    wide = repro.confidence_interval(model, 0.0, "a", n_seeds=99, key=0)
    assert 0 < narrow.width < math.inf
    assert wide.width == pytest.approx(10 * narrow.width, rel=0.01)


def test_a_plain_model_is_traced_once_for_each_call():
    calls = []

    def generate(theta, u):
        calls.append(None)
        return jnp.clip(theta[0] + u + jax.random.normal(jax.random.key(0)), 0, 3).var()

    model = repro.Model(generate, lambda key: jax.random.normal(key, (5,)), {"a": REAL})
    calls.clear()
    model.simulate([1])
    assert len(calls) == 1


def test_a_callback_made_inside_generate_is_the_current_one():
    def create_model(factor):
        def generate(theta, u):
            spec = jax.ShapeDtypeStruct((), theta.dtype)
            return jax.pure_callback(
                lambda x: factor * x, spec, theta[0], vmap_method="broadcast_all"
            )

        return repro.Model(generate, jax.random.normal, {"a": REAL})

    assert [create_model(factor).simulate([1])[0] for factor in (2, 3)] == [2, 3]


def test_a_helper_that_is_redefined_with_a_named_body_is_read_again(monkeypatch):
    helpers = [lambda u: jax.lax.scan(lambda total, x: (total + SCALE * x, None), 0.0, u[None])[0]]
    model = repro.Model(lambda theta, u: theta[0] + helpers[0](u), jax.random.normal, {"a": REAL})
    first = model.simulate([0], key=0)
    helpers[0] = CACHED_BY_JAX["scan"]
    for scale in (1.0, 10.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert model.simulate([0], key=0) == pytest.approx(scale * first)
