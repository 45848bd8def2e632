"""The fit of a detector. Every limit comes from rows that were held out of the covariance that scored them."""

from collections.abc import Sequence

import numpy as np

from pcaserve.model.time_series import filters
from pcaserve.model.time_series.alert_thresholds import ParetoTail
from pcaserve.model.time_series.detector import LEARNING_ROWS, PRIOR_CHANGE_COUNT, WARMUP_ROWS, Detector, DetectorLimits
from pcaserve.model.time_series.feature_limits import fit_feature_limits
from pcaserve.model.time_series.filters import MahalanobisMetric
from pcaserve.model.time_series.seasonality import WEEK_SECONDS, fit_seasonality
from pcaserve.model.time_series.segments import Segments
from pcaserve.model.time_series.state import SeriesStates
from pcaserve.pca.calibration import compute_tail_limit
from pcaserve.pca.core.arrays import Indices, Matrix, Vector
from pcaserve.pca.core.distributions import compute_chi2_limit

_FOLD_COUNT = 10
_FOLD_MARGIN_ROWS = 6
# Added to the deviation along every principal axis, so that a near-constant direction does not dominate a distance.
_DEVIATION_FLOOR = 0.05
# A feature with this many training values in a series has a final reference level there.
_MIN_COMPLETE_COUNT = 100
# The scale of a constant feature, relative to its value, or absolute if the value is 0.
_CONSTANT_SCALE = 0.01
# A smaller deviation, relative to the mean, is rounding error.
_FLOAT32_ERROR, _FLOAT64_ERROR = 2e-7, 1e-13
# A value is a gross error if it lies this many times the range of the central 99.8% outside that range.
_GROSS_ERROR_RANGES = 8
# The tail fit ignores extreme scores. Beyond this fraction of the rows, they are normal behavior.
_MAX_INCIDENT_FRACTION = 0.015
# Scores within this time are one cluster, which would open one alert.
_CLUSTER_SECONDS = 3_600
_MIN_CLUSTER_COUNT = 200
# The rows at which a series' own score limit and the fleet's have equal weight.
_PRIOR_SCORE_COUNT = 1_000
# Means, scales and coefficients are not held out, so new rows of a series of n rows score about 1 + this / n higher.
_SHORT_SERIES_ROWS = 30
# The baseline has left the training range at this multiple of its largest squared distance in training.
_BASELINE_MARGIN = 2


