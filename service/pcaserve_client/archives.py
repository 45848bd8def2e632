"""Calls that export and import versions as files."""

__lazy_modules__ = ["pcaserve_client.sklearn_import"]

from pathlib import Path
from typing import Any, Unpack

from pcaserve_client.options import ImportParametersOptions, SqlExportOptions
from pcaserve_client.schemas import VersionDocument
from pcaserve_client.sklearn_import import serialize_estimator
from pcaserve_client.transport import Transport, format_path
from pcaserve_client.upload import FilePath, Upload

_ARCHIVE_TYPE = "application/octet-stream"


def infer_export_format(file: FilePath | None) -> str:
    return {".onnx": "onnx", ".sql": "sql"}.get(Path(file or "").suffix.lower(), "npz")


class ArchiveCalls(Transport):
    async def download_version(self, model: str, file: FilePath | None = None) -> bytes:
        """Return the scoring parameters of a version as a `.npz` file, which `pcaserve.LocalModel` loads."""
        return await self._export_file("download", model, {}, file)

    async def export_version(
        self,
        model: str,
        file: FilePath | None = None,
        *,
        format: str | None = None,
        **options: Unpack[SqlExportOptions],
    ) -> bytes:
        """Return a version as a file, and also write it to `file` if that is given.

        `format` is `npz` (the whole version, with a sample of its training rows), `onnx` or `sql`. It defaults to the
        extension of `file`, or `npz`.
        """
        query = {"format": format or infer_export_format(file), **options}
        return await self._export_file("export", model, query, file)

    async def import_version(
        self,
        name: str,
        file: FilePath | bytes,
        *,
        promote: bool = False,
        force: bool = False,
        idempotency_key: str | None = None,
    ) -> VersionDocument:
        """Store an exported `.npz` file as the next version of `name`."""
        path, options = format_path("/v1/models/{}/import", name), {"promote": promote, "force": force or None}
        return await self._create_resource(path, options, _to_upload(file), idempotency_key)

    async def import_parameters(
        self,
        name: str,
        file: FilePath | bytes,
        *,
        whiten: bool = False,
        idempotency_key: str | None = None,
        **options: Unpack[ImportParametersOptions],
    ) -> VersionDocument:
        """Store an externally fitted PCA, from a `.npz` file of its parameters and of calibration rows."""
        path = format_path("/v1/models/{}/import-parameters", name)
        return await self._create_resource(path, {"whiten": whiten, **options}, _to_upload(file), idempotency_key)

    async def import_sklearn(
        self,
        name: str,
        estimator: Any,
        table: Any,
        *,
        idempotency_key: str | None = None,
        **options: Unpack[ImportParametersOptions],
    ) -> VersionDocument:
        """Store a fitted scikit-learn `PCA`, alone or after a `StandardScaler`, as the next version of `name`.

        The version gives the estimator's scores. The rows of `table`, which should be normal rows, calibrate its
        limits. Only arrays are sent, and no pickle.
        """
        content, whiten = await self._run_blocking(serialize_estimator, estimator, table)
        return await self.import_parameters(name, content, whiten=whiten, idempotency_key=idempotency_key, **options)

    async def _export_file(self, operation: str, model: str, options: dict[str, Any], file: FilePath | None) -> bytes:
        is_private = options.get("format") == "npz"
        if file is not None and not is_private:  # a kernel model contains training rows in every format
            document: VersionDocument = await self._request_json("GET", format_path("/v1/models/{}", model))
            model, is_private = f"{document['model']}@{document['version']}", document["method"] == "kernel"
        return await self._download_file(format_path("/v1/models/{}/{}", model, operation), options, file, is_private)


def _to_upload(file: FilePath | bytes) -> Upload:
    return Upload(file, _ARCHIVE_TYPE) if isinstance(file, bytes) else Upload.from_file(file, _ARCHIVE_TYPE)
