"""The client calls and commands for alerts, silences and notifications."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from pcaserve import Client, cli
from tests.monitoring.support import open_server_alert


@pytest.fixture
def run_command(server, monkeypatch, capfd):
    monkeypatch.setenv("PCASERVE_URL", server.url)
    monkeypatch.delenv("PCASERVE_API_KEY", raising=False)

    def run_command_line(line, expected_status=0):
        monkeypatch.setattr(sys, "argv", ["pcaserve", *line.split()])
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        output = "".join(capfd.readouterr())
        assert exit_info.value.code == expected_status, output
        return output

    return run_command_line


def test_commands_acknowledge_and_silence_alert(server, name, run_command):
    alert_id = open_server_alert(server, name)["id"]
    run_command(f"acknowledge {alert_id} --comment Investigating")
    silence = json.loads(run_command(f"silence {name} --for 2h --rule reconstruction_error --json"))
    duration = datetime.fromisoformat(silence["ends_at"]) - datetime.fromisoformat(silence["starts_at"])
    assert duration.total_seconds() == pytest.approx(7_200, abs=60)
    details = run_command(f"alert {alert_id}")
    assert all(text in details for text in ("Investigating", "silenced: True", "Observed"))
    run_command(f"unsilence {silence['id']}")
    assert "expired" in run_command(f"silences {name}")
    assert "--for" in run_command(f"silence {name} --for soon", expected_status=2)
    assert "No receiver" in run_command("test-notifications", expected_status=1)

    with Client(server.url) as client:
        start = datetime.now(UTC) + timedelta(days=1)
        pending_silence = client.create_silence(name, start + timedelta(hours=1), starts_at=start, series="web-1")
        assert client.list_silences(name, state="pending") == [pending_silence]
        assert not client.get_alert(alert_id)["silenced"]
