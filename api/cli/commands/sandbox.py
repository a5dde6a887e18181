"""`farpoint sandbox`: a temporary local Kafka broker."""

from contextlib import ExitStack

import click

from farpoint.cli.console.output import print_status, show_progress
from farpoint.cli.console.signals import exit_on_sigterm
from farpoint.cli.options.strict_command import StrictCommand


@click.command("sandbox", cls=StrictCommand, short_help="Run a local Kafka broker.")
@click.option(
    "--port",
    type=click.IntRange(0, 65_535),
    default=9092,
    show_default=True,
    help="The port on 127.0.0.1; 0 selects a free port.",
)
def command(port: int) -> None:
    """Run a real Kafka broker on the loopback interface, until interrupted.

    Prints its address once it is ready. Its topics are deleted when it stops.
    """
    from farpoint.connectors.jvm.local_broker import resolve_broker_jars, start_temporary_broker

    exit_on_sigterm()
    resolve_broker_jars()  # outside the progress bar below, since a download shows its own
    with ExitStack() as stack:
        with show_progress("Starting Kafka"):
            broker = stack.enter_context(start_temporary_broker(port=port))
        click.echo(f"kafka://{broker.servers}")
        print_status(
            f"Kafka is ready. Its topics are at {broker.get_topic('NAME')}. Press Ctrl-C to stop."
        )
        broker.wait()
