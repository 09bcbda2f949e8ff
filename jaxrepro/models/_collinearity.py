"""Whether noisy sums of products can exclude collinear predictors."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from jaxrepro._core.keys import as_jax_key
from jaxrepro._core.space import Floats
from jaxrepro.noise._perturbation import Perturbation

_NOISE_DRAWS = 2000


@jax.jit
def estimate_noise_variances(perturbation: Perturbation, sums: Array) -> Array:
    """The variance of each coordinate's noise, for any mechanism."""
    keys = jax.random.split(as_jax_key(0), _NOISE_DRAWS)
    return jnp.var(jax.vmap(lambda key: perturbation.apply(sums, perturbation.draw(key)))(keys), 0)


def compute_distance_to_singularity(gram: Floats, variances: Floats, basis: Floats) -> float:
    """The least `v' gram v` over its noise's standard deviation; negative if `gram` is indefinite.

    `variances` holds that of each entry of `gram`. The search for `v` starts from the eigenvectors
    in the coordinates of `basis`, whose rows must put the variables on one scale.
    """
    weights = variances * (2 - np.eye(len(gram)))

    def compute_distance(direction: Floats) -> float:
        vector = direction @ basis
        return vector @ gram @ vector / np.sqrt(vector**2 @ weights @ vector**2 + 1e-300)

    starts = np.linalg.eigh(basis @ gram @ basis.T).eigenvectors.T
    return min(scipy.optimize.minimize(compute_distance, start).fun for start in starts[:3])
