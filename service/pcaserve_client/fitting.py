"""Calls that preview a table or create a version from it."""

__lazy_modules__ = ["pcaserve_client.adapters"]

import os
from collections.abc import Mapping
from typing import Any, Unpack

from pcaserve_client.adapters import get_adapter
from pcaserve_client.options import FitOptions, PartialFitOptions
from pcaserve_client.schemas import TablePreview, VersionDocument
from pcaserve_client.transport import Options, T, Transport, format_path
from pcaserve_client.upload import Upload


class FittingCalls(Transport):
    async def fit(
        self, name: str, table: Any, *, idempotency_key: str | None = None, **options: Unpack[FitOptions]
    ) -> VersionDocument:
        """Fit a new version of the model `name`, and return its document.

        `table` is a frame, a 2-D array, a sparse matrix, the path of a file, an `Upload`, or a dict that is sent as
        the JSON body. Calls with the same `idempotency_key` create one version; by default each call has its own key.
        """
        body = await self._run_blocking(build_upload, table)
        return await self._create_resource(format_path("/v1/models/{}/fit", name), options, body, idempotency_key)

    async def partial_fit(
        self, name: str, table: Any, *, idempotency_key: str | None = None, **options: Unpack[PartialFitOptions]
    ) -> VersionDocument:
        """Create a new version from the newest version of `name` and the rows of `table`."""
        body = await self._run_blocking(build_upload, table)
        path = format_path("/v1/models/{}/partial-fit", name)
        return await self._create_resource(path, options, body, idempotency_key)

    async def preview(self, table: Any, **options: Unpack[FitOptions]) -> TablePreview:
        """Return the column roles, first rows and problems of `table`, as `fit` would parse it with `options`."""
        return await self._post_table("/v1/tables/preview", table, options)

    async def _post_table(self, path: str, table: Any, options: Options) -> T:
        """Send `table` in an idempotent POST request, and return the JSON response."""
        body = await self._run_blocking(build_upload, table)
        return await self._request_json("POST", path, options, body=body, is_idempotent=True)


def build_upload(table: Any) -> Upload:
    """Return a whole table as one request body. A pandas index is included, as columns."""
    if isinstance(table, Upload):
        return table
    if isinstance(table, str | os.PathLike):
        return Upload.from_file(table)
    if isinstance(table, Mapping):
        return Upload.from_json(table)
    return get_adapter(table).serialize_rows_with_index()
