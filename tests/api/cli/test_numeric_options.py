"""Bounds of the numeric options that the CLI itself validates."""

from dataclasses import fields

import click
import pytest

from farpoint.cli import COMMAND_NAMES, group
from farpoint.cli.options.param_types import DurationType, MillisecondsType
from farpoint.engine.config.settings import Settings
from farpoint.engine.config.top_n import Iorca, TopSettings

# `engine.config` validates these, for the Python API too.
SETTING_NAMES = {"incident_gap"} | {
    field.name for cls in (Settings, TopSettings, Iorca) for field in fields(cls)
}
NUMERIC_TYPES = (click.types.IntParamType, click.types.FloatParamType, DurationType)
OPTIONS = {
    f"{name} {option.opts[0]}": option
    for name in COMMAND_NAMES
    for option in group.get_command(None, name).params
    if isinstance(option.type, NUMERIC_TYPES) and option.name not in SETTING_NAMES
}
ZERO_IS_VALID = {"evaluate --sweep-records", "record --last", "sandbox --port", "tail --last"}


def convert_value(option, value):
    unit = "s" if isinstance(option.type, MillisecondsType) else ""
    return option.type.convert(f"{value}{unit}", option, None)


@pytest.mark.parametrize("option", OPTIONS.values(), ids=OPTIONS)
def test_non_finite_and_out_of_range_values_are_rejected(option):
    assert convert_value(option, 1) > 0
    for value in ("nan", "inf", "-inf", -1, 10**30, 10**400):
        with pytest.raises(click.BadParameter):
            convert_value(option, value)


@pytest.mark.parametrize("name", sorted(OPTIONS.keys() | ZERO_IS_VALID))
def test_zero_is_accepted_only_where_meaningful(name):
    if name in ZERO_IS_VALID:
        assert convert_value(OPTIONS[name], 0) == 0
    else:
        with pytest.raises(click.BadParameter):
            convert_value(OPTIONS[name], 0)
