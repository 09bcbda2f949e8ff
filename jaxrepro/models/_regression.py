"""Multiple regression from noisy sums of products."""

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from scipy.special import chdtri

from jaxrepro._core.labels import count_matches, to_dict
from jaxrepro._core.space import Floats
from jaxrepro._core.validation import is_traced, validate_integer
from jaxrepro._engine.depth import Depth
from jaxrepro.noise._calibration import NoiseLike, calibrate, freeze_noise
from jaxrepro.noise._mechanism import StatisticSpec
from jaxrepro.noise._perturbation import Perturbation
from jaxrepro.noise._settings import Range, format_setting, validate_proper_range

from ._bounded import drop_unproven_lattices
from ._built_in import BuiltInModel
from ._collinearity import compute_distance_to_singularity, estimate_noise_variances
from ._model import Model
from ._moments import Sum
from ._population import REAL, UNIT
from ._products import (
    compute_product_ranges,
    get_matrix_indices,
    pack_matrix,
    read_matrix,
    read_records,
)
from ._regression_generator import RegressionGenerator
from ._regression_pivot import compute_pivot_depth

MAX_PREDICTORS = 8
# With more records than this for each released sum, the targeted depth is narrower than the pivot.
_MAX_PIVOT_RECORDS_PER_SUM = 25
# Predictors count as collinear unless the release is this far into the tail of every singular X'X.
_COLLINEARITY_TAIL = 0.001
_RESERVED_NAMES = ("intercept", "response", "sigma", "error_scale")
_ASSUMPTIONS = {
    "bounded": "independent records, with a mean of any shape and errors of any variance. The "
    "coefficients describe the variables after clamping",
    "normal": "independent records with a linear mean, and normal errors of equal variance that "
    "the response's clamp does not reach",
}


