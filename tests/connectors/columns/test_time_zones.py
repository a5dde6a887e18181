import random
from datetime import UTC, datetime, timedelta
from itertools import batched
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.columns.timestamps import parse_timestamp_batches, parse_timestamps
from farpoint.connectors.parsing.datetime_parser import parse_time
from farpoint.connectors.record_batch import NO_TIME
from farpoint.engine.errors import FarpointError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
BERLIN_CHANGE = datetime(2026, 10, 25, 1, tzinfo=UTC)


def to_epoch_ms(timestamp):
    return (timestamp - EPOCH) // timedelta(milliseconds=1)


def parse_table(texts, keys=None, batch_size=1_000, is_live=False, **options):
    rows = zip(keys or [None] * len(texts), texts, strict=True)
    batches = (
        (MessageBatch([key for key, _ in batch], [], []), [text for _, text in batch])
        for batch in batched(rows, batch_size, strict=False)
    )
    return [
        reasons.get(row, time)
        for _, times, reasons in parse_timestamp_batches(
            batches, ColumnOptions(**options), is_live=is_live
        )
        for row, time in enumerate(times.tolist())
    ]


@pytest.mark.parametrize(
    ("text", "timezone"),
    [
        ("2024-04-23 20:05:07 CEST", None),
        ("2024-04-23 19:05:07 CET", "Asia/Tokyo"),
        ("4/23/2024 11:05:07\u202fAM PDT", None),
        ("2024-04-23 10:05:07 PST", None),
        ("2024-04-24 02:05:07 PST", "Asia/Manila"),
        ("2024-04-23 23:35:07 IST", "Asia/Kolkata"),
        ("2024-04-23 19:05:07 IST", "Europe/Dublin"),
        ("2024-04-23 12:05:07 CST", "America/Chicago"),
        ("2024-04-24 02:05:07 CST", "Asia/Shanghai"),
        ("2024-04-24 04:05:07 ChST", "Pacific/Guam"),
        ("Tue Apr 23 20:05:07 CEST 2024", None),
        ("2024-04-23 23:35:07 +0530 IST", None),
        ("Tue Apr 23 2024 20:05:07 GMT+0200 (Central European Summer Time)", None),
        ("2024-04-23T20:05:07+02:00[Europe/Berlin]", None),
        ("2024-04-23T20:05:07[Europe/Berlin]", "Asia/Tokyo"),
        ("2024-04-23T18:05:07Z[UTC]", None),
        ("2024-04-23 14:05:07 America/New_York", None),
        ("23.04.2024 20:05:07", "Europe/Berlin"),
        ("20240423200507", "Europe/Berlin"),
        ("2024-04-23T18:05:07Z", "Europe/Berlin"),
        ("1713895507", "Europe/Berlin"),
    ],
)
def test_zone_notations(text, timezone):
    assert parse_table([text], timezone=timezone) == [1_713_895_507_000]


