"""Decoders ignore unknown keys, so a renamed field would silently reset. Keys may only be added."""

from dataclasses import fields, is_dataclass

import pytest

from farpoint.connectors.messages.message_schema import MessageField, MessageSchema
from farpoint.engine.config.settings import Settings
from farpoint.engine.streaming.snapshot_format import SnapshotHeader
from farpoint.jobs.streaming.state_directory import JobMetadata, RunHistory
from farpoint.operators.detection.bucket_state import (
    _BucketCounters,
    _BucketSnapshot,
    _PendingKeyExpiry,
)
from farpoint.operators.model.job_metrics import JobMetrics
from farpoint.operators.model.query_registry import ControlMessage
from farpoint.operators.model.state_compatibility import StateConfig

RELEASED_KEYS = {
    _BucketCounters: "records rejected results late expired_keys unjudged reject_streak",
    _PendingKeyExpiry: "since_ms last_offsets",
    _BucketSnapshot: "terms detector merger keys counts sweep sent ended control_offset",
    StateConfig: "topic topic_id columns text_columns key emit incident_gap settings queries time "
    "shard shards",
    JobMetadata: "version id layout buckets identity",
    RunHistory: "version cluster tuning restored savepoint reached",
    MessageSchema: "fields key_path by_message_key left_out notes missing time_paths "
    "date_order time_unit",
    MessageField: "path length text",
    ControlMessage: "action query settings",
    Settings: "radius k window slide metric shingle lag warmup expiry recalibrate radius_factor "
    "lateness timed",
    # Format 1 also has `clock`, shared by all keys, which the per-key clocks replace.
    SnapshotHeader: "settings shingle emit columns tag_width keys text_columns texts queries",
    JobMetrics: "records rejected results late expired_keys unjudged distances engine_ms keys "
    "warming_keys waiting reject_streak open_buckets ended_buckets",
}


def get_stored_keys(stored_class):
    if is_dataclass(stored_class):
        return [field.name for field in fields(stored_class)]
    return getattr(stored_class, "__struct_encode_fields__", None) or stored_class._fields


@pytest.mark.parametrize("stored_class", RELEASED_KEYS)
def test_released_keys_are_still_stored(stored_class):
    assert set(RELEASED_KEYS[stored_class].split()) <= set(get_stored_keys(stored_class))
