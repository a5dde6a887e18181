"""Decompress gzip, xz, bzip2 and zstd, which are detected by their signatures."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from io import BufferedIOBase, BufferedReader
from typing import Any

DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError)


def _open_zstd(file: BufferedReader) -> Any:
    import pyarrow as pa  # the standard library has zstd only since Python 3.14

    return pa.CompressedInputStream(file, "zstd")


_OPENER_BY_SIGNATURE: dict[bytes, Callable[[BufferedReader], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"\xfd7zXZ": lzma.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _open_zstd,  # a frame, or a skippable frame
}


def open_decompressed(file: BufferedReader) -> BufferedIOBase:
    """Return a stream of the decompressed content, or `file` if it is not compressed."""
    head = file.peek(16)
    for signature, open_stream in _OPENER_BY_SIGNATURE.items():
        if re.match(signature, head):
            stream: BufferedIOBase = open_stream(file)
            return stream
    return file