def fit_detector(
    values: Matrix, timestamps: Vector, segments: Segments, series_names: list[str], alpha: float
) -> Detector:
    """Fit finite or NaN `values`, sorted by series and by strictly increasing `timestamps` in microseconds.

    No row may be all NaN. A fraction `alpha` of normal rows has a score above 1.
    """
    interval_seconds = float(np.nanmedian(timestamps - segments.lag_rows(timestamps, np.nan))) / 1e6
    values = _remove_gross_errors(values, segments)
    states, fleet_scale, mean_change = _estimate_scales(values, segments)
    rows = (values - states.mean[segments.row_segments]) / states.scale[segments.row_segments]
    seasonality, rows = fit_seasonality(rows, timestamps, segments, interval_seconds)
    fit_feature_limits(values, rows, segments, states)
    folds = _split_folds(segments)

    baseline = filters.advance_baseline(rows, segments, states)
    residual_metric, residual_distance = _fit_metric([rows - baseline], folds)
    level = filters.advance_level(rows, baseline, residual_metric, segments, states)
    level_metric, level_distance = _fit_metric([level - baseline, level], folds)
    del level

    lags = filters.advance_lags(rows, segments, states)
    horizons = filters.advance_timestamps(timestamps, interval_seconds, segments, states)
    coefficients, max_error_growth = _fit_autoregression(rows, lags, baseline)
    innovations = filters.compute_innovations(rows, lags, baseline, horizons, coefficients, max_error_growth)
    innovation_metric, innovation_distance = _fit_metric(innovations, folds)
    innovation_median = max(float(np.median(_drop_nan(innovation_distance, rows.shape[1]))), 1e-3)
    volatility = filters.advance_volatility(innovation_distance / innovation_median, segments, states)

    innovation_limit, volatility_limit, level_limit = (
        max(_compute_limit(_drop_nan(statistic, rows.shape[1]), alpha), 1.0)
        for statistic in (innovation_distance, volatility, level_distance)
    )
    level_limit = max(level_limit, _compute_white_noise_limit(level_metric, residual_metric, alpha))
    level_exponent = _estimate_level_exponent(level_distance, rows.shape[1])
    level_ratio = (level_distance / level_limit) ** level_exponent
    score = filters.combine_ratios(innovation_distance / innovation_limit, volatility / volatility_limit, level_ratio)
    states.score_scale[:] = _estimate_score_scales(score, segments, alpha)
    score /= states.score_scale[segments.row_segments]
    score_limit = max(_compute_limit(score, alpha), 0.5)
    typical_length = float(np.median(segments.lengths[segments.row_segments]))
    states.warmup_rows[:] = np.maximum(min(WARMUP_ROWS, int(typical_length)) - segments.lengths, 0)
    short_series_factor = 1 + _SHORT_SERIES_ROWS * max(1 / typical_length - 1 / LEARNING_ROWS, 0)
    # Imputed values add no distance, so complete rows score higher than training rows with missing values.
    missing_value_factor = 1 / max(1 - float(np.isnan(values).mean()), 0.5)
    limits = DetectorLimits(
        innovation_median=innovation_median,
        innovation=innovation_limit,
        volatility=volatility_limit,
        level=level_limit,
        score=score_limit * short_series_factor * missing_value_factor,
        residual=max(_compute_limit(_drop_nan(residual_distance, rows.shape[1]), 0.01), 1.0),
        baseline=max(_BASELINE_MARGIN * float(level_metric.compute_distances(baseline).max()), level_limit),
        level_exponent=level_exponent,
    )
    return Detector(
        interval_seconds=interval_seconds,
        series_names=series_names,
        initial_states=states.matrix,
        seasonality=seasonality,
        fleet_scale=fleet_scale,
        mean_change=mean_change,
        ar_coefficients=coefficients,
        max_error_growth=max_error_growth,
        residual_metric=residual_metric,
        innovation_metric=innovation_metric,
        level_metric=level_metric,
        limits=limits,
        alert_tail=_fit_alert_tail(score / score_limit, interval_seconds),
    )


