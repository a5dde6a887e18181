"""Convert the stack traces of failures that a restart cannot fix to one-line messages."""

import re

from farpoint.engine.errors import FatalJobError

_FATAL_ERROR_PATTERN = re.compile(rf"{re.escape(FatalJobError.CODE)} (.+)")
_OFFSET_OUT_OF_RANGE_PATTERN = re.compile(
    r"OffsetOutOfRangeException: .*?offset=(?P<offset>\d+).* for partition "
    r"(?P<topic>[\w.-]+)-(?P<partition>\d+)"
)
_LOG_TRUNCATION_PATTERN = re.compile(
    r"LogTruncationException: .*?(?P<topic>[\w.-]+)-(?P<partition>\d+)=.*?offset=(?P<offset>\d+)"
)


def explain_failure(stack_trace: str) -> str | None:
    """Return the message for a `FatalJobError` or deleted input, or None for other failures."""
    if match := _FATAL_ERROR_PATTERN.search(stack_trace):
        return match[1]
    for pattern in (_OFFSET_OUT_OF_RANGE_PATTERN, _LOG_TRUNCATION_PATTERN):
        if match := pattern.search(stack_trace):
            return (
                f"Kafka no longer has offset {match['offset']} of {match['topic']!r}, partition "
                f"{match['partition']}: messages were deleted before the job read them. Pass "
                "--accept-loss to resume with the remaining messages, or --start-over to discard "
                "the state."
            )
    return None


def explain_worker_failure(stack_trace: str) -> str | None:
    """Return the message for a TaskManager that lacks Python or a module, or None."""
    is_python_missing = re.search(r'Cannot run program "[^"]*python', stack_trace)
    if is_python_missing or "No module named 'pyflink" in stack_trace:
        return (
            "A TaskManager has no `python` with PyFlink. Specify the interpreter with "
            "--flink python.executable=PATH."
        )
    if match := re.search(r"No module named ('[\w.]+')", stack_trace):
        return (
            f"A TaskManager's Python has no module named {match[1]}. Install Farpoint there, or "
            "pass --ship-libraries."
        )
    return None
