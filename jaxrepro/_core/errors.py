"""The exceptions that are raised instead of returning a result that could be wrong."""


class SimulationError(ValueError):
    """The model or the depth gave NaN or infinity at a feasible point.

    Attributes:
        theta: That point, by parameter name.
    """

    def __init__(self, theta: dict[str, float]) -> None:
        super().__init__(theta)
        self.theta = theta

    def __str__(self) -> str:
        return (
            "generate returned NaN or infinity (or the depth returned NaN) at theta = "
            f"{self.theta}. That cannot count as a rejection. Make it finite there, or exclude "
            "that region with the model's bounds or constraint."
        )


class SearchError(RuntimeError):
    """The search did not converge or found no feasible point, so it has no reliable result."""


class StudyFolderError(ValueError):
    """A directory holds no study, an incomplete or unreadable one, or a different one."""


class WorkerError(RuntimeError):
    """A study's workers were lost, or would compute other numbers than the calling process."""
