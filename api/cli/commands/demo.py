"""`farpoint demo`: an end-to-end run on generated data."""

import click

from farpoint.cli.console.output import print_status, show_progress
from farpoint.cli.console.result_table import ResultPrinter
from farpoint.cli.console.signals import exit_on_sigterm
from farpoint.cli.options.strict_command import StrictCommand
from farpoint.engine.errors import FarpointError
from farpoint.formatting import format_count


@click.command("demo", cls=StrictCommand, short_help="Run the whole pipeline on generated data.")
def command() -> None:
    """Start Kafka and the Flink job, send sensor data with injected faults, and print the outliers.

    Exits when done, and leaves no process or data behind.
    """
    from farpoint.connectors.flink.embedded_gateway import validate_flink_installed

    validate_flink_installed()
    from farpoint.jobs.demo.runner import DemoCallbacks, run_demo

    exit_on_sigterm()
    result = run_demo(DemoCallbacks(print_status, show_progress, ResultPrinter().write))
    injected_faults, detected_faults = result.sensor_data.faults, result.detected_faults
    for fault in injected_faults:
        status = "Detected" if fault in detected_faults else "Missed"
        print_status(f"{status}: {fault.kind} on {fault.key}, at position {fault.position}.")
    print_status(
        f"Detected {len(detected_faults)} of {format_count(len(injected_faults), 'injected fault')}"
        f" in {format_count(result.sensor_data.record_count, 'record')}, "
        f"with {format_count(len(result.reports) - len(detected_faults), 'other report')}."
    )
    if not result.is_complete:
        raise FarpointError("Timed out waiting for reports. Retry when the machine is less loaded.")
