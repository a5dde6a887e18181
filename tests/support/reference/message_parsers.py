"""Reference parsers for JSON and line protocol, and checks of the compiled ones against them."""

import json
import math
import re

import numpy as np

from farpoint.connectors.tokenizer import token_kinds
from farpoint.connectors.tokenizer.json_tokens import JsonTokens
from farpoint.connectors.tokenizer.line_protocol import transcode_line_protocol
from farpoint.connectors.tokenizer.shapes import ValueTable
from farpoint.connectors.tokenizer.spans import Spans

INVALID = object()
_NAME = rb"(?:\\[ ,=]|[^\0-\x08\n- ,=])++"
_MEASUREMENT = rb"(?:\\[ ,]|[^\0-\x08\n- ,])++"
_TAG_VALUE = rb"(?:\\[ ,=]|[^\0-\x08\n- ,])++"
_VALUE = (
    rb'"(?:\\["\\]|[^"])*+"|-?\d+i|\d+u|-?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?'
    rb"|true|True|TRUE|false|False|FALSE|[tTfF]"
)
_TAG = rb"(%b)=(%b)" % (_NAME, _TAG_VALUE)
_FIELD = rb"(%b)=(%b)" % (_NAME, _VALUE)
_LINE = re.compile(
    rb"[ \t\r]*+(?!#)(?P<name>%b)(?P<tags>(?:,%b)*+)[ \t\r]++(?P<fields>%b(?:,%b)*)"
    rb"(?:[ \t\r]++(?P<time>-?\d+))?[ \t\r]*" % (_MEASUREMENT, _TAG, _FIELD, _FIELD)
)


def parse_json(text):
    """Parse with the standard library. Objects are tuples of pairs, and numbers are floats."""
    try:
        return json.loads(
            text.decode("latin-1"),
            object_pairs_hook=tuple,
            parse_int=lambda digits: float(digits) + 0.0,  # -0 is 0
            parse_constant=lambda _: None,
        )
    except ValueError:
        return INVALID


def list_values(value):
    """Return `value` and its descendants, in document order."""
    children = [child for _, child in value] if isinstance(value, tuple) else value
    if not isinstance(children, list):
        return [value]
    return [value, *(descendant for child in children for descendant in list_values(child))]


def list_fields(value, name=""):
    fields = {name: value}
    for member, child in value if isinstance(value, tuple) else ():
        fields |= list_fields(child, f"{name}.{member}" if name else member)
    return fields


def check_json_tokens(messages):
    """Check every token and field of the messages, which are tokenized as one batch."""
    tokens = JsonTokens(Spans.from_strings(messages))
    expected = list(map(parse_json, messages))
    assert (tokens.roots > 0).tolist() == [value is not INVALID for value in expected], messages
    roots = tokens.roots[tokens.roots > 0]
    table = ValueTable.from_values(tokens, roots)
    valid_values = (value for value in expected if value is not INVALID)
    for row, (root, root_value) in enumerate(zip(roots, valid_values, strict=True)):
        values = list_values(root_value)
        own_tokens = np.arange(root, root + tokens.sizes[root])
        assert list(map(parse_json, tokens.get_spans(own_tokens).to_list())) == values
        for token, value in zip(own_tokens, values, strict=True):
            assert tokens.sizes[token] == len(list_values(value))
            assert (tokens.kinds[token] == token_kinds.NUMBER) == isinstance(value, float)
            if tokens.kinds[token] == token_kinds.NUMERIC_STRING:
                value = parse_json(value.encode())
            assert repr(tokens.numbers[token].item()) == repr(
                value if isinstance(value, float) else math.nan
            )
        shape = table.shapes[table.shape_index[row]]
        single_shape = ValueTable.from_values(tokens, roots[row : row + 1]).shapes[0]
        assert shape.fields == single_shape.fields
        members = (member for value in values if isinstance(value, tuple) for member, _ in value)
        if all(member.isascii() and member.isalnum() for member in members):
            fields = list_fields(root_value)
            slots = [table.slot_offsets[row] + shape.get_field(name).slot for name in fields]
            texts = tokens.get_spans(table.slots[slots]).to_list()
            assert list(map(parse_json, texts)) == list(fields.values())


def parse_line(line):
    """Return one line as `parse_json` would return its Telegraf metric, or INVALID."""
    if not (match := _LINE.fullmatch(line)):
        return INVALID

    def unescape(text, characters=rb" ,="):
        return re.sub(rb"\\([%b])" % characters, rb"\1", text).decode("latin-1")

    def parse_value(text):
        if text.startswith(b'"'):
            return unescape(text[1:-1], rb'"\\')
        return text[:1] in b"tT" if text.isalpha() else float(text.rstrip(b"iu"))

    tags = re.findall(_TAG, match["tags"])
    fields = re.findall(_FIELD, match["fields"])
    return (
        ("name", unescape(match["name"], rb" ,")),
        ("tags", tuple((unescape(name), unescape(value)) for name, value in tags)),
        ("fields", tuple((unescape(name), parse_value(value)) for name, value in fields)),
        *([("timestamp", float(match["time"]))] if match["time"] else []),
    )


def check_line_protocol(messages):
    """Check that each message becomes JSON or nothing, and each single line its metric."""
    output = transcode_line_protocol(Spans.from_strings(messages))
    texts = output._replace(lengths=output.lengths.clip(0)).to_list()
    for message, text in zip(messages, texts, strict=True):
        assert not text or parse_json(text) is not INVALID, message
        if b"\n" not in message:
            assert parse_json(text) == parse_line(message), message
