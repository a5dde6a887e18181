"""Kernels on spans, which are ranges of a byte buffer."""

import numpy as np

from farpoint.connectors.tokenizer.words import WORD_BYTES, are_equal, load_word, multiply_add
from farpoint.engine.jit.decorators import InputInts, OutputInts, entry, inline
from farpoint.engine.jit.pointers import BytePointer, cast_address, copy_items

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


@inline
def _mix_word(state: int, word: int) -> int:
    state = multiply_add(state ^ word, _HASH_MULTIPLIER, 0)
    return state ^ ((state >> 32) & 0xFFFFFFFF)


@inline
def _hash_span(span: BytePointer, length: int) -> int:
    state, last_word = length, 0
    if length < WORD_BYTES:
        for offset in range(length):
            last_word = last_word << 8 | span[offset]
    else:
        for offset in range(0, length - WORD_BYTES, WORD_BYTES):
            state = _mix_word(state, load_word(span + offset))
        last_word = load_word(span + (length - WORD_BYTES))
    return _mix_word(_mix_word(state, last_word), 0)


@entry
def assign_span_codes(
    address: int,
    starts: InputInts,
    lengths: InputInts,
    table: OutputInts,
    codes: OutputInts,
    first_rows: OutputInts,
) -> int:
    """Give equal spans equal codes, in order of appearance. Return the number of distinct spans.

    `table` is a zeroed hash table whose size is a power of two. Return -1 if it would become more
    than a quarter full. `first_rows` receives the first row that has each code.
    """
    data = cast_address(np.uint8, address)
    mask, count = len(table) - 1, 0
    for row in range(len(starts)):
        if row > 0 and starts[row] == starts[row - 1] and lengths[row] == lengths[row - 1]:
            codes[row] = codes[row - 1]
            continue
        span, length = data + starts[row], lengths[row]
        slot = _hash_span(span, length) & mask
        while True:
            code = table[slot] - 1
            if code >= 0:
                other = first_rows[code]
                if lengths[other] == length and are_equal(span, data + starts[other], length):
                    break
            else:
                if 4 * count >= len(table):
                    return -1
                code, count = count, count + 1
                first_rows[code], table[slot] = row, count
                break
            slot = (slot + 1) & mask
        codes[row] = code
    return count


@entry
def copy_spans(address: int, starts: InputInts, lengths: InputInts, target_address: int) -> None:
    """Concatenate the spans at `target_address`."""
    data, target = cast_address(np.uint8, address), cast_address(np.uint8, target_address)
    for row in range(len(starts)):
        copy_items(target, data + starts[row], lengths[row])
        target = target + lengths[row]
