"""Parse a time column to epoch milliseconds. The order of day and month is never guessed."""

import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter

import numpy as np

from farpoint.connectors.columns.record_source import MessageBatch
from farpoint.connectors.columns.repeated_hour import RepeatedHourResolver
from farpoint.connectors.columns.selection import SAMPLE_SIZE, ColumnOptions
from farpoint.connectors.parsing.datetime_parser import (
    DATE_ORDERS,
    SHORT_DATE,
    DateOrder,
    parse_local_time,
    parse_short_date,
)
from farpoint.connectors.parsing.number_parser import parse_candidates
from farpoint.connectors.parsing.numeric_times import SPREADSHEET_EPOCH, infer_compact_dates
from farpoint.connectors.parsing.time_column_parser import parse_time_column
from farpoint.connectors.parsing.time_zones import AbbreviationError, validate_timezone
from farpoint.connectors.record_batch import RecordBatch, get_remaining_rows
from farpoint.engine.arrays import Ints, Key
from farpoint.engine.errors import FarpointError

MAX_BUFFERED_RECORDS = 2_000_000  # while the date order is ambiguous
_MAX_BUFFERING_SECONDS = 5  # for a pipe, where the next date may take a day to arrive
_SPREADSHEET_YEAR_2100 = 73_051  # a spreadsheet serial date
_get_date_prefix = itemgetter(slice(13))  # the longest `SHORT_DATE`, and the character after it


