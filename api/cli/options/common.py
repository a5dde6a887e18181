"""Option groups, and the options that most commands share."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, get_args

import click

from farpoint.engine.config.settings import METRICS, Emit, Settings

type CommandCallback = Callable[..., Any]
type OptionDecorator = Callable[[CommandCallback], CommandCallback]


def add_option_group(
    callback: CommandCallback,
    options: Sequence[OptionDecorator],
    argument_name: str,
    build_argument: Callable[[dict[str, Any]], object],
) -> CommandCallback:
    """Add `options` to a command, and pass their values to `callback` as a single argument.

    `build_argument` pops the group's values from the parsed arguments, and returns the value of
    `argument_name`.
    """

    @wraps(callback)
    def invoke_callback(**arguments: Any) -> Any:
        arguments[argument_name] = build_argument(arguments)
        return callback(**arguments)

    decorated: CommandCallback = invoke_callback
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def split_names(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[str, ...] | None:
    """Parse an option's comma-separated list of names."""
    if text is None:
        return None
    names = tuple(name.strip() for name in text.split(",") if name.strip())
    if not names:
        raise click.BadParameter(f"{text!r} contains no name. Pass names such as a,b.")
    return names


emit_option = click.option(
    "--emit",
    type=click.Choice(get_args(Emit), case_sensitive=False),
    default="outliers",
    show_default=True,
    help="Report each outlier once, list the outliers of every window, or aggregate consecutive "
    "reports into incidents that open and close.",
)
decimal_option = click.option(
    "--decimal",
    type=click.Choice([".", ","]),
    help="The file's decimal separator, for ambiguous numbers such as 1,234.",
)
metric_option = click.option(
    "--metric",
    type=click.Choice(METRICS, case_sensitive=False),
    default=Settings.metric,
    show_default=True,
    help="The distance metric. Haversine takes latitude and longitude, and returns kilometers.",
)
