"""The adapter for SciPy sparse matrices, which are sent as `save_npz` files and never densified."""

import io
from typing import Any

from scipy import sparse

from pcaserve_client.adapters.base import build_table_type_error
from pcaserve_client.adapters.numpy import ArrayResultAdapter
from pcaserve_client.media_types import SPARSE
from pcaserve_client.upload import Upload


class SparseAdapter(ArrayResultAdapter):
    def __init__(self, matrix: Any) -> None:
        if matrix.ndim != 2:
            raise build_table_type_error(f"{type(matrix).__name__} with ndim={matrix.ndim}")
        self._matrix = matrix.tocsr()

    def __len__(self) -> int:
        return int(self._matrix.shape[0])

    @property
    def nbytes(self) -> int:
        return int(self._matrix.data.nbytes + self._matrix.indices.nbytes + self._matrix.indptr.nbytes)

    def serialize_rows(self, rows: slice) -> Upload:
        file = io.BytesIO()
        sparse.save_npz(file, self._matrix[rows], compressed=False)
        return Upload(file.getvalue(), SPARSE)
