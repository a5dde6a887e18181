"""The recommended settings, as command-line options and as a job file for `farpoint run`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

import msgspec

from farpoint.connectors.columns.selection import NO_KEY, TEXT_SUFFIX, ColumnOptions
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.jobs.local.labeled_dataset import LabeledDataset
from farpoint.report.summary import TrialSummary

_PLACEHOLDER_BROKER = "kafka://localhost:9092"
_COPIED_OPTIONS = ("where", "explode", "include", "format", "on_missing", "missing")


def format_options(trial: TrialSummary, dataset: LabeledDataset) -> str:
    """Return the command-line options that reproduce the settings of `trial`."""
    return " ".join(starmap(_format_option, _minimize_settings(trial, dataset).items()))


def _format_option(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"--{name}" if value else f"--no-{name}"
    return f"{'-' if len(name) == 1 else '--'}{name.replace('_', '-')} {value}"


def _minimize_settings(trial: TrialSummary, dataset: LabeledDataset) -> dict[str, Any]:
    """Return `k`, `window`, and the settings that differ from their defaults.

    Derived settings are omitted, so that they follow later edits of `k` or `window`.
    """

    def resolve_defaults(options: Mapping[str, Any]) -> Settings:
        settings = Settings(**options)
        shingle = dataset.stream.get_shingle(settings)
        return replace(settings.resolve(), shingle=shingle)

    minimal = trial.settings
    for name in reversed(trial.settings):
        reduced = {other_name: value for other_name, value in minimal.items() if other_name != name}
        with suppress(FarpointError):
            if name not in ("k", "window") and resolve_defaults(reduced) == resolve_defaults(
                minimal
            ):
                minimal = reduced
    return minimal


def format_job_file(
    trial: TrialSummary,
    dataset: LabeledDataset,
    input_path: str,
    options: ColumnOptions,
    extra_options: Mapping[str, Any],
) -> str:
    """Return a job file that reproduces `trial` once the input's records are in a topic."""
    source = dataset.source
    topic = source.origin["topic"] if source.origin else _derive_topic_name(input_path)
    columns = options.columns
    # Named columns are the same for all keys, so columns that differ by key are left to inference.
    if columns is None and all(set(own) == set(source.columns) for own in set(dataset.key_columns)):
        if (
            dataset.stream.shape_codes is not None
        ):  # named columns reject a missing value by default
            options = options._replace(on_missing="fill")
        numeric_count = len(source.columns) - source.text_column_count
        numeric_fields = dict.fromkeys(
            re.sub(r"\[\d+]$", "", name) for name in source.columns[:numeric_count]
        )
        columns = [
            *numeric_fields,
            *(name + TEXT_SUFFIX for name in source.columns[numeric_count:]),
        ]
    key = options.key[0] if len(options.key) == 1 else options.key
    document = {
        "version": 1,
        "source": f"{_PLACEHOLDER_BROKER}/{topic}",
        "sink": f"{_PLACEHOLDER_BROKER}/{topic}-outliers",
        "columns": columns,
        # By default a table is a single stream, whereas a topic is split by message key.
        "key": key or (None if source.origin else NO_KEY),
        **{name: getattr(options, name) for name in _COPIED_OPTIONS},
        **extra_options,
    }
    document = {name: value for name, value in document.items() if value}
    document |= _minimize_settings(trial, dataset)
    header = "# Written by farpoint evaluate. Set source and sink.\n"
    if columns is None:
        header += "# Each key's columns are inferred, so messages must not have a numeric label.\n"
    return header + msgspec.toml.encode(document).decode()


def _derive_topic_name(path: str) -> str:
    return re.sub(r"[^\w-]+", "-", Path(path).name.split(".")[0], flags=re.ASCII).strip("-") or "in"
