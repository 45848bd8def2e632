"""The files in deploy/, with real Prometheus and Alertmanager processes."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import httpx2
import yaml

from tests.harness import Server, wait_until
from tests.monitoring.programs import DEPLOY_DIRECTORY, find_program, run_alertmanager, run_program
from tests.monitoring.support import (
    FEATURES,
    IMMEDIATE_RULES,
    WEBHOOK_SETTINGS,
    LoopbackReceiver,
    generate_faulty_rows,
    generate_normal_rows,
    list_alerts,
    set_rules,
)
from tests.timeseries.support import TRAINING_STEPS, ModelClient, generate_fleet

RULES_PATH = DEPLOY_DIRECTORY / "prometheus/rules.yml"
DOCS_DIRECTORY = DEPLOY_DIRECTORY.with_name("docs")


def run_promtool(*arguments, text=None):
    process = subprocess.run([find_program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr


def run_prometheus(directory, server, alertmanager_url):
    """Run Prometheus with the configuration in deploy/, with loopback addresses and shorter intervals."""
    config = yaml.safe_load((DEPLOY_DIRECTORY / "prometheus/prometheus.yml").read_text())
    (directory / "key").write_text("metrics-key")
    shutil.copy(RULES_PATH, directory)
    config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
    config["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = [alertmanager_url.removeprefix("http://")]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [f"127.0.0.1:{server.port}"]
    config["scrape_configs"][0]["authorization"]["credentials_file"] = "key"
    arguments = f"--storage.tsdb.path={directory}/series", f"--web.user-assets={DOCS_DIRECTORY}"
    return run_program(["prometheus"], directory, config, *arguments, "--rules.alert.resend-delay=1s")


def query_prometheus(url, expression):
    response = httpx2.get(f"{url}/api/v1/query", params={"query": expression}, trust_env=False)
    return response.raise_for_status().json()["data"]["result"]


def test_alert_resolved_before_first_scrape_is_sent_to_alertmanager(tmp_path):
    with (
        LoopbackReceiver() as pager,
        run_alertmanager(tmp_path, pager) as alertmanager_url,
        Server(tmp_path, admin_keys="admin", client_keys="metrics-key", **WEBHOOK_SETTINGS) as server,
    ):
        for name in ("plant", "other"):
            server.fit(generate_normal_rows(500), name, FEATURES, n_components=2)
            set_rules(server, name, IMMEDIATE_RULES)
            server.score(name, "transform", generate_faulty_rows(200))
        ModelClient.fit_fleet(server).observe_rows(generate_fleet(TRAINING_STEPS, 5))
        wait_until(lambda: list_alerts(server, "plant"))
        server.score("plant", "transform", generate_normal_rows(200))
        wait_until(lambda: list_alerts(server, "plant", state="resolved"))

        with run_prometheus(tmp_path, server, alertmanager_url) as prometheus_url:
            bodies = wait_until(lambda: [body for body in pager.get_bodies() if "plant" in str(body)], 40)
            (alert,) = bodies[0]["alerts"]
            labels = [alert["labels"][key] for key in ("alertname", "model", "version", "rule", "severity")]
            assert labels == ["PcaserveDataChanged", "plant", "1", "reconstruction_error", "critical"]
            assert alert["annotations"]["description"].startswith("Top contributors: c (")
            assert "# On call" in httpx2.get(alert["annotations"]["runbook_url"], trust_env=False).text

            run_promtool("check", "metrics", text=server.http.get("/metrics").text)
            dashboard = json.loads((DEPLOY_DIRECTORY / "grafana/dashboards/pcaserve.json").read_text())
            for target in [*panel["targets"] for panel in dashboard["panels"]]:
                expression = target["expr"].replace("$model", ".+").replace("$__rate_interval", "1m")
                wait_until(lambda expression=expression: query_prometheus(prometheus_url, expression), timeout=5)
            metric_name, label = re.findall(r"\w+", dashboard["templating"]["list"][1]["query"])[1:]
            assert {item["metric"][label] for item in query_prometheus(prometheus_url, metric_name)} >= {"plant"}
            for metric_name in set(re.findall(r"pcaserve_\w+", RULES_PATH.read_text())):
                assert query_prometheus(prometheus_url, metric_name), metric_name


def test_prometheus_rules_pass_unit_tests():
    run_promtool("check", "rules", RULES_PATH)
    run_promtool("test", "rules", Path(__file__).with_name("rules_test.yml"))


def test_every_rule_links_to_runbook_section():
    headings = re.findall(r"^## (.*)", (DOCS_DIRECTORY / "on-call.md").read_text(), re.MULTILINE)
    rules = [*group["rules"] for group in yaml.safe_load(RULES_PATH.read_text())["groups"]]
    anchors = {rule["annotations"]["runbook_url"].partition("#")[2] for rule in rules}
    assert anchors <= {heading.lower().replace(" ", "-") for heading in headings}


def test_compose_publishes_only_loopback_ports_and_requires_no_variables():
    text = (DEPLOY_DIRECTORY / "compose.monitoring.yml").read_text()
    for service in yaml.safe_load(text)["services"].values():
        assert service["profiles"] == ["monitoring"]
        assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(port.startswith("127.0.0.1:") for port in service["ports"])
        mounted_paths = [volume.partition(":")[0] for volume in service["volumes"] if volume.startswith(".")]
        assert all((DEPLOY_DIRECTORY / path).exists() for path in mounted_paths)
    assert all(variable.endswith(":-") for variable in re.findall(r"(?<!\$)\$\{(.*?)\}", text))
