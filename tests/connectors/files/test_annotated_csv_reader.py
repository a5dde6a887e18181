import json
import re

import pytest

from farpoint.connectors.files import input_file

ANNOTATED_CSV = """\
#group,false,false,true,false,false,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,double,string,string
#default,mean,,,,,,
,result,table,_start,_time,_value,_field,_measurement
,,0,1970-01-01T00:00:00Z,1970-01-01T00:00:01Z,50.5,hum,air
,,1,1970-01-01T00:00:00Z,1970-01-01T00:00:02Z,1.234,co,air

#group,false,false,true,false,true,true,false,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,string,string,long,string
#default,mean,,,,,,,
,result,table,_start,_time,room,_field,_value,_measurement
,,2,1970-01-01T00:00:00Z,1970-01-01T00:00:03Z,"lab, 2",temp,20,air
,,3,1970-01-01T00:00:00Z,1970-01-01T00:00:04Z,hall,temp,21,air
"""
SERIES_KEYS = [
    "_field=hum,_measurement=air",
    "_field=co,_measurement=air",
    r"_field=temp,_measurement=air,room=lab\, 2",
    "_field=temp,_measurement=air,room=hall",
]


@pytest.mark.parametrize("chunk_bytes", [9, 1 << 20])
@pytest.mark.parametrize("has_annotations", [True, False])
def test_each_series_has_key_and_time(read_input, monkeypatch, chunk_bytes, has_annotations):
    monkeypatch.setattr(input_file, "CHUNK_BYTES", chunk_bytes)
    content = ANNOTATED_CSV if has_annotations else re.sub("#.*", "", ANNOTATED_CSV)
    actual = read_input(content.replace("\n", "\r\n"))
    assert (actual.columns, actual.points) == (["_value"], [[50.5], [1.234], [20], [21]])
    assert (actual.keys, actual.times) == (SERIES_KEYS, [1000, 2000, 3000, 4000])
    assert (actual.lines, actual.skipped) == ([5, 6, 12, 13], {})


def test_options_accept_column_of_later_table(read_input):
    actual = read_input(ANNOTATED_CSV, key="room", where=("_field!=co",))
    assert (actual.keys, actual.filtered_count) == ([None, "lab, 2", "hall"], 1)


def test_pivoted_tables_contribute_all_numeric_columns(read_input):
    actual = read_input(",result,table,m,idle\n,,0,cpu,1.5\n\n,result,table,m,used\n,,1,mem,7\n")
    assert (actual.columns, actual.points) == (["idle", "used"], [[1.5, None], [None, 7]])
    assert actual.keys == ["m=cpu", "m=mem"]


def test_messages_have_series_keys(write_input):
    with input_file.open_input_file(write_input(ANNOTATED_CSV)) as file:
        batches = list(file.read_messages())
    assert [key for batch in batches for key in batch.keys] == SERIES_KEYS
    assert json.loads(batches[-1].values[-1])["_value"] == 21
