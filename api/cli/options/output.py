"""Options that configure how the streaming job delivers its results."""

from typing import Any

import click

from farpoint.cli.options.common import CommandCallback, add_option_group
from farpoint.cli.options.param_types import MillisecondsType

# By the name of the `StreamingJobConfig` field that each one sets.
_OPTIONS = {
    "guarantee": click.option(
        "--guarantee",
        type=click.Choice(("exactly-once", "at-least-once"), case_sensitive=False),
        default="exactly-once",
        show_default=True,
        help="at-least-once writes results without waiting for a checkpoint, and may repeat some.",
    ),
    "dead_letters": click.option(
        "--dead-letters",
        metavar="TOPIC",
        help="The topic for rejected messages.  [default: OUT.dead-letters]",
    ),
    "expire_after_ms": click.option(
        "--expire-after",
        "expire_after_ms",
        type=MillisecondsType(),
        default="14d",
        show_default=True,
        help="Flush and remove a key that has been idle for this duration.",
    ),
    "accept_loss": click.option(
        "--accept-loss",
        is_flag=True,
        help="Continue even if Kafka has lost messages or results.",
    ),
}


def add_output_options(callback: CommandCallback) -> CommandCallback:
    """Add the delivery options, passed as one dictionary, `output_options`."""
    return add_option_group(callback, list(_OPTIONS.values()), "output_options", _pop_values)


def _pop_values(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments.pop(name) for name in _OPTIONS}
