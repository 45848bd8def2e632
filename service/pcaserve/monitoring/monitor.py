"""The monitor of one process. Requests add to samples, and background threads do all other work."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from functools import partial

import numpy as np

from pcaserve.database import Database
from pcaserve.errors import StorageFull, Unavailable
from pcaserve.logs import log_failure
from pcaserve.model.scoring.results import ScoringResult
from pcaserve.monitoring.alert_queries import ModelGlobs
from pcaserve.monitoring.repository import MonitoringRepository
from pcaserve.monitoring.request_metrics import RequestMetrics, create_worker_directory
from pcaserve.monitoring.sample_scoring import TrafficReport, VersionKey, summarize_sample
from pcaserve.monitoring.sampling import TrafficSample
from pcaserve.monitoring.statistics import HitCount
from pcaserve.notifications.outbox import Outbox
from pcaserve.pca.core.arrays import FloatArray, Vector
from pcaserve.periodic import PeriodicTask
from pcaserve.registry import LoadedModel, ModelCache
from pcaserve.settings import Settings, load_settings
lazy from pcaserve.monitoring.metrics import render_metrics

_POLL_SECONDS = 0.25
_DELIVERY_POLL_SECONDS = 0.5
# Samples are flushed about once a second, or less often if that would exceed the CPU fraction.
_MIN_FLUSH_INTERVAL_SECONDS, _MAX_FLUSH_INTERVAL_SECONDS, _MAX_CPU_FRACTION = 0.9, 10, 0.05
# A sample keeps its model in memory, even if the cache has evicted it.
_MAX_RETAINED_BYTES = 2**26
# After a database outage, other processes need time to report their rows before `no_data` is evaluated.
_OUTAGE_GRACE_SECONDS = 3


class Monitor:
    def __init__(self, settings: Settings, database: Database, cache: ModelCache) -> None:
        self._database = database
        self._cache = cache
        self.repository = MonitoringRepository(database, settings)
        self._request_metrics = RequestMetrics()
        self.count_request = self._request_metrics.count_request
        self._samples: dict[LoadedModel, TrafficSample] = {}
        self._sample_lock = threading.Lock()
        self._unstored_reports: dict[VersionKey, TrafficReport] = {}
        self._flush_lock = threading.Lock()
        self._next_flush_at = self._grace_ends_at = 0.0

    @contextmanager
    def run_background_tasks(self) -> Iterator[None]:
        """Run the background threads while the context is entered."""
        outbox = self.repository.outbox
        with ExitStack() as stack:
            for receiver in outbox.receivers:
                deliver_tasks = partial(receiver.deliver_due_tasks, self._database)
                stack.enter_context(PeriodicTask(receiver.name, _DELIVERY_POLL_SECONDS, deliver_tasks))
            if outbox.message_receivers:
                enqueue_messages = self.repository.enqueue_group_messages
                stack.enter_context(PeriodicTask("alert-groups", _DELIVERY_POLL_SECONDS, enqueue_messages))
            stack.enter_context(PeriodicTask("request-counts", 1, self._request_metrics.write_snapshot))
            stack.enter_context(PeriodicTask("retention", 60, self.repository.delete_expired_records))
            stack.callback(self._flush_final_samples)
            stack.enter_context(PeriodicTask("monitor", _POLL_SECONDS, self._flush_due_samples))
            yield

    def record_result(
        self, loaded_model: LoadedModel, result: ScoringResult, selector: int | str | None = None
    ) -> None:
        """Record a successful scoring request. `selector` is the alias or version number that it used."""
        with self._sample_lock:
            sample = self._samples.get(loaded_model) or self._get_sample(loaded_model)
            sample.add_result(result)
            sample.selectors.add(selector)

    def record_rejection(self, loaded_model: LoadedModel, code: str, selector: int | str | None = None) -> None:
        with self._sample_lock:
            sample = self._get_sample(loaded_model)
            sample.rejections[code] += 1
            sample.selectors.add(selector)

    def record_missing_values(self, loaded_model: LoadedModel, row_count: int, missing_counts: Vector) -> None:
        """Record the missing values per feature in a table of `row_count` rows that was rejected for them."""
        with self._sample_lock:
            self._get_sample(loaded_model).add_missing_counts(row_count, missing_counts)

    def record_observations(self, loaded_model: LoadedModel, rows: FloatArray, scores: Vector) -> None:
        """Record time-series rows for the traffic statistics, `no_data` and `missing_feature`.

        `rows` has shape (n_rows, n_features). `scores` is NaN for a row that was not scored.
        """
        scores, missing_counts = scores[np.isfinite(scores)], np.isnan(rows).sum(axis=0, dtype=np.float64)
        counts = HitCount(len(scores), float((scores > 1).sum()), {}, float(scores.max(initial=0)))
        with self._sample_lock:
            sample = self._get_sample(loaded_model)
            sample.observations += counts
            sample.add_missing_counts(len(rows), missing_counts)

    def render_metrics(self, globs: ModelGlobs = None) -> bytes:
        database = self._database if self._cache.is_synchronized else None
        histograms = self._request_metrics.read_worker_histograms()
        return render_metrics(histograms, database, self.repository.outbox.receivers, globs)

    def _get_sample(self, loaded_model: LoadedModel) -> TrafficSample:
        if loaded_model not in self._samples:
            self._samples[loaded_model] = TrafficSample(len(loaded_model.model.features), loaded_model.stored_bytes)
        return self._samples[loaded_model]

    def _flush_due_samples(self) -> None:
        with self._flush_lock:
            started_at, initial_cpu_time = time.monotonic(), time.thread_time()
            if started_at >= self._next_flush_at:
                self._flush_samples()
                interval = max((time.thread_time() - initial_cpu_time) / _MAX_CPU_FRACTION, _MIN_FLUSH_INTERVAL_SECONDS)
                self._next_flush_at = started_at + min(interval, _MAX_FLUSH_INTERVAL_SECONDS)
            elif self._compute_retained_bytes() > _MAX_RETAINED_BYTES:
                self._summarize_samples()

    def _flush_samples(self) -> None:
        self._summarize_samples()
        try:
            self.repository.record_reports(self._unstored_reports)
            if time.monotonic() >= self._grace_ends_at:
                self.repository.evaluate_due_rules()
        except Unavailable:
            self._grace_ends_at = time.monotonic() + _OUTAGE_GRACE_SECONDS
            raise

    def _flush_final_samples(self) -> None:
        if self._cache.is_synchronized and self._flush_lock.acquire(timeout=1):
            with suppress(Unavailable, StorageFull):
                self._summarize_samples()
                self.repository.record_reports(self._unstored_reports)
            self._flush_lock.release()

    def _compute_retained_bytes(self) -> int:
        """Return the bytes of the samples and their models, excluding the largest, which scoring also requires."""
        with self._sample_lock:
            sizes = [loaded_model.stored_bytes + sample.size_bytes for loaded_model, sample in self._samples.items()]
        return sum(sizes) - max(sizes, default=0)

    def _summarize_samples(self) -> None:
        with self._sample_lock:
            samples, self._samples, now = self._samples, {}, time.time()
        while samples:
            loaded_model, sample = samples.popitem()
            name, version = key = loaded_model.name, loaded_model.version
            try:
                report = summarize_sample(loaded_model.model, sample, now)
                previous_report = self._unstored_reports.get(key)
                self._unstored_reports[key] = previous_report + report if previous_report else report
            except Exception as error:  # a failure for one model must not affect the others
                log_failure("assessment_failed", error, model=name, version=version)


@contextmanager
def prepare_workers(worker_count: int) -> Iterator[None]:
    """Validate the receivers' settings and create the workers' shared directory, in the parent process."""
    Outbox(load_settings())  # reports an invalid setting once, instead of in a traceback per worker
    with create_worker_directory() if worker_count > 1 else nullcontext():
        yield
