"""The command-line interface. Command NAME is the `command` attribute of `commands.NAME`."""

import sys
from importlib import import_module
from typing import NoReturn, override

import click

from farpoint.engine.errors import FarpointError

COMMAND_NAMES = (
    "demo",
    "detect",
    "evaluate",
    "query",
    "record",
    "replay",
    "run",
    "sandbox",
    "tail",
    "top",
)
_SIGINT_EXIT_CODE = 130  # the shell's convention: 128 + SIGINT


class LazyGroup(click.Group):
    """Imports commands on demand. Commands import numba, Arrow or Flink only when they run."""

    @override
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMAND_NAMES)

    @override
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMAND_NAMES:
            return None
        command: click.Command = import_module(f"{__name__}.commands.{cmd_name}").command
        return command


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="farpoint")
def group() -> None:
    """Exact distance-based outlier detection for Kafka streams and files."""


def main() -> None:
    """Run a command. Errors that the user can fix are printed as one line on standard error."""
    try:
        sys.exit(group.main(prog_name="farpoint", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _exit_with_error(error.format_message(), error.exit_code)
    except (FarpointError, OSError) as error:  # click itself exits silently on a broken pipe
        _exit_with_error(str(error), 1)
    except click.Abort:
        sys.exit(_SIGINT_EXIT_CODE)


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    from farpoint.cli.console.output import print_status

    print_status(f"Error: {' '.join(message.splitlines())}")
    sys.exit(exit_code)
