"""Text formatting for the terminal and the HTML report."""


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that data cannot inject terminal control sequences."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_count(count: int, noun: str) -> str:
    """Format `count` followed by `noun`, pluralized if needed: "1,200 records"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
