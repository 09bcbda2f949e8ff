"""The versions and settings that decide which numbers a key gives."""

import functools
import hashlib
from pathlib import Path

import jax

from jaxrepro._core.keys import as_jax_key, get_key_data


def describe_software() -> dict[str, str | list[int]]:
    """JAX's version, a sample of its random stream, and a digest of this package."""
    return {"jax": jax.__version__, "stream": sample_stream(), "jaxrepro": _digest_package()}


def sample_stream() -> list[int]:
    """Two words that differ between random streams."""
    return get_key_data(jax.random.split(jax.random.fold_in(as_jax_key(0), 1))[1]).tolist()


@functools.cache
def _digest_package() -> str:
    # A checkout changes without changing its version number, and Git may convert its line ends.
    root = Path(__file__).parents[1]
    sources = sorted(root.rglob("*.py"), key=lambda path: path.relative_to(root).parts)
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    return hashlib.sha256(text.encode()).hexdigest()[:20]
