"""`farpoint query`: list a job's named queries, and change them while it runs."""

from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from farpoint.cli.commands import run
from farpoint.cli.console.output import print_status
from farpoint.cli.options.common import CommandCallback
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.engine.config.queries import QUERY_SETTINGS
from farpoint.engine.config.settings import LENGTHS
from farpoint.engine.errors import FarpointError

if TYPE_CHECKING:
    from farpoint.connectors.kafka.topic import Topic
    from farpoint.operators.model.query_registry import QueryRegistry

_MAX_LISTED_REJECTIONS = 5


@click.group("query", short_help="Change a running job's named queries, or list them.")
def command() -> None:
    """Change a job's named queries through its control topic, or list them.

    Changes override the job file, and persist across restarts.
    """


command.command_class = StrictCommand


def _add_job_parameters(callback: CommandCallback) -> CommandCallback:
    """Add the job file argument and `--sink`, which identify the job."""
    job_argument = click.argument(
        "job", metavar="JOB.toml", type=click.Path(exists=True, dir_okay=False)
    )
    sink_option = click.option(
        "--sink", metavar="kafka://HOST:PORT/OUT", help="The output topic, if the file has none."
    )
    return job_argument(sink_option(callback))


@command.command("set")
@_add_job_parameters
@click.argument("name")
def set_query(job: str, sink: str | None, name: str, **settings: Any) -> None:
    """Add a query, or change the specified settings of an existing one."""
    context = click.get_current_context()
    overrides = {
        setting: value
        for setting, value in settings.items()
        if context.get_parameter_source(setting) == ParameterSource.COMMANDLINE
    }
    _send_control_message(job, sink, action="set", query=name, settings=overrides)


set_query.params += [option for option in run.command.params if option.name in QUERY_SETTINGS]


@command.command("remove")
@_add_job_parameters
@click.argument("name")
def remove_query(job: str, sink: str | None, name: str) -> None:
    """Remove a query."""
    _send_control_message(job, sink, action="remove", query=name)


@command.command("reset")
@_add_job_parameters
@click.argument("name")
def reset_query(job: str, sink: str | None, name: str) -> None:
    """Undo all changes to a query, so that only the job file applies."""
    _send_control_message(job, sink, action="reset", query=name)


@command.command("list")
@_add_job_parameters
def list_queries(job: str, sink: str | None) -> None:
    """Print each query with all of its settings, as job file tables."""
    import msgspec

    topic, registry = _load_query_registry(job, sink)
    changed_names = registry.changed_query_names
    for name, query in sorted(registry.queries.items()):
        settings = query.resolve()
        comment = f"  # set through {topic.name}" if name in changed_names else ""
        click.echo(f'[queries."{name}"]{comment}')
        for setting in QUERY_SETTINGS:
            if (value := getattr(settings, setting)) is not None:
                value = (
                    settings.format_length(value)
                    if settings.timed and setting in LENGTHS
                    else value
                )
                click.echo(f"{setting} = {msgspec.json.encode(value).decode()}")
        click.echo()
    for name in changed_names:
        if name not in registry.queries:
            print_status(f"{name} is in the job file, but was removed through {topic.name}.")
    for message, reason in registry.rejected_messages[-_MAX_LISTED_REJECTIONS:]:
        print_status(f"Offset {message.offset} of {topic.name}: {reason[:300]}")


def _load_query_registry(job_path: str, sink: str | None) -> "tuple[Topic, QueryRegistry]":
    """Return the job's control topic, and its queries after applying that topic's messages."""
    from farpoint.jobs.streaming.planner import find_queries

    if not job_path.lower().endswith(".toml"):
        raise FarpointError(f"{job_path} is not a job file. Pass the job's JOB.toml.")
    return find_queries(run.read_request("--", job_path, *filter(None, [sink])))


def _send_control_message(job_path: str, sink: str | None, **fields: Any) -> None:
    from farpoint.jobs.streaming.topics import send_control_message
    from farpoint.operators.model.query_registry import ControlMessage

    topic, registry = _load_query_registry(job_path, sink)
    send_control_message(topic, registry, ControlMessage(**fields))
    print_status(f"Sent to {topic.name}. A running job applies the change in about a second.")
