import json
import random

from hypothesis import given, settings
from hypothesis import strategies as st
from influxdb_client import Point

from farpoint.connectors.tokenizer.line_protocol import transcode_line_protocol
from farpoint.connectors.tokenizer.spans import Spans
from support.message_mutation import mutate_message
from support.reference.message_parsers import check_line_protocol

NAMES = st.text('ab ,="\\é', min_size=1, max_size=6).map(lambda name: name + "z")
FIELD_VALUES = (
    st.floats(allow_nan=False, allow_infinity=False)
    | st.integers(-(2**63), 2**63 - 1)
    | st.booleans()
    | st.text(max_size=8)
)


def transcode(*messages):
    return list(map(json.loads, transcode_line_protocol(Spans.from_strings(messages)).to_list()))


@settings(max_examples=150)
@given(
    NAMES.filter(lambda name: "\\=" not in name),
    st.dictionaries(NAMES, NAMES, max_size=3),
    st.dictionaries(NAMES, FIELD_VALUES, min_size=1, max_size=4),
    st.integers(-(2**62), 2**62),
)
def test_lines_of_influxdb_client_round_trip(name, tags, fields, time):
    point = Point.from_dict({"measurement": name, "tags": tags, "fields": fields, "time": time})
    [metric] = transcode(point.to_line_protocol().encode())
    assert metric == {"name": name, "tags": tags, "fields": fields, "timestamp": time}


def test_mutated_lines_match_reference():
    rng = random.Random(0)
    lines = [
        b"cpu,host=a\\ b,dc=x usage=1.5,count=-07i,on=T,total=3u 1772409600000000000",
        b'm\\,x text="a \\"b\\", c=d\\\\",f=.5e-3,g=1.',
    ]
    check_line_protocol([mutate_message(rng.choice(lines), rng) for _ in range(5_000)])


def test_invalid_line_does_not_affect_other_lines():
    [metrics] = transcode(b'# comment\na f=1\r\n\nb f="unclosed\n c f=2 5\n')
    assert [metric and metric["fields"] for metric in metrics] == [{"f": 1}, None, {"f": 2}]
