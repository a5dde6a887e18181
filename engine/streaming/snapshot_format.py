"""The format of a detector's snapshot. It stores records and counts, but not the index.

Version 2 has the framing of snapshot_codec.py, with:

- the magic `farpoint`, and as checksum the CRC-32 of the header and the body, seeded with the
  header's length;
- a `SnapshotHeader` as the header;
- a body of little-endian 8-byte items. Each key has, in order:
  - its total record count, and the end of its last classified window;
  - with time windows or named queries, its key metadata (see state/key_metadata.py);
  - with calibration or shingles, its normalization (see spatial/normalization.py), whose history
    is that of the oldest record;
  - its retained records, oldest first, and then those in its reorder buffer. Each is float64
    values, int64 source ids and the internal metadata (see query_table.py). Without key metadata,
    a key retains its last `window` records;
  - one byte per retained record, 1 if it was reported, padded to a multiple of 8.

snapshot_migration.py converts version 1.
"""

import zlib
from collections.abc import Buffer
from dataclasses import asdict

import msgspec
import numpy as np

from farpoint.engine.arrays import Ints, Key
from farpoint.engine.config.resume import find_incompatible_name, format_incompatibility
from farpoint.engine.config.settings import Emit, ResolvedSettings
from farpoint.engine.errors import FarpointError
from farpoint.engine.streaming.snapshot_codec import SnapshotCodec

VERSION = 2
_CODEC = SnapshotCodec(
    magic=b"farpoint",
    version=VERSION,
    compute_checksum=lambda header, body: zlib.crc32(body, zlib.crc32(header, len(header))),
    wrong_magic_message="This is not a Farpoint snapshot. Pass the result of snapshot().",
)


class SnapshotHeader(msgspec.Struct, frozen=True, kw_only=True):
    """The settings and the keys of a snapshot."""

    settings: ResolvedSettings
    shingle: int
    emit: Emit
    column_count: int = msgspec.field(name="columns")
    source_id_count: int = msgspec.field(name="tag_width")
    keys: list[Key]
    text_column_count: int = msgspec.field(name="text_columns")
    texts: list[str]  # the values of text columns are indices into this list
    queries: dict[str, ResolvedSettings] | None = None
    marked_records: list[list[int]] = []  # see windows/result_buffer.py
    version: int = 1


def encode_snapshot(header: SnapshotHeader, body: Ints) -> bytes:
    return _CODEC.encode(msgspec.to_builtins(header), body.data)


def decode_snapshot(snapshot: Buffer) -> tuple[SnapshotHeader, Ints]:
    """Return the header and a copy of the body. Raise `FarpointError` if it is not readable."""
    header, body = _CODEC.decode(snapshot)
    return msgspec.convert(header, SnapshotHeader), np.frombuffer(body, np.int64).copy()


def validate_compatibility(saved_header: SnapshotHeader, current_header: SnapshotHeader) -> None:
    """Raise `FarpointError` if the saved state cannot resume."""
    saved, current = _to_values(saved_header), _to_values(current_header)
    if name := find_incompatible_name(saved, current, current_header.settings):
        raise FarpointError(format_incompatibility(name, saved, current, "reset the state"))


def _to_values(header: SnapshotHeader) -> dict[str, object]:
    return asdict(header.settings) | {
        "queries": header.queries is not None,
        "emit": header.emit,
        "columns": header.column_count,
        "text_columns": header.text_column_count,
        "shingle": header.shingle,
        "source_id_count": header.source_id_count,
    }
