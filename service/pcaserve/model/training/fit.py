"""The fit of a new version on a table."""

from contextlib import suppress

import numpy as np

from pcaserve.errors import Invalid, Remedy
from pcaserve.model.column_roles.assignment import ColumnSelection, select_columns
from pcaserve.model.column_roles.sparse_tables import select_sparse_columns
from pcaserve.model.features.blocks import BlockSource, read_text_cells, to_block_source
from pcaserve.model.features.matching import find_column_indices, get_column_names, is_unnamed
from pcaserve.model.features.reader import FeatureReader
from pcaserve.model.features.statistics import StatisticsSampler
from pcaserve.model.model import Model
from pcaserve.model.options import FitOptions
from pcaserve.model.time_series.fitting import fit_time_series
from pcaserve.model.time_series.rows import SeriesReader
from pcaserve.model.training.categories import collect_categories
from pcaserve.model.training.diagnostics import describe_feature_order
from pcaserve.model.training.result_builder import build_fit_result
from pcaserve.model.training.row_source import BlockEncoder, TrainingRows
from pcaserve.model.training.state import FitResult
from pcaserve.pca.core.arrays import Indices
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.training.fit import fit_pca
from pcaserve.pca.training.result import TrainingResult, align_signs
from pcaserve.pca.training.row_source import EmptyColumnError
from pcaserve.pca.training.truncated import fit_sparse_rows
from pcaserve.preprocessing import Preprocessing, Preprocessor
from pcaserve.tables import Table, get_positional_names

_MISSING_VALUE_REMEDIES = Remedy("missing", "drop"), Remedy("missing", "impute")


def fit_new_model(
    source: Table | BlockSource,
    options: FitOptions,
    previous_model: Model | None = None,
    default_model: Model | None = None,
) -> FitResult:
    """Fit a version on `source`.

    Components take their signs from `previous_model`, the newest version. If it or `default_model`, which the bare
    model name resolves to, has the same features, their order is reused, because unnamed rows are positional.
    """
    blocks, config = to_block_source(source), options.to_config()
    table = blocks.first_block
    is_complete, is_sparse = len(table.values) == blocks.row_count, table.sparse is not None
    columns = select_sparse_columns(table, options) if is_sparse else select_columns(table, options, is_complete)
    features = _order_features(columns.features, [model.features for model in (default_model, previous_model) if model])
    findings = [] if features == columns.features else [describe_feature_order(features)]
    reader = _fit_reader(blocks, features, columns, options)

    detector = time_series = None
    if columns.time_column is not None:
        series_reader = SeriesReader(features, reader.read_rows, columns.time_column, columns.series_column)
        detector, time_series, series_findings = fit_time_series(
            blocks, series_reader, reader.encode_rows, options.alpha
        )
        findings += series_findings

    sampler = StatisticsSampler.from_shape(blocks.row_count, len(features), config.missing != "error")
    encoder = BlockEncoder(reader, columns.weight_column, () if is_sparse else _MISSING_VALUE_REMEDIES)
    rows = TrainingRows(blocks, encoder, None if is_sparse else sampler)
    result = _fit_rows(rows, encoder.configure_fit(config))
    if previous_model:
        indices = _map_feature_indices(previous_model.encoded_features, reader.encoded_features)
        result = align_signs(result, previous_model.projection, indices)

    sample_indices = result.training_state.sample_indices
    return build_fit_result(
        result,
        options,
        columns,
        reader,
        findings,
        statistics=sampler.build_statistics(rows.statistics) if rows.statistics else None,
        labels=read_text_cells(blocks, columns.label_column, sample_indices) if columns.label_column else None,
        # Ids only label points in plots, which does not justify another pass over the files.
        ids=read_text_cells(blocks, columns.id_column, sample_indices) if is_complete else None,
        time_series=time_series,
        detector=detector,
    )


def _fit_rows(rows: TrainingRows, config: FitConfig) -> TrainingResult:
    reader = rows.encoder.reader
    if rows.blocks.first_block.sparse is not None:
        # A sparse table is a single block, so there is nothing to merge.
        return rows.reduce_blocks(lambda matrix, start: fit_sparse_rows(matrix, config), lambda first, second: first)
    try:
        return fit_pca(rows, len(reader.encoded_features), config)
    except EmptyColumnError as error:
        name = reader.features[reader.get_feature_index(error.column)]
        message = f"The column {name!r} has too few non-missing values for imputation."
        raise Invalid("empty_column", message, remedies=[Remedy("exclude", [name])], column=name) from None


def _fit_reader(
    blocks: BlockSource, features: tuple[str, ...], columns: ColumnSelection, options: FitOptions
) -> FeatureReader:
    """Return the reader of `features`, with a preprocessor if any option needs one."""
    names = get_column_names(blocks.first_block) or features
    is_positional = features == get_positional_names(len(names))
    unnamed_column_count = len(names) if is_unnamed(blocks.first_block) and not is_positional else None
    if not (columns.categorical or columns.boolean or columns.log or options.normalize):
        return FeatureReader(features, unnamed_column_count)
    initial_categories = dict.fromkeys(columns.categorical, ())
    description = Preprocessing(
        categories=collect_categories(blocks, features, unnamed_column_count, initial_categories, blocks.row_count),
        boolean=list(columns.boolean),
        log=list(columns.log),
        normalize=options.normalize,
    )
    return FeatureReader(features, unnamed_column_count, Preprocessor(features, description))


def _order_features(features: tuple[str, ...], earlier_orders: list[tuple[str, ...]]) -> tuple[str, ...]:
    """Return `features` in the first of `earlier_orders` that is a permutation of them, or else unchanged."""
    for order in earlier_orders:
        with suppress(Invalid):  # ambiguous names are not the same features
            if len(order) == len(features) and -1 not in (indices := find_column_indices(order, features)):
                return tuple(features[index] for index in indices)
    return features


def _map_feature_indices(previous_names: tuple[str, ...], names: tuple[str, ...]) -> Indices:
    """Return the index in `names` of each of `previous_names`, or -1."""
    index_by_name = {name: index for index, name in enumerate(names)}
    indices = np.array([index_by_name.get(name, -1) for name in previous_names])
    # A refit from a file without names, or the reverse, is matched by position.
    return np.arange(len(names)) if len(previous_names) == len(names) and (indices < 0).all() else indices
