"""The settings that identify a job, and those that may change between its runs."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from msgspec.structs import replace

from farpoint.connectors.columns.conditions import Condition
from farpoint.connectors.columns.selection import MESSAGE_KEY, ColumnOptions
from farpoint.connectors.kafka.admin import create_topic, describe_topic
from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.engine.config.queries import QUERY_SETTINGS
from farpoint.engine.config.resume import find_incompatible_name, get_mutable_names
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.jobs.streaming.request import RunRequest, get_merge_lateness_ms
from farpoint.jobs.streaming.state_directory import JobStateDirectory


def build_job_identity(request: RunRequest) -> dict[str, Any]:
    """Return the values that distinguish the job from others. Creates the sink if it is missing.

    Topics are identified by id, which changes when a topic is recreated.
    """
    source = describe_topic(request.source)
    create_topic(request.sink)
    sink = describe_topic(request.sink)
    if source.id == sink.id:
        raise FarpointError(
            f"The input and the output are both {request.source.name!r}. "
            "Specify another output topic."
        )
    return {"source": source.id, "sink": sink.id} | _get_fixed_settings(request)


def find_state_directory(request: RunRequest, identity: dict[str, Any]) -> JobStateDirectory:
    """Return the directory of the stored job that `request` can resume, or else a new one."""
    match_counts = {}
    for path in sorted(request.state_dir.absolute().glob("*/")):
        with suppress(FarpointError, OSError):  # an unreadable job must not block the others
            job = JobStateDirectory(path).load_metadata()
            if job and not find_incompatible_name(job.identity, identity, request.settings):
                # Stored identities can include these, and then tell two jobs apart.
                match_counts[path] = sum(
                    job.identity.get(name) == getattr(request.settings, name)
                    for name in ("lag", "warmup")
                )
    if match_counts:
        return JobStateDirectory(max(match_counts, key=match_counts.__getitem__))
    return JobStateDirectory.from_identity(request.state_dir, identity)


def _get_fixed_settings(request: RunRequest) -> dict[str, Any]:
    """Return the settings that cannot change on resume.

    A setting is omitted at its default, so that a release that adds one finds the same job.
    """
    has_queries = request.rules.queries is not None
    mutable_names = get_mutable_names(request.settings, has_queries=has_queries)
    values = asdict(request.settings) | {"slide": request.settings.resolve().slide}
    settings = {
        name: value
        for name, value in values.items()
        if name not in mutable_names and (name == "metric" or value != getattr(Settings, name))
    }
    if has_queries:
        settings["queries"] = "named"
    if request.shards > 1:
        settings["shards"] = request.shards
    if request.settings.radius is None:
        settings["radius"] = "calibrated"
    return settings | _get_fixed_column_options(request.column_options) | {"emit": request.emit}


def _get_fixed_column_options(options: ColumnOptions) -> dict[str, Any]:
    optional_values = {
        "time": list(options.time),
        "date_order": options.date_order,
        "timezone": None if options.timezone == "UTC" else options.timezone,
        "missing": sorted(options.missing),
        "where": sorted({_normalize_condition(text) for text in options.where}),
        "explode": options.explode,
        "format": options.format,
    }
    return {name: value for name, value in optional_values.items() if value} | {
        "columns": options.columns and list(options.columns),
        "key": ",".join(options.key) or MESSAGE_KEY,
    }


def _normalize_condition(text: str) -> str:
    field, comparison, operands = Condition.parse(text)
    return f"{field}{comparison}{','.join(sorted(set(operands)))}"


def update_schema(
    schema: MessageSchema, options: ColumnOptions, previous_settings: Mapping[str, Any]
) -> MessageSchema:
    """Return a resumed job's schema, with the options that differ from `previous_settings`.

    Raises `FarpointError` for `--key @key` on a job that is keyed by series. The two have the same
    identity, since `@key` is the default in other formats.
    """
    if options.key == (MESSAGE_KEY,) and schema.is_sample_keyed_by_series:
        raise FarpointError(
            f"key={MESSAGE_KEY!r} is incompatible with the saved state, which has a key per "
            "series. Remove --key, or pass --start-over."
        )
    if list(options.include) != previous_settings.get("include"):
        schema = replace(schema, include=options.include)
    is_specified = options.on_missing or previous_settings.get("on_missing")
    if not is_specified or options.fills_missing_values == (schema.on_missing == "fill"):
        return schema
    if options.fills_missing_values:
        uses_column_sets = options.columns is None and not schema.text_column_count
        return replace(schema, on_missing="fill", uses_column_sets=uses_column_sets)
    uses_column_sets = schema.uses_column_sets and schema.has_metric_format
    return replace(schema, on_missing="reject", uses_column_sets=uses_column_sets)


def get_tunable_settings(request: RunRequest) -> dict[str, Any]:
    """Return the settings that may change on resume, as they are stored in the run history."""
    mutable_names = get_mutable_names(request.settings, has_queries=False)
    detection_settings = {
        name: value for name, value in asdict(request.settings).items() if name in mutable_names
    }
    job_settings: dict[str, Any] = {
        "incident_gap": request.rules.incident_gap,
        "parallelism": request.parallelism,
        "lateness_ms": get_merge_lateness_ms(request),
        "control": request.control,
        "include": list(request.column_options.include),
        "on_missing": request.column_options.on_missing,
    }
    if (queries := request.rules.queries) is not None:
        job_settings["queries"] = {name: _resolve_query(query) for name, query in queries.items()}
    return detection_settings | request.delivery | job_settings


def _resolve_query(query: Settings) -> dict[str, Any]:
    resolved_settings = query.resolve()
    return {name: getattr(resolved_settings, name) for name in QUERY_SETTINGS}
