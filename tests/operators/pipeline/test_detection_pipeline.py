"""Each key is classified in its own columns, whatever the batches and the other keys."""

import json

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from farpoint.connectors.messages.result_encoder import ResultEncoder
from farpoint.connectors.record_batch import RecordBatch, factorize_values
from farpoint.engine.config.settings import Settings
from farpoint.operators.pipeline import key_layouts
from farpoint.operators.pipeline.detection_pipeline import DetectionPipeline, StoredPipeline
from farpoint.operators.pipeline.detector_group import PipelineConfig

SETTINGS = [
    Settings(radius=1.5, k=3, window=40, slide=7),
    Settings(k=3, window=60, warmup=30, recalibrate=25),
    Settings(radius=1.5, k=3, window=90_000, slide=20_000, lateness=3_000, timed=True),
]


def make_batch(records):
    """Convert (line, key, values) triples."""
    lines, keys, objects = zip(*records, strict=True)
    column_sets, set_index = factorize_values(list(map(tuple, objects)))
    points = np.full((len(records), max(map(len, column_sets))), np.nan)
    for row, values in zip(points, objects, strict=True):
        row[: len(values)] = list(values.values())
    lines = np.array(lines)
    return RecordBatch(
        *factorize_values(keys),
        points,
        lines[:, None],
        [],
        times=1000 * lines,
        column_sets=column_sets,
        column_set_index=set_index,
        fields=np.array([f'{{"n":{line}}}' for line in lines], object),
    )


def create_pipeline(settings, emit="outliers", columns=("a",), stored=None, has_fields=True):
    config = PipelineConfig(settings, emit, columns, source_id_count=1)
    if stored is not None:
        stored = msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=StoredPipeline)
    encoder = ResultEncoder(columns, ["line"])
    return DetectionPipeline(config, encoder, has_fields=has_fields, stored=stored)


def run_pipeline(records, settings, emit="outliers", cuts=(), columns=("a",)):
    """Return the results. The pipeline is restored after every other batch."""
    pipeline, messages = create_pipeline(settings, emit, columns), []
    bounds = sorted({0, *cuts, len(records)})
    for index, rows in enumerate(map(slice, bounds, bounds[1:])):
        for part in pipeline.process_batch(make_batch(records[rows])):
            messages += part
        if index % 2:
            pipeline = create_pipeline(settings, emit, columns, pipeline.to_stored())
    flushed = sorted(pipeline.flush(), key=lambda message: message[0])
    return [json.loads(message) for _, message in messages + flushed]


def generate_records(rng):
    """Keys with different columns, of which some are optional, late, null or reordered."""
    records, key_count = [], int(rng.integers(1, 5))
    starts = rng.choice([0, 0, 100, 10**6], (key_count, 4))
    presence = rng.choice([1, 1, 0.8, 0.1], (key_count, 4))
    for line in range(int(rng.integers(100, 400))):
        key = int(rng.integers(key_count))
        is_present = (starts[key] <= line) & (rng.random(4) < presence[key])
        names = [name for name, flag in zip("abcd", is_present, strict=True) if flag] or ["e"]
        values = np.where(rng.random(len(names)) < 0.01, np.nan, rng.standard_t(2, len(names)))
        pairs = list(zip(names, values.tolist(), strict=True))
        records.append((line, f"key{key}", dict(pairs[:: rng.choice([1, -1], p=[0.9, 0.1])])))
    return records


@given(
    seed=st.integers(0, 10**6),
    settings=st.sampled_from(SETTINGS),
    emit=st.sampled_from(["outliers", "windows", "incidents"]),
)
def test_results_are_independent_of_batches_restores_and_other_keys(seed, settings, emit):
    rng = np.random.default_rng(seed)
    records = generate_records(rng)
    expected = run_pipeline(records, settings, emit)
    cuts = rng.integers(0, len(records), 8).tolist()
    assert run_pipeline(records, settings, emit, cuts, columns=("a", "b")) == expected
    key = records[0][1]
    alone = run_pipeline([record for record in records if record[1] == key], settings, emit)
    assert alone == [result for result in expected if result["key"] == key]


