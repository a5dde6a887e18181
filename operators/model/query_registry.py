"""A job's named queries: those of its job file, with its control messages applied in order."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import msgspec

from farpoint.connectors.kafka.consumer import KafkaMessage, read_records
from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.dead_letters import encode_dead_letter
from farpoint.engine.config.detection import QueryOptions
from farpoint.engine.config.queries import apply_overrides, validate_queries
from farpoint.engine.config.settings import MAX_QUERIES, Settings, validate_window_size
from farpoint.engine.errors import FarpointError

_SOURCE_FIELDS = ("topic", "partition", "offset", "timestamp")


class ControlMessage(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A control message. Topics retain these forever, so no release may change their meaning."""

    action: Literal["set", "remove", "reset"]
    query: str
    settings: dict[str, bool | int | float | str] = {}


class RejectedControlMessage(NamedTuple):
    record: KafkaMessage
    reason: str


class QueryRegistry:
    """The current settings of a job's named queries.

    `queries` is replaced and never mutated, so that another thread may read it.
    """

    def __init__(
        self,
        query_options: QueryOptions,
        settings: Settings,
        column_count: int,
        text_column_count: int = 0,
    ) -> None:
        self.rejected_messages: list[RejectedControlMessage] = []
        self.last_offset = -1
        self._query_options, self._settings = query_options, settings
        self._column_count, self._text_column_count = column_count, text_column_count
        self._overrides = dict(query_options.queries)
        self.queries = {
            name: self._build_query(name, overrides) for name, overrides in self._overrides.items()
        }

    @property
    def changed_query_names(self) -> list[str]:
        """The names of the queries that differ from the job file."""
        original, current = self._query_options.queries, self._overrides
        names = {*original, *current}
        return sorted(name for name in names if original.get(name) != current.get(name))

    def apply_records(self, records: Iterable[KafkaMessage]) -> None:
        """Apply the control topic's records after `last_offset`, and collect the invalid ones."""
        for record in records:
            if record.offset > self.last_offset:
                try:
                    self.apply_message(
                        msgspec.json.decode(record.value or b"null", type=ControlMessage)
                    )
                except (FarpointError, ValueError) as error:
                    reason = f"a rejected control message: {error}"
                    self.rejected_messages.append(RejectedControlMessage(record, reason))
                self.last_offset = record.offset

    def report_rejections(self, offsets: range) -> list[bytes]:
        """Log the rejected control messages at `offsets`, and return their dead letters."""
        dead_letters = []
        for record, reason in self.rejected_messages:
            if record.offset in offsets:
                logging.getLogger(__name__).error("Offset %d: %.300a", record.offset, reason)
                source = {name: getattr(record, name) for name in _SOURCE_FIELDS}
                headers = [{"key": key, "value": value} for key, value in record.headers]
                dead_letters.append(
                    encode_dead_letter(reason, source, record.key, record.value, headers)
                )
        return dead_letters

    def apply_message(self, message: ControlMessage) -> None:
        """Apply `message`. If it is invalid, raise `FarpointError` and change nothing."""
        name = message.query
        if message.action == "set":
            self._set_query(name, {**self._overrides.get(name, {}), **message.settings})
        elif message.settings:
            raise FarpointError(
                f"action={message.action!r} accepts no settings. Remove the 'settings' field."
            )
        elif message.action == "reset" and name in self._query_options.queries:
            self._set_query(name, self._query_options.queries[name])
        elif self._overrides.pop(name, None) is not None:
            self.queries = {
                other_name: query
                for other_name, query in self.queries.items()
                if other_name != name
            }
        else:
            raise FarpointError(f"Query {name[:100]!r} does not exist. See farpoint query list.")

    def _set_query(self, name: str, overrides: Mapping[str, Any]) -> None:
        if name not in self._overrides and len(self._overrides) >= MAX_QUERIES:
            raise FarpointError(
                f"The job has the maximum of {MAX_QUERIES:,} queries. Remove a query first."
            )
        self.queries = self.queries | {name: self._build_query(name, overrides)}
        self._overrides[name] = overrides

    def _build_query(self, name: str, overrides: Mapping[str, Any]) -> Settings:
        query = apply_overrides(self._query_options.shared, name, overrides)
        validate_queries(self._settings, {name: query})
        validate_window_size(query, self._column_count, self._text_column_count)
        return query


def load_query_registry(topic: Topic, registry: QueryRegistry) -> QueryRegistry:
    """Apply all existing messages of the control `topic` to `registry`, and return it."""
    registry.apply_records(read_records(topic))
    return registry
