"""Process eight bytes at a time, as an unaligned little-endian integer."""

from typing import Any

from farpoint.engine.jit.bounds_checks import INT64, emit_checked_pointer
from farpoint.engine.jit.decorators import inline, instruction
from farpoint.engine.jit.pointers import BytePointer, set_alias_metadata

WORD_BYTES = 8
_LOW_BITS = 0x0101010101010101
_HIGH_BITS = 0x8080808080808080 - 2**64


def _emit_word_pointer(builder: Any, pointer: Any) -> Any:
    pointer = emit_checked_pointer(builder, pointer, INT64(WORD_BYTES))
    return builder.bitcast(pointer, INT64.as_pointer())


@instruction(int)
def load_word(builder: Any, pointer: Any) -> Any:
    return set_alias_metadata(builder.load(_emit_word_pointer(builder, pointer), align=1))


@instruction(None)
def store_word(builder: Any, pointer: Any, word: Any) -> None:
    set_alias_metadata(builder.store(word, _emit_word_pointer(builder, pointer), align=1))


@instruction(int)
def multiply_add(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return `left * right + addend` modulo 2**64. In numba, signed overflow is undefined."""
    return builder.add(builder.mul(left, right), addend)


@instruction(int)
def find_first_flag(builder: Any, flags: Any) -> Any:
    """Return the index of the first nonzero byte, or `WORD_BYTES`."""
    trailing_zeros = builder.and_(builder.not_(flags), builder.sub(flags, INT64(1)))
    return builder.lshr(builder.ctpop(trailing_zeros), INT64(3))


@inline
def flag_less(word: int, limit: int) -> int:
    """Flag the first byte that is below `limit`. Later bytes may be flagged wrongly."""
    return multiply_add(_LOW_BITS, -limit, word) & ~word & _HIGH_BITS


@inline
def flag_equal(word: int, byte: int) -> int:
    """Flag the first byte that equals `byte`. Later bytes may be flagged wrongly."""
    return flag_less(word ^ multiply_add(_LOW_BITS, byte, 0), 1)


@inline
def are_equal(left: BytePointer, right: BytePointer, length: int) -> bool:
    difference = 0
    if length < WORD_BYTES:
        for offset in range(length):
            difference |= left[offset] ^ right[offset]
        return difference == 0
    offset = 0
    while offset < length - WORD_BYTES:
        if load_word(left + offset) != load_word(right + offset):
            return False
        offset += WORD_BYTES
    return load_word(left + (length - WORD_BYTES)) == load_word(right + (length - WORD_BYTES))
