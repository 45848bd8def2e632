import io
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pcaserve.errors import Invalid
from pcaserve.limits import Limits
from pcaserve.tables import CSV, ExpectedColumns, ReadOptions, read_table


def read_input(body, media_type=CSV, *, expected=None, limits=None, **options):
    body = body.encode() if isinstance(body, str) else body
    return read_table(body, media_type, ReadOptions(**options), expected or ExpectedColumns(), limits or Limits())


def capture_error(body, media_type=CSV, error_class=Invalid, **options):
    with pytest.raises(error_class) as error_info:
        read_input(body, media_type, **options)
    return error_info.value


def get_numeric_columns(table):
    """Return the numeric columns by name, with None for a missing value. Assert that none has an error."""
    assert not [str(table.column_errors[name]) for name in table.columns if name in table.column_errors]
    cells = [[None if cell != cell else cell for cell in column] for column in table.values.T.tolist()]
    return dict(zip(table.columns, cells, strict=True))


def build_workbook(**sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    stream = io.BytesIO()
    workbook.save(stream)
    return stream.getvalue()


def build_arrow(table, compression=None, open_writer=pa.ipc.new_stream):
    stream = io.BytesIO()
    with open_writer(stream, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return stream.getvalue()


def build_parquet(table, **options):
    stream = io.BytesIO()
    pq.write_table(table, stream, **options)
    return stream.getvalue()


def build_npy_header(shape):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": "<f8", "fortran_order": False, "shape": shape})
    return stream.getvalue()


def build_workbook_from_xml(rows_xml, prolog=""):
    xml = f'{prolog}<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><sheetData>{rows_xml}</sheetData></worksheet>'
    stream = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(build_workbook(data=[[1]]))) as source_archive,
        zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as target_archive,
    ):
        for name in source_archive.namelist():
            target_archive.writestr(name, xml if name == "xl/worksheets/sheet1.xml" else source_archive.read(name))
    return stream.getvalue()
