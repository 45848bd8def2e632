"""Daily and weekly profiles: the median of each feature by phase, where it predicts held-out periods."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pcaserve.model.time_series.segments import Segments
from pcaserve.pca.core.arrays import Indices, Matrix, Vector

DAY_SECONDS = 86_400
WEEK_SECONDS = 7 * DAY_SECONDS
_FOLD_COUNT = 4  # also the fewest periods that a profile is fitted on
_MIN_SLOT_SECONDS = 300
_MIN_SLOT_COUNT = 4
_SMOOTHING_SECONDS = 900
# A profile is used if it has at most this fraction of the held-out error of the simpler alternative.
_MAX_ERROR_RATIO = 0.9


@dataclass(frozen=True)
class Seasonality:
    """Profiles in standardized units, with mean 0."""

    period_seconds: int  # 0 if no feature of any series is seasonal
    # (profile, slot, feature). Profile 0 is the fleet's mean, for series that have none of their own.
    profiles: NDArray[np.float32]
    profile_indices: Indices  # for each training series

    @classmethod
    def create_zero_profile(cls, series_count: int, feature_count: int) -> Self:
        return cls(0, np.zeros((1, 1, feature_count), np.float32), np.zeros(series_count, np.intp))

    def get_offsets(self, profile_indices: Indices, timestamps: Vector) -> Matrix:
        """Return the seasonal offset of each feature at `timestamps`, which are in microseconds."""
        slot_count, feature_count = self.profiles.shape[1:]
        if not self.period_seconds:
            return np.broadcast_to(0.0, (len(timestamps), feature_count))
        slots = _compute_slots(timestamps, self.period_seconds, slot_count) % slot_count
        return np.asarray(self.profiles[profile_indices, slots], np.float64)


def fit_seasonality(
    rows: Matrix, timestamps: Vector, segments: Segments, interval_seconds: float
) -> tuple[Seasonality, Matrix]:
    """Return the best seasonality of the standardized `rows`, and the rows minus their held-out seasonal offsets."""
    seasonality, residuals = Seasonality.create_zero_profile(len(segments.starts), rows.shape[1]), rows
    for period_seconds in (DAY_SECONDS, WEEK_SECONDS):
        candidate = _fit_period(rows, timestamps, segments, interval_seconds, period_seconds)
        # The daily profile was tested per feature. A weekly profile must also reduce its total error.
        max_error = _MAX_ERROR_RATIO * np.nansum(abs(residuals)) if seasonality.period_seconds else np.inf
        if candidate and np.nansum(abs(candidate[1])) < max_error:
            seasonality, residuals = candidate
    return seasonality, residuals


def _fit_period(
    rows: Matrix, timestamps: Vector, segments: Segments, interval_seconds: float, period_seconds: int
) -> tuple[Seasonality, Matrix] | None:
    slot_count = round(period_seconds / max(interval_seconds, _MIN_SLOT_SECONDS))
    if slot_count < _MIN_SLOT_COUNT:
        return None
    slots = _compute_slots(timestamps, period_seconds, slot_count)
    window_size = round(_SMOOTHING_SECONDS * slot_count / period_seconds) | 1
    profiles, profile_indices, residuals = [], np.zeros(len(segments.starts), np.intp), rows.copy()
    for series_index in np.flatnonzero(segments.lengths >= 0.9 * _FOLD_COUNT * slot_count):
        series_rows = segments.slices[series_index]
        if profile_fit := _fit_profile(rows[series_rows], slots[series_rows], slot_count, window_size):
            profiles.append(profile_fit[0])
            profile_indices[series_index] = len(profiles)
            residuals[series_rows] -= profile_fit[1]
    if not np.any(profiles):
        return None
    all_profiles = np.array([np.mean(profiles, axis=0), *profiles], np.float32)
    uses_mean = profile_indices[segments.row_segments] == 0
    residuals[uses_mean] -= all_profiles[0, slots[uses_mean] % slot_count]
    return Seasonality(period_seconds, all_profiles, profile_indices), residuals


def _fit_profile(rows: Matrix, slots: Indices, slot_count: int, window_size: int) -> tuple[Matrix, Matrix] | None:
    """Return one series' profile and its rows' held-out offsets, or None if it covers too few periods."""
    slot_runs = Segments.from_sorted_codes(slots - slots[0])
    if len(slot_runs.starts) < 0.9 * _FOLD_COUNT * slot_count:
        return None
    periods, phases = np.unique((slots - slots[0]) // slot_count, return_inverse=True)[1], slots % slot_count
    if (periods[-1] + 1) * slot_count > 10 * len(slot_runs.starts):  # most phases have no rows
        return None
    means = np.full((periods[-1] + 1, slot_count, rows.shape[1]), np.nan)
    with np.errstate(invalid="ignore"):
        sums = np.add.reduceat(np.nan_to_num(rows), slot_runs.starts)
        counts = np.add.reduceat(~np.isnan(rows), slot_runs.starts, dtype=float)
        means[periods[slot_runs.starts], phases[slot_runs.starts]] = sums / counts

    folds = np.arange(len(means)) % _FOLD_COUNT
    fold_profiles = np.array([_compute_profile(means[folds != fold], window_size) for fold in range(_FOLD_COUNT)])
    held_out_offsets = fold_profiles[folds[periods], phases]
    constant_offsets = _compute_median(fold_profiles.swapaxes(0, 1))[folds[periods]]
    errors = [np.nansum(abs(rows - offsets), axis=0) for offsets in (held_out_offsets, constant_offsets)]
    is_seasonal = errors[0] < _MAX_ERROR_RATIO * errors[1]
    profile = _compute_profile(means, window_size)
    center = profile.mean(axis=0)
    return (profile - center) * is_seasonal, (held_out_offsets - center) * is_seasonal


def _compute_profile(means: Matrix, window_size: int) -> Matrix:
    """Return the median of `means` (period, slot, feature) over the periods, averaged over `window_size` slots."""
    medians, shifts = _compute_median(means), np.arange(window_size) - window_size // 2
    profile: Matrix = np.mean([np.roll(medians, shift, axis=0) for shift in shifts], axis=0)
    return profile


def _compute_median(values: Matrix) -> Matrix:
    """Return the median along axis 0, ignoring NaN, or 0 if all are NaN. `numpy.nanmedian` is much slower."""
    sorted_values, counts = np.sort(values, axis=0), (~np.isnan(values)).sum(axis=0, keepdims=True)
    low, high = (np.take_along_axis(sorted_values, index, axis=0)[0] for index in ((counts - 1) // 2, counts // 2))
    median: Matrix = np.nan_to_num((low + high) / 2)
    return median


def _compute_slots(timestamps: Vector, period_seconds: int, slot_count: int) -> Indices:
    """Return the index of the nearest slot since the epoch, so that jitter around a full minute has no effect."""
    return np.floor(timestamps / (period_seconds * 1e6 / slot_count) + 0.5).astype(np.intp)
