"""Array types of the engine. A pool has `n_seeds + 1` members, with the observed release first."""

from jax import Array
from jaxtyping import Bool, Float, Key, PyTree

type Scalar = Float[Array, ""]
type Flag = Bool[Array, ""]
type RandomKey = Key[Array, ""]
type Theta = Float[Array, " parameters"]
type Release = Float[Array, " coordinates"]
type Releases = Float[Array, "coordinates members"]
type Scores = Float[Array, " members"]
type Whitening = Float[Array, "coordinates coordinates"]
type Jacobian = Float[Array, "coordinates parameters"]
type Seed = PyTree[Array]
type Seeds = PyTree[Array]  # stacked on a leading axis
