"""Kernels that navigate tokenized JSON.

A value's signature lists its names and kinds, but not its contents. It has one entry per nested
value: a kind, a depth, an array length in `LENGTH_DIGITS` bytes if the value is an array of
scalars, the name, and a zero byte. Of any other array, only the first element is listed.

A value's slots are its tokens in the order of its signature, including each element of an array of
scalars. Slot 0 is the absent token.
"""

import numpy as np

from farpoint.connectors.tokenizer.json_kernels import LATER_ELEMENT, TokenArrays
from farpoint.connectors.tokenizer.token_kinds import (
    ARRAY,
    NULL,
    NUMBER_ARRAY,
    NUMERIC_STRING,
    OBJECT,
    SCALAR_ARRAY,
)
from farpoint.connectors.tokenizer.words import WORD_BYTES, load_word, store_word
from farpoint.engine.jit.decorators import InputInts, OutputInts, entry, inline
from farpoint.engine.jit.pointers import BytePointer, cast_address, get_data_pointer

LARGE_NUMBER_FLAG = 16  # added to the kind of a number that could be an epoch timestamp
MIN_LARGE_NUMBER = 1e9
ELEMENT_FLAG = 32  # added to the kind of an array's element
NONZERO_FLAG = 128  # set in each byte of a kind or a length, so that only terminators are zero
LENGTH_DIGITS, LENGTH_DIGIT_BITS = 4, 7
MAX_ENTRY_OVERHEAD = 3 + LENGTH_DIGITS + WORD_BYTES


@inline
def _classify_array(tokens: TokenArrays, token: int) -> int:
    number_count = null_count = 0
    length = tokens.sizes[token] - 1
    for element in range(token + 1, token + 1 + length):
        kind = tokens.kinds[element]
        if kind >= OBJECT:
            return ARRAY
        number_count += kind >= NUMERIC_STRING
        null_count += kind == NULL
    if length == 0:
        return ARRAY
    return NUMBER_ARRAY if number_count and number_count + null_count == length else SCALAR_ARRAY


@inline
def _copy_name(tokens: TokenArrays, start: int, length: int, output: BytePointer) -> None:
    """Write a name and a zero byte. This may overwrite up to `WORD_BYTES` further bytes."""
    offset = 0
    while offset < length:
        if start + offset + WORD_BYTES <= tokens.data_size:
            store_word(output + offset, load_word(tokens.data + (start + offset)))
            offset += WORD_BYTES
        else:
            output[offset] = tokens.data[start + offset]
            offset += 1
    output[length] = 0


@inline
def _has_same_signature(tokens: TokenArrays, root: int, previous_root: int) -> bool:
    """Test cheaply whether two consecutive messages have one signature. False proves nothing."""
    distance = root - previous_root
    if tokens.depths[root] > 0 or distance == 0 or tokens.name_gaps[root] != distance:
        return False
    for token in range(root, root + distance):
        is_large = tokens.numbers[token] >= MIN_LARGE_NUMBER
        if tokens.kinds[token] != tokens.kinds[token - distance] or is_large != (
            tokens.numbers[token - distance] >= MIN_LARGE_NUMBER
        ):
            return False
    return True


@entry
def write_signatures(
    address: int,
    values: InputInts,
    signature_address: int,
    signature_starts: OutputInts,
    signature_lengths: OutputInts,
    slots: OutputInts,
    slot_offsets: OutputInts,
) -> None:
    """Write the signature and the slots of each token in `values`."""
    tokens, output = cast_address(TokenArrays, address), cast_address(np.uint8, signature_address)
    slot_tokens = get_data_pointer(np.int64, slots)
    position = slot = 0
    for row in range(len(values)):
        slot_offsets[row], slot_tokens[slot] = slot, 0
        slot += 1
        token = root = values[row]
        if row > 0 and _has_same_signature(tokens, root, values[row - 1]):
            signature_starts[row] = signature_starts[row - 1]
            signature_lengths[row] = signature_lengths[row - 1]
            previous_slot, distance = slot_offsets[row - 1] + 1, root - values[row - 1]
            while slot_tokens[previous_slot]:  # up to this row's slot 0
                slot_tokens[slot] = slot_tokens[previous_slot] + distance
                slot, previous_slot = slot + 1, previous_slot + 1
            continue
        signature_starts[row] = position
        end, root_depth = root + tokens.sizes[root], tokens.depths[root]
        while token < end:
            name_length = tokens.name_lengths[token] + 0 if token > root else 0
            if name_length == LATER_ELEMENT:
                token += tokens.sizes[token]
                continue
            kind = tokens.kinds[token] + 0
            if kind == ARRAY:
                kind = _classify_array(tokens, token)
            flags = LARGE_NUMBER_FLAG * (tokens.numbers[token] >= MIN_LARGE_NUMBER)
            output[position] = NONZERO_FLAG | ELEMENT_FLAG * (name_length < 0) | flags | kind
            output[position + 1] = tokens.depths[token] - root_depth + 1
            position += 2
            name_start = tokens.starts[token] - tokens.name_gaps[token]
            slot_tokens[slot] = token
            slot, token = slot + 1, token + 1
            if kind > ARRAY:
                length = tokens.sizes[token - 1] - 1
                for digit in range(LENGTH_DIGITS):
                    output[position + digit] = NONZERO_FLAG | length >> LENGTH_DIGIT_BITS * digit
                for index in range(length):
                    slot_tokens[slot + index] = token + index
                position, slot, token = position + LENGTH_DIGITS, slot + length, token + length
            name_length = max(name_length, 0)
            _copy_name(tokens, name_start, name_length, output + position)
            position += name_length + 1
        signature_lengths[row] = position - signature_starts[row]


@entry
def gather_slots(
    slots: InputInts,
    slot_offsets: InputInts,
    selections: InputInts,
    selection_index: InputInts,
    width: int,
    output: OutputInts,
) -> None:
    """Copy `width` slots of each row. `selections` has `width` slot numbers per selection."""
    for row in range(len(slot_offsets)):
        first_slot, first_column = slot_offsets[row], selection_index[row] * width
        for column in range(width):
            output[row * width + column] = slots[first_slot + selections[first_column + column]]


@entry
def list_elements(address: int, arrays: InputInts, elements: OutputInts, counts: OutputInts) -> int:
    """Write the elements of each token in `arrays`, and their count. Return the total count."""
    tokens, total = cast_address(TokenArrays, address), 0
    for row in range(len(arrays)):
        array, first = arrays[row], total
        if tokens.kinds[array] == ARRAY:
            element = array + 1
            while element < array + tokens.sizes[array]:
                elements[total] = element
                element, total = element + tokens.sizes[element], total + 1
        counts[row] = total - first
    return total
