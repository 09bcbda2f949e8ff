"""Brute force on the same seeds. It shares the kernel with the search, and nothing else.

A dense grid (a random design above three parameters) and a random sample of distant points are
followed by differential evolution, which knows the truth and uses the rank alone.
"""

from collections.abc import Callable

import jax
import numpy as np

from jaxrepro._core.keys import get_key_data
from jaxrepro._core.space import Floats
from jaxrepro._engine.kernel import evaluate
from jaxrepro._engine.procedure import Procedure
from jaxrepro._execution.candidates import build_problem
from jaxrepro._execution.compilation import compile_program
from jaxrepro._search.task import SearchTask
from tests.support.search_suite.cases import Case

_BATCH_SIZE = 256
_evaluate = compile_program(evaluate)


class Oracle:
    """The points that brute force finds for one release. Use it in float64 mode."""

    def __init__(
        self, case: Case, procedure: Procedure, task: SearchTask, observed: Floats, key: int
    ) -> None:
        self.problem = build_problem(procedure, observed, get_key_data(key))
        self.integer = np.array(procedure.simulator.integer)
        self.rng = np.random.default_rng(key)
        self.task = task
        lower, upper = (np.asarray(limit, float) for limit in task.box)
        is_open = (lower < upper) & ~self.integer
        self.lower = np.where(is_open, np.nextafter(lower + 1e-30, np.inf), lower)
        self.upper = np.where(is_open, np.nextafter(upper, -np.inf), upper)
        truth = np.array([case.truth[name] for name in case.model.parameters])
        around = np.column_stack([truth - (1 + abs(truth)) / 2, truth + (1 + abs(truth)) / 2])
        windows = [case.windows.get(*item) for item in zip(case.model.parameters, around)]  # noqa: B905
        self.windows = np.clip(windows, self.lower[:, None], self.upper[:, None])
        self.truth, self.free_count = truth, int(np.sum(lower < upper))

    def compute_ranks(self, thetas: Floats) -> tuple[Floats, Floats]:
        """The points moved into the box, and their ranks; -1 where they are unusable."""
        thetas = np.clip(np.where(self.integer, np.round(thetas), thetas), self.lower, self.upper)
        padded = np.resize(thetas, (-(-len(thetas) // _BATCH_SIZE), _BATCH_SIZE, thetas.shape[1]))
        batches = jax.device_get([_evaluate(self.problem, batch) for batch in padded])
        ranks = np.concatenate([np.where(batch.is_valid, batch.rank, -1) for batch in batches])
        return thetas, ranks[: len(thetas)].astype(float)

    def find_endpoints(self) -> list[Floats]:
        """The accepted points found lowest and highest on the axis, if there are any."""
        axis, min_rank = int(np.argmax(self.task.axis)), int(self.task.min_rank)
        design = self._create_design()
        endpoints = []
        for side in (-1, 1):

            def sort_points(thetas: Floats, ranks: Floats, side: int = side) -> Floats:
                position = np.where(ranks >= min_rank, side * thetas[:, axis], 0.0)
                return np.lexsort((position, np.minimum(ranks, min_rank)))

            theta, rank = self._evolve(*design, sort_points)
            if rank >= min_rank:
                endpoints.append(theta)
        return endpoints

    def find_maximum(self) -> Floats:
        """The point of highest rank found."""
        design = self._create_design()
        return self._evolve(*design, lambda _, ranks: np.argsort(ranks, kind="stable"))[0]

    def _create_design(self) -> tuple[Floats, Floats]:
        rng, size = self.rng, len(self.truth)
        low, width = self.windows[:, 0], np.diff(self.windows)[:, 0]
        if self.free_count <= 3:
            points = (1, 4000, 110, 27)[self.free_count]
            axes = [np.unique(np.linspace(*window, points)) for window in self.windows]
            dense = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, size)
        else:
            spread = width * 10 ** rng.uniform(-2, -0.5, (10_000, 1))
            dense = self.truth + spread * rng.normal(size=(10_000, size))
        count = 4000 if self.free_count > 1 else 500
        decades = rng.uniform(0, 11, (count, 1)) * rng.uniform(size=(count, 1)) ** 0.5
        decades = decades * (rng.uniform(size=(count, size)) < 0.8)
        distant = low + width * (0.5 + rng.normal(size=(count, size)) * 10**decades / 2)
        return self.compute_ranks(np.concatenate([self.truth[None], dense, distant]))

    def _evolve(
        self, thetas: Floats, ranks: Floats, order: Callable[[Floats, Floats], Floats]
    ) -> tuple[Floats, float]:
        rng = self.rng
        generations = (
            (1, 8, 30, 60)[self.free_count] if self.free_count <= 3 else 7 * self.free_count**2
        )
        population = 64 if self.free_count <= 3 else 24 * self.free_count
        # Ties in rank are ordered by distance from the truth.
        distance = np.abs(thetas - self.truth) / (np.diff(self.windows)[:, 0] + 1e-300)
        nearest_last = np.argsort(-np.minimum(distance, 1e100).max(axis=1))
        thetas, ranks = thetas[nearest_last], ranks[nearest_last]
        for _ in range(generations):
            selected = order(thetas, ranks)[-population:]
            thetas, ranks = thetas[selected], ranks[selected]
            base = (len(thetas) * rng.uniform(size=_BATCH_SIZE) ** 0.6).astype(int)
            first, second = thetas[rng.integers(len(thetas), size=(2, _BATCH_SIZE))]
            steps = (first - second) * 10 ** rng.uniform(-1, 0.3, (_BATCH_SIZE, 1))
            jitter = 0.3 * rng.normal(size=steps.shape)
            steps *= 1 + jitter * (rng.uniform(size=(_BATCH_SIZE, 1)) < 0.3)
            children, child_ranks = self.compute_ranks(thetas[base] + steps)
            thetas, ranks = np.concatenate([thetas, children]), np.concatenate([ranks, child_ranks])
        best = order(thetas, ranks)[-1]
        return thetas[best], ranks[best]
