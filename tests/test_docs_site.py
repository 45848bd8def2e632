"""The manual builds as a searchable site that loads nothing from another host."""

import re
import shutil
import subprocess
import sys
import threading
import tomllib
from contextlib import ExitStack
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from playwright.sync_api import expect

ROOT = Path(__file__).parents[1]


def test_navigation_lists_every_page():
    first_page, *sections = tomllib.loads((ROOT / "zensical.toml").read_text())["project"]["nav"]
    navigation_pages = [first_page, *(page for section in sections for pages in section.values() for page in pages)]
    assert sorted(navigation_pages) == sorted(
        str(page.relative_to(ROOT / "docs")) for page in ROOT.glob("docs/**/*.md")
    )


def test_site_search_finds_python_reference(page, tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    shutil.copy(ROOT / "zensical.toml", tmp_path)
    (tmp_path / "service").symlink_to(ROOT / "service")
    subprocess.run([Path(sys.executable).with_name("zensical"), "build", "--strict"], cwd=tmp_path, check=True)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, ExitStack() as stack:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        stack.callback(site.shutdown)
        page.goto(f"http://127.0.0.1:{site.server_port}/index.html")
        page.get_by_role("button", name="Search").first.click()
        page.get_by_placeholder("Search").fill("export_version")
        expect(page.get_by_text(re.compile(r"\d+ results"))).to_be_visible(timeout=20_000)
        page.keyboard.press("Enter")
        page.wait_for_url("**/python-reference.html*export_version")
        expect(page.locator("article")).to_contain_text("RemotePCA")
