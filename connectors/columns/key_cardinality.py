"""Check whether a topic's message keys are usable as stream keys."""

from farpoint.engine.errors import FarpointError

KEY_SAMPLE_SIZE = 10_000
_MIN_BOUNDED_RECORD_COUNT = 100


def validate_key_cardinality(key_count: int, record_count: int, *, is_bounded: bool) -> None:
    """Raise FarpointError if over 99% of the records have distinct keys.

    Such keys identify messages, not streams. The 1% tolerance allows for producer retries.
    """
    min_record_count = _MIN_BOUNDED_RECORD_COUNT if is_bounded else KEY_SAMPLE_SIZE
    if record_count >= min_record_count and key_count > 0.99 * record_count:
        raise FarpointError(
            f"{record_count:,} messages have {key_count:,} distinct keys, so no window would fill. "
            "Pass --key FIELD, --key none for a single stream, or --key @key if these keys will "
            "repeat."
        )
