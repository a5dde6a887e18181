"""Options that select where a Flink job runs, and its Flink configuration."""

from typing import TYPE_CHECKING, Any

import click

from farpoint.cli.console.output import print_status
from farpoint.cli.options.common import CommandCallback, add_option_group
from farpoint.cli.options.job_file import get_current_job_file
from farpoint.formatting import format_count

if TYPE_CHECKING:
    from farpoint.connectors.kafka.topic import Topic
    from farpoint.jobs.flink.deployment import Deployment

_OPTIONS = (
    click.option(
        "--cluster",
        metavar="URL",
        help="Submit to the Flink cluster at this REST endpoint, such as http://localhost:8081.",
    ),
    click.option(
        "--ship-libraries",
        is_flag=True,
        help="Upload numba, numpy and other dependencies, for workers that have only PyFlink.",
    ),
    click.option(
        "--flink",
        "-D",
        metavar="NAME=VALUE",
        multiple=True,
        help="A Flink configuration option. May be repeated.",
    ),
)


def add_flink_options(callback: CommandCallback) -> CommandCallback:
    """Add the Flink options, passed as one validated argument, `deployment`."""
    return add_option_group(callback, _OPTIONS, "deployment", _build_deployment)


def _build_deployment(arguments: dict[str, Any]) -> "Deployment":
    from farpoint.jobs.flink.deployment import Deployment

    overrides = dict(map(_parse_assignment, arguments.pop("flink")))
    return Deployment.from_options(
        arguments.pop("cluster"),
        get_current_job_file().flink | overrides,
        ship_libraries=arguments.pop("ship_libraries"),
    )


def _parse_assignment(assignment: str) -> tuple[str, str]:
    name, separator, value = assignment.partition("=")
    if not separator:
        raise click.UsageError(f"--flink {name} has no value. Pass NAME=VALUE.")
    return name.strip(), value


def parse_topic(address: str, deployment: "Deployment") -> "Topic":
    """Parse a topic address, and apply the job file's Kafka settings to it."""
    from farpoint.connectors.kafka.topic import Topic

    topic = Topic.parse(address, get_current_job_file().kafka)
    if not deployment.is_embedded:
        topic.client_settings.validate_file_secrets()
    return topic


def warn_about_missing_slots(deployment: "Deployment", slot_count: int) -> None:
    """Warn if too few slots are free. It is no error, as some clusters scale up on demand."""
    if deployment.cluster is None:
        return
    if (free_count := deployment.cluster.count_free_slots()) < slot_count:
        print_status(
            f"The job needs {format_count(slot_count, 'slot')}, and the cluster has "
            f"{free_count} free. Waiting for more TaskManagers."
        )
