"""Route a bucket's results and dead letters to their topics, within the message size limits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

from farpoint.connectors.kafka.topic import Topic
from farpoint.connectors.messages.dead_letters import (
    get_message_size,
    split_dead_letter,
    truncate_result,
)
from farpoint.engine.arrays import Key

type RoutedMessage = tuple[str, Key, bytes]  # topic, key, value


@dataclass(frozen=True, kw_only=True)
class OutputRouter:
    """The job's output topics, and the limits that their brokers impose."""

    sink: Topic
    dead_letter_topic: Topic
    max_result_bytes: int  # of key and value together
    max_dead_letter_bytes: int
    transaction_timeout_ms: int  # after which the broker aborts an open transaction

    def route_results(self, results: Sequence[tuple[Key, bytes]]) -> list[RoutedMessage]:
        """Route to the sink. An oversized result is truncated, and sent whole as a dead letter."""
        topic, max_bytes = self.sink.name, self.max_result_bytes
        # A value contains its key, so a message is at most twice as long as its value.
        if 2 * max(map(len, map(itemgetter(1), results)), default=0) <= max_bytes:
            return [(topic, key, value) for key, value in results]
        messages: list[RoutedMessage] = []
        for key, value in results:
            if get_message_size(key, value) <= max_bytes:
                messages.append((topic, key, value))
            else:
                truncated_key, truncated_value, dead_letter = truncate_result(key, value, max_bytes)
                messages.append((topic, truncated_key, truncated_value))
                messages += self.route_dead_letters([dead_letter])
        return messages

    def route_dead_letters(self, values: Iterable[bytes]) -> list[RoutedMessage]:
        """Route to the dead-letter topic. An oversized value is split into several messages."""
        topic, max_bytes = self.dead_letter_topic.name, self.max_dead_letter_bytes
        return [(topic, *part) for value in values for part in split_dead_letter(value, max_bytes)]
