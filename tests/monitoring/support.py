"""Rows with a known fault, a monitored model with a simulated clock, and a loopback receiver."""

import base64
import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select
from standardwebhooks import Webhook

from pcaserve.database.schema.tasks import tasks
from pcaserve.model import AnomalyOptions
from pcaserve.monitoring.alert_store import AlertChange, AlertKey
from pcaserve.monitoring.measurements import Contribution, Measurement
from pcaserve.monitoring.repository import MonitoringRepository
from pcaserve.monitoring.rules import FEATURE_RULES, Rules
from pcaserve.monitoring.sample_scoring import summarize_sample
from pcaserve.monitoring.sampling import TrafficSample
from pcaserve.monitoring.schemas import AlertFilter, SilenceRequest
from pcaserve.registry import Reference
from pcaserve.registry.commands import StoreOptions
from pcaserve.settings import Settings
from tests.harness import find_free_port, wait_until
from tests.model.samples import make_table

DAY = 86_400
FEATURES = list("abcdefgh")
SECRET = "whsec_" + base64.b64encode(b"for the tests, and nothing else.").decode()
# Only `reconstruction_error` is enabled, and it fires without a delay.
IMMEDIATE_RULES = [
    {"name": "reconstruction_error", "min_seconds": 0},
    *({"name": rule, "enabled": False} for rule in ("anomaly_rate", "extreme_score", *FEATURE_RULES)),
]

_MIXING_MATRIX = np.random.default_rng(0).normal(size=(2, len(FEATURES)))


def generate_normal_rows(row_count, seed=1):
    generator = np.random.default_rng(seed)
    noise = 0.1 * np.random.default_rng([seed, 1]).normal(size=(row_count, len(FEATURES)))
    return generator.normal(size=(row_count, 2)) @ _MIXING_MATRIX + noise


def generate_faulty_rows(row_count, seed=2, feature="c", offset=3):
    return generate_normal_rows(row_count, seed) + offset * (np.array(FEATURES) == feature)


def load_tennessee_eastman(data_dir, name):
    """Return the column names and the rows of one run."""
    path = data_dir / "tep" / f"{name}.csv"
    return path.read_text().partition("\n")[0].split(","), np.loadtxt(path, delimiter=",", skiprows=1)


def build_sample(*batches):
    sample = TrafficSample(batches[0].shape[1] if batches else len(FEATURES))
    for rows in batches:
        sample.add_rows(rows)
    return sample


def build_report(model, *batches, start=0, end=0):
    sample = build_sample(*batches)
    sample.started_at = start
    return summarize_sample(model, sample, end)


def set_rules(server, name, items):
    response = server.http.put(f"/v1/models/{name}/alert-rules", json={"items": items})
    assert response.status_code == 200, response.text
    return response.json()["items"]


def list_alerts(server, name, **filters):
    return server.http.get("/v1/alerts", params={"model": name, **filters}).json()["items"]


def open_server_alert(server, name):
    server.fit(generate_normal_rows(500), name, FEATURES, n_components=2)
    set_rules(server, name, IMMEDIATE_RULES)
    server.score(name, "transform", generate_faulty_rows(100))
    return wait_until(lambda: list_alerts(server, name))[0]


def parse_metric(text, name, **labels):
    """Return the sum of the samples of a metric that have the given labels."""
    samples = [*family.samples for family in text_string_to_metric_families(text)]
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def get_metric(server, name, **labels):
    return parse_metric(server.http.get("/metrics").text, name, **labels)