def _split_folds(segments: Segments) -> list[tuple[Indices, Indices]]:
    """Return each fold's rows, which are a contiguous tenth of every series, and the rows excluded from its covariance.

    The excluded rows include the adjacent rows, whose moving averages are strongly correlated with the fold's.
    """
    lengths, ranks = segments.lengths[segments.row_segments], segments.ranks
    margins = np.minimum(_FOLD_MARGIN_ROWS, lengths // 4)
    folds, first_folds, last_folds = ((ranks + shift) * _FOLD_COUNT // lengths for shift in (0, -margins, margins))
    return [
        (np.flatnonzero(folds == fold), np.flatnonzero((first_folds <= fold) & (fold <= last_folds)))
        for fold in np.unique(folds)
    ]


def _drop_nan(statistic: Vector, default: float) -> Vector:
    """Return the values that are not NaN, or copies of `default` if there are too few for a tail fit."""
    values = statistic[~np.isnan(statistic)]
    return values if len(values) >= _FOLD_COUNT else np.full(_FOLD_COUNT, float(default))


def _compute_white_noise_limit(
    level_metric: MahalanobisMetric, residual_metric: MahalanobisMetric, alpha: float
) -> float:
    """Return the level's limit if the residuals were independent. The levels of very short series vary less."""
    decay, feature_count = 0.5 ** (1 / filters.LEVEL_HALF_LIFE), len(level_metric.whitening)
    residual_factor = np.linalg.inv(residual_metric.whitening)
    mean_distance = (1 - decay) / (1 + decay) * np.linalg.norm(level_metric.whitening @ residual_factor) ** 2
    return float(mean_distance * compute_chi2_limit(feature_count, alpha) / feature_count)


def _remove_gross_errors(values: Matrix, segments: Segments) -> Matrix:
    """Return a copy of `values` with NaN for the extreme outliers, which would inflate a feature's scale."""
    cleaned_values = values.copy()
    for rows in segments.slices:
        series = cleaned_values[rows]
        if len(series) >= _MIN_COMPLETE_COUNT:
            sorted_values, last_index = np.sort(series, axis=0), (~np.isnan(series)).sum(axis=0, keepdims=True) - 1
            trim_count = np.minimum(1 + last_index // 1_000, last_index // 2)
            low, high = (np.take_along_axis(sorted_values, index, 0) for index in (trim_count, last_index - trim_count))
            margin = np.where(high > low, _GROSS_ERROR_RANGES * (high - low), np.inf)
            series[(series < low - margin) | (series > high + margin)] = np.nan
    return cleaned_values


def _estimate_scales(values: Matrix, segments: Segments) -> tuple[SeriesStates, Vector, Vector]:
    """Return states with each series' mean and scale, the fleet's scale, and the mean standardized change.

    A long series' scale is its standard deviation. A short one's is estimated like that of a new series: it is the
    fleet's, times the ratio of their mean changes between rows.
    """

    def compute_series_means(cells: Matrix) -> tuple[Matrix, Matrix]:
        is_counted = ~np.isnan(cells)
        counts = np.add.reduceat(is_counted, segments.starts, dtype=float)
        return np.add.reduceat(np.where(is_counted, cells, 0), segments.starts) / np.maximum(counts, 1), counts

    def compute_cross_series_median(estimates: Matrix, default: Vector) -> Vector:
        medians = np.ma.median(np.ma.masked_less_equal(estimates, 0), axis=0).filled(0)
        return np.where(medians > 0, medians, default)

    mean, counts = compute_series_means(values)
    deviation = np.sqrt(compute_series_means((values - mean[segments.row_segments]) ** 2)[0])
    with np.errstate(over="ignore"):
        is_float32 = ~(np.abs(values - values.astype(np.float32)) > 0).any(axis=0)
    deviation[deviation <= np.where(is_float32, _FLOAT32_ERROR, _FLOAT64_ERROR) * np.abs(mean)] = 0
    changes = np.abs(values - segments.lag_rows(values, np.nan))
    change, change_counts = compute_series_means(np.where(changes > 0, changes, np.nan))
    change_counts[deviation == 0] = 0

    magnitude = compute_cross_series_median(np.abs(mean), np.ones(values.shape[1]))
    fleet_scale = compute_cross_series_median(deviation, _CONSTANT_SCALE * magnitude)
    mean_change = compute_cross_series_median(change * (change_counts > 0), fleet_scale) / fleet_scale

    states = SeriesStates.create_initial_states(len(mean), fleet_scale)
    states.mean[:], states.change_count[:] = mean, change_counts
    states.mean_count[:] = np.where(counts >= _MIN_COMPLETE_COUNT, LEARNING_ROWS, counts)
    states.scale += (change / mean_change - fleet_scale) * change_counts / (change_counts + PRIOR_CHANGE_COUNT)
    np.copyto(states.scale, deviation, where=(counts >= LEARNING_ROWS) & (deviation > 0))
    return states, fleet_scale, mean_change


def _fit_autoregression(rows: Matrix, lags: tuple[Matrix, Matrix], baseline: Matrix) -> tuple[Matrix, Vector]:
    """Return each feature's AR(2) coefficients, and the factor by which its error grows with independent lags."""
    terms = np.array([rows, *lags])
    terms -= baseline
    terms[:, np.isnan(terms).any(axis=0)] = 0
    products = np.einsum("anf,bnf->fab", terms, terms) + 1e-3 * np.eye(3)
    coefficients = np.linalg.solve(products[:, 1:, 1:], products[:, 1:, :1])[..., 0]
    r_squared = np.vecdot(coefficients, products[:, 1:, 0]) / products[:, 0, 0]
    return np.ascontiguousarray(coefficients.T), np.sqrt((1 + r_squared) / (1 - r_squared))


def _fit_metric(
    deviations: Sequence[Matrix], folds: Sequence[tuple[Indices, Indices]]
) -> tuple[MahalanobisMetric, Vector]:
    """Return the metric of `deviations[0]`, and each row's minimum held-out distance among `deviations`."""
    total_scatter, distances = _compute_scatter(deviations[0]), np.empty(len(deviations[0]))
    for rows, excluded_rows in folds:
        metric = _build_metric(*(total_scatter - _compute_scatter(deviations[0][excluded_rows])))
        distances[rows] = np.min([metric.compute_distances(deviation[rows]) for deviation in deviations], axis=0)
    return _build_metric(*total_scatter), distances


def _compute_scatter(rows: Matrix) -> Matrix:
    """Return the sums of products and the numbers of pairs without NaN, with shape (2, features, features)."""
    is_missing = np.isnan(rows)
    if not (is_incomplete := is_missing.any(axis=1)).any():
        return np.array([rows.T @ rows, np.full((rows.shape[1],) * 2, len(rows))])
    observed_mask, zeroed_rows = (~is_missing[is_incomplete]).astype(float), np.where(is_missing, 0, rows)
    return np.array([zeroed_rows.T @ zeroed_rows, observed_mask.T @ observed_mask + (~is_incomplete).sum()])


def _build_metric(scatter: Matrix, pair_counts: Matrix) -> MahalanobisMetric:
    """Return the metric of the pairwise-complete covariance, which is `scatter` divided by `pair_counts`."""
    covariance = scatter / np.maximum(pair_counts, 1) + np.diag(np.diag(pair_counts) == 0)
    if pair_counts.min() == pair_counts.max():  # the covariance is positive semidefinite, and Cholesky is faster
        return MahalanobisMetric(
            np.linalg.inv(np.linalg.cholesky(covariance + _DEVIATION_FLOOR**2 * np.eye(len(covariance))))
        )
    variances, axes = np.linalg.eigh(covariance)
    # Pairwise estimates can have negative eigenvalues, whose magnitude indicates the sampling error.
    variances = np.maximum(variances, -variances[0])
    return MahalanobisMetric(np.ascontiguousarray((axes / np.sqrt(variances + _DEVIATION_FLOOR**2)).T))


def _compute_limit(statistic: Vector, alpha: float) -> float:
    """Return the value that a fraction `alpha` of normal rows exceeds."""
    quantile = float(np.quantile(statistic, max(1 - alpha - _MAX_INCIDENT_FRACTION, 0)))
    limit = max(compute_tail_limit(np.maximum(statistic, 0.01), alpha), quantile)
    # The tail fit diverges if most values are near 0, as they are for features that rarely change.
    return min(limit, 2 * float(statistic.max())) if alpha * len(statistic) >= 1 else limit


def _estimate_level_exponent(distances: Vector, feature_count: int) -> float:
    """Return the power that gives `distances` the tail of Gaussian rows, from 0.5 to 1.

    Real metrics drift, and the resulting heavy tail would raise the alert threshold above most abrupt faults.
    """
    median, upper_quantile = np.maximum(np.quantile(distances, [0.5, 0.99]), 0.01)
    gaussian_ratio = compute_chi2_limit(feature_count, 0.01) / compute_chi2_limit(feature_count, 0.5)
    return float(np.clip(np.log(gaussian_ratio) / max(np.log(upper_quantile / median), 1e-9), 0.5, 1))


def _estimate_score_scales(score: Vector, segments: Segments, alpha: float) -> Vector:
    """Return the ratio of each series' own score limit to the fleet's, shrunk towards 1."""
    fleet_limit, scales = max(_compute_limit(score, alpha), 0.5), np.ones(len(segments.starts))
    for index in np.flatnonzero(segments.lengths >= _PRIOR_SCORE_COUNT):
        series_scores = score[segments.slices[index]]
        weight = len(series_scores) / (len(series_scores) + _PRIOR_SCORE_COUNT)
        scales[index] = (max(_compute_limit(series_scores, alpha), 0.5) / fleet_limit) ** weight
    return scales


def _fit_alert_tail(score: Vector, interval_seconds: float) -> ParetoTail:
    """Fit the tail of the hourly maxima of `score`, or of shorter periods' if there are few hours."""
    cluster_size = max(min(int(_CLUSTER_SECONDS / interval_seconds), len(score) // _MIN_CLUSTER_COUNT), 1)
    maxima = np.maximum.reduceat(score, np.arange(0, len(score), cluster_size))
    return ParetoTail.from_scores(maxima, WEEK_SECONDS / (cluster_size * interval_seconds))
