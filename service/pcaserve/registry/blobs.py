"""Storage of the scoring and training blobs of a version.

The training blob of a partial fit repeats most of its parent's, so it is stored as a Zstandard delta. These are skip
deltas: the nth version in a series of partial fits is based on number n & (n - 1), so a read applies at most
log2(n) + 1 deltas, and about as many deltas are based on one version.
"""

from compression import zstd
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import BindParameter, Connection, bindparam, delete, func, insert, select
from xxhash import xxh3_128_hexdigest

from pcaserve.database.schema.registry import blobs, training_deltas, versions
from pcaserve.errors import Damaged
from pcaserve.memory_budget import reserve_memory, reserve_memory_temporarily
from pcaserve.model.model import Model
from pcaserve.model.serialization.format import FormatError
from pcaserve.model.training.state import TrainingState
from pcaserve.registry.aliases import build_version_not_found_error
from pcaserve.registry.blob_codec import decode_part

SCORING, TRAINING = "scoring", "training"
_CHUNK_BYTES = 2**22
# Deltas are computed under the registry's write lock, so larger blobs are stored in full.
_MAX_DELTA_INPUT_BYTES = 2**26
_DELTA_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.enable_long_distance_matching: 1,
    zstd.CompressionParameter.window_log: 27,
}

_KEY: dict[str, BindParameter[Any]] = {"model": bindparam("model"), "version": bindparam("version")}
_INSERT_CHUNK = insert(blobs)
_SELECT_CHUNKS = select(blobs.c.data).filter_by(**_KEY, part=bindparam("part")).order_by(blobs.c.piece)
_SELECT_SIZE = select(func.sum(func.length(blobs.c.data))).filter_by(**_KEY, part=bindparam("part"))
_SELECT_VERSION = select(*versions.c["version_id", "scoring_digest", "training_digest"]).filter_by(**_KEY)
_SELECT_DELTA = select(training_deltas.c.base_version, training_deltas.c.sequence_number).filter_by(**_KEY)


class _ChainLink(NamedTuple):
    version: int
    sequence_number: int  # 0 for a blob that is stored in full


def load_blob[T: (Model, TrainingState)](
    connection: Connection, part_class: type[T], name: str, version: int
) -> tuple[T, int, str]:
    """Return one part of a version, its size in bytes, and the version's `version_id`."""
    part = SCORING if part_class is Model else TRAINING
    row = connection.execute(_SELECT_VERSION, {"model": name, "version": version}).first()
    if row is None:
        raise build_version_not_found_error(name, version)
    try:
        if part == SCORING:
            blob = _read_chunks(connection, name, version, part)
        else:
            blob = _read_training_blob(connection, name, version)
        if xxh3_128_hexdigest(blob) != row._mapping[f"{part}_digest"]:
            raise FormatError("its checksum does not match")
        # The scoring part counts against the cache's limit instead.
        reserve_memory(len(blob) if part == TRAINING else 0)
        return decode_part(part_class, blob), len(blob), row.version_id
    except (FormatError, zstd.ZstdError) as error:
        message = f"The stored {part} data of {name}@{version} cannot be read: {error}."
        raise Damaged("damaged_version", message, hint="Restore it from a backup, or fit again.") from None


def insert_blob(connection: Connection, name: str, version: int, part: str, blob: bytes) -> None:
    for index, start in enumerate(range(0, len(blob), _CHUNK_BYTES)):
        key = {"model": name, "version": version, "part": part, "piece": index}
        connection.execute(_INSERT_CHUNK, key | {"data": blob[start : start + _CHUNK_BYTES]})


def insert_training_blob(connection: Connection, name: str, version: int, blob: bytes, parent: int | None) -> None:
    """Store a training blob, as a delta against an ancestor if the version extends `parent`."""
    if parent is None:
        insert_blob(connection, name, version, TRAINING, blob)
        return
    chain = _read_chain(connection, name, parent)
    sequence_number = chain[0].sequence_number + 1
    base = next(link for link in chain if link.sequence_number <= sequence_number & (sequence_number - 1))
    _insert_delta(connection, name, _ChainLink(version, sequence_number), blob, base.version)


def rebase_dependent_blobs(connection: Connection, name: str, version: int) -> None:
    """Rewrite the deltas that are based on `version`, which is about to be deleted."""
    query = select(*training_deltas.c["version", "sequence_number"]).filter_by(model=name, base_version=version)
    new_base = connection.scalar(_SELECT_DELTA, {"model": name, "version": version})
    for link in map(_ChainLink._make, connection.execute(query.order_by(training_deltas.c.version)).all()):
        with suppress(zstd.ZstdError):  # a corrupt delta must not prevent the deletion
            blob = _read_training_blob(connection, name, link.version)
            connection.execute(delete(training_deltas).filter_by(model=name, version=link.version))
            connection.execute(delete(blobs).filter_by(model=name, version=link.version, part=TRAINING))
            _insert_delta(connection, name, link, blob, new_base)
            new_base = new_base or link.version


def _insert_delta(connection: Connection, name: str, link: _ChainLink, blob: bytes, base_version: int | None) -> None:
    """Store `blob` as a delta against `base_version` if that halves its size, and otherwise in full."""
    if base_version and len(blob) <= _MAX_DELTA_INPUT_BYTES:
        with suppress(zstd.ZstdError):  # the base is corrupt
            prefix = _build_zstd_prefix(_read_training_blob(connection, name, base_version))
            if len(delta := zstd.compress(blob, options=_DELTA_OPTIONS, zstd_dict=prefix)) < len(blob) / 2:
                connection.execute(
                    insert(training_deltas).values(model=name, base_version=base_version, **link._asdict())
                )
                blob = delta
    insert_blob(connection, name, link.version, TRAINING, blob)


def _read_chain(connection: Connection, name: str, version: int) -> list[_ChainLink]:
    """Return `version` and its successive bases, ending with the one that is stored in full."""
    chain = []
    while delta := connection.execute(_SELECT_DELTA, {"model": name, "version": version}).first():
        chain.append(_ChainLink(version, delta.sequence_number))
        version = min(delta.base_version, version - 1)  # a corrupt row cannot form a cycle
    return [*chain, _ChainLink(version, 0)]


def _read_training_blob(connection: Connection, name: str, version: int) -> bytes:
    *deltas, root = _read_chain(connection, name, version)
    blob = _read_chunks(connection, name, root.version, TRAINING)
    for link in reversed(deltas):
        delta = _read_chunks(connection, name, link.version, TRAINING)
        blob = zstd.decompress(delta, zstd_dict=_build_zstd_prefix(blob))
    return blob


def _build_zstd_prefix(base: bytes) -> tuple[zstd.ZstdDict, int]:
    return zstd.ZstdDict(base.ljust(8), is_raw=True).as_prefix  # a missing base is padded to the minimum length


def _read_chunks(connection: Connection, name: str, version: int, part: str) -> bytes:
    key = {"model": name, "version": version, "part": part}
    with reserve_memory_temporarily(2 * (connection.scalar(_SELECT_SIZE, key) or 0)):  # the chunks, and their copy
        return b"".join(connection.scalars(_SELECT_CHUNKS, key))
