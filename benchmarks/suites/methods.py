"""Each method's fit, limits included, and scoring in process, against the equivalent scikit-learn estimator."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.decomposition import PCA, IncrementalPCA, KernelPCA, SparsePCA
from sklearn.impute import IterativeImputer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.harness import data
from benchmarks.harness.data import Matrix
from benchmarks.results import InvalidMeasurement, Result, measure_peak_megabytes, selection, time_pair
from pcaserve.model import (
    AnomalyOptions,
    FitOptions,
    Model,
    ReconstructOptions,
    ScoreOptions,
    fit_model_incrementally,
    fit_new_model,
)
from pcaserve.tables import Table

IN_PROCESS = "in process"


def run_suite(quick: bool) -> list[Result]:
    round_count = 1 if quick else 3
    cases: dict[str, Callable[[str, int], Iterator[Result]]] = {
        "partial-fit 1,000,000x100 in 100 batches": measure_partial_fit,
        "sparse fit 5,000x100": measure_sparse_fit,
        "kernel fit 10,000x20": partial(measure_kernel_fit, 10_000, 5),
        "kernel fit 700x20": partial(measure_kernel_fit, 700, 0.5),
        "kernel fit 1,000,000x20, peak memory": measure_kernel_memory,
        "probabilistic fit 3,001x37, 10% missing": measure_imputing_fit,
        "n_components=cv 3,001x37": measure_cross_validation,
        "scoring 3x37": partial(measure_scoring, 3),
        "scoring 20,011x37": partial(measure_scoring, 20_011),
    }
    with threadpool_limits(1):
        return [*run_case(case, round_count) for case, run_case in cases.items() if selection.includes_case(case)]


def fit_model(rows: Matrix, **options: Any) -> Model:
    return fit_new_model(Table(rows), FitOptions(**options)).model


def score_with_explanations(model: Model, table: Table) -> object:
    return model.anomaly_score(table, AnomalyOptions()).compute_explanations()


def generate_standardized_rows(row_count: int, column_count: int) -> Matrix:
    return np.asarray(StandardScaler().fit_transform(data.generate_sensor_rows(row_count, column_count)))


def measure_partial_fit(case: str, round_count: int) -> Iterator[Result]:
    first_batch, *later_batches = np.split(data.generate_sensor_rows(1_000_000, 100), 100)

    def fit_pcaserve() -> None:
        version = fit_new_model(Table(first_batch), FitOptions(n_components=10))
        for batch in later_batches:
            version = fit_model_incrementally(Table(batch), version)

    def fit_peer() -> None:
        estimator = IncrementalPCA(10)
        for batch in (first_batch, *later_batches):
            estimator.partial_fit(batch)

    seconds = time_pair(fit_pcaserve, fit_peer, round_count)
    yield Result(case, IN_PROCESS, "IncrementalPCA", *seconds, target=5, note="its result is approximate")


def measure_sparse_fit(case: str, _: int) -> Iterator[Result]:
    rows = generate_standardized_rows(5_000, 100)

    def compute_adjusted_variance(components: Matrix) -> float:
        return float((np.linalg.qr(rows @ components.T, mode="r").diagonal() ** 2).sum())

    fit_peer = partial(SparsePCA(10, random_state=0).fit, rows)
    peer_components = fit_peer().components_
    sparsity = (peer_components == 0).mean()
    fit_pcaserve = partial(fit_model, rows, method="sparse", n_components=10, sparsity=sparsity, scale=False)
    components = fit_pcaserve().projection.get_linear_map()[0]
    variance_ratio = compute_adjusted_variance(components) / compute_adjusted_variance(peer_components)
    if variance_ratio < 0.99:
        raise InvalidMeasurement(f"{case}: only {variance_ratio:.1%} of SparsePCA's adjusted variance")
    note = f"{variance_ratio:.1%} of its adjusted variance, at the same {sparsity:.0%} of zeros"
    yield Result(case, IN_PROCESS, "SparsePCA", *time_pair(fit_pcaserve, fit_peer, 1), target=5, note=note)


def measure_kernel_fit(row_count: int, target: float, case: str, round_count: int) -> Iterator[Result]:
    rows = generate_standardized_rows(row_count, 20)
    fit_pcaserve = partial(fit_model, rows, method="kernel", n_components=5, scale=False)
    model = fit_pcaserve()
    is_exact = model.metadata.n_landmarks == row_count
    peer = KernelPCA(5, kernel="rbf", gamma=model.metadata.gamma, fit_inverse_transform=is_exact, random_state=0)
    fit_peer = partial(peer.fit_transform, rows)
    min_correlation = np.abs(np.corrcoef(model.projection.project_rows(rows).T, fit_peer().T).diagonal(5)).min()
    if min_correlation < 0.99:
        raise InvalidMeasurement(f"{case}: a score's correlation with KernelPCA's is {min_correlation:.3f}")
    note = f"{model.metadata.n_landmarks} landmarks; scores correlate at {min_correlation:.4f} or more"
    yield Result(
        case, IN_PROCESS, "KernelPCA", *time_pair(fit_pcaserve, fit_peer, round_count), target=target, note=note
    )
    flagged_table = Table(rows[:2_000] + 4 * np.eye(20)[0])
    explain_rows = partial(score_with_explanations, model, flagged_table)
    seconds = time_pair(
        explain_rows, partial(model.anomaly_score, flagged_table, AnomalyOptions(explain=0)), round_count
    )
    yield Result(f"{case}, explanations", IN_PROCESS, "the scores alone", *seconds, target=None)


def measure_kernel_memory(case: str, _: int) -> Iterator[Result]:
    rows = data.generate_sensor_rows(1_000_000, 20)
    peak_megabytes = (
        measure_peak_megabytes(partial(fit_model, rows, method="kernel", n_components=5)) + rows.nbytes / 1e6
    )
    yield Result(case, IN_PROCESS, "limit", peak_megabytes, 2_000, "MB", note="allocations, the table included")


def measure_imputing_fit(case: str, round_count: int) -> Iterator[Result]:
    rows = generate_standardized_rows(3_001, 37)
    rows[np.random.default_rng(0).random(rows.shape) < 0.1] = np.nan
    fit_pcaserve = partial(fit_model, rows, method="probabilistic", n_components=7)
    fit_peer = partial(make_pipeline(IterativeImputer(tol=0.05), PCA(7)).fit, rows)
    fit_pcaserve(), fit_peer()
    yield Result(case, IN_PROCESS, "IterativeImputer + PCA", *time_pair(fit_pcaserve, fit_peer, round_count))


def measure_cross_validation(case: str, round_count: int) -> Iterator[Result]:
    rows = generate_standardized_rows(3_001, 37)

    def cross_validate_peer() -> None:
        for component_count in range(1, 37):
            cross_val_score(PCA(component_count), rows)

    seconds = time_pair(partial(fit_model, rows, n_components="cv"), cross_validate_peer, round_count)
    yield Result(case, IN_PROCESS, "cross_val_score of PCA", *seconds)


def measure_scoring(row_count: int, case: str, round_count: int) -> Iterator[Result]:
    training_rows, rows = np.split(generate_standardized_rows(700 + row_count, 37), [700])
    table = Table(rows)
    peers = {
        "standard": PCA(7),
        "sparse": SparsePCA(7, max_iter=5),
        "kernel": KernelPCA(7, kernel="rbf", fit_inverse_transform=True),
    }
    for method, estimator in peers.items():
        model = fit_model(training_rows, method=method, n_components=7)
        peer = make_pipeline(StandardScaler(), estimator).fit(training_rows)
        calls = {
            "transform": (partial(model.transform, table, ScoreOptions()), partial(peer.transform, rows)),
            "reconstruct": (
                partial(model.reconstruct, table, ReconstructOptions()),
                lambda peer=peer: ((peer.inverse_transform(peer.transform(rows)) - rows) ** 2).sum(axis=1),
            ),
        }
        for operation, (score_pcaserve, score_peer) in calls.items():
            score_pcaserve(), score_peer()
            seconds = time_pair(score_pcaserve, score_peer, round_count)
            yield Result(f"{case}, {method} {operation}", IN_PROCESS, type(estimator).__name__, *seconds)
    model = fit_model(training_rows, method="probabilistic", n_components=7)
    peer = make_pipeline(StandardScaler(), PCA(7)).fit(training_rows)
    for variant, scored_rows in (("normal rows", rows), ("all flagged and explained", rows * 9)):
        score_pcaserve = partial(score_with_explanations, model, Table(scored_rows))
        seconds = time_pair(score_pcaserve, partial(peer.score_samples, scored_rows), round_count)
        note = "the peer returns only the likelihood"
        yield Result(
            f"{case}, probabilistic anomaly-score, {variant}", IN_PROCESS, "PCA.score_samples", *seconds, note=note
        )
