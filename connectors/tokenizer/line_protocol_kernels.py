"""A transcoder from InfluxDB line protocol to Telegraf's JSON, which has the same data model.

A line is `measurement[,tag=value...] field=value[,field=value...] [timestamp]`.
"""

import numpy as np

from farpoint.connectors.tokenizer.json_kernels import (
    BACKSLASH,
    CARRIAGE_RETURN,
    COLON,
    COMMA,
    LINE_FEED,
    MINUS,
    PLUS,
    POINT,
    QUOTE,
    SPACE,
    TAB,
    ZERO,
    is_digit,
    peek_byte,
)
from farpoint.engine.jit.decorators import InputInts, OutputInts, entry, inline, kernel
from farpoint.engine.jit.pointers import BytePointer, Struct, cast_address, struct

# A message of n bytes needs at most MAX_EXPANSION * n + MAX_OVERHEAD bytes of output.
MAX_EXPANSION, MAX_OVERHEAD = 10, 64

_EQUALS, _HASH, _LOWER_E, _LOWER_I, _LOWER_U = b"=#eiu"
_OPEN_BRACKET, _CLOSE_BRACKET, _CLOSE_BRACE = b"[]}"
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)
_FRAGMENTS = (
    b'{"name":',
    b',"tags":{',
    b'},"fields":{',
    b',"timestamp":',
    b"\\u00",
    b"null",
    b"true",
    b"false",
)
_NAME, _TAGS, _FIELDS, _TIMESTAMP, _UNICODE_ESCAPE, _NULL, _TRUE, _FALSE = range(len(_FRAGMENTS))
_FRAGMENT_BYTES = np.frombuffer(b"".join(_FRAGMENTS), np.uint8)
_FRAGMENT_OFFSETS = np.cumsum([0, *map(len, _FRAGMENTS)])
_BOOLEAN_INT64S = (b"t", b"T", b"true", b"True", b"TRUE", b"f", b"F", b"false", b"False", b"FALSE")
_BOOLEAN_CODES = np.array(list(map(int.from_bytes, _BOOLEAN_INT64S)))


@struct
class Cursor(Struct):
    """The read position in a message, and the write position in the output."""

    data: BytePointer
    output: BytePointer
    position: int
    end: int
    output_position: int


@inline
def _peek(cursor: Cursor) -> int:
    """Return the next byte, or a line feed at the end of the message."""
    return cursor.data[cursor.position] + 0 if cursor.position < cursor.end else LINE_FEED


@inline
def _accept(cursor: Cursor, byte: int) -> bool:
    """Skip the next byte if it is `byte`."""
    is_match = _peek(cursor) == byte
    cursor.position += is_match
    return is_match


@inline
def _write_byte(cursor: Cursor, byte: int) -> None:
    cursor.output[cursor.output_position] = byte
    cursor.output_position += 1


@inline
def _write_fragment(cursor: Cursor, fragment: int) -> None:
    for index in range(_FRAGMENT_OFFSETS[fragment], _FRAGMENT_OFFSETS[fragment + 1]):
        _write_byte(cursor, _FRAGMENT_BYTES[index])


@inline
def _write_escaped(cursor: Cursor, byte: int) -> None:
    if byte < SPACE:
        _write_fragment(cursor, _UNICODE_ESCAPE)
        _write_byte(cursor, _HEX_DIGITS[byte >> 4])
        byte = _HEX_DIGITS[byte & 15] + 0
    elif (byte == QUOTE) | (byte == BACKSLASH):
        _write_byte(cursor, BACKSLASH)
    _write_byte(cursor, byte)


@kernel
def _skip_blanks(cursor: Cursor) -> bool:
    start = cursor.position
    while _accept(cursor, SPACE) or _accept(cursor, TAB) or _accept(cursor, CARRIAGE_RETURN):
        pass
    return cursor.position > start


@kernel
def _copy_name(cursor: Cursor, delimiter: int, escapable: int) -> bool:
    """Copy text up to a comma, a space or `delimiter`. Return whether it is valid.

    A backslash escapes a comma, a space or `escapable`, and is otherwise literal.
    """
    start = cursor.position
    _write_byte(cursor, QUOTE)
    while True:
        byte = _peek(cursor)
        if (byte == COMMA) | (byte == delimiter) | ((byte <= SPACE) & (byte != TAB)):
            break
        cursor.position += 1
        if byte == BACKSLASH:
            escaped = _peek(cursor)
            if (escaped == COMMA) | (escaped == SPACE) | (escaped == escapable):
                byte = escaped
                cursor.position += 1
        _write_escaped(cursor, byte)
    _write_byte(cursor, QUOTE)
    return cursor.position > start


@kernel
def _copy_digits(cursor: Cursor) -> bool:
    start = cursor.position
    while is_digit(_peek(cursor)):
        _write_byte(cursor, _peek(cursor))
        cursor.position += 1
    return cursor.position > start


