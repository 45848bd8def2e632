"""Recognizes numeric columns that are ids, labels or timestamps, from their names and their values."""

import math
import re
from typing import Literal, NamedTuple

import numpy as np

from pcaserve.model.features.matching import get_column_names
from pcaserve.pca.core.arrays import FloatArray, Mask, get_strided_slice
from pcaserve.tables import Table

_TOKEN = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|[0-9]+|#|[^\W0-9_a-zA-Z]+")
_BRACKETED_UNIT = re.compile(r"\(.*\)|\[.*\]")
_ENTITY = (
    "account|article|batch|case|client|customer|device|employee|invoice|item|lot|member|order|participant|passenger|"
    "patient|person|product|record|respondent|row|run|sample|serial|specimen|station|store|student|subject|"
    "transaction|unit|user"
)
# These patterns match a name's lower-case tokens, joined by spaces.
_ID_NAME = re.compile(
    rf"(.* )?(id|ids|uid|uuid|guid|identifier|zip|zipcode|postcode|(?<!of )code|"
    rf"({_ENTITY}) ?(id|no|nr|num|number|key|index|#))"
    r"|id .*|(.* )?code number|unnamed( \d+)+|.*(编号|序号|编码|代码|学号|工号|編號|番号|コード|번호)"
)
_ROW_NUMBER_NAME = re.compile("#|no|nr|number|index|idx|key|obs|observation|row|record|sample|subject|patient|serial")
_LABEL_NAME = re.compile(
    r"(.* )?(target|label|labels|class|species|category|cultivar|variety|diagnosis|outcome|cluster|group|type)"
    r"|.*(类别|标签|分类|種類|ラベル|クラス)"
)
_DATE_NAME = re.compile(r".*(\b(date|datetime|timestamp|datum|fecha)\b|日期|日付|날짜).*")
_TIME_NAME = re.compile(r"((unix|epoch|elapsed) )?(time|timestamp|ts|epoch|zeit|时间|時間|時刻)( (s|ms|sec|seconds))?")
_TIME_TOKEN = re.compile(r".*\b(time|ts|epoch|at|t|cycle|tick|elapsed)\b.*")
_NAME_PATTERNS = _ID_NAME, _ROW_NUMBER_NAME, _LABEL_NAME, _DATE_NAME, _TIME_NAME, _TIME_TOKEN
_ANY_NAME = re.compile("|".join(pattern.pattern for pattern in _NAME_PATTERNS))
_DIGITS = frozenset("0123456789")

_SCREENING_ROWS, _MAX_STEP_ROWS, _CHUNK_CELLS = 32, 100_000, 2**18
_MIN_COUNTER_VALUES, _MIN_DATE_VALUES, _MAX_CLASS_COUNT = 20, 5, 100
# From 1990 to 2100 in Unix seconds, and from 1950 to 2063 in spreadsheet days.
_EPOCH_RANGE, _SERIAL_DATE_RANGE = (6.3e8, 4.1e9), (18_000, 60_000)


class InferredRole(NamedTuple):
    """The role that a column appears to have, or None if it is only sorted. `reason` follows the column's name."""

    role: Literal["id", "label", "time"] | None
    reason: str


class ColumnRanges(NamedTuple):
    """The extremes of each numeric column, which are NaN if it is empty, and whether it has missing values."""

    minima: FloatArray
    maxima: FloatArray
    has_missing: Mask


