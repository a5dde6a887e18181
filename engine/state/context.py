"""The settings and working memory that all keys of a detector share.

A record's *coordinate* is its position with count windows, and its window time with time windows.
"""

import ctypes

from farpoint.engine.jit.allocation import Buffer
from farpoint.engine.jit.decorators import inline
from farpoint.engine.jit.pointers import (
    FloatPointer,
    Int64Pointer,
    Struct,
    cast_address,
    is_null,
    struct,
)
from farpoint.engine.spatial.distance import MetricSpace
from farpoint.engine.spatial.neighbor_search import SearchState
from farpoint.engine.spatial.normalization import RADIUS
from farpoint.engine.state.key_state import KeyState, get_record_metadata
from farpoint.engine.state.reorder_buffer import POSITION_FIELD, TIME_FIELD

WARMUP, ARRIVAL, EXPIRY = range(3)  # indices into results.CAUSES
NO_TRIGGER = -(2**63)
# What a call without records does. All but FINAL_FLUSH are for time windows.
FINAL_FLUSH = 1  # classify the buffered records and the partial window
BUFFER_FLUSH = 2  # classify the buffered records
PROVISIONAL_FLUSH = 3  # as FINAL_FLUSH, but later results stay as they would be without it
MIGRATION_FLUSH = 4  # advance to `max_watermark`
WINDOW_ROW_WIDTH = 8  # see result_buffer.py


@struct
class InputSlice(Struct):
    """One key's part of a batch."""

    values: FloatPointer
    source_ids: FloatPointer  # only copied, so their type does not matter
    rows: Int64Pointer  # the key's rows of the batch; null for all rows
    row_count: int
    index_offset: int  # a just appended record's index in this slice, minus its position


@struct
class QueryParameters(Struct):
    """Lengths are differences of coordinates: records, or milliseconds."""

    radius: float  # multiplied by the context's radius, or by the key's calibrated one
    k: int
    window: int
    slide: int
    warmup: int
    lag: int
    has_expiry: int


_QUERY_BYTES = ctypes.sizeof(QueryParameters)


@struct
class DetectorContext(Struct):
    """A detector's settings, working memory and output buffers."""

    space: MetricSpace
    radius: float  # 1 if the queries have explicit radii, or 0 if each key calibrates one
    k: int  # for calibration
    window: int  # the length that a key retains
    warmup: int  # the length before which nothing is classified
    recalibration_interval: int
    queries_address: int  # of the QueryParameters in descending order of radius, then the shared
    query_count: int
    strictest_query: QueryParameters  # the smallest radius and window, the largest k and lag
    shared_query: QueryParameters  # the settings for calibration
    has_named_queries: int
    is_timed: int
    lateness: int
    shard_index: int
    shard_count: int
    is_reporting: int  # the results are reports, not windows
    is_explaining: int
    is_clustering_disabled: int  # set only to measure what micro-clusters save
    metadata_width: int  # of a record: its source ids, then the engine's internal fields
    source_id_count: int
    mask_width: int  # the first source ids are a bit set of missing columns: see missing_values.py
    key_metadata_width: int  # 0 if keys have no KeyMetadata
    full_capacity: int  # of a key's ring buffer after the warm-up, with count windows
    key_index: int  # of the key being processed
    flush_mode: int  # 0 for a call with records
    is_migrating: int  # input that format 1 has already processed is being replayed
    max_watermark: int  # while migrating: the watermark that all keys shared in format 1
    flush_trigger: int  # the trigger of partial windows; otherwise NO_TRIGGER
    search: SearchState
    input: InputSlice
    candidates: Buffer
    scratch: Buffer
    release_times: Buffer  # for callers that do not need them
    outlier_pairs: Buffer  # with named queries: (window row, outlier position)
    results: Buffer
    outliers: Buffer
    marked_records: Buffer


@inline
def get_query(context: DetectorContext, query_index: int) -> QueryParameters:
    query: QueryParameters = cast_address(
        QueryParameters, context.queries_address + _QUERY_BYTES * query_index
    )
    return query


@inline
def get_input_row(context: DetectorContext, index: int) -> int:
    """Return the batch row of the current key's record `index`."""
    rows = context.input.rows
    return index if is_null(rows) else rows[index]


@inline
def get_radius(context: DetectorContext, state: KeyState, query: QueryParameters) -> float:
    return (context.radius or state.normalization[RADIUS]) * query.radius


@inline
def is_owned_by_shard(context: DetectorContext, state: KeyState, position: int) -> bool:
    """Return whether this shard classifies the record. None does if its shingle is incomplete."""
    if context.shard_count > 1:
        last_source_id = get_record_metadata(state, position)[context.source_id_count - 1]
        if last_source_id % context.shard_count != context.shard_index:
            return False
    return state.origin + position >= context.space.shingle - 1


@inline
def get_coordinate(context: DetectorContext, state: KeyState, position: int) -> int:
    if context.is_timed:
        return get_record_metadata(state, position)[context.metadata_width + TIME_FIELD]
    return state.origin + position


@inline
def get_arrival_position(context: DetectorContext, state: KeyState, position: int) -> int:
    """Return the record's position in arrival order, which can differ from time order."""
    if context.is_timed:
        return get_record_metadata(state, position)[context.metadata_width + POSITION_FIELD]
    return state.origin + position
