import pytest

from pcaserve.datasets.formats import base, csv, csv_partitioning, parquet_decoding


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Shrink the size limits, so that a few thousand rows span many blocks and partitions."""
    monkeypatch.setattr(base, "PARTITION_CELLS", 12_000)
    monkeypatch.setattr(base, "_BLOCK_CELLS", 3_000)
    monkeypatch.setattr(parquet_decoding, "_MAX_DECODER_BYTES", 200_000)
    monkeypatch.setattr(csv_partitioning, "_LOOKAHEAD_BYTES", 8_000)
    monkeypatch.setattr(csv, "_SAMPLE_BYTES", 30_000)
