"""Reads a sparse matrix that `scipy.sparse.save_npz` wrote."""

import io
import math

import numpy as np
from scipy import sparse

from pcaserve.errors import Invalid, PcaserveError, Unreadable
from pcaserve.tables.array_utils import mask_missing_markers
from pcaserve.tables.context import ReadContext
from pcaserve.tables.formats.npy_header import read_npy_header
from pcaserve.tables.formats.zip_archive import ARCHIVE_ERRORS, open_archive
from pcaserve.tables.table import Table

# A stored value, with its indices, in the loaded matrix and in its CSR copy.
_STORED_VALUE_BYTES = 40


def read_sparse_matrix(body: bytes, context: ReadContext) -> Table:
    """Read a matrix in any SciPy format as canonical CSR. The cell limit applies to its stored values and its rows."""
    try:
        _check_member_sizes(body, context)
        matrix = sparse.load_npz(io.BytesIO(body))
        if matrix.ndim != 2 or matrix.dtype.kind not in "fiub":
            message = f"A sparse table must be a matrix of real numbers, not {matrix.ndim}-D {matrix.dtype}."
            raise Invalid("not_a_table", message)
        context.check_shape(0, matrix.shape[1])
        context.check_shape(max(matrix.shape[0], matrix.data.size), 1, _STORED_VALUE_BYTES)
        # SciPy's compiled routines do not check bounds, and its own check skips a matrix with no stored values.
        if hasattr(matrix, "check_format"):
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError("its index pointers decrease")
            matrix.check_format(full_check=True)
        matrix = sparse.csr_array(matrix.astype(np.float32 if matrix.dtype == np.float32 else np.float64, copy=False))
        matrix.sum_duplicates()
    except PcaserveError:
        raise
    except (*ARCHIVE_ERRORS, TypeError, AttributeError) as error:
        message = f"The input is not a valid sparse matrix: {str(error)[:200].rstrip('.')}."
        raise Unreadable("bad_sparse", message, hint="Write it with scipy.sparse.save_npz.") from None
    matrix.data = mask_missing_markers(matrix.data, context.options.na_values)
    return Table(np.empty((matrix.shape[0], 0)), is_positional=True, sparse=matrix)


def _check_member_sizes(body: bytes, context: ReadContext) -> None:
    """Check the sizes that the archive and each array's header declare, since NumPy allocates the declared size."""
    with open_archive(body, context) as archive:
        for member in archive.infolist():
            with archive.open(member) as stream:
                shape, _, dtype, _ = read_npy_header(stream)
            if math.prod(shape) * max(dtype.itemsize, 1) > member.file_size:
                raise ValueError(f"{member.filename} is truncated")