@given(seed=st.integers(0, 10**6), settings=st.sampled_from(SETTINGS))
def test_report_has_its_records_values_time_and_fields(seed, settings):
    records = generate_records(np.random.default_rng(seed))
    for report in run_pipeline(records, settings, cuts=[50, 90]):
        line, key, values = records[report["source"]["line"]]
        values = {name: value for name, value in values.items() if not np.isnan(value)}
        assert (report["key"], report["values"]) == (key, values)
        assert (report["time"], report["fields"]) == (1000 * line, {"n": line})
        assert {part["column"] for part in report["explanation"]} == values.keys()


@pytest.mark.parametrize("settings", [Settings(radius=3.0, window=300), Settings(window=300)])
def test_late_column_is_used_without_false_reports(settings):
    noise = np.random.default_rng(0).random((2000, 3)).tolist()
    records = [
        (line, "pump", {"a": a, "b": b} | ({"rpm": 1500 + rpm} if line >= 700 else {}))
        for line, (a, b, rpm) in enumerate(noise)
    ]
    records[1700][2]["rpm"] = 3000
    (report,) = run_pipeline(records, settings, cuts=[650, 1000])
    assert (report["position"], report["explanation"][0]["column"]) == (1700, "rpm")


def test_new_column_is_announced_once():
    pipeline = create_pipeline(SETTINGS[0])
    records = [(0, "x", {"a": 1}), (1, "x", {"a": 1, "b": 2}), (2, "x", {"b": 2})]
    list(pipeline.process_batch(make_batch(records)))
    assert pipeline.notices.take_notices() == ["Using the new column b, from key x."]
    assert pipeline.notices.take_notices() == []


def test_columns_beyond_limit_are_ignored_with_notice(monkeypatch):
    monkeypatch.setattr(key_layouts, "MAX_ADDED_COLUMNS", 5)
    pipeline = create_pipeline(SETTINGS[0])
    list(pipeline.process_batch(make_batch([(n, "x", {f"c{n}": 1}) for n in range(20)])))
    assert pipeline.detectors.shapes == [(1, False), (5, True)]
    assert "--columns" in pipeline.notices.take_notices()[-1]


def test_fields_of_expired_records_are_removed():
    pipeline = create_pipeline(Settings(radius=1.0, k=1, window=10, slide=10))
    reports = []
    for start in range(0, 20_000, 499):
        records = [
            (line, "x", {"a": line * (line % 50 == 0)}) for line in range(start, start + 499)
        ]
        reports += [
            json.loads(text) for _, text in next(pipeline.process_batch(make_batch(records)))
        ]
    assert len(pipeline.to_stored().fields) < 5_000
    assert len(reports) > 300
    assert all(report["fields"]["n"] == report["position"] for report in reports)


def test_fields_can_be_added_on_resume():
    settings = Settings(radius=1.0, k=1, window=10, slide=10)
    records = [(line, "x", {"a": 100 * line * (line in (3, 7))}) for line in range(10)]
    before = create_pipeline(settings, has_fields=False)
    list(before.process_batch(make_batch(records[:5])))
    after = create_pipeline(settings, stored=before.to_stored())
    reports = [json.loads(text) for _, text in next(after.process_batch(make_batch(records[5:])))]
    assert [(report["time"], report.get("fields")) for report in reports] == [
        (3000, None),
        (7000, {"n": 7}),
    ]


def test_removed_key_forgets_its_columns():
    pipeline = create_pipeline(SETTINGS[0])
    list(pipeline.process_batch(make_batch([(0, "x", {"b": 1, "c": 2})])))
    pipeline.remove_keys(["x"])
    list(pipeline.process_batch(make_batch([(1, "x", {"a": 1})])))
    assert (pipeline.detectors.shapes, pipeline.key_count) == ([(1, False)], 1)
