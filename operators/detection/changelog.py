"""Persist a bucket in a list of byte strings: a snapshot, followed by the events since."""

from collections.abc import Iterable
from typing import Protocol

from farpoint.operators.detection.bucket_state import BucketState
from farpoint.operators.model.events import BucketEvent, decode_event, encode_event
from farpoint.operators.model.state_compatibility import StateConfig, validate_resumable
from farpoint.operators.ordering.spill_store import MapStateLike
from farpoint.operators.pipeline.detection_pipeline import KeyedMessage

_MIN_CHANGELOG_BYTES = 256 << 10
_ENTRY_OVERHEAD_BYTES = 1 << 10  # the fixed cost of replaying an entry, expressed in bytes


class ListStateLike(Protocol):
    """The part of Flink's `ListState` that `Changelog` uses."""

    def get(self) -> Iterable[bytes]: ...
    def add(self, entry: bytes, /) -> None: ...
    def update(self, entries: list[bytes], /) -> None: ...


class Changelog:
    """Restores a bucket from `list_state`, and persists the events that are applied to it.

    It takes a new snapshot when the events exceed twice the size of the last one, or when much of
    the stored state is obsolete. So the bytes written are proportional to the input, and the bytes
    stored are proportional to the windows.
    """

    def __init__(
        self,
        config: StateConfig,
        list_state: ListStateLike,
        spill_state: MapStateLike,
        *,
        accept_loss: bool = False,
    ) -> None:
        self._list_state = list_state
        self._remaining_bytes = self._snapshot_key_count = 0
        entries = iter(list_state.get())
        if (snapshot := next(entries, None)) is None:
            self.bucket = BucketState(config, spill_state)
            return
        # Replay with the saved configuration, or different records would count as reported.
        self.bucket = BucketState.from_snapshot(snapshot, spill_state)
        validate_resumable(self.bucket.config, config, accept_loss=accept_loss)
        self._reset_capacity(snapshot)
        for entry in entries:
            self._consume_capacity(entry)
            # The results are discarded: they were emitted before the checkpoint.
            self.bucket.apply_event(decode_event(entry))
        if self.bucket.finish_replay():
            self._write_snapshot()
        self.change_config(config)

    def change_config(self, config: StateConfig) -> None:
        """If `config` differs from the bucket's, apply it and take a snapshot."""
        config = config.adopt_columns(self.bucket.config)
        if config != self.bucket.config:
            self.bucket.change_config(config)
            self._write_snapshot()

    def append_event(self, event: BucketEvent, encoded: bytes | None = None) -> list[KeyedMessage]:
        """Apply `event` to the bucket, persist it, and return its results.

        If `event` was decoded from bytes, pass them as `encoded` to avoid encoding it again.
        """
        results = self.bucket.apply_event(event)
        entry = encode_event(event) if encoded is None else encoded
        self._consume_capacity(entry)
        if self._remaining_bytes > 0 and not self._has_obsolete_state():
            self._list_state.add(entry)
        else:
            self._write_snapshot()
        return results

    def _has_obsolete_state(self) -> bool:
        has_fewer_keys = 2 * self.bucket.key_count < self._snapshot_key_count
        return has_fewer_keys or self.bucket.merger.is_spill_store_drained

    def _consume_capacity(self, entry: bytes) -> None:
        self._remaining_bytes -= len(entry) + _ENTRY_OVERHEAD_BYTES

    def _write_snapshot(self) -> None:
        snapshot = self.bucket.take_snapshot()
        self._list_state.update([snapshot])
        self._reset_capacity(snapshot)

    def _reset_capacity(self, snapshot: bytes) -> None:
        self._remaining_bytes = _compute_capacity(snapshot)
        self._snapshot_key_count = self.bucket.key_count


def _compute_capacity(snapshot: bytes) -> int:
    """Return how many bytes of events may follow `snapshot`."""
    return max(2 * len(snapshot), _MIN_CHANGELOG_BYTES)
