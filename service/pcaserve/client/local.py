"""A version that is scored in the caller's process, by the same code as on the server."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Self, Unpack

lazy from sklearn.pipeline import Pipeline

from pcaserve.client.conversion import build_result, read_input
from pcaserve.model import AnomalyOptions, Model, ReconstructOptions, ScoreOptions, TransformOptions
from pcaserve.model.scoring.results import ScoringResult
from pcaserve.model.serialization.archive import Archive, read_archive, write_archive
from pcaserve.schemas import parse_options
from pcaserve_client.adapters import ResultLayout, TableAdapter, get_adapter
from pcaserve_client.file_io import write_file
from pcaserve_client.options import LocalAnomalyOptions, LocalReconstructOptions, LocalTransformOptions
from pcaserve_client.schemas import Explanation
from pcaserve_client.scoring import Operation
from pcaserve_client.transport import to_list
from pcaserve_client.upload import FilePath
from pcaserve_client.versions import VersionIdentity
lazy from pcaserve.export.sklearn import export_sklearn

_OPERATIONS: Mapping[Operation, tuple[Any, type[ScoreOptions]]] = {
    "transform": (Model.transform, TransformOptions),
    "reconstruct": (Model.reconstruct, ReconstructOptions),
    "anomaly-score": (Model.anomaly_score, AnomalyOptions),
}


class LocalModel:
    """A downloaded version, from `Client.download` or `LocalModel.load`. The rows that it scores are not monitored.

    Attributes:
        name: The model's name.
        version: The version's number.
        version_id: The version's unique identifier, or None if the file has none.
        features: The input columns, in the order that an array must have.
    """

    def __init__(self, content: bytes) -> None:
        archive = read_archive(content)
        self._model = archive.model
        self._identity = VersionIdentity(archive.name, archive.version, archive.version_id)
        self.name, self.version, self.version_id = self._identity
        self.features = list(archive.model.features)

    @classmethod
    def load(cls, file: FilePath) -> Self:
        """Load a `.npz` file from `save`, or from the server's `download` or `export`."""
        return cls(Path(file).read_bytes())

    def save(self, file: FilePath) -> None:
        """Write the model to a `.npz` file."""
        write_file(file, self.to_bytes(), is_private=self._model.projection.contains_training_rows)

    def to_bytes(self) -> bytes:
        """Return the content of the `.npz` file, which the constructor accepts."""
        return bytes(write_archive(Archive(self.name, self.version, self._model, version_id=self.version_id)))

    def __repr__(self) -> str:
        return f"<LocalModel {self._identity.reference}>"

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        """Pickle the archive, which later releases can read, instead of this release's objects."""
        return type(self), (self.to_bytes(),)

    @property
    def document(self) -> dict[str, Any]:
        """The version's document, without its aliases and creation time."""
        return {"model": self.name, "version": self.version} | self._model.metadata.model_dump()

    def transform[Frame](self, table: Frame, **options: Unpack[LocalTransformOptions]) -> Frame:
        """Return each row's scores, as `Client.transform` does."""
        return self._score_table("transform", table, options)

    def reconstruct[Frame](
        self, table: Frame, *, include_error: bool = False, **options: Unpack[LocalReconstructOptions]
    ) -> Frame:
        """Return the reconstructed rows, as `Client.reconstruct` does."""
        has_score_input = options.get("input") == "scores"
        if has_score_input and (source_version := VersionIdentity.from_frame(table)):
            source_version.validate_target(self._identity)
        return self._score_table("reconstruct", table, options, drops_error=not (include_error or has_score_input))

    def anomaly_score[Frame](self, table: Frame, **options: Unpack[LocalAnomalyOptions]) -> Frame:
        """Return each row's anomaly score and statistics, as `Client.anomaly_score` does."""
        return self._score_table("anomaly-score", table, options)

    def explain(self, table: Any, **options: Unpack[LocalAnomalyOptions]) -> list[Explanation]:
        """Return the features that contribute most to each flagged row."""
        result = self._apply_model("anomaly-score", get_adapter(table), options)
        explanations: list[Explanation] = result.to_fields()["explanations"]
        return explanations

    def to_sklearn(self) -> Pipeline:
        """Return a fitted scikit-learn pipeline with the same scores, which can be unpickled without pcaserve."""
        return export_sklearn(self._model)

    def _score_table[Frame](
        self, operation: Operation, table: Frame, options: Mapping[str, Any], drops_error: bool = False
    ) -> Frame:
        adapter = get_adapter(table)
        output = self._apply_model(operation, adapter, options).to_output()
        result: Frame = build_result(adapter, output, ResultLayout(self._identity, drops_error), operation)
        return result

    def _apply_model(self, operation: Operation, adapter: TableAdapter, options: Mapping[str, Any]) -> ScoringResult:
        score_table, options_class = _OPERATIONS[operation]
        if "passthrough" in options:  # the cache key must be hashable
            options = {**options, "passthrough": tuple(map(str, to_list(options["passthrough"])))}
        parsed_options = _parse_options(options_class, **adapter.drop_index_options(options))
        table = read_input(adapter, self._model.expected_columns, needs_native_columns=bool(parsed_options.passthrough))
        result: ScoringResult = score_table(self._model, table, parsed_options)
        return result


@lru_cache(maxsize=256, typed=True)
def _parse_options(options_class: type[ScoreOptions], /, **options: Any) -> ScoreOptions:
    return parse_options(options_class, options)
