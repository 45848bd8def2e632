"""The `transform`, `reconstruct` and `anomaly-score` jobs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pcaserve.datasets.formats.base import ScanConfig
from pcaserve.datasets.source import FileBlockSource
from pcaserve.errors import Invalid, StorageFull, Unavailable
from pcaserve.jobs.context import JobContext
from pcaserve.jobs.destination import Destination
from pcaserve.model import Model
from pcaserve.model.scoring.results import ScoringResult
from pcaserve.monitoring.sample_scoring import TrafficReport, summarize_result
from pcaserve.operations.options import ScoreRequest
from pcaserve.operations.scoring import SCORING_OPERATIONS, get_expected_columns, has_score_input
from pcaserve.schemas import parse_options
from pcaserve.tables import OutputTable, Table


@dataclass
class _ScoringSummary:
    flagged_count: int = 0
    traffic: TrafficReport | None = None

    def merge_summary(self, next_summary: _ScoringSummary) -> None:
        self.flagged_count += next_summary.flagged_count
        if next_summary.traffic:
            self.traffic = self.traffic + next_summary.traffic if self.traffic else next_summary.traffic


@dataclass(frozen=True)
class _BlockScorer:
    """The task that scores and encodes blocks, in the job's process or on a Dask worker."""

    operation: str
    model: Model
    request: ScoreRequest
    encode_block: Callable[[OutputTable], Any]
    is_monitored: bool

    def score_block(self, block: Table, first_row: int) -> ScoringResult:
        return SCORING_OPERATIONS[self.operation].compute_result(self.model, block, self.request)

    def process_block(
        self, has_ids: bool, id_column: str | None, block: Table, first_row: int
    ) -> tuple[Any, _ScoringSummary]:
        """Return the encoded results, with the same id column as the first block, and their summary."""
        result = self.score_block(block, first_row)
        output = result.to_output()
        # An unnamed index is dropped instead: pandas stores one for every slice of a frame except the first.
        if output.id_column and not has_ids:
            message = f"The id column {output.id_column!r} is not in the first file, so its ids would be lost."
            raise Invalid("mixed_columns", message, hint="Add it to every file.", column=output.id_column)
        ids = ([None] * len(output.values) if output.ids is None else output.ids) if has_ids else None
        flagged_count = sum(int(output.values[:, output.columns.index(name)].sum()) for name in output.boolean_columns)
        traffic = summarize_result(self.model, result) if self.is_monitored and len(output.values) else None
        return self.encode_block(replace(output, ids=ids, id_column=id_column)), _ScoringSummary(flagged_count, traffic)


def run_scoring_job(context: JobContext) -> None:
    specification = context.specification
    request = parse_options(SCORING_OPERATIONS[specification.operation].request_class, specification.options)
    destination = Destination(context, request.overwrite)
    if not destination.prepare_output():
        return
    loaded_model = context.load_model()
    model = loaded_model.model
    config = ScanConfig(request, get_expected_columns(model, request), len(model.encoded_features))
    source = context.open_source(FileBlockSource, config)
    # A job is usually a backfill, so `monitor` defaults to false.
    is_monitored = specification.options.get("monitor", False) and not has_score_input(request)
    encode_block = partial(destination.format.encode_block, dtype=request.dtype)
    scorer = _BlockScorer(specification.operation, model, request, encode_block, is_monitored)
    first_output = source.apply_to_first_block(scorer.score_block).to_output()
    column_count = len(first_output.columns) + len(first_output.passthrough) + len(first_output.extra_columns) + 1
    process_block = partial(scorer.process_block, first_output.ids is not None, first_output.id_column)
    summary = _ScoringSummary()

    def generate_chunks() -> Iterator[Any]:
        for chunk, block_summary in source.map(process_block, column_count):
            summary.merge_summary(block_summary)
            yield chunk

    def build_result() -> dict[str, Any]:
        flagged_rows = summary.flagged_count if first_output.boolean_columns else None
        counts = {"files": source.file_count, "rows": source.row_count, "flagged_rows": flagged_rows}
        return loaded_model.scoring_identity | {"destination": destination.path} | counts

    destination.write_and_publish_file(generate_chunks(), (source.row_count, column_count), build_result)
    if summary.traffic:
        with suppress(Unavailable, StorageFull):  # the job has already succeeded
            context.service.monitor.repository.record_job((loaded_model.name, loaded_model.version), summary.traffic)