class MultipleRegression(BuiltInModel):
    """The noisy sums of products of `n` records, for a linear regression with an intercept.

    With `Z = [1, predictors, response]` after clamping, the release is the upper triangle of
    `Z'Z`, row by row and without its first entry. The whole symmetric matrix is accepted too.
    The targets are `intercept` and the predictors' names: the population's least-squares fit of
    the clamped variables, in their own units. The predictors may have any distribution.

    Args:
        n: The number of records, which is public.
        predictors: `{name: (low, high)}`, the clamps of 1 to 8 predictors.
        response: The response's clamp.
        noise: A mechanism or a budget, or one for each sum.
        centered: Whether each variable had its clamp's midpoint subtracted before the products
            were taken, which lowers the sensitivities.
        errors: "bounded" allows a nonlinear mean and an error variance that depends on the
            predictors, and its coverage is measured. "normal" is exact for normal errors of equal
            variance that the response's clamp does not reach, and adds the target `sigma`.

    Attributes:
        coefficients: The coefficients' names.
        sensitivities: The most that replacing one record changes each sum, by name.
        noise_scales: The scale of the noise on each sum, by name.

    Examples:
        >>> model = models.MultipleRegression(2000, {"age": (18, 90)}, (0, 50), noise.GDP(1))
        >>> model.release_names
        ('age', 'response', 'age*age', 'age*response', 'response*response')
    """

    def __init__(
        self,
        n: int,
        predictors: Mapping[str, Range],
        response: Range,
        noise: NoiseLike,
        centered: bool = False,
        errors: Literal["bounded", "normal"] = "bounded",
    ) -> None:
        self.predictors = _validate_predictors(predictors)
        self.response = validate_proper_range("response", response)
        if is_traced([self.response, *self.predictors.values()]):
            raise TypeError("The clamps in predictors and response cannot be differentiated.")
        if not isinstance(centered, bool | np.bool_):
            raise TypeError(f"centered must be True or False, got {centered!r}.")
        if errors not in _ASSUMPTIONS:
            raise ValueError(f'errors must be "bounded" or "normal", got {errors!r}.')
        self.coefficients = ("intercept", *self.predictors)
        self.n = validate_integer("n", n, minimum=len(self.coefficients) + 1, maximum=2**53)
        self.noise, self.centered, self.errors = freeze_noise(noise), bool(centered), errors

        self._clamps = clamps = np.array([*self.predictors.values(), self.response])
        midpoints, half_widths = clamps.mean(axis=1), np.ptp(clamps, axis=1) / 2
        offsets = midpoints * self.centered
        self._scaling = np.diag(np.append(1, 1 / half_widths))  # maps each variable to [-1, 1]
        self._scaling[1:, 0] = (offsets - midpoints) / half_widths
        shifted = dict(zip([*self.predictors, "response"], clamps - offsets[:, None], strict=True))
        ranges = compute_product_ranges({name: tuple(x.tolist()) for name, x in shifted.items()})
        self.sensitivities = frozendict({name: high - low for name, (low, high) in ranges.items()})
        is_integer = bool(np.all(np.append(clamps, offsets) % 1 == 0))
        specs = [
            StatisticSpec(name, high - low, (self.n * low, self.n * high), int(is_integer))
            for name, (low, high) in ranges.items()
        ]
        calibration = drop_unproven_lattices(
            calibrate(self.noise, specs), [*map(Sum, ranges.values())]
        )
        scales = (mechanism.scale for mechanism in calibration.mechanisms)
        self.noise_scales = frozendict(zip(ranges, scales, strict=True))
        if exact := [
            x for x, scale in self.noise_scales.items() if not (is_traced(scale) or scale)
        ]:
            raise ValueError(
                f"noise must have a positive scale for every sum, but has 0 for {', '.join(exact)}."
            )

        perturbation, is_normal = Perturbation.from_calibration(calibration), errors == "normal"
        self._generator = RegressionGenerator(
            midpoints, half_widths, offsets, np.float64(self.n), perturbation, is_normal
        )
        parameters = dict.fromkeys(self.coefficients, REAL)
        parameters |= {"sigma": (0.0, half_widths[-1])} if is_normal else {"error_scale": UNIT}
        for row, name in enumerate(self.predictors, 1):
            for other in self.coefficients[: row + 1]:
                parameters[f"cholesky[{name},{other}]"] = UNIT if other == name else (-1.0, 1.0)
        self._assemble(
            self._generator,
            parameters,
            list(ranges),
            work=2 * len(ranges),
            summary=[
                f"n = {self.n}, predictors = {format_setting(self.predictors)}, response = "
                f"{format_setting(self.response)}, centered = {self.centered}, errors = {errors}",
                f"sensitivities to replacing one record: {format_setting(self.sensitivities)}",
            ],
            assumption=_ASSUMPTIONS[errors],
            calibrations=[calibration],
        )

    def compute_sums(self, data: Any, response: str = "response") -> dict[str, float]:
        """Clamp the records, and compute their exact sums of products. These are not private.

        Args:
            data: A data frame, or a mapping of columns, with `n` rows and a column for each
                predictor. Other columns are ignored.
            response: The name of the response's column.

        Returns:
            The sums without noise, by name and in the order of `release_names`.

        Examples:
            >>> model = models.MultipleRegression(3, {"x": (0, 2)}, (0, 5), noise.GDP(1))
            >>> model.compute_sums({"x": [0, 1, 9], "y": [1, 2, 4]}, "y")["x*response"]
            10.0
        """
        records = read_records(data, [*self.predictors, response])
        if len(records) != self.n:
            raise ValueError(f"data has {len(records)} rows, but the model has n = {self.n}.")
        records = np.clip(records, *self._clamps.T) - self._generator.offsets
        columns = np.column_stack([np.ones(self.n), records])
        return dict(zip(self.release_names, pack_matrix(columns.T @ columns).tolist(), strict=True))

    def fit_parameters(self, sums: Any) -> dict[str, float]:
        """Solve the normal equations, ignoring any noise. The result can be a study's `truth`.

        Args:
            sums: The output of `compute_sums`, or a release.

        Returns:
            The least-squares coefficients and every other parameter, clipped to its range.

        Raises:
            numpy.linalg.LinAlgError: The predictors' sums of products are not positive definite.

        Examples:
            >>> model = models.MultipleRegression(3, {"x": (0, 2)}, (0, 5), noise.GDP(1))
            >>> sums = model.compute_sums({"x": [0, 1, 2], "y": [1, 2, 4]}, "y")
            >>> round(model.fit_parameters(sums)["x"], 6)
            1.5
        """
        generator, size = self._generator, len(self.coefficients)
        midpoints, half_widths = generator.midpoints, generator.half_widths
        matrix = np.append(self.n, self._read_release(sums))[get_matrix_indices(size + 1)]
        moments = self._scaling @ matrix @ self._scaling.T / self.n
        cholesky = np.linalg.cholesky(moments[:-1, :-1])
        scaled = np.linalg.solve(moments[:-1, :-1], moments[-1, :-1])
        error_scale = np.sqrt(max(moments[-1, -1] - scaled @ moments[-1, :-1], 0))
        slopes = half_widths[-1] * scaled[1:] / half_widths[:-1]
        intercept = midpoints[-1] + half_widths[-1] * scaled[0] - slopes @ midpoints[:-1]
        error_scale *= half_widths[-1] if generator.is_normal else 1
        theta = np.hstack([intercept, slopes, error_scale, cholesky[np.tril_indices(size)][1:]])
        return self._space.label_point(np.clip(theta, self._space.lower, self._space.upper))

    def _create_pivot(self, parameter: str) -> Depth | None:
        is_small = self.n < _MAX_PIVOT_RECORDS_PER_SUM * len(self.release_names)
        if not (is_small and self.errors == "normal" and parameter in self.coefficients):
            return None
        return functools.partial(
            compute_pivot_depth, self._generator, self._get_contrast(parameter)
        )

    def _get_contrast(self, target: str | None) -> Floats:
        return np.array([name == target for name in self.coefficients], float)

    def _get_worst_case(self, target: str | None) -> Model:
        if self.errors == "normal":
            return self
        return self._with_generator(replace(self._generator, contrast=self._get_contrast(target)))

    def _align_release(self, observed: Any) -> Any:
        return super()._align_release(read_matrix(observed, self.n, self.coefficients[1:]))

    def _is_unidentified(self, parameter: str, release: Floats) -> bool:
        # Near a singular X'X, a small change turns its null vector towards any coefficient.
        if parameter not in (*self.coefficients, *self.quantities):
            return False
        indices = get_matrix_indices(len(self._scaling))[:-1, :-1]
        variances = estimate_noise_variances(self._generator.perturbation, release)
        distance = compute_distance_to_singularity(
            np.append(self.n, release)[indices],
            np.append(0, variances)[indices],
            self._scaling[:-1, :-1],
        )
        return bool(distance < np.sqrt(chdtri(len(release), _COLLINEARITY_TAIL)))

    def _suggest_identification(self, parameter: str) -> str | None:
        if parameter not in (*self.coefficients, *self.quantities):
            return None
        centering = "" if self.centered else ", centered=True"
        return (
            "The release cannot exclude that a predictor is constant or collinear with the others: "
            "either it is, or the noise swamps its own variation. That leaves every coefficient "
            "unbounded. Remove a redundant predictor, limit the coefficients with bounds=, or "
            f"release with narrower clamps{centering} or a larger budget."
        )


def _validate_predictors(predictors: Any) -> Mapping[str, Range]:
    clamps = to_dict("predictors", predictors)
    if not 1 <= len(clamps) <= MAX_PREDICTORS:
        raise ValueError(
            f"predictors must have 1 to {MAX_PREDICTORS} entries, got {len(clamps)}. The number "
            "of parameters to search grows with the square of that count."
        )
    for name in clamps:
        if not isinstance(name, str) or count_matches([name], _RESERVED_NAMES):
            raise ValueError(
                f"predictors has the name {name!r}, but a name must be a string other than "
                f"{', '.join(_RESERVED_NAMES)}. The intercept is always included."
            )
    return frozendict(
        {name: validate_proper_range(f"predictors[{name!r}]", x) for name, x in clamps.items()}
    )
