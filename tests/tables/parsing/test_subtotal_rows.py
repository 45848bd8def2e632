"""The cost of the search for subtotals."""

from unittest.mock import Mock

import numpy as np

from pcaserve.tables.parsing import subtotal_rows


def test_identical_rows_are_not_compared_one_by_one(monkeypatch):
    compare_row = Mock(wraps=subtotal_rows._equals_any_row)
    monkeypatch.setattr(subtotal_rows, "_equals_any_row", compare_row)
    assert subtotal_rows.find_subtotal_rows(np.ones((10_000, 3))) == []
    assert 0 < compare_row.call_count < 500
