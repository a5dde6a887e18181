"""The tokens of a batch of JSON messages. A token is an index into parallel arrays."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from farpoint.connectors.limits import MAX_MESSAGE_BYTES, MAX_NESTING_DEPTH
from farpoint.connectors.tokenizer.json_kernels import TokenArrays, tokenize_messages
from farpoint.connectors.tokenizer.shape_kernels import list_elements
from farpoint.connectors.tokenizer.spans import Spans
from farpoint.connectors.tokenizer.token_kinds import ABSENT, NUMBER, NUMERIC_STRING
from farpoint.engine.arrays import Floats, Ints
from farpoint.engine.jit.pointers import get_array_address

_ESTIMATED_BYTES_PER_TOKEN = 8
_decode_json = msgspec.json.Decoder(float_hook=str).decode


class Texts(NamedTuple):
    """Dictionary-encoded JSON texts. The text of an absent value is empty."""

    distinct: list[bytes]
    codes: Ints


class JsonTokens:
    """Tokenizes `messages`. `roots` has each message's root token, or a negative error code."""

    def __init__(self, messages: Spans, max_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.messages = messages
        self._is_replaced: NDArray[np.bool_] | None = None
        self.roots, self.error_offsets = np.empty((2, len(messages.starts)), np.int64)
        lengths, ends = messages.lengths, messages.starts + messages.lengths
        headroom = min(int(lengths.max(initial=0)), max_bytes) // 2 + 2 * MAX_NESTING_DEPTH
        capacity = int(lengths.sum()) // _ESTIMATED_BYTES_PER_TOKEN + headroom
        while not tokenize_messages(
            self._allocate(capacity),
            max_bytes,
            messages.starts,
            ends,
            self.roots,
            self.error_offsets,
        ):
            capacity *= 2
        if self._arrays.deferred_count:
            self._convert_deferred_numbers()

    def _allocate(self, capacity: int) -> int:
        """Allocate the token arrays, store the absent token, and return `address`."""
        self.kinds, depths = np.empty((2, capacity), np.uint8)
        self.lengths, self.sizes, name_gaps, name_lengths = np.empty((4, capacity), np.int32)
        self._starts, self.numbers = np.empty(capacity, np.int64), np.empty(capacity)
        arrays = (
            self.kinds,
            depths,
            self._starts,
            self.lengths,
            self.sizes,
            name_gaps,
            name_lengths,
            self.numbers,
        )
        for array in arrays:
            array[0] = 0
        self.kinds[0], self.sizes[0], self.numbers[0] = ABSENT, 1, np.nan
        addresses = (get_array_address(array) for array in (self.messages.data, *arrays))
        self._arrays = TokenArrays(*addresses, len(self.messages.data), capacity, 1).retain(*arrays)
        self.address = self._arrays.address
        return self.address

    def _convert_deferred_numbers(self) -> None:
        """Convert, with Arrow's correctly rounded parser, numbers that need extended precision."""
        kinds, numbers = self.kinds[: self._arrays.count], self.numbers[: self._arrays.count]
        tokens = np.flatnonzero(np.isnan(numbers) & ((kinds == NUMBER) | (kinds == NUMERIC_STRING)))
        if len(tokens):
            data, starts, lengths = self.get_spans(tokens)
            is_quoted = kinds[tokens] == NUMERIC_STRING
            texts = Spans(data, starts + is_quoted, lengths - 2 * is_quoted).to_arrow()
            numbers[tokens] = np.from_dlpack(texts.view(pa.large_string()).cast(pa.float64()))

    def get_spans(self, tokens: Ints) -> Spans:
        lengths = self.lengths[tokens].astype(np.int64)
        return Spans(self.messages.data, self._starts[tokens], lengths)

    def get_texts(self, tokens: Ints) -> Texts:
        """Return the tokens' JSON texts, as written in the messages or by `set_numbers`."""
        spans = self.get_spans(tokens)
        if self._is_replaced is not None and len(rows := np.flatnonzero(self._is_replaced[tokens])):
            numbers = list(map(msgspec.json.encode, self.numbers[tokens[rows]].tolist()))
            spans = Spans.from_strings(spans.to_list()).replace_rows(
                rows, Spans.from_strings(numbers)
            )
        first_rows, codes = spans.factorize()
        return Texts(spans.take(first_rows).to_list(), codes)

    def get_elements(self, arrays: Ints) -> tuple[Ints, Ints]:
        """Return the elements of `arrays`, and each one's row. A non-array has no elements."""
        tokens, counts = np.empty(self.sizes[arrays].sum(), np.int64), np.empty_like(arrays)
        total = list_elements(self.address, arrays, tokens, counts)
        return tokens[:total], np.repeat(np.arange(len(arrays)), counts)

    def set_numbers(self, tokens: Ints, numbers: Floats) -> None:
        """Replace scalars with numbers that a format derives from them."""
        if self._is_replaced is None:
            self._is_replaced = np.zeros(self._arrays.count, np.bool_)
        self._is_replaced[tokens] = True
        self.kinds[tokens], self.numbers[tokens] = NUMBER, numbers


def decode_text(text: bytes) -> Any:
    """Decode a token's text. A float stays a string, so that 1.50 keeps its spelling.

    An absent value, NaN and Infinity are None. Invalid Unicode is replaced by U+FFFD.
    """
    with suppress(ValueError):
        return _decode_json(text or b"null")
    value = json.loads(
        text.decode(errors="surrogateescape"),
        parse_float=str,
        parse_int=str,
        parse_constant=lambda _: None,
    )
    encoded = json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")
    return _decode_json(encoded.decode(errors="replace"))


def decode_texts(texts: Sequence[bytes]) -> list[Any]:
    """Apply `decode_text` to each text."""
    with suppress(ValueError):
        return list(map(_decode_json, texts if all(texts) else (text or b"null" for text in texts)))
    return list(map(decode_text, texts))
