"""Real Prometheus and Alertmanager processes on loopback, with the configuration in deploy/."""

import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.harness import find_free_port, wait_until

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"


def find_program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not installed")


@contextmanager
def run_program(names, directory, config, *arguments):
    """Yield the URL of the program once it is ready."""
    address, config_path = f"127.0.0.1:{find_free_port()}", directory / f"{names[0]}.yml"
    config_path.write_text(yaml.safe_dump(config))
    command = [find_program(*names), f"--config.file={config_path}", f"--web.listen-address={address}", *arguments]

    def is_ready():
        with suppress(httpx2.TransportError):
            return httpx2.get(f"http://{address}/-/ready", trust_env=False).is_success

    with (
        (directory / f"{names[0]}.log").open("w") as log,
        subprocess.Popen([*command, f"--web.external-url=http://{address}"], stdout=log, stderr=log) as process,
    ):
        try:
            wait_until(is_ready, interval=0.2)
            yield f"http://{address}"
        finally:
            process.kill()


def run_alertmanager(directory, receiver):
    """Run Alertmanager without grouping delays. Critical alerts are sent to the `LoopbackReceiver`."""
    config = yaml.safe_load((DEPLOY_DIRECTORY / "alertmanager/alertmanager.yml").read_text())
    config["route"] |= {"group_wait": "0s", "group_interval": "1s"}
    config["receivers"][0]["webhook_configs"] = [{"url": receiver.url}]
    arguments = f"--storage.path={directory}/alertmanager", "--cluster.listen-address="
    return run_program(["alertmanager", "prometheus-alertmanager"], directory, config, *arguments)
