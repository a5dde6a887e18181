"""Format names for messages."""

from collections.abc import Sequence

_MAX_LISTED_NAMES = 20


def format_names(names: Sequence[str]) -> str:
    """Join `names` with commas, truncating long names and long lists."""
    joined_names = ", ".join(name[:60] for name in names[:_MAX_LISTED_NAMES]) or "none"
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{joined_names} and {omitted_count:,} more" if omitted_count > 0 else joined_names