@kernel
def _copy_integer(cursor: Cursor) -> bool:
    """Copy a sign and digits, without leading zeros. Return whether there were any digits."""
    if _accept(cursor, MINUS):
        _write_byte(cursor, MINUS)
    start = cursor.position
    while _accept(cursor, ZERO):
        pass
    has_zeros = cursor.position > start
    if _copy_digits(cursor):
        return True
    _write_byte(cursor, ZERO)
    return has_zeros


@inline
def _copy_number(cursor: Cursor) -> bool:
    is_negative = _peek(cursor) == MINUS
    has_digits = _copy_integer(cursor)
    if _accept(cursor, _LOWER_I) or (not is_negative and _accept(cursor, _LOWER_U)):
        return has_digits
    if _accept(cursor, POINT):
        _write_byte(cursor, POINT)
        if _copy_digits(cursor):
            has_digits = True
        else:
            _write_byte(cursor, ZERO)
    if _peek(cursor) | SPACE == _LOWER_E:
        cursor.position += 1
        _write_byte(cursor, _LOWER_E)
        if not _accept(cursor, PLUS) and _accept(cursor, MINUS):
            _write_byte(cursor, MINUS)
        return _copy_digits(cursor) and has_digits
    return has_digits


@inline
def _copy_string(cursor: Cursor) -> bool:
    """Copy a string field value, whose opening quote has been read."""
    start = cursor.position
    _write_byte(cursor, QUOTE)
    while cursor.position < cursor.end:
        byte = _peek(cursor)
        cursor.position += 1
        if byte == QUOTE:
            _write_byte(cursor, QUOTE)
            return True
        escaped = peek_byte(cursor.data, cursor.position, cursor.end)
        if byte == BACKSLASH and ((escaped == QUOTE) | (escaped == BACKSLASH)):
            byte = escaped
            cursor.position += 1
        _write_escaped(cursor, byte)
    cursor.position = start
    return False


@inline
def _copy_field_value(cursor: Cursor) -> bool:
    if _accept(cursor, QUOTE):
        return _copy_string(cursor)
    if _peek(cursor) <= COLON:
        return _copy_number(cursor)
    code = 0
    while _peek(cursor) > COLON and code < 1 << 48:
        code = code << 8 | _peek(cursor)
        cursor.position += 1
    for index in range(len(_BOOLEAN_CODES)):
        if code == _BOOLEAN_CODES[index]:
            _write_fragment(cursor, _TRUE if 2 * index < len(_BOOLEAN_CODES) else _FALSE)
            return True
    return False


@kernel
def _copy_member_name(cursor: Cursor, index: int) -> bool:
    if index:
        _write_byte(cursor, COMMA)
    is_valid = _copy_name(cursor, _EQUALS, _EQUALS) and _accept(cursor, _EQUALS)
    _write_byte(cursor, COLON)
    return is_valid


@inline
def _copy_line(cursor: Cursor) -> bool:
    _write_fragment(cursor, _NAME)
    if not _copy_name(cursor, COMMA, COMMA):
        return False
    _write_fragment(cursor, _TAGS)
    index = 0
    while _accept(cursor, COMMA):
        if not (_copy_member_name(cursor, index) and _copy_name(cursor, COMMA, _EQUALS)):
            return False
        index += 1
    if not _skip_blanks(cursor):
        return False
    _write_fragment(cursor, _FIELDS)
    index = 0
    while index == 0 or _accept(cursor, COMMA):
        if not (_copy_member_name(cursor, index) and _copy_field_value(cursor)):
            return False
        index += 1
    _write_byte(cursor, _CLOSE_BRACE)
    if _skip_blanks(cursor) and _peek(cursor) != LINE_FEED:
        _write_fragment(cursor, _TIMESTAMP)
        if not _copy_integer(cursor):
            return False
        _skip_blanks(cursor)
    _write_byte(cursor, _CLOSE_BRACE)
    return _peek(cursor) == LINE_FEED


@entry
def transcode_lines(
    address: int,
    starts: InputInts,
    ends: InputInts,
    output_starts: OutputInts,
    output_lengths: OutputInts,
) -> None:
    """Transcode each message through the `Cursor` at `address`.

    One line becomes an object, and several become an array, with null for each invalid line. The
    output length is 0 if no line is valid, and -1 if there are only comments and blank lines.
    """
    cursor = cast_address(Cursor, address)
    for row in range(len(starts)):
        cursor.position, cursor.end = starts[row], ends[row]
        output_start, line_count, valid_count = cursor.output_position, 0, 0
        while cursor.position < cursor.end:
            _skip_blanks(cursor)
            if _peek(cursor) != LINE_FEED and _peek(cursor) != _HASH:
                _write_byte(cursor, COMMA if line_count else _OPEN_BRACKET)
                line_start, line_count = cursor.output_position, line_count + 1
                if _copy_line(cursor):
                    valid_count += 1
                else:
                    cursor.output_position = line_start
                    _write_fragment(cursor, _NULL)
            while not _accept(cursor, LINE_FEED):
                cursor.position += 1
        if valid_count == 0:
            cursor.output_position = output_start
        elif line_count == 1:
            output_start += 1
        else:
            _write_byte(cursor, _CLOSE_BRACKET)
        output_starts[row] = output_start
        output_lengths[row] = cursor.output_position - output_start if line_count else -1