def compute_column_ranges(values: FloatArray) -> ColumnRanges:
    """Compute the ranges in chunks, so that each value is read from memory once."""
    minima, maxima = np.full((2, values.shape[1]), np.nan)
    has_missing = np.zeros(values.shape[1], bool)
    chunk_row_count = 16 * max(_CHUNK_CELLS // 16 // (values.shape[1] + 1), 256 if values.flags.f_contiguous else 1)
    for start in range(0, len(values), chunk_row_count):
        chunk = values[start : start + chunk_row_count]
        chunk_minima, chunk_maxima = _reduce_rows(np.minimum, chunk), _reduce_rows(np.maximum, chunk)
        if (is_missing := np.isnan(chunk_minima)).any():
            has_missing |= is_missing
            chunk_minima, chunk_maxima = _reduce_rows(np.fmin, chunk), _reduce_rows(np.fmax, chunk)
        minima, maxima = np.fmin(minima, chunk_minima), np.fmax(maxima, chunk_maxima)
    return ColumnRanges(minima, maxima, has_missing)


def _reduce_rows(function: np.ufunc, rows: FloatArray) -> FloatArray:
    """Return `function.reduce(rows)`. Short rows are concatenated first, since NumPy has a fixed cost for each row."""
    if rows.flags.c_contiguous and 0 < rows.shape[1] < 512 and (factor := math.gcd(len(rows), 16)) > 1:
        rows = function.reduce(rows.reshape(len(rows) // factor, -1)).reshape(factor, -1)
    result: FloatArray = function.reduce(rows)
    return result


@np.errstate(all="ignore")
def infer_column_roles(table: Table, ranges: ColumnRanges) -> dict[str, InferredRole]:
    """Return the numeric columns whose inferred role is not feature, in the table's order."""
    values, (minima, maxima, _) = table.values, ranges
    names = get_column_names(table)
    # These tests on a few rows exclude nearly every column, so that a wide table is processed quickly.
    is_candidate = _find_trending_columns(values[:_SCREENING_ROWS])
    is_candidate |= _find_trending_columns(values[get_strided_slice(len(values), _SCREENING_ROWS)])
    is_candidate |= maxima - minima + 1 == len(values)
    is_candidate |= (minima >= 190_001) & (np.floor(minima) == minima) & (maxima < 1.5 * minima)
    # A numbered name, such as `band_12`, matches no pattern unless it is pandas' `Unnamed: 0`.
    tokens = {
        index: " ".join(_TOKEN.findall(_BRACKETED_UNIT.sub("", name))).lower()
        for index, name in enumerate(table.columns or ())
        if name[-1:] not in _DIGITS or name[0] == "U"
    }
    is_candidate[[index for index, text in tokens.items() if _ANY_NAME.fullmatch(text)]] = True
    inferred_roles = {}
    for index in np.flatnonzero(is_candidate & ~np.isnan(minima)).tolist():
        column = values[:, index].astype(np.float64)
        column = column[np.isfinite(column)]
        if len(column) and (inferred_role := _classify_column(names[index], tokens.get(index, ""), column)):
            inferred_roles[names[index]] = inferred_role
    categorical_names = (name for name, summary in table.summaries.items() if summary.type == "category")
    return inferred_roles | dict.fromkeys(categorical_names, InferredRole("label", "has a categorical type"))


def _find_trending_columns(rows: FloatArray) -> Mask:
    """Return, for each column, whether it changes often and nearly always in one direction."""
    increase_counts = (rows[1:] > rows[:-1]).sum(axis=0, dtype=np.int16)
    decrease_counts = (rows[1:] < rows[:-1]).sum(axis=0, dtype=np.int16)
    is_trending: Mask = 4 * np.minimum(increase_counts, decrease_counts) <= np.maximum(increase_counts, decrease_counts)
    is_trending &= increase_counts + decrease_counts >= _MIN_DATE_VALUES - 1
    return is_trending


def _classify_column(name: str, tokens: str, column: FloatArray) -> InferredRole | None:
    is_integer = bool(np.all(np.floor(column) == column))
    steps = np.diff(column[:_MAX_STEP_ROWS])
    is_monotonic = not (steps > 0).any() or not (steps < 0).any()
    unique_values = np.unique(column[:_MAX_STEP_ROWS])
    if _ID_NAME.fullmatch(tokens) and (is_integer or name.strip().lower().rpartition("_")[2] == "id"):
        return InferredRole("id", "is named like an id")
    has_class_codes = is_integer and len(unique_values) <= _MAX_CLASS_COUNT
    if tokens in ("target", "label", "class") or (has_class_codes and _LABEL_NAME.fullmatch(tokens)):
        return InferredRole("label", "is named like a label")
    if reason := _describe_datetime_evidence(tokens, unique_values, steps, is_integer):
        return InferredRole("time", reason)
    is_unique = len(unique_values) > 0.9 * len(steps)
    # `NO` is nitric oxide.
    if is_integer and name.strip() != "NO" and _ROW_NUMBER_NAME.fullmatch(tokens) and (is_unique or is_monotonic):
        return InferredRole("id", "is named like a row number")
    if len(unique_values) < _MIN_COUNTER_VALUES:
        return None
    if is_integer and len(unique_values) > len(steps) and np.ptp(column) + 1 == len(column):
        return InferredRole("id", "contains consecutive integers, like a row number")
    has_time_name = bool(_TIME_TOKEN.fullmatch(tokens) or _DATE_NAME.fullmatch(tokens))
    # A counter that restarts for each device repeats its values.
    may_restart = has_time_name or (is_integer and len(column) >= 2 * len(unique_values))
    if (is_monotonic or may_restart) and _has_constant_step(steps):
        reason = "advances by a constant step, like a row number or a timestamp"
        return InferredRole("time" if has_time_name else "id", reason)
    return InferredRole(None, "is sorted, like a timestamp or a cumulative counter") if is_monotonic else None


def _describe_datetime_evidence(
    tokens: str, unique_values: FloatArray, steps: FloatArray, is_integer: bool
) -> str | None:
    """Return the evidence that the column is a date or a time, or None."""
    minimum, maximum = unique_values[0], unique_values[-1]
    has_date_name, has_enough_values = bool(_DATE_NAME.fullmatch(tokens)), len(unique_values) >= _MIN_DATE_VALUES
    # Timestamps may restart for each device, so a few steps can have the opposite sign.
    is_ordered = has_enough_values and abs(np.sign(steps).sum()) >= 0.6 * np.count_nonzero(steps)
    if is_integer and (has_enough_values or has_date_name) and _are_calendar_dates(unique_values):
        return "contains dates in the form YYYYMMDD"
    epoch_ranges = np.outer((1, 1e3, 1e6, 1e9), _EPOCH_RANGE)
    is_epoch = maximum < 1.5 * minimum and any(start < minimum and maximum < end for start, end in epoch_ranges)
    is_counter = is_ordered and len(unique_values) >= _MIN_COUNTER_VALUES
    if is_epoch and (has_date_name or is_counter or _TIME_TOKEN.fullmatch(tokens)):
        return "contains Unix timestamps"
    is_serial_date = _SERIAL_DATE_RANGE[0] < minimum and maximum < _SERIAL_DATE_RANGE[1]
    if is_serial_date and (has_date_name or (is_ordered and _has_constant_step(steps))):
        return "contains spreadsheet serial dates"
    if is_ordered and (has_date_name or _TIME_NAME.fullmatch(tokens)):
        return "is named like a timestamp and is ordered"
    return None


def _are_calendar_dates(unique_values: FloatArray) -> bool:
    """Return whether the sorted integers all have the form YYYYMM or YYYYMMDD, with an optional time of day."""
    digit_count = len(f"{unique_values[0]:.0f}")
    if digit_count not in (6, 8, 10, 12, 14):
        return False
    dates = unique_values * 100 + 1 if digit_count == 6 else unique_values // 10 ** (digit_count - 8)
    years, months, days = dates // 10_000, dates // 100 % 100, dates % 100
    return bool(np.all((years >= 1900) & (years < 2100) & (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)))


def _has_constant_step(steps: FloatArray) -> bool:
    """Return whether most steps are equal. A value may repeat, once for each device, if most repeat equally often."""
    change_indices = np.flatnonzero(steps)
    if len(change_indices) < _MIN_DATE_VALUES:
        return False
    median_step, run_lengths = np.median(steps[change_indices]), np.diff(change_indices)
    # A sorted measurement with values this close together would also have ties.
    min_fraction = 0.5 if len(change_indices) == len(steps) else 0.75
    has_equal_steps = np.mean(np.abs(steps[change_indices] - median_step) <= 0.1 * abs(median_step)) > min_fraction
    return bool(has_equal_steps and np.mean(run_lengths == np.median(run_lengths)) > 0.75)