@pytest.mark.parametrize("timezone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("abbreviation", ["CST", "XYZ"])
def test_unresolved_abbreviation_is_named(abbreviation, timezone):
    text = f"2024-04-23 12:00 {abbreviation}"
    with pytest.raises(FarpointError, match=f"'{abbreviation}'.*--timezone"):
        parse_table([text], timezone=timezone)
    *times, reason = parse_table(["0", "1", text], timezone=timezone)
    assert times == [0, 1_000]
    assert f"'{abbreviation}'" in reason


@pytest.mark.parametrize("name", ["Berlin", "Europe", "", "../UTC"])
def test_invalid_zone_name_is_named(name):
    with pytest.raises(FarpointError, match=f"timezone={name!r}"):
        parse_table(["0"], timezone=name)


def test_invalid_zone_suffix_rejects_row():
    assert parse_table(["2024-04-23T12:00[Mars/Base]"]) == ["'Mars/Base' is not a time zone name"]


@pytest.mark.parametrize("batch_size", [1, 7, 10_000])
@pytest.mark.parametrize("is_newest_first", [False, True])
@pytest.mark.parametrize("is_sorted_by_key", [False, True])
@pytest.mark.parametrize(
    ("timezone", "change"),
    [
        ("Europe/Berlin", BERLIN_CHANGE),
        ("America/Havana", datetime(2026, 11, 1, 5, tzinfo=UTC)),
        ("Australia/Lord_Howe", datetime(2026, 4, 4, 15, tzinfo=UTC)),
    ],
)
def test_row_order_resolves_repeated_hour(
    timezone, change, is_sorted_by_key, is_newest_first, batch_size
):
    rows = [
        (change + timedelta(minutes=minute), f"every {step}")
        for step in (7, 15, 30, 60)
        for minute in range(-240, 240, step)
    ]
    rows += [(change + timedelta(minutes=minute), "twice") for minute in range(-90, 90, 10)] * 2
    rows.sort(key=lambda row: row[::-1] if is_sorted_by_key else row, reverse=is_newest_first)
    texts = [f"{time.astimezone(ZoneInfo(timezone)):%F %T}" for time, _ in rows]
    actual = parse_table(texts, [key for _, key in rows], batch_size, timezone=timezone)
    assert actual == [to_epoch_ms(time) for time, _ in rows]


@pytest.mark.parametrize(
    "minutes", [range(-30, 90), range(30, -90, -1), [-70, -30, -32, -1, 1, -2, 2, 30, 61, 59]]
)
def test_repeated_hour_at_start_of_input_or_with_jitter(minutes):
    times = [BERLIN_CHANGE + timedelta(minutes=minute) for minute in minutes]
    texts = [f"{time.astimezone(ZoneInfo('Europe/Berlin')):%FT%T}[Europe/Berlin]" for time in times]
    assert parse_table(texts, batch_size=1) == list(map(to_epoch_ms, times))


def test_reference_time_selects_nearer_occurrence():
    change = to_epoch_ms(BERLIN_CHANGE)
    first, second = change - 1_800_000, change + 1_800_000
    texts, references = ["2026-10-25 02:30"] * 3, np.array([first + 9, second - 9, NO_TIME])
    times, _ = parse_timestamps(texts, None, timezone="Europe/Berlin", reference_times=references)
    assert times.tolist() == [first, second, first]
    assert parse_timestamps(texts, None, timezone="Europe/Berlin")[0].tolist() == [first] * 3


@pytest.mark.parametrize("timezone", ["Europe/Berlin", "America/Santiago", "Pacific/Apia"])
def test_local_times_equal_zoneinfo(timezone):
    times = [datetime(2011, 1, 1) + timedelta(minutes=47 * step) for step in range(11_300)]
    times += [datetime(1, 1, 1), datetime(9999, 12, 31, 23)]
    actual, _ = parse_timestamps([str(time) for time in times], None, timezone=timezone)
    assert actual.tolist() == [to_epoch_ms(t.replace(tzinfo=ZoneInfo(timezone))) for t in times]


@pytest.mark.parametrize("batch_size", [1, 1_000])
@pytest.mark.parametrize("time_format", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_compact_dates(time_format, batch_size):
    texts = [
        f"{BERLIN_CHANGE + timedelta(seconds=98_765 * step):{time_format}}" for step in range(150)
    ]
    expected = [to_epoch_ms(datetime.strptime(f"{text}Z", f"{time_format}%z")) for text in texts]
    impossible_date = "20260230" + texts[0][8:]
    *actual, reason = parse_table([*texts, impossible_date], batch_size=batch_size)
    assert actual == expected
    assert impossible_date in reason
    assert parse_timestamps(texts, None)[0].tolist() == expected


@pytest.mark.parametrize("batch_size", [1, 1_000])
@pytest.mark.parametrize("start", [1_713_895_507, 1_801_010_100, 2_026_030_200])
def test_epoch_seconds_that_resemble_compact_dates(start, batch_size):
    seconds = range(start, start + 300)
    actual = parse_table(list(map(str, seconds)), batch_size=batch_size)
    assert actual == [1_000 * second for second in seconds]


def test_column_parser_equals_scalar_parser():
    generator = random.Random(5)
    dates = ["2024-02-29", "2023-02-29", "3/11/24", "13.4.2024", "Tue, 23 Apr 2024", "20240423"]
    suffixes = [
        "",
        "",
        "Z",
        " PM",
        " a.m.",
        "+05:30",
        " -0800",
        " EDT",
        " AMT",
        "[Asia/Tokyo]",
        "é",
    ]
    texts = []
    for _ in range(10_000):
        hour, minute, second = (generator.randrange(limit) for limit in (26, 62, 62))
        fraction = str(generator.random())[1 : generator.randrange(3, 14)]
        clock = generator.choice(
            [
                f" {hour}:{minute:02}",
                f"T{hour:02}:{minute:02}:{second:02}{fraction}",
                f"T{hour:02}{minute:02}{second:02}",
                f", {hour:02}.{minute:02}.{second:02}",
            ]
        )
        texts.append(generator.choice(dates) + clock + generator.choice(suffixes))
    times, reasons = parse_timestamps(texts, "dmy", timezone="America/New_York")
    assert 2_000 < len(reasons) < 8_000
    for row, text in enumerate(texts):
        try:
            expected = parse_time(text, "dmy", timezone="America/New_York")
        except ValueError as error:
            expected = str(error)
        assert reasons.get(row, times[row]) == expected, text
