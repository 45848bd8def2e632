from tests.harness import Server
from tests.system.production.fuzzing import assert_conforms_to_openapi


def test_fuzzed_responses_conform_to_openapi(tmp_path):
    """Run a few cases per operation. The endurance tests run many more."""
    with Server(tmp_path) as server:
        assert_conforms_to_openapi(server, "--phases", "fuzzing", "--max-examples", "3")
