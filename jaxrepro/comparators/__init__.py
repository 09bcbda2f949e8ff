"""Methods for comparison with repro samples. None has a finite-sample guarantee."""

from jaxrepro._methods.user import Comparator

from ._bootstrap import Bootstrap
from ._comparator import ApproximateInterval, ApproximateTest
from ._debiased import Debiased
from ._erm import DPCIERM

__all__ = [
    "DPCIERM",
    "ApproximateInterval",
    "ApproximateTest",
    "Bootstrap",
    "Comparator",
    "Debiased",
]
