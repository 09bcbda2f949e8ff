"""The versions of this package and of the software that its numbers depend on."""

import platform

import jax
import jaxlib
import numpy as np
import scipy

__version__ = "0.6.0"


def get_versions() -> dict[str, str]:
    libraries = {library.__name__: library.__version__ for library in (jax, jaxlib, np, scipy)}
    return {"jaxrepro": __version__, "python": platform.python_version()} | libraries
