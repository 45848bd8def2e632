"""The results of the procedures in docs/production.md. tests/test_docs.py checks only that its commands succeed."""

import re
import subprocess
import sys
from pathlib import Path

from tests.harness import Server
from tests.system.production.support import DOCS, ROWS, get_shell_blocks


def run_documented_commands(heading, server, replacement=("", ""), **variables):
    (block,) = get_shell_blocks("production.md", heading)
    environment = server.environment | variables | {"PATH": str(Path(sys.executable).parent)}
    script = block.replace(*replacement)
    subprocess.run(["/bin/sh", "-ec", script], cwd=server.directory, env=environment, check=True)


def test_backup_restore_and_migration_to_postgres(postgres, tmp_path):
    postgres_url = postgres.create_database()
    with Server(tmp_path) as server:
        server.fit(ROWS, "m")
        expected_scores = server.score("m", "transform", ROWS)
        run_documented_commands("Backup", server)
        server.fit(ROWS**2, "m", promote=True)
    run_documented_commands("Restore", server, NEW_DATABASE_URL="sqlite:///pcaserve.db")
    run_documented_commands(
        "Move from SQLite to PostgreSQL", server, ("postgresql://pcaserve@db.example/pcaserve", postgres_url)
    )
    with Server(tmp_path, postgres_url) as server:
        assert server.score("m", "transform", ROWS) == expected_scores
        assert server.fit(ROWS, "m")["version"] == 2


def test_limits_page_lists_every_limit_code():
    sources = "".join(path.read_text() for path in (DOCS.parent / "service").rglob("*.py"))
    codes = set(re.findall(r'TooLarge\(\s*"(\w+)"', sources))
    assert len(codes) > 5
    assert codes <= set(re.findall(r"`(\w+)`", (DOCS / "limits.md").read_text()))
