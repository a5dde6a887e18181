"""One key's records, in a ring buffer that grows until it fits a window.

Only these records, the counts, the key metadata and the normalization are stored in snapshots. The
tree and the neighbor state are built when first needed, so a key that is still warming up costs
little more than its records.

An *absolute* position counts from the key's first record. Other positions are relative to `origin`.
"""

import numpy as np

from farpoint.engine.jit.allocation import allocate, free
from farpoint.engine.jit.decorators import inline, kernel
from farpoint.engine.jit.pointers import (
    BytePointer,
    FloatPointer,
    Int64Pointer,
    Struct,
    cast_address,
    cast_pointer,
    copy_items,
    fill_items,
    is_null,
    struct,
)
from farpoint.engine.jit.simd import LANES, floor_log2
from farpoint.engine.mcmp.minimal_probing import (
    NeighborState,
    free_neighbor_state,
    rebase_neighbor_state,
)
from farpoint.engine.mcmp.outlier_cache import OutlierCache, free_outlier_cache
from farpoint.engine.spatial.box_tree import (
    GROUP_SIZE,
    BoxTree,
    free_tree,
    get_point,
    get_ring_slot,
    get_slot_offset,
    rebase_positions,
    round_up,
    write_points,
)
from farpoint.engine.spatial.distance import IDENTITY, MetricSpace
from farpoint.engine.spatial.normalization import (
    create_normalization,
    embed_shingles,
    write_shingle,
)
from farpoint.engine.state.key_metadata import KeyMetadata
from farpoint.engine.state.reorder_buffer import ReorderBuffer, free_reorder_buffer


@struct
class KeyState(Struct):
    space: MetricSpace
    metadata_width: int  # of a record
    payload_width: int
    origin: int  # the absolute position of slot 0 in this cycle
    slot_count: int  # slots filled in this cycle
    classified_end: int  # the absolute position at which the last classified window ended
    start: int  # the absolute position of the oldest record that can be a neighbor
    capacity: int
    tiles: FloatPointer
    payload: FloatPointer  # by ring slot: the metadata, then the shingle if the point differs
    reported_flags: BytePointer  # by ring slot
    normalization: FloatPointer  # null without calibration or shingles
    key_metadata: KeyMetadata  # null without time windows or named queries
    reorder_buffer: ReorderBuffer  # null without time windows
    query_limits: FloatPointer  # by named query: the largest rdist within its radius
    tree: BoxTree
    neighbors: NeighborState
    outlier_cache: OutlierCache
    last_kth_rdist: float  # of the last report; an estimate for the next


@kernel
def create_key_state(space: MetricSpace, metadata_width: int) -> KeyState:
    state: KeyState = allocate(KeyState, 1)
    state.space, state.metadata_width = space, metadata_width
    state.payload_width = metadata_width
    if space.normalization_width:
        state.normalization = create_normalization(space)
    if space.normalization_width or space.embedding != IDENTITY:
        state.payload_width += space.column_count * space.shingle
    return state


@inline
def get_total_count(state: KeyState) -> int:
    """Return the number of records that were ever stored for the key."""
    return state.origin + state.slot_count


@inline
def _is_normalized(space: MetricSpace) -> bool:
    """Return whether points are computed from shingles, with the key's normalization."""
    return space.normalization_width > 0 and space.embedding == IDENTITY


@kernel
def _embed_payloads(state: KeyState, start: int, end: int) -> None:
    space, width = state.space, state.payload_width
    while start < end:
        count = min(end - start, LANES - start % LANES)
        shingles = state.payload + (start * width + state.metadata_width)
        tile = state.tiles + get_slot_offset(space.dim_count, start)
        embed_shingles(space, state.normalization, shingles, width, count, tile)
        start += count


@kernel
def store_records(
    state: KeyState, values: FloatPointer, metadata: FloatPointer, input_width: int, count: int
) -> None:
    """Append `count` contiguous records. Metadata fields after the first `input_width` are 0."""
    space, start = state.space, state.slot_count
    metadata_width, width = state.metadata_width, state.payload_width
    fill_items(state.reported_flags + start, count, 0)
    state.slot_count = start + count
    if width == input_width:
        copy_items(state.payload + start * width, metadata, count * width)
    for index in range(0 if width == input_width else count):
        payload = state.payload + (start + index) * width
        record = values + index * space.column_count
        copy_items(payload, metadata + index * input_width, input_width)
        fill_items(payload + input_width, metadata_width - input_width, 0.0)
        if space.shingle == 1:
            copy_items(payload + metadata_width, record, width - metadata_width)
        else:
            is_first = state.origin + start + index == 0
            write_shingle(space, state.normalization, record, is_first, payload + metadata_width)
    if _is_normalized(space):
        _embed_payloads(state, start, start + count)
    else:
        write_points(space, state.tiles, start, values, count)


