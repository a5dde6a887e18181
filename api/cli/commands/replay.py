"""`farpoint replay`: send a file to a topic."""

from collections.abc import Iterator
from time import perf_counter
from typing import TYPE_CHECKING, Any

import click

from farpoint.cli.console.output import print_status, show_progress
from farpoint.cli.options.common import decimal_option
from farpoint.cli.options.input import (
    date_order_option,
    kafka_config_option,
    missing_option,
    sheet_option,
    time_option,
    timezone_option,
)
from farpoint.cli.options.param_types import FiniteFloatRange
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.engine.errors import FarpointError
from farpoint.formatting import format_count

if TYPE_CHECKING:
    from farpoint.connectors.files.input_file import InputFile
    from farpoint.connectors.kafka.topic import Topic
    from farpoint.jobs.topic_tools.replay import ReplayProgress

_RATE_RANGE = FiniteFloatRange(0.001, 10**12)


@click.command(
    "replay", cls=StrictCommand, short_help="Send a recording or a file's rows to a topic."
)
@click.argument("file")
@click.argument("address", metavar="kafka://HOST:PORT/TOPIC")
@click.option("--key", metavar="COLUMN", help="The column to use as each row's message key.")
@click.option(
    "--rate", type=_RATE_RANGE, metavar="FLOAT", help="Records per second.  [default: unthrottled]"
)
@click.option(
    "--speed",
    type=_RATE_RANGE,
    metavar="FLOAT",
    help="Replay at this multiple of the recorded speed. A table also requires --time.",
)
@click.option(
    "--partitions",
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="The partition count of a new topic.  [default: the recording's, or the broker's]",
)
@time_option
@date_order_option
@timezone_option
@decimal_option
@missing_option
@sheet_option
@kafka_config_option
def command(
    file: str,
    address: str,
    key: str | None,
    rate: float | None,
    speed: float | None,
    partitions: int | None,
    time: tuple[str, ...],
    **reader_options: Any,
) -> None:
    """Send FILE to a topic, in order: a recording unchanged, and a table's rows as JSON objects.

    - is standard input. Creates a missing topic. Fails unless the broker acknowledges every record.
    """
    from farpoint.connectors.files.input_file import open_input_file
    from farpoint.connectors.kafka.topic import Topic
    from farpoint.jobs.topic_tools.rate_limiter import RateLimiter
    from farpoint.jobs.topic_tools.replay import replay_recording, replay_rows

    topic = Topic.parse(address)
    if rate is not None and speed is not None:
        raise FarpointError("--rate and --speed are mutually exclusive. Pass only one.")
    with open_input_file(file, **reader_options) as input_file:
        rate_limiter = RateLimiter(rate, speed)
        if input_file.recording is not None:
            if key is not None or time or reader_options["missing"]:
                raise FarpointError(
                    "A recording is replayed unchanged. Remove --key, --time and --missing."
                )
            steps = replay_recording(input_file.recording, topic, partitions, rate_limiter)
        elif bool(speed) != bool(time):
            raise FarpointError(
                "For a table, --speed and --time COLUMN require each other. Pass both."
            )
        else:
            steps = replay_rows(
                input_file.read_messages(key, time), topic, partitions, rate_limiter
            )
        _run_replay(steps, input_file, topic)


def _run_replay(steps: "Iterator[ReplayProgress]", input_file: "InputFile", topic: "Topic") -> None:
    """Consume `steps`, printing progress, skipped lines and a summary."""
    start_time, sent_count, skipped_count = perf_counter(), 0, 0
    for notice in input_file.warnings:
        print_status(notice)
    with show_progress("Sending", input_file.size) as update_progress:
        for step in steps:
            if step.status_message:
                print_status(step.status_message)
            for reject in step.rejects:
                print_status(f"Skipped line {reject.source_id[0]}: {reject.reason}")
            sent_count += step.sent_count
            skipped_count += len(step.rejects)
            update_progress(input_file.position, format_count(sent_count, "record"))
    elapsed_seconds = perf_counter() - start_time
    skipped_text = f", {format_count(skipped_count, 'line')} skipped" if skipped_count else ""
    print_status(
        f"{format_count(sent_count, 'record')} acknowledged by {topic}{skipped_text}, "
        f"in {elapsed_seconds:.1f} s."
    )
