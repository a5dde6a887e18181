"""Options that configure outlier detection. `engine.config` validates their bounds."""

from functools import partial
from typing import Any

import click
from click.core import ParameterSource

from farpoint.cli.options.common import (
    CommandCallback,
    OptionDecorator,
    add_option_group,
    metric_option,
)
from farpoint.cli.options.job_file import get_current_job_file
from farpoint.cli.options.param_types import CountOrDurationType, DurationType
from farpoint.engine.config.detection import DetectionConfig, build_detection_config
from farpoint.engine.config.settings import DEFAULT_INCIDENT_GAP, Settings
from farpoint.engine.errors import FarpointError


def _make_count_option(name: str, description: str, default_text: str) -> OptionDecorator:
    """Create an integer option. `Settings` resolves its default, which depends on the others."""
    help_text = f"{description}  [default: {default_text}]"
    return click.option(name, type=int, metavar="N", help=help_text)


def _make_length_option(name: str, description: str, default_text: str) -> OptionDecorator:
    """Create an option that takes a record count or a duration."""
    help_text = f"{description}  [default: {default_text}]"
    return click.option(name, type=CountOrDurationType(), metavar="N|TIME", help=help_text)


def _make_lateness_option(description: str) -> OptionDecorator:
    help_text = f"With time windows, the maximum lateness of a record's timestamp. {description}"
    return click.option("--lateness", type=DurationType(), metavar="TIME", help=help_text)


_SETTING_NAMES = [name for name in Settings.__dataclass_fields__ if name != "timed"]
_SETTING_OPTIONS = (
    click.option(
        "--radius",
        type=float,
        help="The maximum distance between neighbors, in the units of the data. Without it, each "
        "key calibrates its scales and radius, and adapts to drift.",
    ),
    click.option(
        "--radius-factor",
        type=float,
        default=Settings.radius_factor,
        show_default=True,
        help="Multiplies the radius: above 1 for fewer reports, below 1 for more.",
    ),
    _make_count_option(
        "-k",
        "A record with fewer neighbors than this is an outlier.",
        "1/20 of the window, up to 100; 20 with time windows; 50 with --radius",
    ),
    _make_length_option(
        "--window",
        "The window size per key, in records. For detect and run it may be a duration, such as "
        "10m; each N|TIME option below is then a duration too.",
        "2000; 1000 with --radius",
    ),
    _make_length_option(
        "--slide", "The interval between window starts.", "10, or 1/20 of a time window"
    ),
    metric_option,
    _make_count_option(
        "--shingle",
        "Combine N consecutive records into one point, to detect anomalous patterns.",
        "8 for a single column; 1 for several, or with --radius",
    ),
    _make_length_option(
        "--lag",
        "Exclude the most recent records from an arriving record's neighbors, so that a burst of "
        "outliers cannot mask itself.",
        "half the window; 0 with --radius",
    ),
    _make_length_option(
        "--warmup",
        "The history that a key needs before its records are classified.",
        "a quarter of the window, or 5 k; the window with --radius",
    ),
    _make_length_option(
        "--recalibrate",
        "The interval between a key's calibrations; 0 keeps the first calibration.",
        "a quarter of the window",
    ),
    click.option(
        "--expiry/--no-expiry",
        default=None,
        help="Also report a record whose neighbors have expired from the window.  "
        "[default: only with --radius]",
    ),
)
_INCIDENT_GAP_OPTION = _make_length_option(
    "--incident-gap",
    "Close an incident after this many records of its key, or this duration, without a report.",
    f"{DEFAULT_INCIDENT_GAP}, or the window's duration",
)


def add_file_detection_options(callback: CommandCallback) -> CommandCallback:
    """Add the options for count and time windows, passed as one argument, `config`."""
    lateness_option = _make_lateness_option(
        "Without it, a file is sorted by time first.  [default: the slide]"
    )
    options = (*_SETTING_OPTIONS, lateness_option, _INCIDENT_GAP_OPTION)
    return add_option_group(callback, options, "config", _build_config)


def add_topic_detection_options(callback: CommandCallback) -> CommandCallback:
    """Add the same options for a topic, where `--lateness` also applies to count windows."""
    lateness_option = _make_lateness_option(
        "With count windows, how long a record waits for those of other partitions.  "
        "[default: the slide; 250ms with count windows]"
    )
    options = (*_SETTING_OPTIONS, lateness_option, _INCIDENT_GAP_OPTION)
    build_config = partial(_build_config, is_partitioned=True)
    return add_option_group(callback, options, "config", build_config)


def add_count_window_options(callback: CommandCallback) -> CommandCallback:
    """Add the options for count windows only, passed as one argument, `config`."""
    options = (*_SETTING_OPTIONS, _INCIDENT_GAP_OPTION)
    return add_option_group(callback, options, "config", _build_count_window_config)


def _build_config(arguments: dict[str, Any], *, is_partitioned: bool = False) -> DetectionConfig:
    """Combine the options and the job file's queries into a validated configuration."""
    user_settings = {name: arguments.pop(name, None) for name in _SETTING_NAMES}
    queries = get_current_job_file().queries
    config = build_detection_config(user_settings, queries, arguments.pop("incident_gap"))
    source = click.get_current_context().get_parameter_source("lateness")
    if source == ParameterSource.COMMANDLINE and not (is_partitioned or config.settings.timed):
        raise FarpointError(
            "--lateness requires time windows. Set --window to a duration, such as 10m."
        )
    return config


def _build_count_window_config(arguments: dict[str, Any]) -> DetectionConfig:
    window = arguments["window"]
    config = _build_config(arguments)
    if config.settings.timed:
        raise FarpointError(
            f"window={window!r} is a duration, but this command supports count windows only. "
            "Set --window to a record count."
        )
    return config
