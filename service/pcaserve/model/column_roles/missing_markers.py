"""Recognizes numbers that encode a missing value, such as -200 among positive values or 9999."""

import re
from collections import Counter

import numpy as np

from pcaserve.pca.core.arrays import FloatArray

# Nines, a negative round number, the limits of 16-bit and 32-bit signed integers, or the fill value of a float.
_MARKER = re.compile(
    r"-?9{2,}(\.9+)?|-?9{2,}[678]|-9(\.9+)?|-1|-(77|88)[78]*|-[1-9]00+|-3276[78]|-214748364[78]|.*e\+[23]\d"
)
_MAX_MARKERS_PER_SIDE = 3
_MIN_SPACING_RATIO, _MIN_DISTINCT_VALUES = 5, 5


def find_missing_markers(values: FloatArray, minima: FloatArray, maxima: FloatArray) -> dict[str, list[int]]:
    """Return each implausible value that occurs in at least two cells, with the columns that contain it.

    Zero is never a marker. Neither is a saturation limit, if other values are close to it or it is not all nines.
    """
    indices_by_marker: dict[str, list[int]] = {}
    marker_counts: Counter[str] = Counter()
    # Every marker is an integer, or ends in the digit 9 within four decimal places.
    extremes = np.array([np.minimum(minima, 0), np.where(maxima >= 99, maxima, 0)], np.float64)
    is_round = (np.floor(extremes) == extremes) | ((np.abs(extremes) > 9) & (np.abs(np.modf(extremes)[0]) >= 0.8999))
    candidates = list(filter(_is_marker_candidate, np.unique(extremes[is_round]).tolist()))
    for index in np.flatnonzero(np.isin(extremes, candidates).any(axis=0)).tolist() if candidates else ():
        column = values[:, index]
        unique_values, value_counts = np.unique(column[np.isfinite(column)], return_counts=True)
        for value_index in _find_implausible_extremes(unique_values):
            # In a file with decimal commas, `na_values=9.999` would mean 9999.
            marker = re.sub(r"\.\d{3}$", r"\g<0>0", _format_value(unique_values[value_index]))
            indices_by_marker.setdefault(marker, []).append(index)
            marker_counts[marker] += int(value_counts[value_index])
    return {marker: indices for marker, indices in indices_by_marker.items() if marker_counts[marker] >= 2}


def _find_implausible_extremes(unique_values: FloatArray) -> list[int]:
    """Return the indices of the markers among the sorted distinct values of a column."""
    start, end = 0, len(unique_values)
    while start < min(_MAX_MARKERS_PER_SIDE, end) and _is_marker_candidate(min(unique_values[start], 0)):
        start += 1
    min_end = max(end - _MAX_MARKERS_PER_SIDE, start)
    while end > min_end and _is_marker_candidate(max(unique_values[end - 1], 0)):
        end -= 1
    if end - start < 2:
        return []
    # A candidate that is close to the other values is a measurement.
    while start > 0 and not _is_implausible_value(unique_values[start - 1], unique_values[start:end]):
        start -= 1
    while end < len(unique_values) and not _is_implausible_value(unique_values[end], unique_values[start:end]):
        end += 1
    return [*range(start), *range(end, len(unique_values))]


def _is_marker_candidate(value: float) -> bool:
    return bool(_MARKER.fullmatch(_format_value(value)))


def _is_implausible_value(value: float, other_values: FloatArray) -> bool:
    minimum, maximum = float(other_values[0]), float(other_values[-1])
    distance = max(minimum - value, value - maximum)
    if value < 0 <= minimum and len(other_values) >= _MIN_DISTINCT_VALUES:
        return distance > min(_MIN_SPACING_RATIO * float(np.median(np.diff(other_values))), maximum - minimum)
    return value != -1 and distance > maximum - minimum


def _format_value(value: float | np.floating) -> str:
    number = float(value)
    text = f"{number:.7g}" if 0 < abs(number) < 1e6 else repr(number)
    return text.removesuffix(".0")
