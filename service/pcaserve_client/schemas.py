"""The API's JSON documents. Generated from the OpenAPI document by `make openapi`; do not edit."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class Acknowledgement(TypedDict):
    comment: NotRequired[str | None]


class Alias(TypedDict):
    model: str
    alias: str
    version: int
    previous_version: int | None


class AliasTarget(TypedDict):
    version: int
    expected_version: NotRequired[int | None]
    force: NotRequired[bool]


class ApiKey(TypedDict):
    name: str
    role: Literal["client", "operator", "trainer", "admin"]
    models: list[str] | None
    expires_at: str | None
    created_at: str
    created_by: str


class BacktestMetrics(TypedDict):
    incident_count: int
    detected_count: int
    false_alert_count: int
    false_alerts_per_week: float | None
    firing_share: float
    median_delay_seconds: float | None
    roc_auc: float | None
    event_f1: float


class BlamedFeature(TypedDict):
    name: str
    share: float
    observed: float | str
    expected: float | str


class ComponentWeights(TypedDict):
    weights: list[float]
    intercept: NotRequired[float]


class CreatedKey(TypedDict):
    name: str
    role: Literal["client", "operator", "trainer", "admin"]
    models: list[str] | None
    expires_at: str | None
    created_at: str
    created_by: str
    key: str


class ErrorShare(TypedDict):
    code: str
    share: float


class Event(TypedDict):
    at: str
    event: Literal["fit", "partial_fit", "import", "alias_moved", "alias_deleted", "version_deleted", "model_deleted"]
    version: int | None
    alias: str | None
    previous_version: int | None
    actor: NotRequired[str | None]


class Explanation(TypedDict):
    row: int
    features: list[BlamedFeature]


class FeatureShare(TypedDict):
    name: str
    share: float


class FeatureTimeline(TypedDict):
    name: str
    observed: list[float | str | None]
    expected: list[float | str | None]


class FeatureWeights(TypedDict):
    model: str
    version: int
    features: list[str]
    weights: list[float]
    intercept: float
    standardised_weights: list[float]


class Finding(TypedDict):
    code: str
    message: str
    columns: NotRequired[list[str] | None]
    rows: NotRequired[list[int] | None]


class Health(TypedDict):
    status: NotRequired[Literal["ok"]]


class Identity(TypedDict):
    name: str
    role: Literal["client", "operator", "trainer", "admin"]
    models: list[str] | None


class ImputedCells(TypedDict):
    row: int
    columns: list[str]


class InputDescription(TypedDict):
    lines: NotRequired[list[int] | None]
    ignored_columns: list[str]
    imputed_cells: list[ImputedCells]


class JobProblem(TypedDict):
    type: str
    title: str
    status: int
    code: str
    detail: str
    row: NotRequired[int | None]
    line: NotRequired[int | None]
    column: NotRequired[str | None]
    file: NotRequired[str | None]
    option: NotRequired[str | None]
    message: NotRequired[str | None]
    hint: NotRequired[str | None]
    remedies: NotRequired[list[dict[str, Any]] | None]
    errors: NotRequired[list[dict[str, Any]] | None]


Model: TypeAlias = str


class KeyRequest(TypedDict):
    name: str
    role: Literal["client", "operator", "trainer", "admin"]
    models: NotRequired[list[Model] | None]
    expires_at: NotRequired[str | None]


class Live(TypedDict):
    live: NotRequired[bool]


class ModelReady(TypedDict):
    ready: NotRequired[bool]
    name: str


class ModelSummary(TypedDict):
    model: str
    created_at: str
    n_versions: int
    latest_version: int
    aliases: dict[str, int]


class Observation(TypedDict):
    series: str | None
    timestamp: str
    version: int
    score: float | None
    is_anomaly: bool
    alerting: bool
    values: dict[str, float | None]
    expected: dict[str, float | None]


class ObservationScores(TypedDict):
    model: str
    version: int
    version_id: str
    ids: NotRequired[list[str | None] | None]
    imputed: NotRequired[list[bool] | None]
    passthrough: NotRequired[dict[str, list[Any]] | None]
    input: NotRequired[InputDescription | None]
    score: list[float | None]
    is_anomaly: list[bool]
    alerting: list[bool]
    explanations: list[Explanation]
    alert_threshold: float
    duplicate_count: int
    late_count: int


class OfVersion(TypedDict):
    model: str
    version: int


class PageApiKey(TypedDict):
    items: list[ApiKey]
    next: str | None


class PageEvent(TypedDict):
    items: list[Event]
    next: str | None


class PageModelSummary(TypedDict):
    items: list[ModelSummary]
    next: str | None


class PageObservation(TypedDict):
    items: list[Observation]
    next: str | None


class Preprocessing(TypedDict):
    categories: dict[str, list[str]]
    boolean: list[str]
    log: list[str]
    normalize: Literal["input", "output", "both"] | None


class PreviewColumn(TypedDict):
    name: str
    type: Literal["number", "text", "boolean", "datetime", "empty"]
    role: Literal["feature", "id", "label", "time", "series", "weight", "ignored"]
    reason: str
    missing_count: int


class PreviewRemedy(TypedDict):
    option: str
    value: str | int | float | bool | list[str] | None


class Quantiles(TypedDict):
    p50: float
    p90: float
    p99: float


class Readiness(TypedDict):
    status: NotRequired[Literal["ok"]]
    database: Literal["up", "away"]


class Ready(TypedDict):
    ready: NotRequired[bool]


class ReceiverResult(TypedDict):
    receiver: str
    delivered: bool
    error: str | None


class Reconstruction(TypedDict):
    model: str
    version: int
    version_id: str
    ids: NotRequired[list[str | None] | None]
    imputed: NotRequired[list[bool] | None]
    passthrough: NotRequired[dict[str, list[Any]] | None]
    input: NotRequired[InputDescription | None]
    columns: list[str]
    rows: list[list[float | str]]
    reconstruction_error: NotRequired[list[float | None] | None]


class Rule(TypedDict):
    name: Literal[
        "reconstruction_error",
        "anomaly_rate",
        "rejected_requests",
        "no_data",
        "extreme_score",
        "stuck_feature",
        "missing_feature",
        "feature_drift",
        "series_anomaly",
        "baseline_shift",
        "stale_series",
    ]
    enabled: NotRequired[bool | None]
    share: NotRequired[float | None]
    resolve_share: NotRequired[float | None]
    min_rows: NotRequired[int | None]
    min_seconds: NotRequired[float | None]
    after_seconds: NotRequired[float | None]
    threshold: NotRequired[float | None]
    false_alerts_per_week: NotRequired[float | None]


class Rules(TypedDict):
    items: list[Rule]


class Scores(TypedDict):
    model: str
    version: int
    version_id: str
    ids: NotRequired[list[str | None] | None]
    imputed: NotRequired[list[bool] | None]
    passthrough: NotRequired[dict[str, list[Any]] | None]
    input: NotRequired[InputDescription | None]
    columns: list[str]
    rows: list[list[float | list[float]]]


class Selection(TypedDict):
    rule: Literal["elbow", "cv"]
    curve: list[float]


class Series(TypedDict):
    series: str | None
    last_timestamp: str
    score: float | None
    state: Literal["normal", "learning", "alerting", "shifted", "stale"]
    row_count: int
    top_feature: str | None


class SeriesReset(TypedDict):
    reset_count: int


class SeriesSelection(TypedDict):
    series: NotRequired[str | None]


class ServerMetadata(TypedDict):
    name: NotRequired[str]
    version: str
    extensions: NotRequired[list[str]]


class Silence(TypedDict):
    id: int
    model: str
    series: str | None
    rule: (
        Literal[
            "reconstruction_error",
            "anomaly_rate",
            "rejected_requests",
            "no_data",
            "extreme_score",
            "stuck_feature",
            "missing_feature",
            "feature_drift",
            "series_anomaly",
            "baseline_shift",
            "stale_series",
        ]
        | None
    )
    state: Literal["pending", "active", "expired"]
    starts_at: str
    ends_at: str
    comment: str | None
    created_at: str
    created_by: str | None


class SilenceRequest(TypedDict):
    model: str
    series: NotRequired[str | None]
    rule: NotRequired[
        Literal[
            "reconstruction_error",
            "anomaly_rate",
            "rejected_requests",
            "no_data",
            "extreme_score",
            "stuck_feature",
            "missing_feature",
            "feature_drift",
            "series_anomaly",
            "baseline_shift",
            "stale_series",
        ]
        | None
    ]
    starts_at: NotRequired[str | None]
    ends_at: str
    comment: NotRequired[str | None]


class Source(TypedDict):
    enabled: bool
    queries: dict[str, str]
    series_label: str | None
    step_seconds: float | None
    polled_until: str | None
    last_error: str | None


class SourceUpdate(TypedDict):
    enabled: NotRequired[bool]


class StatisticLimits(TypedDict):
    distance: float
    reconstruction_error: float
    t2: float


class SuggestedComponents(TypedDict):
    elbow: int
    kaiser: int
    variance_80: int
    variance_90: int
    variance_95: int


class TensorConfiguration(TypedDict):
    name: str
    data_type: str
    dims: list[int]


class TensorMetadata(TypedDict):
    name: str
    datatype: NotRequired[Literal["FP64", "BYTES", "BOOL"]]
    shape: list[int]


class TensorParameters(TypedDict):
    binary_data_size: NotRequired[int | None]


class TextbookLimits(TypedDict):
    reconstruction_error: float
    t2: float


class TimeSeriesSummary(TypedDict):
    time_column: str
    series_column: str | None
    interval_seconds: float
    series_count: int
    seasonal_period_seconds: int | None
    alert_threshold: float
    start: str
    end: str


class Timeline(TypedDict):
    timestamps: list[str]
    score: list[float | None]
    features: list[FeatureTimeline]


class TopFeature(TypedDict):
    name: str
    loading: float
    contribution: float


class VersionDocument(TypedDict):
    model: str
    version: int
    version_id: str
    parent: int | None
    aliases: list[str]
    created_at: str
    method: Literal["standard", "probabilistic", "sparse", "kernel"]
    options: dict[str, Any]
    description: str | None
    tags: list[str]
    features: list[str]
    ignored_columns: list[str]
    id_column: str | None
    n_samples: int
    dropped_rows: int
    outlier_rows: list[int]
    n_components: int
    explained_variance: list[float]
    explained_variance_ratio: list[float]
    selection: Selection | None
    alpha: float
    limits: StatisticLimits
    textbook_limits: TextbookLimits | None
    training_digest: str
    findings: list[Finding]
    noise_variance: NotRequired[float | None]
    sparsity: NotRequired[float | None]
    gamma: NotRequired[float | None]
    n_landmarks: NotRequired[int | None]
    preprocessing: NotRequired[Preprocessing | None]
    time_series: NotRequired[TimeSeriesSummary | None]
    component_names: NotRequired[dict[str, str]]


class VersionSummary(TypedDict):
    model: str
    version: int
    version_id: str
    parent: int | None
    aliases: list[str]
    created_at: str
    method: Literal["standard", "probabilistic", "sparse", "kernel"]
    description: str | None
    tags: list[str]
    n_samples: int
    n_features: int
    n_components: int


class Written(TypedDict):
    model: str
    version: int
    version_id: NotRequired[str | None]
    destination: str
    files: int
    rows: int
    flagged_rows: NotRequired[int | None]


class Problem(TypedDict):
    type: str
    title: str
    status: int
    code: str
    detail: str
    row: NotRequired[int | None]
    line: NotRequired[int | None]
    column: NotRequired[str | None]
    file: NotRequired[str | None]
    option: NotRequired[str | None]
    message: NotRequired[str | None]
    hint: NotRequired[str | None]
    remedies: NotRequired[list[dict[str, Any]] | None]
    errors: NotRequired[list[dict[str, Any]] | None]


class Table(TypedDict):
    columns: NotRequired[list[str] | None]
    rows: list[list[float | str | bool | list[float] | None]] | list[dict[str, float | str | bool | list[float] | None]]
    ids: NotRequired[list[str] | None]


class InferenceError(TypedDict):
    error: str


class Alert(TypedDict):
    id: int
    model: str
    version: int
    rule: Literal[
        "reconstruction_error",
        "anomaly_rate",
        "rejected_requests",
        "no_data",
        "extreme_score",
        "stuck_feature",
        "missing_feature",
        "feature_drift",
        "series_anomaly",
        "baseline_shift",
        "stale_series",
    ]
    series: str | None
    is_series_alert: bool
    severity: Literal["critical", "warning"]
    state: Literal["firing", "resolved"]
    reason: (
        Literal[
            "recovered",
            "alias_moved",
            "version_deleted",
            "model_deleted",
            "no_rows",
            "rule_disabled",
            "baseline_shifted",
            "reset",
            "refitted",
            "series_deleted",
        ]
        | None
    )
    started_at: str
    updated_at: str
    resolved_at: str | None
    value: float
    threshold: float
    peak_score: float | None
    message: str
    top_features: list[FeatureShare]
    top_errors: list[ErrorShare]
    acknowledged_at: str | None
    acknowledged_by: str | None
    acknowledgement_comment: str | None
    silenced: bool


class AlertDetail(TypedDict):
    id: int
    model: str
    version: int
    rule: Literal[
        "reconstruction_error",
        "anomaly_rate",
        "rejected_requests",
        "no_data",
        "extreme_score",
        "stuck_feature",
        "missing_feature",
        "feature_drift",
        "series_anomaly",
        "baseline_shift",
        "stale_series",
    ]
    series: str | None
    is_series_alert: bool
    severity: Literal["critical", "warning"]
    state: Literal["firing", "resolved"]
    reason: (
        Literal[
            "recovered",
            "alias_moved",
            "version_deleted",
            "model_deleted",
            "no_rows",
            "rule_disabled",
            "baseline_shifted",
            "reset",
            "refitted",
            "series_deleted",
        ]
        | None
    )
    started_at: str
    updated_at: str
    resolved_at: str | None
    value: float
    threshold: float
    peak_score: float | None
    message: str
    top_features: list[FeatureShare]
    top_errors: list[ErrorShare]
    acknowledged_at: str | None
    acknowledged_by: str | None
    acknowledgement_comment: str | None
    silenced: bool
    row_id: str | int | float | None
    timeline: Timeline


class Analysis(TypedDict):
    model: str
    version: int
    features: list[str]
    components: list[str]
    eigenvalues: list[float]
    suggested_components: SuggestedComponents
    explained_variance: list[float]
    explained_variance_ratio: list[float]
    eigenvectors: list[list[float]]
    loadings: list[list[float]]
    contributions: list[list[float]]
    cos2: list[list[float]]
    top_features: list[list[TopFeature]]
    communality: list[float]
    plane: list[str]
    plane_communality: list[float]
    poorly_shown: list[str]
    collinear_groups: list[list[str]] | None
    vif: list[float | None] | None
    correlation: list[list[float]] | None
    rotation_matrix: list[list[float]] | None


class AnomalyScores(TypedDict):
    model: str
    version: int
    version_id: str
    ids: NotRequired[list[str | None] | None]
    imputed: NotRequired[list[bool] | None]
    passthrough: NotRequired[dict[str, list[Any]] | None]
    input: NotRequired[InputDescription | None]
    score: list[float | None]
    is_anomaly: list[bool]
    distance: list[float | None]
    reconstruction_error: list[float | None]
    t2: list[float | None]
    log_likelihood: NotRequired[list[float | None] | None]
    statistic: Literal["distance", "reconstruction_error", "t2"]
    alpha: float
    limits: StatisticLimits
    explanations: list[Explanation]


class BacktestAlert(TypedDict):
    rule: str
    series: str | None
    started_at: str | None
    resolved_at: str | None
    start_row: int
    end_row: int | None
    reason: str | None
    peak_score: float | None
    top_features: list[FeatureShare]


class BacktestSummary(TypedDict):
    model: str
    version: int
    row_count: int
    alert_threshold: float | None
    false_alerts_per_week: float | None
    alerts: list[BacktestAlert]
    metrics: BacktestMetrics | None


class Comparison(TypedDict):
    model: str
    version: int
    other: OfVersion
    principal_angles: list[float]
    similarity: list[float]
    closest_component: list[str]
    closest_similarity: list[float]
    features: list[str]
    only_here: list[str]
    only_in_other: list[str]
    mean_shift: list[float | None]
    scale_ratio: list[float | None]
    matrix: list[list[float]]
    offset: list[float]
    residual: float
    component_residuals: list[float]


class Job(TypedDict):
    id: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: float
    operation: Literal["fit", "partial-fit", "transform", "reconstruct", "anomaly-score", "backtest"]
    model: str
    version: int | None
    source: str
    destination: str | None
    attempts: int
    created_at: str
    updated_at: str
    result: VersionDocument | Written | BacktestSummary | None
    error: JobProblem | None


class ModelConfiguration(TypedDict):
    name: str
    platform: NotRequired[str]
    backend: NotRequired[str]
    max_batch_size: NotRequired[int]
    input: list[TensorConfiguration]
    output: list[TensorConfiguration]


class ModelMetadata(TypedDict):
    name: str
    versions: list[str]
    platform: NotRequired[str]
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]
    parameters: dict[str, Any]


class NotificationTest(TypedDict):
    items: list[ReceiverResult]


class OutputTensor(TypedDict):
    name: str
    datatype: NotRequired[Literal["FP64"]]
    shape: list[int]
    parameters: NotRequired[TensorParameters | None]
    data: NotRequired[list[float | None] | None]


class PageAlert(TypedDict):
    items: list[Alert]
    next: str | None


class PageJob(TypedDict):
    items: list[Job]
    next: str | None


class PageSeries(TypedDict):
    items: list[Series]
    next: str | None


class PageSilence(TypedDict):
    items: list[Silence]
    next: str | None


class PageVersionSummary(TypedDict):
    items: list[VersionSummary]
    next: str | None


class Parameters(TypedDict):
    model: str
    version: int
    version_id: str
    features: list[str]
    preprocessing: Preprocessing | None
    encoded_features: list[str]
    mean: list[float]
    scale: list[float]
    components: list[list[float]] | None
    whiten: bool
    score_scale: list[float] | None


class Period(TypedDict):
    requests: int
    rejected_requests: int
    rows: int
    share_flagged: float | None
    share_over_error_limit: float | None
    reconstruction_error: Quantiles | None
    max_score: float | None
    top_features: list[FeatureShare]
    start: str


class PreviewFinding(TypedDict):
    code: str
    message: str
    columns: list[str] | None
    remedies: list[PreviewRemedy]


class PreviewProblem(TypedDict):
    code: str
    detail: str
    message: str
    hint: NotRequired[str | None]
    line: NotRequired[int | None]
    row: NotRequired[int | None]
    column: NotRequired[str | None]
    option: NotRequired[str | None]
    remedies: list[PreviewRemedy]


class TablePreview(TypedDict):
    row_count: int
    skipped_lines: list[int]
    columns: list[PreviewColumn]
    rows: list[list[str | None]]
    ids: NotRequired[list[str | None] | None]
    lines: NotRequired[list[int] | None]
    problems: list[PreviewProblem]
    findings: list[PreviewFinding]


class Traffic(TypedDict):
    requests: int
    rejected_requests: int
    rows: int
    share_flagged: float | None
    share_over_error_limit: float | None
    reconstruction_error: Quantiles | None
    max_score: float | None
    top_features: list[FeatureShare]
    model: str
    version: int
    span: Literal["hour", "day", "month"]
    step_seconds: int
    alpha: float
    limits: StatisticLimits
    items: list[Period]


class Backtest(TypedDict):
    model: str
    version: int
    row_count: int
    alert_threshold: float | None
    false_alerts_per_week: float | None
    alerts: list[BacktestAlert]
    metrics: BacktestMetrics | None
    score: list[float | None]
    is_anomaly: list[bool]
    alerting: list[bool]
    timestamps: list[float] | None
    series: list[str] | None
    labels: list[int] | None


class InferenceResponse(TypedDict):
    model_name: str
    model_version: str
    id: NotRequired[str | None]
    outputs: list[OutputTensor]
