"""Detect results that were lost because Kafka aborted their transaction during an outage."""

import logging
from zlib import crc32

from farpoint.connectors.kafka.transactions import is_message_aborted
from farpoint.engine.errors import FatalJobError
from farpoint.operators.detection.output_router import OutputRouter, RoutedMessage
from farpoint.operators.model.events import OutputReceipt


class ResultsLostError(FatalJobError):
    """Kafka aborted results that a checkpoint counts as delivered."""


class CommitVerifier:
    """Looks up a message in its topic, because Flink only logs a permanently failed commit."""

    def __init__(self, router: OutputRouter, *, accept_loss: bool) -> None:
        self._topics = {topic.name: topic for topic in (router.sink, router.dead_letter_topic)}
        self._transaction_timeout_ms = router.transaction_timeout_ms
        self._accept_loss = accept_loss

    @property
    def verification_threshold_ms(self) -> int:
        """A pause that is shorter than this cannot make a transaction time out."""
        return self._transaction_timeout_ms // 2

    def verify_commit(self, receipt: OutputReceipt, now_ms: int) -> None:
        """Raise `ResultsLostError` if the message was aborted. With `accept_loss`, only log it."""
        if now_ms - receipt.sent_ms < self.verification_threshold_ms:
            return
        topic = self._topics.get(receipt.topic)
        if topic is None or not is_message_aborted(topic, receipt.checksum, receipt.sent_ms):
            return
        description = (
            f"Results are missing from {topic.name!r}: Kafka aborted the job's last transaction, "
            f"which exceeded transaction.timeout.ms={self._transaction_timeout_ms} in an outage."
        )
        if not self._accept_loss:
            raise ResultsLostError(
                f"{description} Pass --accept-loss to continue without them, or recompute them "
                "with --from-savepoint or --start-over."
            )
        logging.getLogger(__name__).error("%s Continuing because of --accept-loss.", description)


def make_output_receipt(message: RoutedMessage, now_ms: int) -> OutputReceipt:
    topic, _, value = message
    return OutputReceipt(topic, now_ms, crc32(value))
