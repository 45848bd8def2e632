"""The `backtest` job."""

from dataclasses import replace

from pcaserve.datasets.formats.base import ScanConfig
from pcaserve.datasets.source import FileBlockSource
from pcaserve.jobs.context import JobContext
from pcaserve.jobs.destination import Destination
from pcaserve.operations.time_series import BacktestRequest, get_series_columns, run_backtest
from pcaserve.schemas import parse_options

_CHUNK_ROWS = 2**17


def run_backtest_job(context: JobContext) -> None:
    request = parse_options(BacktestRequest, context.specification.options)
    destination = Destination(context, request.overwrite) if request.destination else None
    if destination and not destination.prepare_output():
        return
    loaded_model = context.load_model()
    config = ScanConfig(request, get_series_columns(loaded_model.model, request.label_column))
    source = context.open_source(FileBlockSource, config, 1 + bool(request.label_column))
    result = run_backtest(context.service, loaded_model, source, request)
    summary = result.summary.model_dump(mode="json")
    if destination is None:
        context.record_success(summary)
        return
    output = result.to_output()
    chunks = (
        destination.format.encode_block(replace(output, values=output.values[start : start + _CHUNK_ROWS]), "float64")
        for start in range(0, len(output.values), _CHUNK_ROWS)
    )
    destination.write_and_publish_file(chunks, (len(output.values), len(output.columns)), lambda: summary)
