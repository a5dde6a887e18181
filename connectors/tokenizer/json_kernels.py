"""A JSON tokenizer (RFC 8259, plus NaN and Infinity) that writes one token per value.

Tokens are stored in document order, so a container's descendants directly follow it. Strings are
not unescaped, and their UTF-8 is not validated.
"""

import numpy as np

from farpoint.connectors.limits import MAX_NESTING_DEPTH
from farpoint.connectors.tokenizer.token_kinds import (
    ARRAY,
    BOOLEAN,
    NULL,
    NUMBER,
    NUMERIC_STRING,
    OBJECT,
    STRING,
)
from farpoint.connectors.tokenizer.words import (
    WORD_BYTES,
    are_equal,
    find_first_flag,
    flag_equal,
    flag_less,
    load_word,
)
from farpoint.engine.jit.decorators import InputInts, OutputInts, entry, inline, kernel
from farpoint.engine.jit.pointers import (
    BytePointer,
    FloatPointer,
    Int32Pointer,
    Int64Pointer,
    Struct,
    cast_address,
    struct,
)

# Error codes, which replace a message's root token.
MALFORMED, TOO_DEEP, TOO_LARGE, EMPTY = -1, -2, -3, -4
# The name length of a value that is not an object's member.
FIRST_ELEMENT, LATER_ELEMENT = -1, -2

QUOTE, BACKSLASH, MINUS, PLUS, POINT, COMMA, COLON, SPACE, ZERO, NINE = b'"\\-+.,: 09'
TAB, LINE_FEED, CARRIAGE_RETURN = b"\t\n\r"
_OPEN_BRACE, _OPEN_BRACKET, _LOWER_A, _LOWER_E, _LOWER_F, _LOWER_U = b"{[aefu"
_CLOSER_DISTANCE = 2  # from an opening brace or bracket to its closing one, in ASCII
_ESCAPABLE = np.isin(np.arange(256), list(b'"\\/bfnrt'))
_LITERALS = np.frombuffer(b"true\0false\0null\0NaN\0Infinity\0-Infinity\0", np.uint8)
_BOOLEAN_LITERALS_END = len(b"true\0false\0")

# Up to these bounds the mantissa and the power of ten are exact, so one operation rounds correctly.
_MAX_EXACT_MANTISSA = 1 << 53
_POWERS_OF_TEN = np.array([float(10**exponent) for exponent in range(23)])
_MAX_EXTENSIBLE_MANTISSA = (2**63 - 10) // 10
_SATURATED_MANTISSA = 2**63 - 1


@struct
class TokenArrays(Struct):
    """The addresses of a text and of its tokens' attributes."""

    data: BytePointer
    kinds: BytePointer
    depths: BytePointer
    starts: Int64Pointer
    lengths: Int32Pointer  # in bytes, including quotes and brackets
    sizes: Int32Pointer  # the number of tokens in the value, including its own
    # The distance from the name's first byte to the value's. For a root, it is the distance to the
    # preceding root if their messages differ only in scalars, and otherwise 0.
    name_gaps: Int32Pointer
    name_lengths: Int32Pointer  # without quotes
    numbers: FloatPointer  # NaN for a non-number, and for a number whose conversion is deferred
    data_size: int
    capacity: int
    count: int
    deferred_count: int
    error_position: int


@inline
def peek_byte(data: BytePointer, position: int, end: int) -> int:
    """Return the byte at `position`, or 0 at the end."""
    return data[position] + 0 if position < end else 0


@inline
def is_digit(byte: int) -> bool:
    return (byte >= ZERO) & (byte <= NINE)


@inline
def _skip_whitespace(data: BytePointer, position: int, end: int) -> int:
    while position < end and data[position] <= SPACE:
        byte = data[position]
        if (byte != SPACE) & (byte != LINE_FEED) & (byte != TAB) & (byte != CARRIAGE_RETURN):
            break
        position += 1
    return position


@inline
def _read_digits(data: BytePointer, position: int, end: int, value: int) -> tuple[int, int]:
    """Append digits to `value`, which saturates instead of overflowing."""
    while position < end and is_digit(data[position]):
        if value > _MAX_EXTENSIBLE_MANTISSA:
            while position < end and is_digit(data[position]):
                position += 1
            return position, _SATURATED_MANTISSA
        value = 10 * value + (data[position] - ZERO)
        position += 1
    return position, value


