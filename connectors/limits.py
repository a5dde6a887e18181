"""Size and nesting limits for messages."""

MAX_MESSAGE_BYTES = 8 << 20
MAX_NESTING_DEPTH = 128
MAX_DECIMAL_BYTES = 1024  # converting a binary decimal takes quadratic time
TOO_LARGE_REASON = f"larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
TOO_DEEP_REASON = f"nested deeper than the limit of {MAX_NESTING_DEPTH} levels"
