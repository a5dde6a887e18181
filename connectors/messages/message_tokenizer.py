"""Tokenize messages of any encoding, by transcoding those that are not JSON."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from farpoint.connectors.formats import otlp
from farpoint.connectors.formats.names import AUTO_FORMAT, LINE_PROTOCOL_FORMAT, OTLP_FORMAT
from farpoint.connectors.limits import MAX_MESSAGE_BYTES, TOO_DEEP_REASON, TOO_LARGE_REASON
from farpoint.connectors.messages.avro_transcoder import AvroTranscoder
from farpoint.connectors.schemas.wire_format import MessageHeaders, has_wire_header
from farpoint.connectors.tokenizer.json_kernels import EMPTY, MALFORMED, TOO_DEEP, TOO_LARGE
from farpoint.connectors.tokenizer.json_tokens import JsonTokens
from farpoint.connectors.tokenizer.spans import Spans
from farpoint.engine.arrays import Ints

type Payloads = pa.Array | Sequence[bytes | None]

TOMBSTONE_REASON = "no value (a tombstone)"
_MISSING_REGISTRY_REASON = "not JSON; if it is Avro or Protobuf, pass --schema-registry"
_REASON_BY_ERROR = {EMPTY: TOMBSTONE_REASON, TOO_LARGE: TOO_LARGE_REASON, TOO_DEEP: TOO_DEEP_REASON}
_MAX_TRANSCODED_BYTES = 16 * MAX_MESSAGE_BYTES
_NO_RECORDS = 0  # the root of a message that has only comments


def tokenize_payloads(
    messages: Payloads | Spans,
    format_name: str,
    transcoder: AvroTranscoder | None = None,
    headers: MessageHeaders | None = None,
) -> tuple[JsonTokens, dict[int, str]]:
    """Return the messages' tokens, and a rejection reason for each row that has none."""
    reasons: dict[int, str] = {}
    if transcoder is not None:
        messages, reasons = transcoder.to_json(to_list(messages), headers)
    spans = messages if isinstance(messages, Spans) else Spans.from_strings(messages)
    tokens = JsonTokens(spans)
    if format_name == LINE_PROTOCOL_FORMAT:
        tokens.roots[tokens.roots > 0] = MALFORMED
    if tokens.roots.min(initial=0) >= 0:
        return tokens, reasons
    tokens = _transcode_malformed(tokens, format_name)
    for row in np.flatnonzero(tokens.roots < 0).tolist():
        reasons.setdefault(row, _describe_error(tokens, row, format_name))
    return tokens, reasons


def to_list(payloads: Payloads | Spans) -> list[Any]:
    if isinstance(payloads, Spans):
        return list(payloads.to_list())
    if isinstance(payloads, Sequence):
        return list(payloads)
    return list(payloads.to_numpy(zero_copy_only=False).tolist())  # much faster than to_pylist


def _transcode_malformed(tokens: JsonTokens, format_name: str) -> JsonTokens:
    """Return new tokens, if any malformed message is line protocol or OTLP Protobuf."""
    spans = tokens.messages
    rows = np.flatnonzero(tokens.roots == MALFORMED)
    transcoded_rows = comment_rows = rows[:0]
    if format_name in (AUTO_FORMAT, OTLP_FORMAT):
        candidates = rows[spans.data[spans.starts[rows]] == otlp.PROTOBUF_FIRST_BYTE]
        documents = list(map(otlp.transcode_protobuf, spans.take(candidates).to_list()))
        spans, transcoded_rows = _replace_valid(spans, candidates, Spans.from_strings(documents))
        rows = np.setdiff1d(rows, transcoded_rows, assume_unique=True)
    if len(rows) and format_name in (AUTO_FORMAT, LINE_PROTOCOL_FORMAT):
        from farpoint.connectors.tokenizer.line_protocol import transcode_line_protocol

        metrics = transcode_line_protocol(spans.take(rows))
        spans, valid_rows = _replace_valid(spans, rows, metrics)
        transcoded_rows = np.concatenate([transcoded_rows, valid_rows])
        if format_name == LINE_PROTOCOL_FORMAT:
            comment_rows = rows[metrics.lengths < 0]
    if len(transcoded_rows):
        errors = np.minimum(tokens.roots, 0)
        errors[transcoded_rows] = 0
        # The size limit applies to the original messages, and transcoding makes them larger.
        spans = spans._replace(lengths=np.where(errors < MALFORMED, 0, spans.lengths))
        tokens = JsonTokens(spans, max_bytes=_MAX_TRANSCODED_BYTES)
        tokens.roots[errors < 0] = errors[errors < 0]
    tokens.roots[comment_rows] = _NO_RECORDS
    return tokens


def _replace_valid(spans: Spans, rows: Ints, transcoded: Spans) -> tuple[Spans, Ints]:
    """Replace `rows` with those of `transcoded` that are not empty. Also return those rows."""
    valid = np.flatnonzero(transcoded.lengths > 0)
    if len(valid):
        spans = spans.replace_rows(rows[valid], transcoded.take(valid))
    return spans, rows[valid]


def _describe_error(tokens: JsonTokens, row: int, format_name: str) -> str:
    if reason := _REASON_BY_ERROR.get(tokens.roots[row]):
        return reason
    data, starts, lengths = tokens.messages
    if has_wire_header(data[starts[row] :][: min(lengths[row], 64)].tobytes()):
        return _MISSING_REGISTRY_REASON
    if format_name == LINE_PROTOCOL_FORMAT:
        return "malformed line protocol"
    if tokens.error_offsets[row] >= lengths[row]:
        return "malformed JSON: truncated"
    return f"malformed JSON at byte {tokens.error_offsets[row]}"
