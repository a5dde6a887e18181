"""Warnings for a run that filters, rejects or cannot classify most of its records."""

from collections.abc import Iterator
from typing import NamedTuple, Self

from farpoint.cli.console.output import print_status
from farpoint.connectors.columns.rejection_reasons import RejectionReasons
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.record_batch import RecordBatch
from farpoint.engine.config.detection import DetectionConfig
from farpoint.engine.errors import FarpointError
from farpoint.formatting import format_count

# A live input's ratios are evident once the numerator reaches these counts.
_MIN_REJECTED_COUNT = 10
_MIN_FILTERED_COUNT = 100
_MIN_UNCLASSIFIED_COUNT = 100
_MIN_KEY_COUNT = 1_000


class RecordCounts(NamedTuple):
    valid: int = 0
    rejected: int = 0
    filtered: int = 0
    unclassified: int = 0  # a subset of the valid records

    def add_batch(self, batch: RecordBatch) -> Self:
        """Return the sum of these counts and those of `batch`."""
        return self._replace(
            valid=self.valid + len(batch.points),
            rejected=self.rejected + len(batch.rejects),
            filtered=self.filtered + batch.filtered_count,
        )

    def format_unused(self, record_noun: str) -> list[str]:
        """Return the parts of a summary that count the skipped and the filtered records."""
        parts = [f"{format_count(self.rejected, record_noun)} skipped"] if self.rejected else []
        return [*parts, f"{self.filtered:,} filtered by --where"] if self.filtered else parts

    @property
    def is_mostly_filtered(self) -> bool:
        return self.filtered > self.valid + self.rejected

    @property
    def is_mostly_unclassified(self) -> bool:
        """Whether most of the records that passed `--where` are rejected or unclassified."""
        return 2 * (self.rejected + self.unclassified) > self.valid + self.rejected


class UnusedRecordWarnings:
    """`unclassified_reason` says why a valid record may not be classified, and the remedy."""

    def __init__(self, options: ColumnOptions, unclassified_reason: str) -> None:
        self.reasons, self.read_counts = RejectionReasons(), RecordCounts()
        self._options, self._unclassified_reason = options, unclassified_reason
        self._printed_kinds: set[str] = set()

    def print_final(self, counts: RecordCounts) -> None:
        """Print the warnings that begin a summary."""
        for warning in self._format_warnings(counts).values():
            print_status(f"Warning: {warning}")

    def print_live(
        self, counts: RecordCounts, key_count: int = 0, *, checks_rejects: bool = True
    ) -> None:
        """Print each kind of warning once, as soon as the counts so far justify it."""
        is_evident = {
            "rejected": checks_rejects and counts.rejected >= _MIN_REJECTED_COUNT,
            "unclassified": counts.unclassified >= _MIN_UNCLASSIFIED_COUNT,
            "filtered": counts.filtered >= _MIN_FILTERED_COUNT,
            "keys": key_count >= _MIN_KEY_COUNT,
        }
        warnings = self._format_warnings(counts)
        if 2 * key_count > counts.valid:
            warnings["keys"] = (
                f"{counts.valid:,} records have {key_count:,} distinct keys. Unless these keys "
                "repeat, no window will fill: choose another --key."
            )
        for kind, warning in warnings.items():
            if is_evident[kind] and kind not in self._printed_kinds:
                self._printed_kinds.add(kind)
                print_status(f"Warning: so far, {warning}")

    def track_batches(
        self, batches: Iterator[RecordBatch], *, is_live: bool
    ) -> Iterator[RecordBatch]:
        """Yield `batches`, and add each to `read_counts`. Raise at the end if none has a row."""
        for batch in batches:
            self.read_counts = self.read_counts.add_batch(batch)
            yield batch
            if is_live:
                self.print_live(self.read_counts)
        self.validate_has_records(self.read_counts)

    def validate_has_records(self, counts: RecordCounts) -> None:
        """Raise `FarpointError`, with the cause, if there is no valid record."""
        if not counts.valid:
            cause = " ".join(self._format_warnings(counts).values())
            raise FarpointError(f"The input has no valid record: {cause or 'it is empty.'}")

    def _format_warnings(self, counts: RecordCounts) -> dict[str, str]:
        warnings = {}
        selected_count = counts.valid + counts.rejected
        if counts.is_mostly_unclassified and 2 * counts.rejected >= counts.unclassified:
            ratio = _format_ratio(counts.rejected, selected_count)
            reason = self.reasons.format_most_common(self._options)
            warnings["rejected"] = f"{ratio} skipped. {reason}".rstrip()
        if counts.is_mostly_unclassified and 2 * counts.unclassified >= counts.rejected:
            ratio = _format_ratio(counts.unclassified, selected_count)
            warnings["unclassified"] = f"{ratio} not classified: {self._unclassified_reason}"
        if counts.is_mostly_filtered:
            ratio = _format_ratio(counts.filtered, counts.filtered + selected_count)
            conditions = " and ".join(map(repr, self._options.where))
            warnings["filtered"] = (
                f"{ratio} filtered by --where {conditions}. "
                "If that is unexpected, check the field names and values."
            )
        return warnings


def format_unclassified_reason(config: DetectionConfig) -> str:
    k = min(query.resolve().k for query in (config.queries or {"": config.settings}).values())
    if config.settings.timed:
        return f"a window needs more than k={k} records. Lower -k, or widen --window."
    return format_small_key_reason(k)


def format_small_key_reason(k: int) -> str:
    return f"a key needs more than k={k} records. Lower -k, or choose another --key."


def _format_ratio(count: int, total_count: int) -> str:
    return f"{count:,} of {format_count(total_count, 'record')} {'was' if count == 1 else 'were'}"
