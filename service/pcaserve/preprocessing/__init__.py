"""The stored preprocessing that precedes every method: one-hot encoding, the log transform and normalization."""

from pcaserve.preprocessing.preprocessor import EncodedColumn, Preprocessor, normalize_rows
from pcaserve.preprocessing.schemas import Normalization, Preprocessing

__all__ = ["EncodedColumn", "Normalization", "Preprocessing", "Preprocessor", "normalize_rows"]
