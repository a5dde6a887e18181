"""Options that configure top-n ranking. `engine.config` validates their bounds."""

from typing import Any, get_args

import click

from farpoint.cli.options.common import CommandCallback, OptionDecorator, add_option_group
from farpoint.engine.config.top_n import TOP_METRICS, Iorca, Pivot, Score, TopSettings


def _make_choice_option(
    name: str, choices: tuple[str, ...], default: str | None, description: str
) -> OptionDecorator:
    choice = click.Choice(choices, case_sensitive=False)
    return click.option(name, type=choice, default=default, show_default=True, help=description)


_OPTIONS = (
    click.option(
        "-n",
        type=int,
        help="The number of records to rank, per key.  [default: 30; with --radius, all]",
    ),
    click.option(
        "-k",
        type=int,
        default=TopSettings.k,
        show_default=True,
        help="The number of nearest neighbors that determine a score.",
    ),
    _make_choice_option(
        "--score",
        get_args(Score),
        TopSettings.score,
        "The distance to the k-th nearest neighbor, or the sum over the k nearest.",
    ),
    click.option(
        "--radius",
        type=float,
        help="Rank only records with fewer than k others within this distance.",
    ),
    _make_choice_option(
        "--scale",
        ("auto", "minmax", "none"),
        "auto",
        "minmax scales each key's columns to 0..1. auto does so unless --radius is set.",
    ),
    _make_choice_option(
        "--metric",
        TOP_METRICS,
        "euclidean",
        "The distance metric. Haversine takes latitude and longitude, and returns kilometers. "
        "Levenshtein takes one text column.",
    ),
    _make_choice_option(
        "--method",
        ("fastest", "iorca"),
        None,
        "The search algorithm, which does not affect the result.  "
        "[default: fastest, or iorca if one of its options is set]",
    ),
    _make_choice_option(
        "--pivot", get_args(Pivot), None, f"iORCA's first pivot.  [default: {Iorca.pivot}]"
    ),
    click.option(
        "--pivots", type=int, help=f"iORCA's number of pivots.  [default: {Iorca.pivots}]"
    ),
    click.option(
        "--pre-cutoff/--no-pre-cutoff",
        default=None,
        help="Initialize iORCA's cutoff from the pivot distances.  [default: on]",
    ),
    click.option(
        "--block",
        type=int,
        help=f"iORCA's number of candidates between cutoff updates.  [default: {Iorca.block}]",
    ),
    click.option(
        "--shortcuts/--no-shortcuts",
        default=None,
        help="Let iORCA prune distances by the triangle inequality.  [default: off]",
    ),
    click.option("--seed", type=int, help=f"iORCA's random seed.  [default: {Iorca.seed}]"),
)


def add_top_n_options(callback: CommandCallback) -> CommandCallback:
    """Add the ranking options, passed as one validated argument, `settings`."""
    return add_option_group(callback, _OPTIONS, "settings", _build_settings)


def _build_settings(arguments: dict[str, Any]) -> TopSettings:
    iorca_options = {name: arguments.pop(name) for name in Iorca.__dataclass_fields__}
    options = {name: arguments.pop(name) for name in TopSettings.__dataclass_fields__}
    options["method"] = _build_method(options["method"], iorca_options)
    options["scale"] = None if options["scale"] == "none" else options["scale"]
    return TopSettings(**options)


def _build_method(method_name: str | None, iorca_options: dict[str, Any]) -> Iorca | None:
    overrides = {name: value for name, value in iorca_options.items() if value is not None}
    if overrides and method_name == "fastest":
        option = next(iter(overrides)).replace("_", "-")
        raise click.UsageError(
            f"--{option} requires --method iorca. Remove --{option}, or remove --method fastest."
        )
    return Iorca(**overrides) if overrides or method_name == "iorca" else None