def parse_timestamps(
    texts: Sequence[str],
    order: DateOrder | None,
    unit: float | None = None,
    *,
    timezone: str | None = None,
    is_compact: bool | None = None,
    reference_times: Ints | None = None,
) -> tuple[Ints, dict[int, str]]:
    """Return each text's epoch milliseconds, and a rejection reason for each invalid row.

    `unit` is in milliseconds. If it is None, it is inferred from each number's magnitude.
    `is_compact` comes from `DateOrderDetector`. A local time that occurs twice is the occurrence
    nearer to the row's reference time, or the first if that is absent or `NO_TIME`.
    """
    (first, second, _), reasons = parse_time_column(texts, order, unit, timezone, is_compact)
    if reference_times is None:
        return first, reasons
    return np.where(reference_times > (first + second) // 2, second, first), reasons


def _validate_unitless_value(first_text: str) -> None:
    """Raise FarpointError if the first value could be either a spreadsheet date or seconds."""
    if any(
        SPREADSHEET_EPOCH < number < _SPREADSHEET_YEAR_2100
        for number in parse_candidates(first_text).values()
    ):
        raise FarpointError(
            f"The timestamp {first_text} may be a spreadsheet date or a number of seconds. "
            "Pass --time COLUMN:days or --time COLUMN:s."
        )


class DateOrderDetector:
    """Infers the field order of ambiguous dates (03/04/24) from unambiguous ones (13/04/24).

    It also keeps the first `sample_size` texts, which determine `is_compact`.
    """

    def __init__(
        self,
        order: DateOrder | None,
        unit: float | None,
        *,
        timezone: str | None = None,
        sample_size: int = SAMPLE_SIZE,
    ) -> None:
        validate_timezone(timezone)
        self.sample: list[str] = []
        self._sample_size = sample_size
        self._timezone = timezone
        self._is_zone_validated = False
        self._is_unit_resolved = unit is not None
        self._orders = set(DATE_ORDERS) if order is None else {order}
        self._field_values: tuple[set[str], ...] = (set(), set(), set())
        self._ambiguous_date: str | None = None

    @property
    def order(self) -> DateOrder | None:
        return next(iter(self._orders)) if len(self._orders) == 1 else None

    @property
    def is_ambiguous(self) -> bool:
        return self.order is None and self._ambiguous_date is not None

    @property
    def is_sample_complete(self) -> bool:
        return len(self.sample) == self._sample_size

    @property
    def is_compact(self) -> bool | None:
        """Whether most sampled numbers are compact dates, or None if there are no numbers."""
        return infer_compact_dates(self.sample)

    def observe(self, texts: Sequence[str]) -> None:
        """Eliminate the date orders that are inconsistent with `texts`."""
        self.sample.extend(texts[: self._sample_size - len(self.sample)])
        if not self._is_unit_resolved and (first_text := next(filter(None, texts), None)):
            _validate_unitless_value(first_text)
            self._is_unit_resolved = True
        prefixes = dict.fromkeys(map(_get_date_prefix, () if self.order else texts))
        for match in SHORT_DATE.finditer("\n".join(prefixes)):
            dates_by_order = parse_short_date(*match.groups())
            if not (possible_orders := self._orders & dates_by_order.keys()):
                continue
            self._orders = possible_orders
            for field_values, part in zip(self._field_values, match.groups(), strict=True):
                field_values.add(part)
            first_field_count, *other_field_counts = map(len, self._field_values)
            # The field with the most distinct values cannot be the year.
            if possible_orders == {"dmy", "ymd"} and first_field_count > max(other_field_counts):
                self._orders = {"dmy"}
            if self.order:
                return
            if (
                self._ambiguous_date is None
                and len({dates_by_order[order] for order in possible_orders}) > 1
            ):
                self._ambiguous_date = match[0]

    def resolve_order(self) -> DateOrder | None:
        """Return the date order, if known.

        Raise FarpointError if an observed date, or the zone of most sampled texts, is ambiguous.
        """
        if self.is_ambiguous:
            raise FarpointError(
                f"The date {self._ambiguous_date!r} is ambiguous, and no other date resolves it. "
                f"Pass --date-order {' or '.join(sorted(self._orders))}."
            )
        if not self._is_zone_validated:
            self._validate_abbreviations()
            self._is_zone_validated = self.is_sample_complete
        return self.order

    def _validate_abbreviations(self) -> None:
        messages = []
        for text in self.sample:
            try:
                parse_local_time(text, self.order, self._timezone)
            except AbbreviationError as error:
                messages.append(f"In the timestamp {text!r}, {error}.")
            except ValueError:
                continue
        if 2 * len(messages) > len(self.sample):
            raise FarpointError(messages[0])


def parse_timestamp_batches[T: (RecordBatch, MessageBatch)](
    batches: Iterable[tuple[T, Sequence[str]]], options: ColumnOptions, *, is_live: bool
) -> Iterator[tuple[T, Ints, dict[int, str]]]:
    """Parse each batch's texts. The order of a key's rows resolves local times that occur twice."""
    unit, timezone = options.time_unit, options.timezone
    detector = DateOrderDetector(
        options.date_order, unit, timezone=timezone, sample_size=1 if is_live else SAMPLE_SIZE
    )
    resolver, is_compact = None, None
    for batch, texts in _buffer_until_resolved(batches, detector, is_live=is_live):
        if resolver is None and texts:
            is_compact = detector.is_compact
            sample_times, reasons = parse_timestamps(
                detector.sample, detector.order, unit, is_compact=is_compact
            )
            resolver = RepeatedHourResolver(np.delete(sample_times, list(reasons)))
        instants, reasons = parse_time_column(texts, detector.order, unit, timezone, is_compact)
        if resolver is not None:
            valid_rows = get_remaining_rows(len(texts), reasons)
            resolver.resolve_times(instants, valid_rows, partial(_get_row_key, batch))
        yield batch, instants.first, reasons


def _get_row_key(batch: RecordBatch | MessageBatch, row: int) -> Key:
    return batch.keys[batch.key_index[row] if isinstance(batch, RecordBatch) else row]


def _buffer_until_resolved[T](
    batches: Iterable[tuple[T, Sequence[str]]], detector: DateOrderDetector, *, is_live: bool
) -> Iterator[tuple[T, Sequence[str]]]:
    """Yield `batches`, each once the sample is complete and its date order is unambiguous."""
    buffered: list[tuple[T, Sequence[str]]] = []
    buffered_count, buffering_start = 0, 0.0
    for batch in batches:
        if not buffered:
            buffered_count, buffering_start = 0, time.monotonic()
        buffered.append(batch)
        buffered_count += len(batch[1])
        detector.observe(batch[1])
        is_timed_out = is_live and time.monotonic() - buffering_start > _MAX_BUFFERING_SECONDS
        is_resolved = not detector.is_ambiguous and (
            detector.is_sample_complete or not buffered_count
        )
        if is_resolved or buffered_count > MAX_BUFFERED_RECORDS or is_timed_out:
            detector.resolve_order()
            yield from buffered
            buffered.clear()
    detector.resolve_order()
    yield from buffered
