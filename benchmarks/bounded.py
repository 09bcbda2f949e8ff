"""`Bounded()` outside its family: real rows, adversarial populations, and the equal-means test.

Every release is made record by record in NumPy. The interval contains the true value whenever any
member with that value is accepted, so a few exact evaluations bound its coverage from below.
"""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import statsmodels.api as sm
from scipy import optimize, special, stats

import jaxrepro as repro
from jaxrepro import models, noise
from tests.support.bounded_populations import match_three_points

from .accuracy import create_normal_model
from .measure import Row, run_timed

# For each data set, the variable and the upper end of its clamp, which starts at 0.
_VARIABLES = {"randhie": ("mdvis", 20), "fair": ("affairs", 10), "engel": ("income", 3000)}
_EPSILONS = (0.1, 1, 10)
# For each case, its target and whether a variance is released.
_CASES = {
    "mean": ("mean", True),
    "sd": ("sd", True),
    "mean-alone": ("mean", False),
    "integer-sum": ("mean", False),
}
_NUISANCE_POINT_COUNT, _N_SEEDS = 256, 999

_compute_interval = functools.partial(repro.confidence_interval, n_seeds=_N_SEEDS)


class Design(NamedTuple):
    """A discrete population on `(0, top)`, and its release under one of `_CASES`."""

    case: str
    points: np.ndarray
    weights: np.ndarray
    top: float
    n: int
    epsilon: float

    @property
    def target(self) -> str:
        return _CASES[self.case][0]

    @property
    def scales(self) -> np.ndarray:
        """The Laplace scales of the mean and, if it is released, the variance."""
        sensitivities = self.top ** np.arange(1.0, 2 + _CASES[self.case][1]) / self.n
        return len(sensitivities) * sensitivities / self.epsilon

    def build_model(self) -> repro.Model:
        clamp, budget = (0, self.top), noise.PureDP(self.epsilon)
        if self.case == "integer-sum":
            mechanism = noise.DiscreteLaplace(budget=budget)
            return models.Release(models.Bounded(), models.Sum(clamp), self.n, mechanism)
        model_type = models.BoundedMeanVariance if _CASES[self.case][1] else models.BoundedMean
        return model_type(self.n, clamp, budget)

    def match_member(self) -> np.ndarray:
        """The member with the same three moments; without a variance, the most dispersed one."""
        theta = match_three_points(self.points, self.weights, (0, self.top))
        return theta if _CASES[self.case][1] else np.array([theta[0], 0.5])

    def sample_releases(self, rng: np.random.Generator, count: int) -> np.ndarray:
        samples = (rng.choice(self.points, self.n, p=self.weights) for _ in range(count))
        if self.case == "integer-sum":
            errors = stats.dlaplace.rvs(self.epsilon / self.top, size=count, random_state=rng)
            return (errors + [records.sum() for records in samples])[:, None]
        exact = np.array([(records.mean(), records.var(ddof=1)) for records in samples])
        return rng.laplace(exact[:, : len(self.scales)], self.scales)

    def describe(self) -> str:
        points, weights = (x.round(4).tolist() for x in (self.points, self.weights))
        return f"n = {self.n}, epsilon = {self.epsilon:.3g}, points {points}, weights {weights}"


def _load_design(name: str, case: str, n: int, epsilon: float) -> Design:
    column, top = _VARIABLES[name]
    rows = getattr(sm.datasets, name).load_pandas().data[column].clip(0, top)
    points, counts = np.unique(rows, return_counts=True)
    return Design(case, points, counts / counts.sum(), top, n, epsilon)


def _sample_members(design: Design, rng: np.random.Generator) -> np.ndarray:
    """Members that have the population's value of the target, and other nuisance values."""
    thetas = np.tile(design.match_member(), (_NUISANCE_POINT_COUNT, 1))
    (mean, *others), scores = thetas[0], rng.normal(size=len(thetas))
    if design.target == "sd":
        error = np.sqrt(others[0] ** 2 / design.n + 2 * design.scales[0] ** 2)
        thetas[:, 0] = np.clip(mean + 2 * error * scores, 0, design.top)
    elif len(others) == 2:
        thetas[:, 1] = np.minimum(others[0] * np.exp(2 * scores / design.n**0.5), design.top / 2)
    thetas[:, -1] = rng.uniform(-0.05, 1.05, len(thetas)).clip(0, 1)
    return thetas


def bound_coverage(design: Design, count: int, seed: int) -> float:
    """The share of `count` releases that accept one of a few members with the true target."""
    rng, model = np.random.default_rng(seed), design.build_model()
    stages = design.match_member()[None], _sample_members(design, rng)

    def is_covered(release: np.ndarray, key: int) -> bool:
        options = {"parameter": design.target, "n_seeds": _N_SEEDS, "key": key}
        return any(repro.pvalues(model, release, x, **options).max() > 0.05 for x in stages)

    keys = rng.integers(2**31, size=count).tolist()
    return np.mean([*map(is_covered, design.sample_releases(rng, count), keys, strict=True)])


