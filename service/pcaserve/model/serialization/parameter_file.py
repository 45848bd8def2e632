"""The `.npz` body of `import-parameters`: a scaler, components, calibration rows and optional feature names."""

import numpy as np

from pcaserve.errors import Invalid, PcaserveError
from pcaserve.limits import Limits
from pcaserve.memory_budget import reserve_memory
from pcaserve.model.serialization.format import FormatError
from pcaserve.model.serialization.npz import parse_array, read_npz_members
from pcaserve.model.training.parameter_import import ImportedParameters
from pcaserve.tables import NPY, ExpectedColumns, ReadOptions, Table, read_table

_PARAMETER_NAMES = ("mean", "scale", "components", "explained_variance")
_REQUIRED_MEMBERS = {*_PARAMETER_NAMES, "rows"}


def read_parameter_file(content: bytes, limits: Limits) -> tuple[ImportedParameters, Table]:
    """Parse an untrusted, uncompressed `.npz` file. Raise `Invalid` (`bad_parameters`) if it is malformed."""
    reserve_memory(3 * len(content))
    try:
        members = read_npz_members(content)
        if members.keys() - {"features"} != _REQUIRED_MEMBERS:
            raise FormatError(f"its arrays must be {', '.join(sorted(_REQUIRED_MEMBERS))} and optionally features")
        arrays = {name: parse_array(members[name], "fiu").astype(np.float64) for name in _PARAMETER_NAMES}
        table = read_table(members["rows"], NPY, ReadOptions(), ExpectedColumns(), limits)
        if "features" in members:
            features = parse_array(members["features"], "U")
            if features.shape != table.values.shape[1:] or len(set(features)) < len(features):
                raise FormatError("features must have one unique name for each column of rows")
            table = Table(table.values, tuple(features.tolist()))
    except PcaserveError, MemoryError:
        raise
    except Exception as error:  # NumPy raises several exception types for invalid text
        message = f"The body is not a valid parameter file: {str(error)[:200]}."
        raise Invalid("bad_parameters", message, hint="Write it with numpy.savez.") from None
    return ImportedParameters(**arrays), table
