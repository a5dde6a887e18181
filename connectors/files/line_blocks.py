"""Split a byte stream into blocks of complete lines, yielded as soon as they arrive."""

import codecs
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from farpoint.connectors.limits import MAX_MESSAGE_BYTES
from farpoint.engine.arrays import Ints

CHUNK_BYTES = 1 << 20
MAX_PEEK_BYTES = 64 << 20
_ENCODING_BY_BOM = {
    codecs.BOM_UTF32_LE: "utf-32",  # must precede the UTF-16 LE mark, which is its prefix
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class LineBlock(NamedTuple):
    """Consecutive UTF-8 lines, each terminated by a line feed."""

    first_line_number: int  # 1-based
    line_count: int
    data: bytes
    is_too_long: bool = False  # if True, one empty line replaces a line over the size limit

    def split_lines(self) -> list[bytes]:
        return self.data.split(b"\n")[:-1]

    def get_line_numbers(self) -> Ints:
        return np.arange(self.first_line_number, self.first_line_number + self.line_count)

    def slice_lines(self, start: int, stop: int | None = None) -> "LineBlock":
        lines = self.split_lines()[start:stop]
        return LineBlock(
            self.first_line_number + start, len(lines), b"\n".join([*lines, b""]), self.is_too_long
        )


class BlockStream:
    """An iterator over blocks that can also be read ahead, unless the input is a pipe."""

    def __init__(self, blocks: Iterable[LineBlock], *, is_live: bool) -> None:
        self._blocks, self._is_live = iter(blocks), is_live
        self._buffer: deque[LineBlock] = deque()
        self.is_fully_buffered = False

    def __iter__(self) -> Iterator[LineBlock]:
        while self._buffer:
            yield self._buffer.popleft()
        yield from self._blocks

    def buffer_block(self) -> LineBlock | None:
        """Read one more block without consuming it. Return None at the end of the input."""
        if (block := next(self._blocks, None)) is None:
            self.is_fully_buffered = True
        else:
            self._buffer.append(block)
        return block

    def peek_blocks(self) -> Iterator[LineBlock]:
        """Yield the buffered blocks and, from a file, more up to `MAX_PEEK_BYTES`."""
        yield from list(self._buffer)
        byte_count = sum(len(block.data) for block in self._buffer)
        while not self._is_live and byte_count < MAX_PEEK_BYTES and (block := self.buffer_block()):
            byte_count += len(block.data)
            yield block


def read_blocks(chunks: Iterable[bytes]) -> Iterator[LineBlock]:
    """Yield blocks of lines. Chunks may end anywhere, and must be below the line size limit."""
    line_number, partial_line = 1, bytearray()
    for chunk in chain(_normalize_newlines(_transcode_to_utf8(iter(chunks))), [None]):
        if chunk is None:
            chunk = b"\n" if partial_line else b""
        end = chunk.rfind(b"\n") + 1
        if not end:
            if len(partial_line) <= MAX_MESSAGE_BYTES:
                partial_line += chunk
            continue
        start = 0
        if len(partial_line) + chunk.find(b"\n") > MAX_MESSAGE_BYTES:
            yield LineBlock(line_number, 1, b"\n", is_too_long=True)
            line_number, partial_line, start = line_number + 1, bytearray(), chunk.find(b"\n") + 1
        data = b"".join([partial_line, memoryview(chunk)[start:end]])
        line_count = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
        if line_count:
            yield LineBlock(line_number, line_count, data)
        line_number, partial_line = line_number + line_count, bytearray(chunk[end:])


def _transcode_to_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = b""
    while len(head) < len(codecs.BOM_UTF32) and (chunk := next(chunks, None)) is not None:
        head += chunk
    for bom, encoding in _ENCODING_BY_BOM.items():
        if head.startswith(bom):
            texts = codecs.iterdecode(chain([head], chunks), encoding, errors="replace")
            return map(str.encode, texts)
    return chain([head.removeprefix(codecs.BOM_UTF8)], chunks)


def _normalize_newlines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    is_after_carriage_return = False
    for chunk in chunks:
        data = chunk.removeprefix(b"\n") if is_after_carriage_return else chunk
        is_after_carriage_return = chunk.endswith(b"\r")
        yield data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