class MonitoredModel:
    """One model in a real database, with no threads. Time passes only in `advance_clock`."""

    def __init__(self, service, name, fit_result, **settings):
        self.service, self.name, self.fit = service, name, fit_result
        self.now = time.time() + 60  # later than the timestamps that the registry writes
        self.repository = MonitoringRepository(service.database, Settings(**settings), lambda: self.now)
        self.add_version()

    def add_version(self, promote=False):
        return self.service.registry.add_version(self.name, self.fit, "fit", StoreOptions(promote)).version

    def build_report(self, rows=None, rejections=(), start=None, selectors=("default",), result=None):
        sample = build_sample() if rows is None else build_sample(rows)
        if result:
            sample.add_result(result)
        sample.started_at = start or self.now
        sample.rejections.update(rejections)
        sample.selectors.update(selectors)
        return summarize_sample(self.fit.model, sample, self.now)

    def send_rows(self, rows=None, version=1, **options):
        self.repository.record_reports({(self.name, version): self.build_report(rows, **options)})

    def send_anomaly_request(self, rows):
        self.send_rows(
            result=self.fit.model.anomaly_score(make_table(rows, FEATURES), AnomalyOptions(missing="impute"))
        )

    def fire_series_alerts(self, *series_names, score=20.0, feature="cpu", version=1, timestamp=None):
        measurement = Measurement(score, 5.0, score, [Contribution(feature, 0.9, 97.125, 21.375)])
        keys = [AlertKey(self.name, version, "series_anomaly", series) for series in series_names]
        with self.repository.begin_transaction() as alert_store:
            alert_store.apply_changes([AlertChange(key, measurement, timestamp) for key in keys])

    def resolve_series_alerts(self, series=None, reason="recovered"):
        with self.repository.begin_transaction() as alert_store:
            alert_store.resolve_model_alerts(self.name, ["series_anomaly"], reason, series)

    def create_silence(self, seconds, delay=0, **matchers):
        starts_at, ends_at = (datetime.fromtimestamp(self.now + delay + offset, UTC) for offset in (-1, seconds))
        request = SilenceRequest(model=self.name, starts_at=starts_at, ends_at=ends_at, **matchers)
        return self.repository.create_silence(request, "ops")

    def advance_clock(self, seconds):
        self.now += seconds
        self.repository.evaluate_due_rules()
        self.repository.enqueue_group_messages()

    def deliver_notifications(self):
        for receiver in self.repository.outbox.receivers:
            receiver.deliver_due_tasks(self.service.database)

    def set_rules(self, items):
        self.repository.set_rules(self.name, Rules(items=items))

    def list_alerts(self, rule="reconstruction_error"):
        return self.repository.list_alerts(AlertFilter(model=self.name, rule=rule, order="asc", limit=1_000)).items

    def list_outcomes(self, rule="reconstruction_error"):
        return [alert.reason or alert.state for alert in self.list_alerts(rule)]

    def list_outbox_payloads(self):
        with self.service.database.read() as connection:
            return connection.scalars(select(tasks.c.payload).order_by(tasks.c.created_at)).all()

    def list_event_types(self):
        return [event["type"].removeprefix("alert.") for event in self.list_outbox_payloads()]

    def get_traffic(self, span=None, version=1):
        return self.repository.get_traffic(self.service.cache.get_model(Reference(self.name, version)), span)


class LoopbackReceiver:
    """An HTTP server that listens only while entered. It responds with `statuses` in turn, and then with 200.

    `validate_body` takes the JSON body. If it raises an exception, the response is 400.
    """

    def __init__(self, *statuses, headers=None, validate_body=None, response_body=b"ok"):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}/hook?token=secret-token"
        self.statuses = list(statuses)
        self.headers = {"location": "/elsewhere"} | (headers or {})
        self.validate_body = validate_body
        self.response_body = response_body
        self.requests = []
        self.paths = []
        self.validation_errors = []
        self.can_respond = threading.Event()
        self.can_respond.set()

    def __enter__(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                receiver.paths.append(self.path)
                receiver.requests.append((dict(self.headers), body))
                receiver.can_respond.wait()
                self.send_response(receiver._choose_status(body))
                for name, value in receiver.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(receiver.response_body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.can_respond.set()
        self._server.shutdown()
        self._server.server_close()
        assert self.validation_errors == []

    def get_bodies(self):
        return [json.loads(body) for _, body in self.requests]

    def get_verified_events(self):
        return [Webhook(SECRET).verify(body, headers) for headers, body in self.requests]

    def _choose_status(self, body):
        try:
            if self.validate_body:
                self.validate_body(json.loads(body))
        except Exception as error:
            self.validation_errors.append(error)
            return 400
        return self.statuses.pop(0) if self.statuses else 200


# Events are enqueued for this URL, but the tests that use it never deliver them.
WEBHOOK_SETTINGS = {"webhook_urls": LoopbackReceiver().url, "webhook_secret": SECRET}