class Intervals(NamedTuple):
    releases: np.ndarray
    widths: np.ndarray
    coverage: float
    seconds: float  # the median


def compute_intervals(design: Design, count: int, seed: int) -> Intervals:
    rng, model = np.random.default_rng(seed), design.build_model()
    releases, truth = design.sample_releases(rng, count), design.match_member()
    value = truth[list(model.parameters).index(design.target)]
    calls = [
        functools.partial(_compute_interval, model, x, design.target, key=int(key))
        for x, key in zip(releases, rng.integers(2**31, size=count), strict=True)
    ]
    seconds, intervals = zip(*map(run_timed, calls), strict=True)
    coverage = np.mean([x.low <= value <= x.high for x in intervals])
    return Intervals(releases, np.array([x.width for x in intervals]), coverage, np.median(seconds))


def _compute_wald_variances(design: Design, releases: np.ndarray) -> np.ndarray:
    """The large-sample variance of each released mean, with its noise."""
    return releases[:, 1].clip(0, design.top**2 / 4) / design.n + 2 * design.scales[0] ** 2


def measure_real_coverage(quick: bool, *cases: str) -> Iterator[Row]:
    count = 50 if quick else 1000
    cells = itertools.product(cases or list(_CASES)[:3], _VARIABLES, (50, 1000, 100_000), _EPSILONS)
    for seed, (case, name, n, epsilon) in enumerate(cells):
        coverage = bound_coverage(_load_design(name, case, n, epsilon), count, seed)
        yield Row(
            f"{case}, {name}, n = {n}, epsilon = {epsilon}", coverage, f"at least, of {count}"
        )


def measure_width(quick: bool, *names: str) -> Iterator[Row]:
    """Whole intervals for the mean: their width over Wald's, their coverage and their time."""
    count, results = 2 if quick else 6, []
    cells = itertools.product(names or _VARIABLES, (200, 1000, 100_000), _EPSILONS)
    for seed, (name, n, epsilon) in enumerate(cells):
        design = _load_design(name, "mean", n, epsilon)
        results.append(intervals := compute_intervals(design, count, seed))
        wald = (
            2 * stats.norm.isf(0.025) * _compute_wald_variances(design, intervals.releases) ** 0.5
        )
        ratio = intervals.widths.mean() / wald.mean()
        yield Row(f"width, {name}, n = {n}, epsilon = {epsilon}", ratio, "times Wald's")
    yield Row("coverage", np.mean([x.coverage for x in results]), f"of {count * len(results)}")
    model = create_normal_model()
    normal_seconds = [
        run_timed(lambda key=key: _compute_interval(model, [1, 0.75], "mu", key=key))[0]
        for key in range(9)
    ]
    seconds = np.median([x.seconds for x in results])
    yield Row("warm interval", seconds, "s", np.median(normal_seconds), "ClampedNormal")


def _sample_design(case: str, rng: np.random.Generator) -> Design:
    """A population on 4 to 8 points, often with rare ones, at a small `n` or with weak noise."""
    size, concentration = rng.integers(4, 9), 10 ** rng.uniform(-0.7, 0.3)
    points, n = (
        10 * rng.beta(concentration, rng.choice([concentration, 1]), size),
        round(10 ** rng.uniform(0.3, 3)),
    )
    weights = rng.dirichlet(np.full(size, concentration))
    return _perturb_design(Design(case, points, weights, 10, n, 10 ** rng.uniform(0, 3)), rng)


def _perturb_design(design: Design, rng: np.random.Generator) -> Design:
    size = len(design.points)
    points = np.clip(design.points + rng.normal(0, 0.5, size) * (rng.random(size) < 0.4), 0, 10)
    weights = (design.weights + 1e-6) * rng.lognormal(0, 0.5, size)
    return design._replace(
        points=points.round() if design.case == "integer-sum" else points,
        weights=weights / weights.sum(),
        n=int(np.clip(round(design.n * rng.lognormal(0, 0.3)), 2, 1000)),
        epsilon=min(design.epsilon * rng.lognormal(0, 0.5), 1000),
    )


