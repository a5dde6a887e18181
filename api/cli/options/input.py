"""Options that configure the Kafka connection and input parsing."""

import os

import click

from farpoint.cli.options.common import CommandCallback, OptionDecorator
from farpoint.cli.options.param_types import MAX_RECORD_COUNT
from farpoint.connectors.kafka.client_config import CONFIG_VARIABLE, REGISTRY_VARIABLE
from farpoint.connectors.parsing.datetime_parser import DATE_ORDERS
from farpoint.connectors.parsing.number_parser import parse_candidates
from farpoint.connectors.parsing.time_zones import validate_timezone


def _make_environment_option(
    name: str, variable: str, metavar: str, description: str
) -> OptionDecorator:
    """Create an option that sets the environment variable `variable`, which `Topic.parse` reads."""

    def set_variable(_context: click.Context, _option: click.Parameter, value: str | None) -> None:
        if value is not None:
            os.environ[variable] = value

    return click.option(
        name, metavar=metavar, expose_value=False, callback=set_variable, help=description
    )


kafka_config_option = _make_environment_option(
    "--kafka-config",
    CONFIG_VARIABLE,
    "FILE",
    "A properties file of Kafka client settings, such as those for SASL and TLS.",
)
schema_registry_option = _make_environment_option(
    "--schema-registry",
    REGISTRY_VARIABLE,
    "URL",
    "The schema registry of an Avro or Protobuf topic.",
)


def add_kafka_options(callback: CommandCallback) -> CommandCallback:
    """Add the connection options of a command that reads a topic. They pass no arguments."""
    return kafka_config_option(schema_registry_option(callback))


def add_offset_range_options(callback: CommandCallback) -> CommandCallback:
    """Add `--bounded` and `--last`, which select the offsets to read."""
    bounded_option = click.option(
        "--bounded", is_flag=True, help="Stop at the end offsets observed at startup."
    )
    last_option = click.option(
        "--last",
        type=click.IntRange(0, MAX_RECORD_COUNT),
        metavar="N",
        help="Start N offsets before each partition's end.  [default: at its beginning]",
    )
    return bounded_option(last_option(callback))


def _split_missing_markers(
    _context: click.Context, _option: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    for value in values:
        if "," in value and parse_candidates(value):
            raise click.BadParameter(
                f"{value!r} may be one marker or two. Use a decimal point, or repeat the option."
            )
    markers = (marker.strip() for value in values for marker in value.split(","))
    return tuple(filter(None, markers))


def _split_time_columns(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> tuple[str, ...]:
    names = () if text is None else tuple(name.strip() for name in text.split(","))
    if len(names) > 2 or not all(names):
        raise click.BadParameter(
            f"{text!r} must name one column, or a date and a time-of-day column: Date,Time."
        )
    return names


def _parse_timezone(
    _context: click.Context, _option: click.Parameter, name: str | None
) -> str | None:
    validate_timezone(name)
    return name


missing_option = click.option(
    "--missing",
    metavar="MARKER",
    multiple=True,
    callback=_split_missing_markers,
    help="A marker for missing values, such as -200. May be repeated.",
)
sheet_option = click.option(
    "--sheet", metavar="NAME", help="The worksheet to read.  [default: the first with records]"
)
time_option = click.option(
    "--time",
    metavar="COLUMN",
    callback=_split_time_columns,
    help="The timestamp column or field, or two columns, as in Date,Time. "
    "A numeric column may have a unit, as in uptime:ms: days, s, ms, us or ns.",
)
timezone_option = click.option(
    "--timezone",
    metavar="NAME",
    callback=_parse_timezone,
    help="The time zone of timestamps that have none, such as Europe/Berlin.  [default: UTC]",
)
date_order_option = click.option(
    "--date-order",
    type=click.Choice(DATE_ORDERS, case_sensitive=False),
    help="The field order of ambiguous dates such as 03/04/24, if it cannot be inferred.",
)
