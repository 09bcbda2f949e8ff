"""Privacy mechanisms and budgets.

These classes simulate mechanisms, with a seeded generator and floating-point arithmetic. They
must not be used to protect real data.
"""

from ._additive import DiscreteGaussian, DiscreteLaplace, Gaussian, KNorm, Laplace, Tulap
from ._budgets import GDP, ZCDP, ApproxDP, PureDP
from ._mechanism import Mechanism
from ._selection import ExponentialMechanism, PermuteAndFlip, RandomizedResponse

__all__ = [
    "GDP",
    "ZCDP",
    "ApproxDP",
    "DiscreteGaussian",
    "DiscreteLaplace",
    "ExponentialMechanism",
    "Gaussian",
    "KNorm",
    "Laplace",
    "Mechanism",
    "PermuteAndFlip",
    "PureDP",
    "RandomizedResponse",
    "Tulap",
]
