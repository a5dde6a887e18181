"""The additional state of a key with time windows or named queries.

Snapshots store these structs unchanged, so their field order is part of the snapshot format.
"""

import ctypes

import numpy as np

from farpoint.engine.jit.allocation import allocate
from farpoint.engine.jit.decorators import inline
from farpoint.engine.jit.pointers import Struct, cast_pointer, struct

MIN_TIMESTAMP, MAX_TIMESTAMP = -(2**61), 2**61


@struct
class KeyMetadata(Struct):
    """In memory, a QuerySchedule follows for each query, and one for the shared settings."""

    retained_count: int  # records in the window; valid only in a snapshot
    buffered_count: int  # records in the reorder buffer; valid only in a snapshot
    arrival_count: int
    unclassified_count: int
    closed_until: int  # windows that end at or before this coordinate are closed
    last_time: int  # of the newest retained record
    next_calibration_at: int
    is_active: int  # the key has a radius, so its records can be classified
    # The key's clock: see event_time.py.
    clock_time: int
    watermark: int
    clock_offset: int
    clock_step: int  # the last increase of `clock_time`
    undecided_count: int  # the last rows of the reorder buffer, which have no window time yet


@struct
class QuerySchedule(Struct):
    """One query's progress on one key."""

    warmup_end: int  # of its first window; MAX_TIMESTAMP until that is scheduled
    # After a gap, and until `refill_end`, an arrival is compared with `refill_count` records or
    # more, and windows produce no reports.
    refill_end: int
    refill_count: int


KEY_METADATA_HEADER_WIDTH = ctypes.sizeof(KeyMetadata) // 8
SCHEDULE_WIDTH = ctypes.sizeof(QuerySchedule) // 8


@inline
def get_schedule(metadata: KeyMetadata, query_index: int) -> QuerySchedule:
    offset = KEY_METADATA_HEADER_WIDTH + SCHEDULE_WIDTH * query_index
    schedule: QuerySchedule = cast_pointer(QuerySchedule, cast_pointer(np.int64, metadata) + offset)
    return schedule


@inline
def create_key_metadata(query_count: int) -> KeyMetadata:
    fields = allocate(np.int64, KEY_METADATA_HEADER_WIDTH + SCHEDULE_WIDTH * (query_count + 1))
    metadata: KeyMetadata = cast_pointer(KeyMetadata, fields)
    metadata.closed_until = metadata.last_time = MIN_TIMESTAMP
    metadata.clock_time = metadata.watermark = MIN_TIMESTAMP
    metadata.next_calibration_at = MAX_TIMESTAMP
    for query_index in range(query_count + 1):
        schedule = get_schedule(metadata, query_index)
        schedule.warmup_end, schedule.refill_end = MAX_TIMESTAMP, MIN_TIMESTAMP
    return metadata