@inline
def _read_number(data: BytePointer, position: int, end: int) -> tuple[int, float]:
    """Return a number's end, or -1 if it is invalid, and its value, or NaN if that is deferred."""
    is_negative = data[position] == MINUS
    start = position + is_negative
    position, mantissa = _read_digits(data, start, end, 0)
    if position == start or (data[start] == ZERO and position > start + 1):
        return -1, 0.0
    integer_end, exponent = position, 0
    if peek_byte(data, position, end) == POINT:
        start = position + 1
        position, mantissa = _read_digits(data, start, end, mantissa)
        if position == start:
            return -1, 0.0
        exponent = start - position
    if peek_byte(data, position, end) | SPACE == _LOWER_E:
        sign = peek_byte(data, position + 1, end)
        start = position + 1 + ((sign == MINUS) | (sign == PLUS))
        position, magnitude = _read_digits(data, start, end, 0)
        if position == start:
            return -1, 0.0
        exponent += min(magnitude, 1 << 32) * (-1 if sign == MINUS else 1)
    if position == integer_end and mantissa < _SATURATED_MANTISSA:
        return position, float(mantissa * (1 - 2 * is_negative))
    if mantissa > _MAX_EXACT_MANTISSA or abs(exponent) >= len(_POWERS_OF_TEN):
        return position, np.nan
    scale = _POWERS_OF_TEN[abs(exponent)]
    value = mantissa / scale if exponent < 0 else mantissa * scale
    return position, value * (1 - 2 * is_negative)


@kernel
def _skip_escape(data: BytePointer, position: int, end: int) -> int:
    """Return the end of the escape sequence whose backslash is at `position`, or -1."""
    byte = peek_byte(data, position + 1, end)
    if byte != _LOWER_U:
        return position + 2 if _ESCAPABLE[byte] else -1
    for offset in range(2, 6):
        byte = peek_byte(data, position + offset, end)
        if not (is_digit(byte) or _LOWER_A <= byte | SPACE <= _LOWER_F):
            return -1
    return position + 6


@inline
def _skip_string(tokens: TokenArrays, position: int, end: int) -> int:
    """Return the end of the string whose opening quote is at `position`, or -1."""
    data = tokens.data
    position += 1
    while 0 <= position < end:
        if position + WORD_BYTES <= tokens.data_size:
            word = load_word(data + position)
            flags = flag_equal(word, QUOTE) | flag_equal(word, BACKSLASH) | flag_less(word, SPACE)
            position += find_first_flag(flags)
            if (flags == 0) | (position >= end):
                continue
        byte = data[position]
        if byte == QUOTE:
            return position + 1
        if byte < SPACE:
            break
        position = _skip_escape(data, position, end) if byte == BACKSLASH else position + 1
    return -1


@kernel
def _read_literal(data: BytePointer, start: int, end: int) -> tuple[int, int]:
    """Return the end and the kind of the literal at `start`. The end is -1 if there is none."""
    position, is_match = start, True
    for index in range(len(_LITERALS)):
        if _LITERALS[index]:
            is_match &= peek_byte(data, position, end) == _LITERALS[index]
            position += 1
        elif is_match:
            return position, BOOLEAN if index < _BOOLEAN_LITERALS_END else NULL
        else:
            position, is_match = start, True
    return -1, NULL


@inline
def _read_scalar(tokens: TokenArrays, token: int, start: int, end: int) -> int:
    """Store the scalar at `start` in `token`. Return its end, or -1 if it is invalid."""
    data = tokens.data
    is_string = peek_byte(data, start, end) == QUOTE
    first_byte = peek_byte(data, start + is_string, end)
    position, number, kind = -1, np.nan, NUMBER
    if is_digit(first_byte) | (first_byte == MINUS):
        position, number = _read_number(data, start + is_string, end)
    if is_string:
        if position >= 0 and peek_byte(data, position, end) == QUOTE:
            position, kind = position + 1, NUMERIC_STRING
        else:
            position, kind = _skip_string(tokens, start, end), STRING
    elif position < 0:
        position, kind = _read_literal(data, start, end)
    if kind < NUMERIC_STRING:
        number = np.nan
    elif np.isnan(number):
        tokens.deferred_count += 1
    tokens.kinds[token], tokens.numbers[token] = kind, number
    tokens.lengths[token], tokens.sizes[token] = position - start, 1
    return position


