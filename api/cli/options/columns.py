"""Options that select an input's records, keys and columns, passed as one `ColumnOptions`."""

from typing import Any

import click

from farpoint.cli.options.common import CommandCallback, add_option_group, split_names
from farpoint.cli.options.input import (
    date_order_option,
    missing_option,
    time_option,
    timezone_option,
)
from farpoint.connectors.columns.conditions import Condition
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.formats.names import AUTO_FORMAT, FORMAT_NAMES
from farpoint.engine.errors import FarpointError

_FIXED_COLUMN_METRICS = ("cosine", "haversine")
_OPTIONS = {
    "columns": click.option(
        "--columns",
        metavar="A,B",
        callback=split_names,
        help="The columns or fields to use as features. a.b names a nested field, and a:text "
        "treats a numeric column as text.  [default: inferred, and printed]",
    ),
    "key": click.option(
        "--key",
        metavar="A,B",
        multiple=True,
        help="Treat each combination of these columns' values as a separate stream. May be "
        "repeated. @key is the Kafka message key; none means a single stream.",
    ),
    "where": click.option(
        "--where",
        metavar="CONDITION",
        multiple=True,
        help="Use only the records that match, as in name=cpu,mem or site!=lab or 'rpm>0'. "
        "If repeated, all must match.",
    ),
    "explode": click.option(
        "--explode", metavar="FIELD", help="Treat each object in this list as a separate record."
    ),
    "include": click.option(
        "--include",
        metavar="A,B",
        callback=split_names,
        help="Columns or fields to copy into each result, under fields.",
    ),
    "format": click.option(
        "--format",
        type=click.Choice(FORMAT_NAMES, case_sensitive=False),
        help="The format of the messages.  [default: auto]",
    ),
    "on_missing": click.option(
        "--on-missing",
        type=click.Choice(["fill", "reject"], case_sensitive=False),
        help="Fill a missing feature value, or skip its record.  "
        "[default: fill; reject with --columns]",
    ),
    "missing": missing_option,
    "time": time_option,
    "date_order": date_order_option,
    "timezone": timezone_option,
}


def add_column_options(callback: CommandCallback) -> CommandCallback:
    """Add the options, passed as one argument, `column_options`. Requires `--metric`."""
    return add_option_group(callback, list(_OPTIONS.values()), "column_options", _build_options)


def _build_options(arguments: dict[str, Any]) -> ColumnOptions:
    values = {name: arguments.pop(name) for name in _OPTIONS}
    values["key"] = tuple(filter(None, values["key"]))
    if values["format"] == AUTO_FORMAT:
        values["format"] = None
    options = ColumnOptions(**{name: value for name, value in values.items() if value})
    for condition in options.where:
        Condition.parse(condition)
    if (metric := click.get_current_context().params["metric"]) not in _FIXED_COLUMN_METRICS:
        return options
    if options.on_missing == "fill":
        raise FarpointError(
            f"on_missing='fill' is incompatible with metric={metric!r}, which needs every column "
            "of a record. Remove --on-missing."
        )
    return options._replace(on_missing="reject", allows_column_sets=False)
