"""Attach timestamps to rows that are sent to a topic, to replay them at their original rate."""

from collections.abc import Iterator, Sequence

import numpy as np

from farpoint.connectors.columns.metadata_columns import pop_text_columns
from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.columns.selection import SAMPLE_SIZE, ColumnOptions
from farpoint.connectors.columns.timestamps import parse_timestamp_batches
from farpoint.engine.errors import FarpointError


def add_replay_timestamps(
    message_batches: Iterator[MessageBatch], options: ColumnOptions, *, is_live: bool
) -> Iterator[MessageBatch]:
    """Set each batch's `times`. A row without one gets the first, so it is sent immediately."""
    first_timestamp, time_columns = None, [name for _, name in options.metadata_columns]
    for messages, times, reasons in parse_timestamp_batches(
        _extract_time_texts(message_batches, time_columns), options, is_live=is_live
    ):
        if first_timestamp is None and len(times):
            if len(reasons) == len(times):
                raise FarpointError(
                    f"time={','.join(time_columns)!r} contains no timestamps: {reasons[0]}."
                )
            first_timestamp = np.delete(times, list(reasons))[0]
        times[list(reasons)] = first_timestamp or 0
        yield messages._replace(times=times)


def _extract_time_texts(
    message_batches: Iterator[MessageBatch], time_columns: Sequence[str]
) -> Iterator[tuple[MessageBatch, list[str]]]:
    from farpoint.connectors.messages.json_decoder import MessageDecoder
    from farpoint.connectors.messages.schema_inference import infer_time_schema

    decoder = None
    for messages in message_batches:
        texts = np.full(len(messages.values), "", object)
        if messages.values:
            decoder = decoder or MessageDecoder(
                infer_time_schema(messages.values[:SAMPLE_SIZE], time_columns)
            )
            batch = decoder.decode(messages.values, np.arange(len(texts)).reshape(-1, 1))
            texts[batch.source_ids[:, 0]] = pop_text_columns(
                batch, len(time_columns), len(time_columns)
            )[1]
        yield messages, texts.tolist()
