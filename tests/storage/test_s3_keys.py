"""Unusual S3 keys, on Moto's server. Like AWS it keeps empty segments, which SeaweedFS removes."""

import numpy as np
import pytest
from moto.server import ThreadedMotoServer

from pcaserve.errors import Invalid
from pcaserve.storage import DataRoots
from pcaserve.storage.source_listing import require_outside_source
from tests.harness import find_free_port
from tests.jobs.support import connect_to_s3, open_source, read_source_values

KEYS = ["set//1.csv", "set///2.csv", "set/_day=1//3.csv", "set/a.csv", "set/a.csv/5.csv", "set/day=2/6.csv"]


@pytest.fixture(scope="module")
def s3():
    port = find_free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    with connect_to_s3(port) as client:
        for index, key in enumerate(KEYS):
            client.call_s3("put_object", Bucket="data", Key=key, Body=f"x,y\n{index},1\n".encode())
        for marker in ("set", "set/", "set/day=2", "set/day=2/", "set/_SUCCESS"):
            client.call_s3("put_object", Bucket="data", Key=marker, Body=b"")
        yield client
    server.stop()


@pytest.mark.parametrize(
    ("source", "expected"),
    [("set", range(6)), ("set/[12].csv", [0, 1]), ("set//1.csv", [0]), ("set/_day=1", [2]), ("set/day=*/*", [5])],
)
def test_every_key_under_source_is_read(s3, source, expected):
    np.testing.assert_array_equal(np.sort(read_source_values(open_source(source, root="s3://data"))[:, 0]), expected)


def test_destination_with_empty_segment_inside_source_is_rejected(s3):
    with pytest.raises(Invalid, match="matches the source"):
        require_outside_source(DataRoots(["s3://data"]), "set", "set//new//out.csv", follow_links=True)
