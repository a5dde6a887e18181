"""`farpoint record`: save a topic to a file."""

from contextlib import closing

import click

from farpoint.cli.console.output import print_status, show_progress
from farpoint.cli.console.signals import install_stop_handler
from farpoint.cli.options.input import add_kafka_options, add_offset_range_options
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.formatting import format_count


@click.command("record", cls=StrictCommand, short_help="Save a topic's messages to a file.")
@click.argument("address", metavar="kafka://HOST:PORT/TOPIC")
@click.argument("file")
@add_offset_range_options
@add_kafka_options
def command(address: str, file: str, bounded: bool, last: int | None) -> None:
    """Save a topic's committed messages, and new ones until Ctrl-C, to a new FILE.

    A FILE that ends in .gz is compressed, and - is standard output. detect, top, evaluate and
    replay can read the recording.
    """
    from farpoint.connectors.kafka.topic import Topic
    from farpoint.jobs.topic_tools.record import record_topic

    topic, stop_event = Topic.parse(address), install_stop_handler()
    with closing(record_topic(topic, file, follow=not bounded, last_count=last)) as message_counts:
        message_count = next(message_counts)
        if not bounded:
            print_status(f"Recording {topic.name}. Press Ctrl-C to stop.")
        with show_progress(topic.name) as update_progress:
            for message_count in message_counts:
                update_progress(message_count, format_count(message_count, "message"))
                if stop_event.is_set():
                    break
    print_status(f"{format_count(message_count, 'message')} recorded in {file}.")
    if bounded and stop_event.is_set():
        raise click.Abort  # the recording is valid, but ends before the requested offsets
