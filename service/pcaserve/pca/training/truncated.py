"""Fits of sparse or very large dense tables, which compute only the leading components."""

from functools import partial

import numpy as np
from xxhash import xxh3_128, xxh3_128_intdigest
lazy from scipy.sparse import csr_array

from pcaserve.errors import Invalid, Remedy
from pcaserve.limits import MAX_FIT_DIMENSION
from pcaserve.memory_budget import reserve_memory_temporarily
from pcaserve.pca.calibration import Calibration, resample_statistics
from pcaserve.pca.core.arrays import FloatArray, Indices, Mask, Matrix, Vector, compute_squared_norms
from pcaserve.pca.core.component_selection import select_component_count
from pcaserve.pca.core.config import FitConfig
from pcaserve.pca.core.decomposition import build_no_variance_error, decompose_symmetric_matrix, insert_constant_columns
from pcaserve.pca.core.lanczos import find_leading_eigenpairs, get_basis_size
from pcaserve.pca.core.spectrum import Spectrum
from pcaserve.pca.methods.probabilistic import ProbabilisticPCA
from pcaserve.pca.methods.standard import StandardPCA
from pcaserve.pca.training.estimators import limit_probabilistic_components
from pcaserve.pca.training.folds import (
    MIN_HELD_OUT_ROWS,
    NEVER_HELD_OUT,
    SAMPLE_CELLS,
    SAMPLE_ROWS,
    FoldSplit,
    draw_sample,
)
from pcaserve.pca.training.implicit_covariance import Chunk, ChunkedRows, ImplicitCovariance
from pcaserve.pca.training.result import RowSummary, TrainingResult, TrainingSummary
from pcaserve.pca.training.row_order import hash_rows, sum_duplicate_weights
from pcaserve.pca.training.row_source import InMemoryRows, InvalidCellError, RowSource
from pcaserve.pca.training.statistics import MAX_MAGNITUDE, RowPolicy, validate_cells

MAX_TRUNCATED_COMPONENTS = 1_024
_MAX_DIRECT_DIMENSION = 1_024  # up to this many features, the whole covariance matrix is decomposed
_INITIAL_COMPONENT_COUNT = 32
_TOLERANCE = 7e-4  # of the residuals, which gives eigenvalues to about 2e-5
_FOLD_TOLERANCE = 5e-2  # held-out statistics are insensitive to rotations among near-equal eigenvalues
_SKETCH_DIMENSION = 16
# A dense product reads the table once per block, whereas the cost of a sparse one is proportional to the block size.
_DENSE_BLOCK_SIZE = 64
_SPARSE_BLOCK_SIZE = 8
_LARGE_TABLE_DESCRIPTION = f"a table with more than {MAX_FIT_DIMENSION:,} rows and features"


def fit_sparse_rows(matrix: csr_array, config: FitConfig) -> TrainingResult:
    """Fit `config` to `matrix`, which has no duplicate entries, without densifying it."""
    _validate_config(config, "a sparse table")
    matrix = matrix.astype(np.float64, copy=False)
    if (is_invalid := ~(np.abs(matrix.data) <= MAX_MAGNITUDE)).any():
        entry_index = is_invalid.argmax()
        row_index = int(np.searchsorted(matrix.indptr, entry_index, side="right")) - 1
        raise InvalidCellError(row_index, int(matrix.indices[entry_index]))
    digest = xxh3_128()
    for array in (matrix.data, matrix.indices, matrix.indptr):
        digest.update(np.ascontiguousarray(array).data)
    rows = ChunkedRows(InMemoryRows(matrix), matrix.shape[1], is_sparse=True)
    return _fit_chunked_rows(rows, np.ones(matrix.shape[0]), digest.intdigest(), config)


def fit_truncated_pca(source: RowSource, feature_count: int, config: FitConfig) -> TrainingResult:
    """Fit `config` to dense rows by the randomized solver."""
    _validate_config(config, _LARGE_TABLE_DESCRIPTION)
    policy = RowPolicy(config.missing, weighted=config.weighted)
    digest, weights = source.reduce_blocks(partial(_inspect_dense_block, policy), _merge_inspections)
    return _fit_chunked_rows(ChunkedRows(source, feature_count, is_sparse=False), weights, digest, config)


def _validate_config(config: FitConfig, table_description: str) -> None:
    unsupported_by_option = {
        "method": config.method not in ("standard", "probabilistic"),
        "outliers": config.outliers != "keep",
        "n_components": isinstance(config.n_components, str),
        # `impute` is the default of method=probabilistic. It applies when scoring; training rows must be complete.
        "missing": config.missing == "drop",
    }
    for option, is_unsupported in unsupported_by_option.items():
        if is_unsupported:
            message = f"{option}={getattr(config, option)} is not supported for {table_description}."
            raise Invalid("not_supported", message, option=option)


