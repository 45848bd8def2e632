"""The keyword options of the API calls, for type checkers and editors. The server validates them."""

from collections.abc import Iterable, Mapping
from typing import Literal, TypedDict

Names = str | Iterable[str]


class ReadOptions(TypedDict, total=False):
    header: bool | int
    delimiter: str
    decimal: Literal[".", ","]
    sheet: str
    na_values: Names
    charset: str
    comment: str
    footer: int
    transpose: bool


class _TrainingOptions(ReadOptions, total=False):
    promote: bool
    force: bool


class PartialFitOptions(_TrainingOptions, total=False):
    allow_small_batch: bool


class FitOptions(_TrainingOptions, total=False):
    n_components: int | float | Literal["elbow", "cv"]
    center: bool
    scale: bool
    whiten: bool
    method: Literal["standard", "probabilistic", "sparse", "kernel"]
    features: Names
    exclude: Names
    include: Names
    categorical: Names
    log: Names
    normalize: Literal["input", "output", "both"]
    weight_column: str
    time_column: str
    series_column: str
    id_column: str
    label_column: str
    missing: Literal["error", "drop", "impute"]
    outliers: Literal["keep", "drop"]
    alpha: float
    sparsity: float
    kernel: Literal["rbf", "poly", "linear"]
    gamma: float
    degree: int
    coef0: float
    landmarks: int
    description: str
    tags: Names | Mapping[str, object]


class LocalScoreOptions(TypedDict, total=False):
    missing: Literal["error", "impute"]
    id_column: str
    passthrough: Names


class LocalTransformOptions(LocalScoreOptions, total=False):
    output: Literal["columns", "vector"]


class LocalReconstructOptions(LocalScoreOptions, total=False):
    input: Literal["rows", "scores"]


class LocalAnomalyOptions(LocalScoreOptions, total=False):
    statistic: Literal["distance", "reconstruction_error", "t2"]
    alpha: float
    explain: int


class ScoreOptions(LocalScoreOptions, ReadOptions, total=False):
    monitor: bool
    dtype: Literal["float64", "float32"]
    describe_input: bool
    version_id: str | None


class TransformOptions(ScoreOptions, LocalTransformOptions):
    pass


class ReconstructOptions(ScoreOptions, LocalReconstructOptions):
    pass


class AnomalyOptions(ScoreOptions, LocalAnomalyOptions):
    pass


class SqlExportOptions(TypedDict, total=False):
    dialect: Literal["sqlite", "postgresql", "duckdb", "bigquery", "snowflake"]
    table: str
    passthrough: Names


class ImportParametersOptions(TypedDict, total=False):
    promote: bool
    force: bool
    alpha: float
    description: str
    tags: Names | Mapping[str, object]


class PlotOptions(TypedDict, total=False):
    x: int
    y: int


class AnalysisOptions(PlotOptions, total=False):
    n_components: int
    rotation: Literal["varimax"]
    top: int
