"""The scoring calls. A large table is sent in batches, all to the version that scored the first."""

__lazy_modules__ = ["pcaserve_client.adapters"]

import json
from typing import Any, Literal, NamedTuple, TypeVar, Unpack

from pcaserve_client.adapters import ResultLayout, TableAdapter, get_adapter
from pcaserve_client.errors import PcaserveError, TooLarge
from pcaserve_client.media_types import ARROW, CSV, JSON
from pcaserve_client.options import AnomalyOptions, ReconstructOptions, TransformOptions
from pcaserve_client.schemas import Explanation, VersionDocument
from pcaserve_client.transport import Options, Transport, format_path, to_list
from pcaserve_client.upload import FilePath, Upload
from pcaserve_client.versions import VersionIdentity

Frame = TypeVar("Frame")
Operation = Literal["transform", "reconstruct", "anomaly-score"]

MAX_BATCH_BYTES = 2**23
_ROW_COUNT_INDEPENDENT_CODES = ("too_many_columns", "name_too_long", "id_too_long")


class ScoringResponse(NamedTuple):
    """The unparsed body of a scoring response, and the version that produced it."""

    content: bytes
    model: str
    version: int
    version_id: str | None

    @property
    def identity(self) -> VersionIdentity:
        return VersionIdentity(self.model, self.version, self.version_id)


class ScoringCalls(Transport):
    _last_feature_check: tuple[object, bool] = (None, False)

    async def transform(self, model: str, table: Frame, **options: Unpack[TransformOptions]) -> Frame:
        """Return each row's scores, `PC1`, `PC2`, …, as a table of the same type as `table`."""
        return await self._score_table("transform", model, table, options)

    async def reconstruct(
        self, model: str, table: Frame, *, include_error: bool = False, **options: Unpack[ReconstructOptions]
    ) -> Frame:
        """Return the rows as reconstructed from the components, in their original columns and units.

        With `input="scores"`, `table` is a result of `transform`. With `include_error`, a frame also has the column
        `reconstruction_error`.
        """
        has_score_input = options.get("input") == "scores"
        if has_score_input and (source_version := VersionIdentity.from_frame(table)):
            target_version = VersionIdentity.from_document(
                await self._request_json("GET", format_path("/v1/models/{}", model))
            )
            source_version.validate_target(target_version)
            model = target_version.reference
        return await self._score_table(
            "reconstruct", model, table, options, drops_error=not (include_error or has_score_input)
        )

    async def anomaly_score(self, model: str, table: Frame, **options: Unpack[AnomalyOptions]) -> Frame:
        """Return `score`, `is_anomaly`, the three statistics and `top_feature`. An array gives a structured array."""
        return await self._score_table("anomaly-score", model, table, options)

    async def explain(self, model: str, table: Any, **options: Unpack[AnomalyOptions]) -> list[Explanation]:
        """Return the features that contribute most to each flagged row. `monitor` defaults to false."""
        adapter = await self._run_blocking(get_adapter, table)
        query = adapter.drop_index_options({"monitor": False, **options, "passthrough": None})
        responses = await self._score_batches("anomaly-score", model, adapter, query, JSON)
        return [
            {"row": start + explanation["row"], "features": explanation["features"]}
            for start, response in responses.items()
            for explanation in _parse_explanations(response.content)
        ]

    async def score_file(
        self, /, verb: Operation, model: str, file: FilePath | Upload, accept: str = CSV, **options: Any
    ) -> ScoringResponse:
        """Send a file unchanged, in one request, and return the response in the media type `accept`."""
        body = file if isinstance(file, Upload) else Upload.from_file(file)
        return await self._score_upload(verb, model, body, options, accept)

    async def _score_upload(
        self, operation: Operation, model: str, body: Upload, options: Options, accept: str
    ) -> ScoringResponse:
        path, query = format_path("/v1/models/{}/{}", model, operation), {**options, "version_id": None}
        response = await self._send_with_retries(
            "POST", path, query, body=body, headers={"Accept": accept}, is_idempotent=True
        )
        if (version := response.headers.get("model-version")) is None:
            raise self._build_response_error(response)
        identity = VersionIdentity(model.partition("@")[0], int(version), response.headers.get("model-version-id"))
        identity.validate_id(options.get("version_id"))
        return ScoringResponse(response.content, *identity)

    async def _score_table(
        self, operation: Operation, model: str, table: Frame, options: Options, drops_error: bool = False
    ) -> Frame:
        adapter = await self._run_blocking(get_adapter, table)
        accept, options = adapter.get_response_type(operation), adapter.drop_index_options(options)
        responses = await self._score_batches(operation, model, adapter, options, accept)
        input_column_count = await self._count_input_columns(operation, options, responses[0]) if accept == ARROW else 0
        layout = ResultLayout(responses[0].identity, drops_error, input_column_count)
        contents = [response.content for response in responses.values()]
        result: Frame = await self._run_blocking(adapter.deserialize_table, contents, layout)
        return result

    async def _count_input_columns(self, operation: Operation, options: Options, response: ScoringResponse) -> int:
        """Return the number of leading columns of an Arrow response that repeat the input."""
        from pcaserve_client.adapters.ipc import read_column_formats

        passthrough = set(map(str, to_list(options.get("passthrough"))))
        first_name, first_format = next(iter(read_column_formats(response.content).items()))
        has_ids = first_format in ("u", "U") and first_name.rstrip("_") not in {
            name.rstrip("_") for name in passthrough
        }
        if has_ids and operation == "reconstruct":  # a reconstructed categorical feature is a text column too
            has_ids = not await self._has_feature(response.identity, first_name)
        return len(passthrough) + has_ids

    async def _has_feature(self, version: VersionIdentity, name: str) -> bool:
        """Return whether `name` is a feature of `version`. Versions are immutable, so the last result is cached."""
        cached_key, has_feature = self._last_feature_check
        if cached_key != (version, name):
            document: VersionDocument = await self._request_json("GET", format_path("/v1/models/{}", version.reference))
            has_feature = name in document["features"]
            self._last_feature_check = (version, name), has_feature
        return has_feature

    async def _score_batches(
        self, operation: Operation, model: str, adapter: TableAdapter, options: Options, accept: str
    ) -> dict[int, ScoringResponse]:
        """Return each batch's response, keyed by the index of its first row."""
        row_count = len(adapter)
        responses: dict[int, ScoringResponse] = {}
        start, batch_size = 0, max(MAX_BATCH_BYTES * row_count // max(adapter.nbytes, 1), 1)
        while start < row_count or not responses:
            batch_size = min(batch_size, row_count - start) or 1
            body = await self._run_blocking(adapter.serialize_rows, slice(start, start + batch_size))
            try:
                responses[start] = await self._score_upload(operation, model, body, options, accept)
            except PcaserveError as error:
                if isinstance(error, TooLarge) and batch_size > 1 and error.code not in _ROW_COUNT_INDEPENDENT_CODES:
                    batch_size //= 2  # the server or a proxy has a lower size limit
                    continue
                raise error.offset_row(start) from None
            model, start = responses[0].identity.reference, start + batch_size
        return responses


def _parse_explanations(content: bytes) -> list[Explanation]:
    """Parse only `explanations` from a response without `passthrough`, and skip the five numbers of every row."""
    _, _, remainder = content.partition(b'"explanations":')  # JSON escapes the quotes inside an id or a name
    explanations: list[Explanation] = json.JSONDecoder().raw_decode(remainder.decode())[0]
    return explanations
