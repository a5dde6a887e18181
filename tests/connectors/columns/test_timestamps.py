import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from farpoint.connectors.columns.timestamps import parse_timestamps
from farpoint.connectors.messages.json_decoder import MessageDecoder
from farpoint.engine.errors import FarpointError
from support.message_schemas import infer_message_schema

TIMESTAMP = datetime(2024, 4, 23, 18, 5, 7, tzinfo=UTC)


def to_epoch_ms(*parts):
    return int(datetime(*parts, tzinfo=UTC).timestamp() * 1000)


def make_csv(*times):
    return "when;x\n" + "".join(f"{time};{row}.5\n" for row, time in enumerate(times))


@pytest.mark.parametrize(
    "text",
    [
        "2024-04-23T18:05:07Z",
        "2024-04-23 18:05:07.0004",
        "2024-04-23t20:05:07+0200",
        "2024-04-23 18:05:07 UTC",
        "2024/4/23 18:05:07",
        "23/04/2024 18.05.07",
        "23. 4. 2024, 18:05:07",
        "4/23/2024 6:05:07 PM",
        "04-23-24 06:05:07 p.m.",
        "Tue, 23 Apr 2024 13:05:07 -0500",
        "April 23rd, 2024 at 6:05:07 pm",
        "23-APR-24 18:05:07",
        "23/Apr/2024:18:05:07 +0000",
        "20240423180507",
        "20240423T180507Z",
        "1713895507",
        "1713895507.0",
        "1713895507000",
        "1713895507000000",
        "1713895507000000000",
    ],
)
def test_timestamp_formats_parse_in_uniform_and_mixed_columns(read_input, text):
    expected = int(TIMESTAMP.timestamp()) * 1000
    assert read_input(make_csv(text, text), time=["when"]).times == [expected] * 2
    mixed = read_input(make_csv("1970-01-02", text, "20240423", "soon"), ["x"], time=["When"])
    assert mixed.times == [86_400_000, expected, to_epoch_ms(2024, 4, 23)]
    assert mixed.points == [[0.5], [1.5], [2.5]]
    assert list(mixed.skipped) == [5]


@pytest.mark.parametrize(
    "text", ["", "nan", "1e300", "31/02/2024", "2024-13-01", "1/1/2024 25:00", "1/1/2024 13:00 am"]
)
def test_invalid_timestamps_are_rejected(text):
    assert list(parse_timestamps([text], None)[1]) == [0]


@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%m/%d/%Y"])
def test_later_batches_resolve_date_order(read_input, date_format):
    days = [datetime(2024, 4, 3, tzinfo=UTC)] * 150_000  # more than one batch
    days += [days[0] + timedelta(day) for day in range(11)]
    actual = read_input(make_csv(*(day.strftime(date_format) for day in days)), time=["when"])
    assert actual.times == [day.timestamp() * 1000 for day in days]


@pytest.mark.parametrize(
    "dates", [("03/04/24", "04/04/24"), ("03.04.2024",) * 2, ("24/03/01", "24/03/02")]
)
def test_ambiguous_date_raises_error(read_input, dates):
    with pytest.raises(FarpointError, match=f"'{dates[0]}' is ambiguous.*--date-order"):
        read_input(make_csv(*dates), time=["when"])


@pytest.mark.parametrize(
    ("order", "day"), [("dmy", (2024, 4, 3)), ("mdy", (2024, 3, 4)), ("ymd", (2003, 4, 24))]
)
def test_date_order_option_resolves_ambiguity(read_input, order, day):
    assert read_input(make_csv("03/04/24"), time=["when"], date_order=order).times == [
        to_epoch_ms(*day)
    ]


