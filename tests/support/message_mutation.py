"""Random edits of valid messages, for property tests and fuzzing."""

import re

_FRAGMENTS = [
    *(bytes([byte]) for byte in b'"\\{}[],:=.-+e0 19iu#\n\t\r\0\xff'),
    *(b"\\u", b"\\ud800", b"\\u00e9", b'\\"', b"1e999", b"9" * 30, b"[" * 70, b'"a":1,'),
]
_VALUES = [
    *(b"null", b"true", b"NaN", b"-Infinity", b"0", b"-0", b"-1.5", b"1e400", b"1772409600000"),
    *(b'""', b'"x"', b'"1,5"', b'"12"', b'"ECo="', b'"\\ud800"', b'"\xff"', b"0.30000000000000004"),
    *(b"{}", b"[]", b"[1,2]", b"[null]", b'["a"]', b"[{}]", b"[[1]]", b'{"a":1}', b"9" * 400),
]
_MEMBER_VALUE = re.compile(rb'(?<=[:=]) ?("[^"]*"|[-\w.]+|\[[^][]*\]|\{[^{}]*\})')


def mutate_message(message, rng):
    """Apply up to three edits. `rng` is a `random.Random`."""
    for _ in range(rng.randrange(4)):
        values = list(_MEMBER_VALUE.finditer(message))
        start = rng.randrange(len(message) + 1)
        if values and rng.random() < 0.6:
            (start, end), replacement = rng.choice(values).span(), rng.choice(_VALUES)
        elif rng.random() < 0.1:
            end, replacement = len(message), b""
        else:
            end, replacement = start + rng.randrange(2), rng.choice(_FRAGMENTS)
        message = message[:start] + replacement + message[end:]
    return message
