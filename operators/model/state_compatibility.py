"""The configuration that is stored with a bucket's state, and which of it may change on resume."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict

import msgspec

from farpoint.connectors.columns.selection import MESSAGE_KEY
from farpoint.connectors.formats.names import PLAIN_FORMAT
from farpoint.connectors.messages.message_schema import SERIES_KEY
from farpoint.engine.config.resume import find_incompatible_name, format_incompatibility
from farpoint.engine.config.settings import Emit, ResolvedSettings, Settings
from farpoint.engine.errors import FatalJobError
from farpoint.operators.model.streaming_config import StreamingJobConfig


class CannotResumeError(FatalJobError):
    """The saved state is incompatible with the job, so a restart does not help."""


class StateConfig(msgspec.Struct, frozen=True, kw_only=True):
    """The configuration with which a bucket's state was computed."""

    topic: str
    topic_id: str
    columns: list[str]
    text_column_count: int = msgspec.field(name="text_columns")
    key: str
    emit: Emit
    incident_gap: int | None
    settings: (
        ResolvedSettings  # resolved, so that a later release's defaults cannot change a replay
    )
    queries: dict[str, ResolvedSettings] | None = None
    time_fields: list[str] = msgspec.field(name="time", default_factory=list)
    shard_index: int = msgspec.field(name="shard", default=0)
    shard_count: int = msgspec.field(name="shards", default=1)
    uses_column_sets: bool = False  # if so, `columns` are only those of a sample
    has_fields: bool = False
    uses_series_key: bool = False  # if so, `key` describes only most records of a sample
    format: str = PLAIN_FORMAT

    def adopt_columns(self, saved: "StateConfig") -> "StateConfig":
        """Return this with the saved columns if its own are a sample's, which varies by run."""
        if self.uses_column_sets and not saved.text_column_count:
            return msgspec.structs.replace(self, columns=saved.columns)
        return self


def build_state_config(
    job_config: StreamingJobConfig, bucket_index: int, queries: Mapping[str, Settings] | None
) -> StateConfig:
    schema = job_config.schema
    resolved_queries = None
    if queries is not None:
        resolved_queries = {name: query.resolve() for name, query in queries.items()}
    return StateConfig(
        topic=job_config.source.name,
        topic_id=job_config.source_id,
        columns=schema.columns,
        text_column_count=schema.text_column_count,
        key=schema.key_description,
        emit=job_config.emit,
        incident_gap=job_config.incident_gap,
        settings=job_config.settings.resolve(),
        queries=resolved_queries,
        time_fields=schema.time_fields,
        shard_index=bucket_index * job_config.shard_count // job_config.bucket_count,
        shard_count=job_config.shard_count,
        uses_column_sets=schema.uses_column_sets,
        has_fields=bool(schema.include),
        uses_series_key=schema.uses_series_key,
        format=schema.format,
    )


def validate_resumable(
    saved: StateConfig, requested: StateConfig, *, accept_loss: bool = False
) -> None:
    """Raise `CannotResumeError`, naming the setting, if `requested` cannot use `saved` state."""
    saved_values, requested_values = _to_values(saved), _to_values(requested.adopt_columns(saved))
    alternative = "pass --start-over to discard the state"
    if saved.key != requested.key and not (saved.uses_series_key and requested.uses_series_key):
        raise CannotResumeError(
            f"key={requested.key!r} is incompatible with the saved state (key={saved.key!r}). "
            f"Resume with {_format_key_option(saved, requested)}, or {alternative}."
        )
    if name := find_incompatible_name(saved_values, requested_values, requested.settings):
        raise CannotResumeError(
            format_incompatibility(name, saved_values, requested_values, alternative)
        )
    if saved.topic_id != requested.topic_id and not accept_loss:
        raise CannotResumeError(
            f"Topic {requested.topic!r} was recreated after the state was saved. Pass "
            "--start-over, or --accept-loss if it has the same messages at the same offsets."
        )


def _format_key_option(saved: StateConfig, requested: StateConfig) -> str:
    """Return the option with which a schema that is inferred again has the saved keys."""
    if requested.key == SERIES_KEY and (saved.key, saved.format) == (MESSAGE_KEY, PLAIN_FORMAT):
        return f"--format {PLAIN_FORMAT}"  # which also keeps the column names
    return "no --key" if saved.uses_series_key else f"--key {shlex.quote(saved.key)}"


def _to_values(config: StateConfig) -> dict[str, object]:
    """Return the settings by their stored names."""
    values: dict[str, object] = msgspec.to_builtins(config)
    for name in (
        "topic_id",
        "settings",
        "shard",
        "uses_column_sets",
        "has_fields",
        "key",
        "uses_series_key",
        "format",
    ):
        del values[name]
    shingle = config.settings.get_shingle(len(config.columns), config.text_column_count)
    derived_values = {"queries": config.queries is not None, "shingle": shingle}
    return values | asdict(config.settings) | derived_values