def test_spreadsheet_serial_dates_require_unit(read_input):
    days = make_csv("45405,75", "soon", "45406")
    with pytest.raises(FarpointError, match="COLUMN:days"):
        read_input(days, time=["when"])
    assert read_input(days, time=["when:days"]).times == [
        to_epoch_ms(2024, 4, 23, 18),
        to_epoch_ms(2024, 4, 24),
    ]
    assert read_input(days, time=["when:s"]).times == [45_405_750, 45_406_000]
    assert read_input(make_csv(0, 45406), time=["when"]).times == [0, 45_406_000]
    assert read_input(make_csv(0, 20240423, 1e308), time=["when:ms"]).times == [0, 20_240_423]


def test_date_in_inconsistent_order_is_rejected(read_input):
    actual = read_input(make_csv("13/04/2024", "04/14/2024"), time=["when"])
    assert actual.skipped == {3: "'04/14/2024' is not a timestamp in dmy order"}


@pytest.mark.parametrize("file_format", ["csv", "json", "parquet"])
def test_timestamps_and_labels_stay_aligned_with_records(read_input, file_format, tmp_path):
    rows = [
        {"day": "2024-04-23", "hour": "18:00", "x": 1.5, "mode": "on", "bad": 0},
        {"day": "2024-04-23", "hour": "19:00", "x": None, "mode": "on", "bad": 0},
        {"day": None, "hour": None, "x": 2.5, "mode": "idle", "bad": 0},
        {"day": "2024-04-24", "hour": "00:00", "x": 3.5, "mode": "off", "bad": 1},
    ]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "rows")
    lines = [
        rows[0],
        *(("" if value is None else str(value) for value in row.values()) for row in rows),
    ]
    content = {
        "csv": "\n".join(map(",".join, lines)),
        "json": "\n".join(map(json.dumps, rows)),
        "parquet": (tmp_path / "rows").read_bytes(),
    }
    actual = read_input(content[file_format], ["x", "mode"], time=["day", "hour"], label="bad")
    assert actual.points == [[1.5, "on"], [3.5, "off"]]
    assert actual.times == [to_epoch_ms(2024, 4, 23, 18), to_epoch_ms(2024, 4, 24)]
    assert actual.labels == ["0", "1"]
    assert len(actual.skipped) == 2


def test_topic_sample_resolves_date_order():
    messages = [b'{"m": {"at": "%d/04/2024"}, "x": %d}' % (day, day) for day in (3, 13)]
    with pytest.raises(FarpointError, match="ambiguous"):
        infer_message_schema(messages[:1], None, None, time=["m.at"])
    message_schema = infer_message_schema(messages, None, None, time=["m.at"], missing=["13"])
    batch = MessageDecoder(message_schema).decode(
        [*messages, b'{"x": 1}'], np.arange(3).reshape(-1, 1)
    )
    assert (batch.points.tolist(), batch.times.tolist()) == ([[3]], [to_epoch_ms(2024, 4, 3)])
    assert [reason for _, reason in batch.rejects] == [
        "x: 13 is a missing-value marker",
        "no timestamp",
    ]


def test_public_dataset_timestamps(read_input, shared_data_directory):
    earthquakes = read_input(
        (shared_data_directory / "files/earthquakes.csv").read_bytes(), time=["Date"]
    )
    assert (len(earthquakes.times), earthquakes.skipped) == (23_412, {})
    assert earthquakes.times[0] == to_epoch_ms(1965, 1, 2)
    assert to_epoch_ms(1975, 2, 23, 2, 58, 41) in earthquakes.times
    hours = [to_epoch_ms(2004, 3, 10, 18) + 3_600_000 * hour for hour in range(9_357)]
    results = [
        read_input(
            (shared_data_directory / f"files/AirQualityUCI.{file_format}").read_bytes(),
            time=["Date", "Time"],
        )
        for file_format in ("csv", "xlsx")
    ]
    assert [result.times for result in results] == [hours, hours]
    assert results[0].columns == results[1].columns
    assert np.abs(np.subtract(results[0].points, results[1].points)).max() < 1  # the CSV is rounded