def _find_worst_design(case: str, rng: np.random.Generator, scale: float) -> Design:
    """Evolve populations, `n` and `epsilon` towards the lowest coverage."""

    def select_worst(designs: list[Design], keep_count: int, release_count: int) -> list[Design]:
        arguments = int(release_count * scale), rng.integers(2**31)
        return sorted(designs, key=lambda x: bound_coverage(x, *arguments))[:keep_count]

    designs = select_worst([_sample_design(case, rng) for _ in range(int(100 * scale))], 12, 150)
    for _ in range(4):
        designs = select_worst(designs, 4, 400)
        designs += [_perturb_design(design, rng) for design in 2 * designs]
    return select_worst(select_worst(designs, 3, 400), 1, 1500)[0]


def search_populations(quick: bool, *cases: str) -> Iterator[Row]:
    """The worst population that a search finds for each case, measured on fresh keys."""
    scale = 0.1 if quick else 1
    count, interval_count = int(5000 * scale), int(100 * scale)
    for case in cases or _CASES:
        rng = np.random.default_rng(list(_CASES).index(case))
        worst = _find_worst_design(case, rng, scale)
        coverage = bound_coverage(worst, count, rng.integers(2**31))
        yield Row(f"{case}, {worst.describe()}", coverage, f"at least, of {count}")
        coverage = compute_intervals(worst, interval_count, rng.integers(2**31)).coverage
        yield Row(f"{case}, whole intervals", coverage, f"of {interval_count}")


def _tilt_design(design: Design, mean: float) -> Design:
    """The same rows, with exponential weights that give them this mean."""

    def compute_weights(rate: float) -> np.ndarray:
        return special.softmax(np.log(design.weights) + rate * design.points)

    rate = optimize.brentq(lambda x: compute_weights(x) @ design.points - mean, -9, 9)
    return design._replace(weights=compute_weights(rate))


def measure_equal_means(quick: bool, *cases: str) -> Iterator[Row]:
    """Three groups of unequal size, variance and skew; the smallest is the most dispersed.

    A few members of the null bound the rejection rate from above. The case "search" runs the
    whole test instead, which takes hours.
    """
    epsilon, uses_search = 3, "search" in cases
    groups = [
        _load_design(name, "mean", n, epsilon)
        for name, n in (("fair", 200), ("randhie", 400), ("engel", 800))
    ]
    groups = [x._replace(points=x.points / x.top, top=1) for x in groups]
    statistics, sizes = [models.Mean((0, 1)), models.Variance((0, 1))], [x.n for x in groups]
    population = models.Groups(models.Bounded(), len(groups))
    model = models.Release(population, statistics, sizes, noise.PureDP(epsilon))

    def simulate_releases(shift: float, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Releases with the second mean shifted, Wald's p-values, and the matching member."""
        rng = np.random.default_rng(count + bool(shift))
        designs = [*map(_tilt_design, groups, 0.25 + np.array([0, shift, 0]), strict=True)]
        releases = np.stack([design.sample_releases(rng, count) for design in designs])
        precisions = 1 / np.array([*map(_compute_wald_variances, designs, releases, strict=True)])
        deviations = releases[..., 0] - np.average(releases[..., 0], axis=0, weights=precisions)
        wald = stats.chi2.sf(np.sum(precisions * deviations**2, axis=0), len(groups) - 1)
        return releases.swapaxes(0, 1), wald, np.concatenate([x.match_member() for x in designs])

    def sample_null_members(release: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Members with one mean, near those that fit `release` best."""
        variances = release[:, 1].clip(1e-4, 0.25)
        members = rng.uniform(-0.2, 1.2, (_NUISANCE_POINT_COUNT, len(groups), 3)).clip(0, 1)
        members[..., 0] = np.average(release[:, 0], weights=sizes / variances)
        inflation = 1 + rng.uniform(0, 3, members.shape[:2]) / np.sqrt(sizes)
        members[..., 1] = np.minimum(np.sqrt(variances) * inflation, 0.5)
        return members.reshape(len(members), -1)

    def compute_pvalue(release: np.ndarray, member: np.ndarray | None, key: int) -> float:
        options = {"n_seeds": _N_SEEDS, "key": key}
        if uses_search:
            return repro.hypothesis_test(model, release, model.null, **options).pvalue
        options["parameter"] = list(model.null)
        if member is not None and (p := repro.pvalues(model, release, member, **options)[0]) > 0.05:
            return p
        members = sample_null_members(release, np.random.default_rng(key))
        return repro.pvalues(model, release, members, **options).max()

    for name, shift, count in (("size", 0, 1000), ("power", 0.05, 100)):
        releases, wald, member = simulate_releases(shift, count // 10 if quick else count)
        pvalues = [compute_pvalue(x, None if shift else member, i) for i, x in enumerate(releases)]
        unit = f"{'' if uses_search else 'at most, '}of {len(releases)}"
        yield Row(name, np.mean(np.array(pvalues) <= 0.05), unit, np.mean(wald <= 0.05), "Wald")
