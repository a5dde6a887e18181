"""The framing that detector snapshots and incident snapshots share.

A snapshot is, in order: 8 magic bytes; three little-endian uint32 (the format version, the length
of the header, and a checksum); the header, as JSON; and a binary body.
"""

import json
import struct
from collections.abc import Buffer, Callable
from dataclasses import dataclass
from typing import Any

from farpoint.engine.errors import FarpointError

_PREFIX = struct.Struct("<8sIII")


@dataclass(frozen=True, kw_only=True)
class SnapshotCodec:
    """Encodes and decodes one kind of snapshot."""

    magic: bytes
    version: int  # the version to write, and the latest to read
    compute_checksum: Callable[[bytes, Buffer], int]  # of the encoded header and the body
    wrong_magic_message: str

    def encode(self, header: Any, body: Buffer) -> bytes:
        header_json = json.dumps(header).encode()
        checksum = self.compute_checksum(header_json, body)
        prefix = _PREFIX.pack(self.magic, self.version, len(header_json), checksum)
        return b"".join((prefix, header_json, body))

    def decode(self, snapshot: Buffer) -> tuple[Any, memoryview]:
        """Return the parsed header and the body. Raise `FarpointError` if it is not readable."""
        data = memoryview(snapshot)
        if len(data) < _PREFIX.size or data[: len(self.magic)] != self.magic:
            raise FarpointError(self.wrong_magic_message)
        _, version, header_length, checksum = _PREFIX.unpack_from(data)
        if version > self.version:
            raise FarpointError(
                f"The snapshot has format version {version}, and this release reads up to "
                f"{self.version}. Upgrade Farpoint."
            )
        body_start = _PREFIX.size + header_length
        header_json, body = bytes(data[_PREFIX.size : body_start]), data[body_start:]
        if (
            version < 1
            or body_start > len(data)
            or self.compute_checksum(header_json, body) != checksum
        ):
            raise FarpointError("The snapshot is corrupt or truncated. Restore another copy.")
        return json.loads(header_json), body
