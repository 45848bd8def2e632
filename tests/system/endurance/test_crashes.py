"""SIGKILL at random moments under fits, alias moves and deletions."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import httpx2
import numpy as np
import pytest

from tests.harness import Server, make_npy_body, wait_until
from tests.model.samples import assert_same_up_to_sign, make_low_rank_rows
from tests.system.production.support import compute_expected_scores, read_all_tables

pytestmark = pytest.mark.endurance

ROUNDS, KILLS_PER_ROUND = 4, 25
COLUMN_COUNT = 60
PROBE_ROWS = make_low_rank_rows(3, COLUMN_COUNT, 3)


def make_batch(seed):
    """Return training rows. One batch in four is stored in several chunks, which lengthens its transaction."""
    return make_low_rank_rows(80 if seed % 4 else 10_000, COLUMN_COUNT, 3, seed=seed)


@dataclass(frozen=True)
class ModelState:
    """The expected state of a model."""

    versions: dict = field(default_factory=dict)  # the batch seeds of each version
    aliases: dict = field(default_factory=dict)
    last_version: int = 0
    event_count: int = 0

    def add_version(self, seeds):
        number = self.last_version + 1
        aliases = self.aliases or {"default": number}
        return ModelState(
            self.versions | {number: seeds}, aliases, number, self.event_count + (1 if self.aliases else 2)
        )

    def add_event(self, **fields):
        return replace(self, event_count=self.event_count + 1, **fields)


class Writer:
    """A client that changes one model until the server exits. Only the outcome of its last request is unknown."""

    def __init__(self, server, name, seed):
        self.server, self.name, self.path = server, name, f"/v1/models/{name}"
        self.random = random.Random(seed)
        self.acknowledged_state = self.pending_state = ModelState()
        self.verified_versions = set()
        self.change_count = 0

    def write_until_disconnected(self):
        while True:
            method, path, arguments, self.pending_state = self._choose_change(self.acknowledged_state)
            try:
                response = self.server.http.request(method, self.path + path, **arguments)
            except httpx2.TransportError:
                return
            assert response.is_success, response.text
            self.acknowledged_state = self.pending_state
            self.change_count += 1

    def _choose_change(self, state):
        seed, random_value = self.random.randrange(2**31), self.random.random()
        unaliased_versions = sorted(state.versions.keys() - state.aliases.values())
        if unaliased_versions and (random_value < 0.2 or len(unaliased_versions) > 5):
            deleted_version = self.random.choice(unaliased_versions)
            remaining_versions = {
                number: seeds for number, seeds in state.versions.items() if number != deleted_version
            }
            return "DELETE", f"@{deleted_version}", {}, state.add_event(versions=remaining_versions)
        if random_value < 0.5 or not state.versions:
            return "POST", "/fit?n_components=3", make_npy_body(make_batch(seed)), state.add_version([seed])
        if random_value < 0.6:
            seeds = [*state.versions[max(state.versions)], seed]
            return "POST", "/partial-fit", make_npy_body(make_batch(seed)), state.add_version(seeds)
        if random_value < 0.9 and unaliased_versions:
            alias, target = self.random.choice(["default", "live"]), self.random.choice(unaliased_versions)
            new_state = state.add_event(aliases=state.aliases | {alias: target})
            return "PUT", f"/aliases/{alias}", {"json": {"version": target}}, new_state
        if "live" in state.aliases:
            return "DELETE", "/aliases/live", {}, state.add_event(aliases={"default": state.aliases["default"]})
        return "DELETE", "", {}, state.add_event(versions={}, aliases={})

    def verify_state(self):
        versions = self._list_items("versions")
        aliases = {alias: item["version"] for item in versions for alias in item["aliases"]}
        actual_state = {item["version"] for item in versions}, aliases, len(self._list_items("history"))
        allowed_states = [self.acknowledged_state, self.pending_state]
        matching_states = [
            state for state in allowed_states if actual_state == (set(state.versions), state.aliases, state.event_count)
        ]
        assert matching_states, (actual_state, allowed_states)
        self.acknowledged_state = self.pending_state = matching_states[0]
        for number in self.acknowledged_state.versions.keys() - self.verified_versions:
            training_rows = np.vstack([make_batch(seed) for seed in self.acknowledged_state.versions[number]])
            scores = self.server.score(f"{self.name}@{number}", "transform", PROBE_ROWS)["rows"]
            assert_same_up_to_sign(np.array(scores), compute_expected_scores(training_rows, PROBE_ROWS, 3), 1e-7)
            assert self.server.http.get(f"{self.path}@{number}/export").is_success  # reads both blobs
            self.verified_versions.add(number)

    def _list_items(self, resource):
        items, query = [], {"limit": 1_000}
        while query.get("cursor", True):
            response = self.server.http.get(f"{self.path}/{resource}", params=query)
            if response.status_code == 404:
                break
            items += response.json()["items"]
            query["cursor"] = response.json()["next"]
        return items


def wait_for_change(writers):
    """Wait for an acknowledged change, so that each kill follows one even on a slow machine."""
    initial_counts = [writer.change_count for writer in writers]
    wait_until(lambda: [writer.change_count for writer in writers] != initial_counts, interval=0.005)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_acknowledged_changes_are_durable_and_atomic_after_sigkill(create_database, tmp_path, seed):
    delay_generator = random.Random(seed)
    with Server(tmp_path, create_database()) as server, ThreadPoolExecutor(3) as pool:
        writers = [Writer(server, f"m{number}", 10 * seed + number) for number in range(3)]
        for _ in range(KILLS_PER_ROUND):
            futures = [pool.submit(writer.write_until_disconnected) for writer in writers]
            try:
                wait_for_change(writers)
                time.sleep(delay_generator.uniform(0, 0.5))
            finally:
                server.kill()
            for future in futures:
                future.result()
            server.start()
            for writer in writers:
                writer.verify_state()
        for writer in writers:
            writer.verified_versions.clear()
            writer.verify_state()
    stored_tables = read_all_tables(server.database_url)
    versions = {(writer.name, number) for writer in writers for number in writer.acknowledged_state.versions}
    parts = {(*version, part) for version in versions for part in ("scoring", "training")}
    assert {(row.model, row.version, row.part) for row in stored_tables["blobs"]} == parts
    print(f"{sum(writer.change_count for writer in writers)} changes acknowledged around {KILLS_PER_ROUND} kills")