def _inspect_dense_block(policy: RowPolicy, block: FloatArray, start: int) -> tuple[int, Vector]:
    """Validate the cells of `block`, and return its digest and row weights."""
    digest, chunk_size = 0, max(SAMPLE_CELLS // block.shape[1], 1)
    for offset in range(0, len(block), chunk_size):
        chunk = np.ascontiguousarray(block[offset : offset + chunk_size])
        validate_cells(chunk, offset, policy)
        if policy.missing == "impute" and np.isnan(chunk).any():
            message = f"Training rows cannot be imputed in {_LARGE_TABLE_DESCRIPTION}."
            raise Invalid("not_supported", message, option="missing")
        digest ^= xxh3_128_intdigest(chunk.data, start + offset)
    return digest, block[:, -1].astype(np.float64) if policy.weighted else np.ones(len(block))


def _merge_inspections(first: tuple[int, Vector], second: tuple[int, Vector]) -> tuple[int, Vector]:
    return first[0] ^ second[0], np.concatenate([first[1], second[1]])


def _fit_chunked_rows(rows: ChunkedRows, weights: Vector, digest: int, config: FitConfig) -> TrainingResult:
    row_count = len(weights)
    covariance = ImplicitCovariance.from_rows(rows, weights, config.scaling) if np.count_nonzero(weights) > 1 else None
    if covariance is None or not covariance.variances.any():
        raise build_no_variance_error(row_count)
    spectrum = _solve_eigenproblem_for_selection(covariance, config)
    n_components = select_component_count(config.n_components, spectrum, ()).n_components
    if config.method == "probabilistic":
        n_components = limit_probabilistic_components(n_components, spectrum, config, spectrum.row_count)
    projection_class = ProbabilisticPCA if config.method == "probabilistic" else StandardPCA
    projection = projection_class.from_spectrum(spectrum, n_components, config.whiten)
    held_out_statistics = _score_held_out_rows(covariance, config, n_components, spectrum.rank)

    sample_size = min(max(SAMPLE_CELLS // rows.feature_count, 2), SAMPLE_ROWS)
    fitted_indices = np.flatnonzero(weights)
    sample_indices = fitted_indices[draw_sample(np.array([0]), np.array([len(fitted_indices)]), sample_size)]
    sample = rows.map_rows(partial(_densify_selected_rows, np.isin(np.arange(row_count), sample_indices)))
    summary = TrainingSummary(row_count, None, sample, sample_indices, np.ones(len(sample), bool), held_out_statistics)
    no_indices: Indices = np.empty(0, np.intp)
    row_summary = RowSummary(digest, 0, 0, no_indices, no_indices)
    calibration = Calibration.from_statistics(held_out_statistics, projection)
    return TrainingResult(projection, calibration, summary, row_summary)


def _solve_eigenproblem_for_selection(covariance: ImplicitCovariance, config: FitConfig) -> Spectrum:
    """Return a spectrum with enough eigenvalues for `config.n_components`, which is a count or a fraction."""
    n_components = config.n_components
    if isinstance(n_components, int):
        if n_components > MAX_TRUNCATED_COMPONENTS:
            message = f"n_components={n_components} exceeds the truncated solver's limit, {MAX_TRUNCATED_COMPONENTS:,}."
            raise Invalid("too_many_components", message, option="n_components")
        return _solve_eigenproblem(covariance, n_components, _TOLERANCE)
    component_count = _INITIAL_COMPONENT_COUNT
    while (spectrum := _solve_eigenproblem(covariance, component_count, _TOLERANCE)).is_truncated:
        remaining_variance = float(n_components) * spectrum.total_variance - spectrum.eigenvalues.sum()
        if remaining_variance <= 0:
            break
        # Later eigenvalues are no larger than the last one, which bounds the number still needed from below.
        min_count = component_count + int(np.ceil(remaining_variance / spectrum.eigenvalues[-1]))
        if min_count > MAX_TRUNCATED_COMPONENTS:
            message = (
                f"n_components={n_components} needs more than the {MAX_TRUNCATED_COMPONENTS:,} components that the "
                f"truncated solver computes: the first {component_count} explain "
                f"{spectrum.eigenvalues.sum() / spectrum.total_variance:.1%} of the variance."
            )
            raise Invalid("too_many_components", message, remedies=[Remedy("n_components", component_count)])
        component_count = min(max(2 * component_count, min_count), MAX_TRUNCATED_COMPONENTS)
    return spectrum


def _solve_eigenproblem(covariance: ImplicitCovariance, component_count: int, tolerance: float) -> Spectrum:
    """Return a spectrum with the leading `component_count` eigenvalues, or all of them if there are few features."""
    varying_count = int(np.count_nonzero(covariance.variances))
    row_count, feature_count = int(np.count_nonzero(covariance.weights)), len(covariance.mean)
    block_size = max(_SPARSE_BLOCK_SIZE if covariance.rows.is_sparse else _DENSE_BLOCK_SIZE, component_count // 8)
    basis_size = get_basis_size(component_count, block_size)
    working_cells = 2 * basis_size * feature_count + 4 * block_size * (row_count + feature_count)
    with reserve_memory_temporarily(8 * working_cells):
        if varying_count <= max(_MAX_DIRECT_DIMENSION, basis_size + block_size):
            matrix = _multiply_vectors_in_blocks(covariance, np.eye(varying_count), block_size)
            eigenvalues, axes = decompose_symmetric_matrix(matrix)
        else:
            eigenvalues, axes = _find_eigenpairs(covariance, component_count, block_size, tolerance)
            eigenvalues = eigenvalues[eigenvalues > 1e-11 * eigenvalues[0]]
    axes = insert_constant_columns(axes, covariance.variances > 0)
    scaler = covariance.mean, covariance.scale, covariance.variances
    return Spectrum(row_count, *scaler, eigenvalues, axes, covariance.constant_tolerance)


def _find_eigenpairs(
    covariance: ImplicitCovariance, component_count: int, block_size: int, tolerance: float
) -> tuple[Vector, Matrix]:
    """Iterate in float32 if possible, and accept the result only if its residuals are small in float64."""
    solver_arguments = int(np.count_nonzero(covariance.variances)), component_count, block_size, tolerance
    if float32_covariance := covariance.to_float32():
        axes = find_leading_eigenpairs(float32_covariance.multiply_vectors, *solver_arguments)[1]
        products = _multiply_vectors_in_blocks(covariance, axes, block_size)
        eigenvalues = np.vecdot(products, axes)
        products -= eigenvalues[:, None] * axes
        if (np.sqrt(compute_squared_norms(products)) <= 1.5 * tolerance * eigenvalues).all():
            order = np.argsort(-eigenvalues)
            return eigenvalues[order], axes[order]
    return find_leading_eigenpairs(covariance.multiply_vectors, *solver_arguments)


def _multiply_vectors_in_blocks(covariance: ImplicitCovariance, vectors: Matrix, block_size: int) -> Matrix:
    starts = range(0, len(vectors), block_size)
    return np.vstack([covariance.multiply_vectors(vectors[start : start + block_size]) for start in starts])


def _score_held_out_rows(covariance: ImplicitCovariance, config: FitConfig, n_components: int, rank: int) -> Matrix:
    """Return held-out statistics from as many folds as give `MIN_HELD_OUT_ROWS` scores."""
    rows, weights = covariance.rows, covariance.weights
    directions = np.random.default_rng(0).standard_normal((_SKETCH_DIMENSION, np.count_nonzero(covariance.variances)))
    # A random projection reveals duplicates and sorted groups. Rounding it hides the summation order of the product.
    sketch = covariance.project_rows(directions).astype(np.float32).astype(np.float64)
    split = FoldSplit.from_shape(len(weights), rows.feature_count)
    split = split.adapt_split_to_sample(sketch[split.sample_indices], split.sample_indices, rows.feature_count)
    row_folds = split.assign_folds(sketch, np.arange(len(weights)))
    distinct_weights = sum_duplicate_weights(hash_rows(sketch), weights)
    statistics, scored_weights = np.empty((0, 3)), np.empty(0)
    for fold in np.unique(row_folds[row_folds != NEVER_HELD_OUT]):
        training_weights, is_scored = weights * (row_folds != fold), (row_folds == fold) & (distinct_weights > 0)
        if len(statistics) >= MIN_HELD_OUT_ROWS or np.count_nonzero(training_weights) < 2:
            break
        fold_covariance = ImplicitCovariance.from_rows(rows, training_weights, config.scaling)
        if fold_covariance.variances.any():
            spectrum = _solve_eigenproblem(fold_covariance, rank, _FOLD_TOLERANCE)
            score_chunk = partial(_score_selected_rows, StandardPCA.from_spectrum(spectrum, n_components), is_scored)
            statistics = np.vstack([statistics, rows.map_rows(score_chunk)])
            scored_weights = np.append(scored_weights, distinct_weights[is_scored])
    return resample_statistics(statistics, scored_weights, SAMPLE_ROWS)


def _score_selected_rows(projection: StandardPCA, mask: Mask, chunk: Chunk, row_range: slice) -> Matrix:
    """Return the statistics of the rows in `mask`, with no constant penalty, since the final model includes them."""
    return projection.compute_unpenalized_statistics(chunk[mask[row_range]])


def _densify_selected_rows(mask: Mask, chunk: Chunk, row_range: slice) -> Matrix:
    selected_rows = chunk[mask[row_range]]
    return selected_rows if isinstance(selected_rows, np.ndarray) else np.asarray(selected_rows.toarray())
