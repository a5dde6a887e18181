"""`farpoint tail`: print a topic's messages."""

import click

from farpoint.cli.console.result_table import ResultPrinter
from farpoint.cli.options.input import add_kafka_options, add_offset_range_options
from farpoint.cli.options.strict_command import StrictCommand


@click.command("tail", cls=StrictCommand, short_help="Print a topic's messages.")
@click.argument("address", metavar="kafka://HOST:PORT/TOPIC")
@add_offset_range_options
@add_kafka_options
def command(address: str, bounded: bool, last: int | None) -> None:
    """Print a topic's committed messages, and new ones as they arrive."""
    from farpoint.connectors.kafka.topic import Topic
    from farpoint.jobs.topic_tools.tail import tail_topic

    printer = ResultPrinter()
    for messages in tail_topic(Topic.parse(address), follow=not bounded, last_count=last):
        printer.write(messages)
