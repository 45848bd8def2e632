"""Every public name, type and default of a release still exists. Additions are allowed."""

import json
import re
from pathlib import Path

import pytest

from tests.public_interface.snapshot import collect_interface, flatten_tree

RELEASED_INTERFACE = json.loads((Path(__file__).parent / "0.1.0.json").read_text())
# Regular expressions for released entries that were changed intentionally, each with an entry in CHANGELOG.md.
INTENTIONAL_CHANGES = (
    '(fit/post|aliases/{alias}/(put|delete))/x-access="admin"',  # the trainer role is enough
    "schemas/Table/properties/(columns|ids)/default=null",  # it made them required in TypeScript
    'export/get/x-access="admin"',  # formats without training rows need only the client role
    'TensorMetadata/properties/datatype/const="FP64"',  # categorical and boolean inputs
)


@pytest.fixture(scope="module")
def current_interface(server):
    return collect_interface(server.http)


@pytest.mark.parametrize("section", RELEASED_INTERFACE)
def test_released_interface_is_unchanged(current_interface, section):
    released_entries = set(flatten_tree(RELEASED_INTERFACE[section], section))
    missing_entries = released_entries - set(flatten_tree(current_interface[section], section))
    assert not sorted(entry for entry in missing_entries if not re.search("|".join(INTENTIONAL_CHANGES), entry))
