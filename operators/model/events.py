"""The events that change a bucket's state, encoded as MessagePack.

A bucket is stored as a snapshot followed by the events since. Savepoints contain these events, so
changes must be backward compatible: append fields with defaults, or add an event type. Only tags
and field order are stored, not names.
"""

import msgspec

from farpoint.operators.model.ordered_records import StoredRecords


class PartitionTimeSummary(msgspec.Struct, array_like=True, gc=False):
    """A partition's first and last timestamps in a batch, which suffice to advance its clock."""

    partition: int
    first_offsets: list[int]
    first_times: list[int]
    last_times: list[int]  # of the records that follow `first_offsets`
    stream_time: int  # of the chunk builder's clock, after the last record


class Chunk(msgspec.Struct, tag=1, array_like=True, gc=False):
    """A bucket's records from one batch of messages, and the progress of the whole batch."""

    records: StoredRecords | None
    last_offsets: list[int]  # by partition; -1 for a partition that is not in the batch
    last_sort_keys: list[int]
    # The counts cover the whole batch, and are set only in the first bucket's chunk.
    rejected_count: int = 0
    valid_count: int = 0
    late_count: int = 0  # only in format 1, which rejected late records
    time_summaries: list[PartitionTimeSummary] = []  # only with time windows
    filtered_count: int = 0


class Deadline(msgspec.Struct, tag=2, array_like=True, gc=False):
    """Stop waiting for records up to `sort_key`, except for those already in the topic."""

    sort_key: int
    last_offsets: list[int]  # of the topic, by partition


class StopOffsets(msgspec.Struct, tag=3, array_like=True, gc=False):
    """Set the last offset to process in each partition. None makes the input unbounded."""

    last_offsets: list[int] | None


class IdleTimeEvent(msgspec.Struct, tag=4, array_like=True, gc=False):
    """Advance the clock by which idle keys expire."""

    elapsed_ms: int
    expire_after_ms: int
    last_offsets: list[int]  # of the topic, by partition


class OutputReceipt(msgspec.Struct, tag=5, array_like=True, gc=False):
    """Identifies a bucket's latest output message, to verify that its transaction was committed."""

    topic: str
    sent_ms: int
    checksum: int


class DeadLetterBatch(msgspec.Struct, tag=6, array_like=True, gc=False):
    """Dead letters to forward to the sink. They bypass the bucket's state, and are never stored."""

    values: list[bytes]


class ControlOffsetEvent(msgspec.Struct, tag=7, array_like=True, gc=False):
    """Dead letters were emitted for all rejected control messages up to `offset`."""

    offset: int


type BucketEvent = (
    Chunk | Deadline | StopOffsets | IdleTimeEvent | OutputReceipt | ControlOffsetEvent
)

encode_event = msgspec.msgpack.Encoder().encode
decode_event = msgspec.msgpack.Decoder(BucketEvent.__value__ | DeadLetterBatch).decode
