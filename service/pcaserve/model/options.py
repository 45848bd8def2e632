"""The options of a fit and of the scoring calls."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, field_validator
from pydantic.json_schema import SkipJsonSchema

from pcaserve.errors import Invalid
from pcaserve.limits import MAX_NAME_LENGTH
from pcaserve.model.time_series_schemas import PrometheusQuery
from pcaserve.pca.core.config import ComponentRule, FitConfig, KernelName, Method, MissingPolicy, OutlierPolicy
from pcaserve.pca.methods.base import Statistic
from pcaserve.preprocessing import Normalization
from pcaserve.schemas import Options

ColumnName = Annotated[str, Field(max_length=MAX_NAME_LENGTH)]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Alpha = Annotated[float, Field(ge=1e-12, lt=1)]
Count = Annotated[int, Field(ge=1, le=2**31 - 1)]

_REQUIRED_METHODS = {"sparsity": "sparse"} | dict.fromkeys(
    ("kernel", "gamma", "degree", "coef0", "landmarks"), "kernel"
)
_STATELESS_OPTIONS = ("categorical", "weight_column", "normalize", "center")


class FitOptions(Options):
    n_components: Count | Fraction | ComponentRule = 0.95
    """A count, a fraction of the variance below 1, `elbow` or `cv`."""
    center: bool = True
    """Subtract each feature's mean. `false` is truncated SVD."""
    scale: bool = Field(default_factory=lambda values: values.get("center", True), json_schema_extra={"default": True})
    """Divide each feature by its standard deviation. With `center=false`, the default is `false`."""
    whiten: bool = False
    """Give every score unit variance."""
    method: Method = "standard"
    """The PCA variant."""
    features: Annotated[list[ColumnName], Field(min_length=1)] | None = None
    """Use only these columns. By default, every numeric column."""
    exclude: list[ColumnName] | None = None
    """Columns that are not features."""
    include: list[ColumnName] | None = None
    """Keep these columns as features, though they look like a counter, an id or a label. A boolean becomes 0 or 1."""
    categorical: list[ColumnName] | None = None
    """Columns to one-hot encode, weighted as in FAMD. An unseen category raises the anomaly score."""
    log: list[ColumnName] | None = None
    """Columns to transform by sign(x)·ln(1 + |x|)."""
    normalize: Normalization | None = None
    """Scale each row (`input`), its scores (`output`) or both to unit L2 norm."""
    weight_column: ColumnName | None = None
    """The column of non-negative row weights. An integer weight equals repeating the row. Never a feature."""
    time_column: ColumnName | None = None
    """The column of timestamps, which makes a time-series model. Never a feature."""
    series_column: ColumnName | None = None
    """With `time_column`: the host or device that a row belongs to. Never a feature."""
    prometheus: SkipJsonSchema[PrometheusQuery | None] = None
    """Range queries whose results are fitted instead of a table. Only in a JSON body, so not a query parameter."""
    id_column: ColumnName | None = None
    """The column of row ids, which scoring calls return. Never a feature."""
    label_column: ColumnName | None = None
    """The column that colors plots. Never a feature."""
    missing: MissingPolicy | None = None
    """How to handle missing values. By default `error`, or `impute` for `probabilistic` and time series."""
    outliers: OutlierPolicy = "keep"
    """`drop` excludes outliers from the fit."""
    alpha: Alpha = 0.01
    """The false-alarm rate: the expected fraction of normal rows that are flagged."""
    sparsity: Annotated[float, Field(ge=0, lt=1)] | None = None
    """For `sparse`: the fraction of loadings that are zero. By default 0.75."""
    kernel: KernelName | None = None
    """For `kernel`. By default `rbf`."""
    gamma: Annotated[float, Field(gt=0, le=1e100)] | None = None
    """For `rbf` and `poly`. By default chosen from the data."""
    degree: Annotated[int, Field(ge=1, le=10)] | None = None
    """For `poly`. By default 3."""
    coef0: Annotated[float, Field(ge=0, le=1e100)] | None = None
    """For `poly`. By default 1."""
    landmarks: Annotated[int, Field(ge=2, le=4_096)] | None = None
    """For `kernel`: the number of rows that span the feature space. By default all rows up to 1,000, else 300."""
    description: Annotated[str, Field(max_length=10_000)] | None = None
    """Free text stored with the version."""
    tags: Annotated[list[Annotated[str, Field(max_length=256)]], Field(max_length=100)] | None = None
    """Labels stored with the version. An object is stored as `key=value` strings."""

    @field_validator("tags", mode="before")
    @classmethod
    def _flatten_tags(cls, tags: Any) -> Any:
        return [f"{key}={value}" for key, value in tags.items()] if isinstance(tags, Mapping) else tags

    @field_validator("n_components", mode="wrap")
    @classmethod
    def _validate_component_count(cls, value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        if str(value) == "1.0":
            raise ValueError("it could mean one component or all the variance; specify a count or a fraction below 1")
        try:
            return handler("" if isinstance(value, bool) else value)
        except ValidationError:
            raise ValueError("specify a count from 1, a fraction of variance between 0 and 1, elbow or cv") from None

    @property
    def missing_policy(self) -> MissingPolicy:
        return self.missing or ("impute" if self.method == "probabilistic" or self.time_column is not None else "error")

    def to_config(self) -> FitConfig:
        """Return the numerical configuration, and raise `Invalid` for incompatible options."""
        for name, method in _REQUIRED_METHODS.items():
            if getattr(self, name) is not None and self.method != method:
                raise Invalid("invalid_option", f"{name} needs method={method}.", option=name)
        if self.series_column is not None and self.time_column is None:
            raise Invalid("invalid_option", "series_column requires time_column.", option="series_column")
        for name in _STATELESS_OPTIONS if self.time_column is not None else ():
            if getattr(self, name) != FitOptions.model_fields[name].default:
                raise Invalid("invalid_option", f"{name} cannot be combined with time_column.", option=name)
        values = {field.name: getattr(self, field.name, None) for field in fields(FitConfig)}
        values["missing"] = self.missing_policy
        return FitConfig(**{name: value for name, value in values.items() if value is not None})


class ScoreOptions(Options):
    missing: Literal["error", "impute"] | None = None
    """How to handle missing values. By default `impute` if the fit used it, else `error`."""
    id_column: ColumnName | None = None
    """The column of row ids to return. By default the fit's, if the table has it."""
    passthrough: Annotated[list[ColumnName], Field(max_length=1_000)] | None = None
    """Columns to return unchanged, in their own types, such as the parts of a composite key."""
    describe_input: bool = False
    """Add `input` to a JSON response: each row's line, the ignored columns and the imputed cells."""


class TransformOptions(ScoreOptions):
    output: Literal["columns", "vector"] = "columns"
    """`vector` returns the scores as one list column, `embedding`."""


class ReconstructOptions(ScoreOptions):
    input: Literal["rows", "scores"] = "rows"
    """Whether the table holds rows, or scores from `transform`."""


class AnomalyOptions(ScoreOptions):
    statistic: Statistic = "distance"
    """The statistic from which `score` and `is_anomaly` are computed."""
    alpha: Alpha | None = None
    """The false-alarm rate. By default the fit's."""
    explain: Annotated[int, Field(ge=0, le=100)] = 3
    """The number of features in the explanation of each flagged row."""