@inline
def _get_stored_point(state: KeyState, position: int) -> FloatPointer:
    if is_null(state.tree):
        return state.tiles + get_slot_offset(state.space.dim_count, position)
    return get_point(state.tree, position)


@inline
def _get_payload(state: KeyState, position: int) -> FloatPointer:
    return state.payload + get_ring_slot(position, state.capacity) * state.payload_width


@inline
def get_record_metadata(state: KeyState, position: int) -> Int64Pointer:
    metadata: Int64Pointer = cast_pointer(np.int64, _get_payload(state, position))
    return metadata


@inline
def get_values(state: KeyState, position: int) -> tuple[FloatPointer, int]:
    """Return a retained record's input values, and the stride between them."""
    if state.payload_width == state.metadata_width:
        return _get_stored_point(state, position), LANES
    shingle = state.space.shingle
    return _get_payload(state, position) + (state.metadata_width + shingle - 1), shingle


@kernel
def read_record(state: KeyState, position: int, target: FloatPointer) -> None:
    """Copy a retained record to `target`: its values, then its metadata."""
    column_count, payload = state.space.column_count, _get_payload(state, position)
    values, stride = get_values(state, position)
    for column in range(column_count):
        target[column] = values[column * stride]
    for field in range(state.metadata_width):
        target[column_count + field] = payload[field]


@kernel
def _free_ring(state: KeyState) -> None:
    """Free the ring buffer and the state that is derived from it."""
    if not is_null(state.tree):
        free_outlier_cache(state.outlier_cache)
        free_neighbor_state(state.neighbors)
        free_tree(state.tree)
        free(state.query_limits)
        state.tree, state.query_limits = cast_address(BoxTree, 0), cast_address(np.float64, 0)
    free(state.tiles)
    free(state.payload)
    free(state.reported_flags)


@kernel
def resize_ring(state: KeyState, retained_count: int, capacity: int) -> None:
    """Move the last `retained_count` records to a new ring buffer, and drop the derived state."""
    dim_count, width = state.space.dim_count, state.payload_width
    start = state.slot_count - retained_count
    tiles = allocate(np.float64, capacity * dim_count)
    for index in range(0 if _is_normalized(state.space) else retained_count):
        source = _get_stored_point(state, start + index)
        target = tiles + get_slot_offset(dim_count, index)
        for dim in range(dim_count):
            target[LANES * dim] = source[LANES * dim]
    payload, reported_flags = allocate(np.float64, capacity * width), allocate(np.uint8, capacity)
    for low, high in ((start, 0), (max(start, 0), state.slot_count)):
        if low < high:
            slot = get_ring_slot(low, state.capacity)
            copy_items(
                payload + (low - start) * width, state.payload + slot * width, (high - low) * width
            )
            copy_items(reported_flags + (low - start), state.reported_flags + slot, high - low)
    _free_ring(state)
    state.tiles, state.payload, state.reported_flags = tiles, payload, reported_flags
    state.capacity, state.origin, state.slot_count = capacity, state.origin + start, retained_count
    state.start = max(state.start, state.origin)
    if _is_normalized(state.space):
        _embed_payloads(state, 0, retained_count)


@inline
def get_block_size(capacity: int) -> int:
    """Return the block size. Large blocks search faster, but up to two blocks are unused."""
    return 1 << floor_log2(capacity // 7) if capacity >= 7 * GROUP_SIZE else LANES


@inline
def compute_capacity(retained_count: int) -> int:
    """Return the smallest capacity of whole blocks that has a free block with so many records."""
    capacity = round_up(retained_count, LANES)
    while (
        capacity % get_block_size(capacity) or capacity - get_block_size(capacity) < retained_count
    ):
        capacity = round_up(capacity + 1, get_block_size(capacity))
    return capacity


@inline
def count_free_slots(state: KeyState, oldest_position: int) -> int:
    """Count this cycle's free slots. A block is reused only once `oldest_position` is after it."""
    return (
        min(oldest_position & -get_block_size(state.capacity), 0)
        + state.capacity
        - state.slot_count
    )


@inline
def wrap_ring(state: KeyState) -> None:
    """Start the next cycle of a full ring buffer."""
    state.origin += state.capacity
    state.slot_count = state.tree.written_count = 0
    rebase_positions(state.tree.positions, state.capacity, state.capacity)
    rebase_neighbor_state(state.neighbors)


@inline
def free_key_state(state: KeyState) -> None:
    _free_ring(state)
    free(state.normalization)
    free(state.key_metadata)
    free_reorder_buffer(state.reorder_buffer)
    free(state)
