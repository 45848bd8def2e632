"""Detection of variation that is only floating-point rounding error.

Precision is inferred from the values, not from the dtype, so that float32 data is recognized after it has been
converted to float64 or printed.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pcaserve.pca.core.arrays import FloatArray, Indices, Mask, Matrix, Vector, get_strided_slice
from pcaserve.pca.core.scaling import UNLIMITED_TOLERANCE
from pcaserve.pca.core.spectrum import Spectrum

_FLOAT32_EPSILON = float(np.finfo(np.float32).eps)
_FLOAT64_EPSILON = float(np.finfo(np.float64).eps)
# The largest relative error that is attributed to rounding. The float64 bound covers text with 15 digits.
_FLOAT32_NOISE = 8 * _FLOAT32_EPSILON
_FLOAT64_NOISE = 256 * _FLOAT64_EPSILON
# A column is noise only if no deviation lies between the bound and this multiple of it.
_SEPARATION = 4
# Cancellation, as in a + b - c, leaves values that are tiny and have few significant bits.
_MAX_CANCELLATION_RESIDUE = 1e-6
_MAX_CANCELLATION_BITS = 10
_PROBE_ROW_COUNT = 32


@dataclass(frozen=True)
class NoisyConstants:
    """Columns in which every value within `tolerances` of `values` is that value plus rounding error."""

    columns: Indices
    values: Vector
    tolerances: Vector

    @classmethod
    def from_spectrum(cls, spectrum: Spectrum) -> Self | None:
        """Return the constant columns of a fitted model with their tolerances, or None if it has none."""
        is_limited = spectrum.violation_tolerance < UNLIMITED_TOLERANCE
        columns = spectrum.constant_indices[is_limited]
        return cls(columns, spectrum.mean[columns], spectrum.violation_tolerance[is_limited]) if len(columns) else None

    def remove_rounding_error(self, block: FloatArray) -> Matrix:
        """Return a float64 copy of `block` with the rounding error of these columns removed."""
        rows = block.astype(np.float64)
        cells = rows[:, self.columns]
        rows[:, self.columns] = np.where(np.abs(cells - self.values) <= self.tolerances, self.values, cells)
        return rows

    def widen_tolerance(self, spectrum: Spectrum) -> Spectrum:
        """Return `spectrum` with a tolerance and a scale under which this rounding error has no effect on scores."""
        tolerance = np.zeros(spectrum.feature_count)
        tolerance[self.columns] = self.tolerances
        tolerance[spectrum.variances > 0] = 0
        scale = np.maximum(spectrum.scale, 100 * tolerance / np.sqrt(spectrum.ridge))
        if spectrum.constant_tolerance is not None:
            tolerance = np.maximum(tolerance, spectrum.constant_tolerance)
        return replace(spectrum, scale=scale, constant_tolerance=tolerance)


def find_noisy_constants(sample: Matrix, known_constants: NoisyConstants | None = None) -> NoisyConstants | None:
    """Return the columns of `sample` that are constant up to rounding error, merged with `known_constants`, or None."""
    noise_by_column: dict[int, tuple[float, float]] = {}
    if known_constants:
        values_and_tolerances = zip(known_constants.values, known_constants.tolerances, strict=True)
        noise_by_column.update(zip(known_constants.columns.tolist(), values_and_tolerances, strict=True))
    for column in _find_candidate_columns(sample).tolist():
        values = sample[:, column]
        if column not in noise_by_column and (noise := _measure_noise(values[~np.isnan(values)])):
            noise_by_column[column] = noise
    if not noise_by_column:
        return None
    values, tolerances = np.array(list(noise_by_column.values())).T
    return NoisyConstants(np.array(list(noise_by_column), np.intp), values, tolerances)


def _find_candidate_columns(sample: Matrix) -> Indices:
    """Return the low-spread columns of `sample` that have a value close to their median but not equal to it."""
    probe_rows = sample[get_strided_slice(len(sample), _PROBE_ROW_COUNT)]
    # A fast prefilter: in most columns, no two of the first few values are close.
    exceeds_bound = np.abs(np.diff(probe_rows[:6], axis=0)) > 2 * _compute_noise_bound(probe_rows[1:6])
    columns = np.flatnonzero(~exceeds_bound.all(axis=0))
    if not len(columns):
        return columns
    probe_rows = np.sort(probe_rows[:, columns], axis=0)  # NaN sorts last
    observed_counts = (~np.isnan(probe_rows)).sum(axis=0)
    ranks = observed_counts * np.array([[1], [4], [6]]) // 8
    lower_quantile, median, upper_quantile = np.take_along_axis(probe_rows, ranks, axis=0)
    bound = _compute_noise_bound(median)
    is_narrow = upper_quantile - lower_quantile <= 2 * bound
    deviations = np.abs(sample[:, columns[is_narrow]] - median[is_narrow])
    is_rounding_error = (deviations > 0) & (deviations <= 2 * bound[is_narrow])
    return np.compress(is_rounding_error.any(axis=0), columns[is_narrow])


def _compute_noise_bound(values: Matrix) -> Matrix:
    """Return the largest deviation from each of `values` that may be rounding error."""
    magnitudes = np.abs(values)
    return np.where(magnitudes < _MAX_CANCELLATION_RESIDUE, _MAX_CANCELLATION_RESIDUE, _FLOAT32_NOISE * magnitudes)


def _measure_noise(values: Vector) -> tuple[float, float] | None:
    """Return the constant and the tolerance of a column, or None if its small variation is not rounding error."""
    constant_value = float(np.quantile(values, 0.5, method="lower"))
    if abs(constant_value) < _MAX_CANCELLATION_RESIDUE:
        residues = values[np.abs(values) < _MAX_CANCELLATION_RESIDUE]
        if not (np.frexp(residues)[0] * 2**_MAX_CANCELLATION_BITS % 1).any():
            return 0.0, _SEPARATION**2 * float(np.abs(residues).max())
    deviations = np.abs(values - constant_value)
    is_float32 = _is_float32(np.unique(values[deviations <= _FLOAT32_NOISE * abs(constant_value)])[:, None])[0]
    bound = (_FLOAT32_NOISE if is_float32 else _FLOAT64_NOISE) * abs(constant_value)
    max_deviation = deviations[deviations <= _SEPARATION * bound].max()
    return (constant_value, _SEPARATION * bound) if 0 < max_deviation <= bound else None


def _is_float32(rows: Matrix) -> Mask:
    """Return, for each column, whether its values were rounded to float32, and perhaps printed afterwards."""
    rows = np.nan_to_num(rows).clip(-3e38, 3e38)
    float32_rows = rows.astype(np.float32)
    is_exact = (float32_rows == rows).all(axis=0)
    # Decimals with up to 7 digits and small integers round-trip through float32 anyway, so they are not evidence.
    is_printed = np.zeros(len(is_exact), bool)
    inexact_values = rows[:, ~is_exact]
    round_trips = (float32_rows[:, ~is_exact].astype(str).astype(float) == inexact_values).all(axis=0)
    has_many_digits = (np.strings.mod("%.7g", inexact_values).astype(float) != inexact_values).any(axis=0)
    is_printed[~is_exact] = round_trips & has_many_digits
    is_float32: Mask = (is_exact | is_printed) & ((rows % 1 != 0) | (np.abs(rows) > 2**24)).any(axis=0)
    return is_float32


def drop_noise_eigenvalues(spectrum: Spectrum, sample: Matrix) -> Spectrum:
    """Return `spectrum` without the trailing eigenvalues that rounding of the values in `sample` accounts for."""
    probe_rows = sample[get_strided_slice(len(sample), _PROBE_ROW_COUNT)]
    magnitudes = np.fmax.reduce(np.abs(probe_rows), axis=0, initial=0) / spectrum.scale * (spectrum.variances > 0)
    # Rounding has a variance of at most (epsilon * magnitude)² / 12, whose sample eigenvalues are spread up to the
    # Marchenko-Pastur edge. The remaining factor of 3 allows for several roundings.
    variances = (magnitudes * (1 + np.sqrt(spectrum.feature_count / spectrum.row_count))) ** 2 / 4
    if spectrum.eigenvalues[-1] > _FLOAT32_EPSILON**2 * variances.max():
        return spectrum
    variances *= np.where(_is_float32(probe_rows), _FLOAT32_EPSILON, _FLOAT64_EPSILON) ** 2
    is_signal = spectrum.eigenvalues > spectrum.axes[: spectrum.rank] ** 2 @ variances
    return replace(spectrum, eigenvalues=spectrum.eigenvalues[: np.flatnonzero(is_signal).max(initial=0) + 1])