@inline
def _tokenize_message(tokens: TokenArrays, position: int, end: int) -> int:
    """Append a message's tokens. Return its root token, or an error code."""
    data, root = tokens.data, tokens.count
    count, parent, depth, opener, name_length = root, 0, 0, 0, FIRST_ELEMENT
    while True:
        position = _skip_whitespace(data, position, end)
        name_start = position + 1
        if opener == _OPEN_BRACE:
            if peek_byte(data, position, end) != QUOTE:
                break
            name_end = _skip_string(tokens, position, end)
            if name_end < 0:
                break
            name_length = name_end - 1 - name_start
            position = _skip_whitespace(data, name_end, end)
            if peek_byte(data, position, end) != COLON:
                break
            position = _skip_whitespace(data, position + 1, end)
        token, count = count, count + 1
        tokens.starts[token], tokens.depths[token] = position, depth
        tokens.name_gaps[token], tokens.name_lengths[token] = position - name_start, name_length
        byte = peek_byte(data, position, end)
        if (byte == _OPEN_BRACE) | (byte == _OPEN_BRACKET):
            if depth == MAX_NESTING_DEPTH:
                return TOO_DEEP
            tokens.kinds[token] = OBJECT if byte == _OPEN_BRACE else ARRAY
            # Until a container is closed, its size holds the distance to its parent, or 0.
            tokens.numbers[token], tokens.sizes[token] = np.nan, token - parent if depth else 0
            parent, depth, opener, name_length = token, depth + 1, byte, FIRST_ELEMENT
            position = _skip_whitespace(data, position + 1, end)
            if peek_byte(data, position, end) != opener + _CLOSER_DISTANCE:
                continue
        else:
            scalar_end = _read_scalar(tokens, token, position, end)
            if scalar_end < 0:
                break
            position = _skip_whitespace(data, scalar_end, end)
        while depth > 0 and peek_byte(data, position, end) == opener + _CLOSER_DISTANCE:
            token, parent, depth = parent, parent - tokens.sizes[parent], depth - 1
            tokens.lengths[token] = position + 1 - tokens.starts[token]
            tokens.sizes[token] = count - token
            opener = data[tokens.starts[parent]] + 0
            position = _skip_whitespace(data, position + 1, end)
        if depth == 0 and position == end:
            tokens.name_gaps[root], tokens.count = 0, count
            return root
        if depth == 0 or peek_byte(data, position, end) != COMMA:
            break
        position, name_length = position + 1, LATER_ELEMENT
    tokens.error_position = position
    return MALFORMED


@inline
def _is_repeated(tokens: TokenArrays, position: int, model_position: int, length: int) -> bool:
    """Return whether two ranges of the text are equal."""
    data = tokens.data
    if (length < WORD_BYTES) & (max(position, model_position) + WORD_BYTES <= tokens.data_size):
        difference = load_word(data + position) ^ load_word(data + model_position)
        return difference & ((1 << 8 * length) - 1) == 0
    return are_equal(data + position, data + model_position, length)


@inline
def _tokenize_like_model(
    tokens: TokenArrays, position: int, end: int, model: int, model_position: int, model_end: int
) -> bool:
    """Append a message's tokens if only its scalars differ from those of the preceding message.

    `model` is that message's root token. This is the usual case on a topic, and comparing the text
    between the scalars is faster than parsing it.
    """
    root = tokens.count
    distance = root - model
    for token in range(root, root + distance):
        original = token - distance
        gap = tokens.starts[original] - model_position
        if tokens.kinds[original] >= OBJECT:  # its text is compared with the next scalar's gap
            tokens.starts[token], tokens.kinds[token] = position + gap, tokens.kinds[original]
            tokens.sizes[token], tokens.numbers[token] = tokens.sizes[original], np.nan
            tokens.lengths[token] = tokens.lengths[original]
        else:
            if position + gap >= end or not _is_repeated(tokens, position, model_position, gap):
                return False
            tokens.starts[token] = position + gap
            position = _read_scalar(tokens, token, position + gap, end)
            if position < 0:
                return False
            model_position += gap + tokens.lengths[original]
        tokens.depths[token] = tokens.depths[original]
        tokens.name_gaps[token] = tokens.name_gaps[original]
        tokens.name_lengths[token] = tokens.name_lengths[original]
    gap = model_end - model_position
    if position + gap != end or not _is_repeated(tokens, position, model_position, gap):
        return False
    for token in range(root, root + distance):
        if tokens.sizes[token] > 1:  # a container's end moves as far as its last descendant's
            last = token + tokens.sizes[token] - 1
            growth = tokens.lengths[last] - tokens.lengths[last - distance]
            growth += tokens.starts[last] - tokens.starts[last - distance]
            tokens.lengths[token] += growth - tokens.starts[token] + tokens.starts[token - distance]
    tokens.name_gaps[root], tokens.count = distance, root + distance
    return True


@entry
def tokenize_messages(
    address: int,
    max_bytes: int,
    starts: InputInts,
    ends: InputInts,
    roots: OutputInts,
    error_offsets: OutputInts,
) -> int:
    """Tokenize each message into the `TokenArrays` at `address`. Return 0 if those are too small.

    `roots` receives each message's root token or error code, and `error_offsets` the byte offset
    of the error in a malformed message.
    """
    tokens = cast_address(TokenArrays, address)
    model = model_start = model_end = 0
    for row in range(len(starts)):
        start, end = starts[row], ends[row]
        if end == start or end - start > max_bytes:
            roots[row] = EMPTY if end == start else TOO_LARGE
            continue
        # Each token takes two bytes with its separator or closer, except in unclosed containers.
        max_length = max(end - start, model_end - model_start)
        if tokens.count + max_length // 2 + MAX_NESTING_DEPTH + 2 > tokens.capacity:
            return 0
        root = tokens.count
        if not (model and _tokenize_like_model(tokens, start, end, model, model_start, model_end)):
            root = _tokenize_message(tokens, start, end)
        roots[row] = root
        if root > 0:
            model, model_start, model_end = root, start, end
        elif root == MALFORMED:
            error_offsets[row] = tokens.error_position - start
    return 1
