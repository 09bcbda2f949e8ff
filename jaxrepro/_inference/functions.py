"""Inference from one release: p-values, intervals, tests and estimates."""

from jaxrepro._core.keys import KeyLike, get_key_data
from jaxrepro._core.ranks import rank_to_pvalue
from jaxrepro._core.space import Bounds, Floats, Names
from jaxrepro._engine.shapes import Seeds
from jaxrepro._execution.candidates import compute_pvalues
from jaxrepro._execution.search_programs import SearchJob
from jaxrepro._execution.searches import run_search
from jaxrepro._tracing.state import run_eagerly
from jaxrepro.models._model import Model

from .calls import prepare_interval_call, prepare_test_call
from .config import DepthLike, InferenceConfig, Null
from .optimizers import OptimizerLike
from .provenance import CallRecord
from .results import ConfidenceInterval, Estimate, HypothesisTest


@run_eagerly
def pvalues(
    model: Model,
    observed: object,
    thetas: object,
    *,
    parameter: Names | None = None,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    seeds: Seeds | None = None,
    bounds: Bounds | None = None,
) -> Floats:
    """Compute the exact `p(theta)` of each candidate.

    Args:
        thetas: An array with a row for each candidate, in the order of `model.parameters`, or a
            table with a column for each parameter.
        parameter: The targets of the targeted depth; by default all parameters.
        model, observed, depth, n_seeds, key, seeds, bounds: As in `confidence_interval`.

    Returns:
        One p-value for each row; 0 where the row violates the model's constraint.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> repro.pvalues(model, [1.0, 0.75], {"mu": [0.9, 2.0], "sigma": 1.1}, key=0) > 0.05
        array([ True, False])
    """
    config = InferenceConfig.from_arguments(model, depth, n_seeds, seeds, bounds)
    if config.quantities is not None:
        raise ValueError("pvalues takes bounds for parameters only, not for quantities.")
    config, points = config.with_release(observed), config.space.read_points(thetas, "thetas")
    arguments = config.create_procedure(parameter), config.release, config.resolve_key(key)
    return compute_pvalues(*arguments, config.space, len(points), points.__getitem__)


@run_eagerly
def confidence_interval(
    model: Model,
    observed: object,
    parameter: str,
    *,
    confidence_level: float = 0.95,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    seeds: Seeds | None = None,
    bounds: Bounds | None = None,
    effort: int = 1,
    optimizer: OptimizerLike = "auto",
) -> ConfidenceInterval:
    """Find an interval for one parameter that has its stated coverage at any sample size.

    Args:
        model: The law of the release.
        observed: The release, labelled or in the order of `model.release_names`.
        parameter: The name of a parameter, or of one of `model.quantities`.
        confidence_level: The minimum probability of covering the true value.
        depth: "targeted", "mahalanobis", "halfspace", "simplicial", "spatial", or a `Depth`.
        n_seeds: How many releases are simulated at each `theta`. By default 9,999 for small
            built-in models of counts or of a bounded population, and otherwise 999.
        key: An int or a JAX key; by default fresh entropy, recorded on the result.
        seeds: Your own seeds, stacked on a leading axis, instead of `n_seeds`.
        bounds: `{name: (low, high)}`, restricting the parameter space for this call.
        effort: Multiplies how long the search continues after its last improvement.
        optimizer: An optax optimiser, with which the search follows the gradient of
            `log_surrogate_pvalue`; None for no gradients; or "auto", which uses them for models
            with many parameters. The result always comes from the exact p-value.

    Returns:
        The range of `parameter` over the confidence set.

    Raises:
        SimulationError: The model is not finite at a point that could affect the result.
        SearchError: The search did not converge.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> interval = repro.confidence_interval(model, [1.0, 0.75], "mu", key=0)
        >>> round(interval.low, 1), round(interval.high, 1)
        (0.6, 1.1)
    """
    config = InferenceConfig.from_arguments(model, depth, n_seeds, seeds, bounds, effort, optimizer)
    config = config.with_release(observed)
    return prepare_interval_call(config, parameter, confidence_level, config.resolve_key(key)).run()


@run_eagerly
def hypothesis_test(
    model: Model,
    observed: object,
    null: Null,
    *,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    seeds: Seeds | None = None,
    bounds: Bounds | None = None,
    effort: int = 1,
    optimizer: OptimizerLike = "auto",
) -> HypothesisTest:
    """Maximise `p(theta)` over a null, which gives a valid p-value at any sample size.

    Args:
        null: A value or a `(low, high)` for some parameters, by name; the others are free. The
            targeted depth tests a range such as `(-inf, 0)`, which reaches a bound, one-sidedly.
        model, observed, depth, n_seeds, key, seeds, bounds, effort, optimizer: As in
            `confidence_interval`.

    Returns:
        The p-value, and the point of the null that attains it.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> repro.hypothesis_test(model, [1.0, 0.75], null={"mu": 1.5}, key=0).pvalue
        0.001
    """
    config = InferenceConfig.from_arguments(model, depth, n_seeds, seeds, bounds, effort, optimizer)
    return prepare_test_call(config.with_release(observed), null, config.resolve_key(key)).run()


@run_eagerly
def estimate(
    model: Model,
    observed: object,
    *,
    depth: DepthLike = "targeted",
    n_seeds: int | None = None,
    key: KeyLike | None = None,
    seeds: Seeds | None = None,
    bounds: Bounds | None = None,
    effort: int = 1,
) -> Estimate:
    """Find the `theta` at which the release is deepest among the simulated ones.

    Args:
        model, observed, depth, n_seeds, key, seeds, bounds, effort: As in `confidence_interval`.

    Returns:
        The estimate, and `p(theta)` there.

    Examples:
        >>> model = models.ClampedNormal(100, (0, 3), noise.Gaussian(scale=(0.03, 0.09)))
        >>> round(repro.estimate(model, [1.0, 0.75], key=0).theta["mu"], 1)
        0.9
    """
    config = InferenceConfig.from_arguments(model, depth, n_seeds, seeds, bounds, effort)
    config, space, key = config.with_release(observed), config.space, config.resolve_key(key)
    task = config.create_task(space, maximize_depth=True)
    job = SearchJob(config.create_procedure(), task, config.release, get_key_data(key))
    incumbent = run_search(job, space).incumbent
    return Estimate(
        theta=config.parameter_space.label_point(incumbent.best),
        pvalue=rank_to_pvalue(int(incumbent.best_rank), config.n_seeds),
        depth=config.depth_name,
        n_seeds=config.n_seeds,
        key=key,
        _call=CallRecord("estimate", config, key),
    )
