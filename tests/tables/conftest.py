import pytest


@pytest.fixture(params=["python", "polars"])
def csv_parser(request, monkeypatch):
    """Run the test with each CSV parser: Python's, which reads small files, and Polars'."""
    if request.param == "polars":
        monkeypatch.setattr("pcaserve.tables.formats.csv.reader._POLARS_MIN_BYTES", 0)
        monkeypatch.setattr("pcaserve.tables.formats.csv.reader._read_chunk_as_json", lambda *_: None)


@pytest.fixture
def small_chunks(monkeypatch):
    """Split a body of a few hundred bytes into chunks, as a large body is split."""
    for name, size_bytes in {
        "csv.reader._POLARS_MIN_BYTES": 0,
        "csv.reader._CHUNK_BYTES": 40,
        "csv.reader._JSON_SLICE_BYTES": 40,
        "csv.reader._CHUNK_BYTES_PER_COLUMN": 0,
        "json.envelope._UNSCANNED_BODY_BYTES": 0,
        "json.object_rows._MIN_BYTES": 0,
        "json.scanner.SCAN_BYTES": 37,
        "json.scanner.CHUNK_BYTES": 80,
        "json.chunked_reader.CHUNK_BYTES": 80,
    }.items():
        monkeypatch.setattr(f"pcaserve.tables.formats.{name}", size_bytes)
