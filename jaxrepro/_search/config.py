"""The constants of the search. Lengths are in standard deviations of the release."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FitConfig:
    """When a least-squares fit stops. Misfits are squared lengths."""

    relative_tolerance: float = 0.02
    absolute_tolerance: float = 0.05
    max_stalled_iterations: int = 2
    # Beyond this, whitening every point of every stencil would take most of a search's time.
    max_whitened_parameters: int = 10


@dataclass(frozen=True)
class InterpolationConfig:
    """The interpolated rounds of a local search. Errors and deficits are in units of the loss."""

    min_parameters: int = 3  # with fewer, random moves are as fast, and compile sooner
    first_stride: float = 0.8  # of the loss to spare at an accepted start
    # The longest move along each direction, and its factors after a good and a failed round.
    max_radius: float = 1.5
    min_radius: float = 0.1
    radius_growth: float = 1.5
    radius_decay: float = 0.4
    max_axis_move: float = 5.0
    max_rounds: int = 12
    max_failures: int = 3
    max_roughness: float = 0.1
    max_error: float = 0.1
    negligible_deficit_fraction: float = 0.3

    # Once no gain is forecast, scans of long moves use these fractions of the stalled rounds.
    scan_fraction_if_accurate: float = 0.45
    scan_fraction: float = 0.8
    rounds_per_scan: int = 3
    # If the longest moves lose at most this much, the ridge is longer than its metric shows.
    max_ridge_deficit: float = 0.12
    long_ridge_reach: float = 5.0
    # A scanned point this far away, with at most this deficit, is interpolated in turn.
    min_detour_distance: float = 1.5
    max_detour_deficit: float = 0.1


@dataclass(frozen=True)
class SearchConfig:
    """The limits on stalled rounds and sweeps are multiplied by a task's `effort`."""

    fit: FitConfig = FitConfig()
    interpolation: InterpolationConfig = InterpolationConfig()
    max_face_distance: float = 12.0  # from an end to a bound that a fit then stays on, in steps
    min_fit_seeds: int = 24
    fit_seeds_per_coordinate: int = 5

    # A local search. Progress below `resolution` does not count; an interval is about 4 wide.
    resolution: float = 0.006
    negligible_fraction: float = 0.1  # of the resolution, in a round that ends the short moves
    large_jump: float = 0.12
    small_deficit: float = 0.25  # a point this far below the needed rank is nearly accepted
    max_extra_rounds: int = 12
    max_local_searches: int = 6
    ascent_steps: int = 120

    # Stalled sweeps before stopping: one for a regular set, more as it shows signs of being
    # otherwise, and the most before reporting that nothing fits.
    sweeps_if_curved: int = 4
    sweeps_if_scattered: int = 6
    sweeps_if_jagged: int = 8
    min_sweeps_if_jagged: int = 2
    noisy_rank: int = 10  # a rank whose Monte Carlo error is a large jump
    sweeps_if_empty: int = 12
    sweeps_per_basin: int = 8
    max_sweeps_if_aliased: int = 32
    irregularities_per_sweep: int = 3
    max_sweeps: int = 240

    # Two fits are aliases if a parameter differs by this many times what their releases allow.
    min_alias_separation: float = 8.0
    # The fraction of a sweep's fits that must reach a basin for it to count as the only one.
    min_basin_fraction: float = 0.4

    # Ends are moved outwards by this fraction of the set's size.
    rounding: float = 0.002
    rounding_if_irregular: float = 0.006
    # A side is unbounded once points are accepted this many times beyond the problem's scale.
    unbounded_threshold: float = 1e9
