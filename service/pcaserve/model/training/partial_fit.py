"""The extension of a version by more rows."""

from dataclasses import replace

import numpy as np

from pcaserve.errors import Invalid, Remedy
from pcaserve.model.column_roles.assignment import ColumnSelection, describe_skipped_rows
from pcaserve.model.features.blocks import BlockSource, read_text_cells, to_block_source
from pcaserve.model.features.matching import find_column_indices, get_column_names, is_unnamed
from pcaserve.model.features.reader import FeatureReader, densify_table
from pcaserve.model.features.statistics import StatisticsSampler
from pcaserve.model.messages import format_count
from pcaserve.model.options import FitOptions
from pcaserve.model.training.categories import collect_categories
from pcaserve.model.training.result_builder import build_fit_result
from pcaserve.model.training.row_source import BlockEncoder, TrainingRows
from pcaserve.model.training.state import FitResult
from pcaserve.pca.core.arrays import Indices
from pcaserve.pca.training.column_insertion import insert_indicator_columns
from pcaserve.pca.training.incremental import fit_pca_incrementally
from pcaserve.pca.training.result import TrainingResult, align_signs
from pcaserve.preprocessing import Preprocessor
from pcaserve.tables import Table


def fit_model_incrementally(source: Table | BlockSource, parent: FitResult, min_row_count: int = 0) -> FitResult:
    """Extend `parent` by the rows of `source`, of which at least `min_row_count` distinct ones must be fitted."""
    blocks = to_block_source(densify_table(source) if isinstance(source, Table) else source)
    model, state = parent.model, parent.training_state
    metadata, parent_row_count = model.metadata, state.training.row_count
    if metadata.time_series:
        message = "partial-fit is not supported on a time-series model, whose detector is fitted on all rows."
        raise Invalid("not_supported", message, hint="Refit it from its stored observations with refit.")
    fitted_options = metadata.model_dump(include={"n_components", "description", "tags"})
    options = FitOptions.model_validate(metadata.options | fitted_options)
    config, row_count = options.to_config(), parent_row_count + blocks.row_count
    reader, insertion_indices = _extend_categories(blocks, model.reader, row_count)
    parent_result = TrainingResult(model.projection, model.calibration, state.training, state.row_summary)
    parent_result = insert_indicator_columns(parent_result, insertion_indices)

    sampler = StatisticsSampler.from_shape(blocks.row_count, len(model.features), config.missing != "error")
    rows = TrainingRows(blocks, BlockEncoder(reader, options.weight_column, ()), sampler)
    result = fit_pca_incrementally(rows, rows.encoder.configure_fit(config), parent_result)
    if min_row_count:
        added_count = result.projection.spectrum.row_count - metadata.n_samples
        _validate_batch_size(min(added_count, rows.count_distinct_rows(min_row_count)), min_row_count)
    result = align_signs(result, parent_result.projection, np.arange(len(reader.encoded_features)))

    def extend_cells(cells: list[str | None] | None, column: str | None) -> list[str | None] | None:
        """Return the parent's cells that remain in the sample, followed by those of the batch."""
        if cells is None:
            return None
        sample_indices = result.training_state.sample_indices
        parent_indices, batch_indices = np.split(sample_indices, [np.searchsorted(sample_indices, parent_row_count)])
        retained_indices = np.searchsorted(state.training.sample_indices, parent_indices).tolist()
        batch_cells = read_text_cells(blocks, column, batch_indices - parent_row_count)
        return [cells[index] for index in retained_indices] + (batch_cells or [None] * len(batch_indices))

    statistics = None
    if model.feature_statistics and rows.statistics:
        parent_sample = state.training.sample if state.feature_sample is None else state.feature_sample
        parent_statistics = model.feature_statistics, parent_sample, parent_row_count
        statistics = sampler.build_statistics(rows.statistics, parent_statistics)
    names = () if is_unnamed(blocks.first_block) else get_column_names(blocks.first_block)
    feature_indices = set(find_column_indices(model.features, names))
    new_ignored_columns = [name for index, name in enumerate(names) if index not in feature_indices]
    ignored_columns = tuple(dict.fromkeys(metadata.ignored_columns + new_ignored_columns))
    return build_fit_result(
        result,
        options,
        ColumnSelection(model.features, ignored_columns, metadata.id_column, options.label_column),
        reader,
        list(describe_skipped_rows(blocks.first_block)),
        statistics=statistics,
        labels=extend_cells(state.labels, options.label_column),
        ids=extend_cells(state.ids, metadata.id_column),
    )


def _extend_categories(blocks: BlockSource, reader: FeatureReader, row_count: int) -> tuple[FeatureReader, Indices]:
    """Return `reader` with the new categories in `blocks`, and the encoded column before which each is inserted."""
    if not (preprocessor := reader.preprocessor):
        return reader, np.empty(0, np.intp)
    known_categories = preprocessor.description.categories
    categories = collect_categories(blocks, reader.features, reader.unnamed_column_count, known_categories, row_count)
    indices = [
        *[column.indicators.stop] * (len(categories[column.name]) - len(column.categories))
        for column in preprocessor.categorical_columns.values()
    ]
    description = preprocessor.description.model_copy(update={"categories": categories})
    return replace(reader, preprocessor=Preprocessor(reader.features, description)), np.array(indices, np.intp)


def _validate_batch_size(row_count: int, min_row_count: int) -> None:
    if row_count < min_row_count:
        raise Invalid(
            "batch_too_small",
            f"The batch adds {format_count(max(row_count, 0), 'distinct row')}, and the minimum is {min_row_count}: a "
            "client key could recover a smaller batch from the difference between two versions.",
            hint="Send more rows, or override this check with an admin key.",
            remedies=[Remedy("allow_small_batch", True)],
            option="allow_small_batch",
        )
