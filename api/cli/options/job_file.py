"""Job files: a command's arguments and options in TOML."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import click

from farpoint.cli.options.common import OptionDecorator
from farpoint.engine.config.queries import QUERY_SETTINGS
from farpoint.engine.errors import FarpointError

VERSION = 1
MAX_BYTES = 1 << 20
_PROPERTY_TABLES = ("kafka", "flink")
_COMMAND_LINE_ONLY = ("start_over", "stop")  # in a job file, they would apply at every start
_CONTEXT_KEY = "farpoint.job_file"


class JobFile(NamedTuple):
    """The validated content of a job file."""

    options: dict[str, Any]  # by parameter name, as command-line strings
    kafka: dict[str, str]
    flink: dict[str, str]
    queries: dict[str, dict[str, Any]] | None = None  # each query's overrides, by query name


def make_source_argument(metavar: str) -> OptionDecorator:
    """Create the first argument. If it names a job file, that supplies the other defaults."""

    def resolve_source(context: click.Context, _argument: click.Parameter, source: str) -> Any:
        if "://" in source or not source.lower().endswith(".toml"):
            return source
        job_file = read_job_file(Path(source), context.command)
        _apply_job_file(context, job_file)
        return job_file.options["source"]

    return click.argument("source", metavar=metavar, is_eager=True, callback=resolve_source)


def make_settings_option(run_command: click.Command) -> OptionDecorator:
    """Create `--settings`, which takes a command's defaults from a job file of `run_command`."""

    def load_settings(context: click.Context, _option: click.Parameter, path: str | None) -> None:
        if path is not None:
            _apply_job_file(
                context, read_job_file(Path(path), run_command, is_source_required=False)
            )

    return click.option(
        "--settings",
        metavar="JOB.toml",
        is_eager=True,
        expose_value=False,
        callback=load_settings,
        help="Use a job file's settings and named queries. Other options override them.",
    )


def _apply_job_file(context: click.Context, job_file: JobFile) -> None:
    context.meta[_CONTEXT_KEY] = job_file
    context.default_map = job_file.options


def get_current_job_file() -> JobFile:
    """Return the running command's job file, or an empty one if it has none."""
    job_file: JobFile = click.get_current_context().meta.get(_CONTEXT_KEY, JobFile({}, {}, {}))
    return job_file


def read_job_file(
    path: Path, command: click.Command, *, is_source_required: bool = True
) -> JobFile:
    """Read a job file, and validate every name and value against the parameters of `command`.

    Relative paths are resolved against the job file's directory.
    """
    try:
        document = _load_toml(path)
        if (version := document.pop("version", VERSION)) != VERSION:
            raise FarpointError(
                f"version={version!r} is not supported. Set it to {VERSION}, or upgrade Farpoint."
            )
        parameters = {_get_setting_name(parameter): parameter for parameter in command.params}
        kafka, flink = (
            _parse_property_table(name, document.pop(name, {}), parameters)
            for name in _PROPERTY_TABLES
        )
        has_queries = "queries" in document and parameters.keys() >= set(QUERY_SETTINGS)
        queries = _parse_queries(document.pop("queries"), parameters) if has_queries else None
        options = _parse_options(document, parameters, click.Context(command), path.parent)
        if is_source_required and "source" not in options:
            raise FarpointError('source is missing. Add source = "kafka://HOST:PORT/TOPIC".')
    except FarpointError as error:
        raise FarpointError(f"{path}: {error}") from None
    for name, value in kafka.items():
        if name.endswith((".location", ".file")) and not value.startswith("${"):
            kafka[name] = _resolve_path(path.parent, value)
    return JobFile(options, kafka, flink, queries)


def _load_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise FarpointError(f"{error.strerror}. Check the job file's path.") from None
    if len(content) > MAX_BYTES:
        raise FarpointError("The file exceeds the 1 MiB limit for job files.")
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        return tomllib.loads(content.decode(encoding))
    except UnicodeError:
        raise FarpointError("The file is not valid Unicode. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise FarpointError(
            f'Invalid TOML: {error}. Use name = value, with strings in "quotes".'
        ) from None


def _get_setting_name(parameter: click.Parameter) -> str:
    return _normalize_name(max(parameter.opts, key=len).lstrip("-"))


def _normalize_name(name: str) -> str:
    return name.lower().replace("-", "_")


def _parse_property_table(
    table_name: str, table: object, parameters: Mapping[str, click.Parameter]
) -> dict[str, str]:
    """Parse the `[kafka]` or `[flink]` table into properties with dotted names."""
    if not isinstance(table, dict):
        raise FarpointError(
            f"{table_name} must be a table. Write [{table_name}], then one line per setting."
        )
    for name, value in table.items():
        if _normalize_name(name) in parameters and not isinstance(value, dict):
            raise FarpointError(
                f"{name} is a Farpoint setting, but is in the [{table_name}] table. "
                "Move it above the first table."
            )
    return dict(_flatten_table(table, ""))


def _flatten_table(table: dict[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """Rejoin dotted names: TOML parses `a.b = 1` as nested tables, unlike Kafka and Flink."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{name}.")
        else:
            yield prefix + name, _format_value(value, ";")


def _parse_queries(
    tables: object, parameters: Mapping[str, click.Parameter]
) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict) or not all(isinstance(item, dict) for item in tables.values()):
        raise FarpointError(
            "Each query must be a table. Write [queries.NAME], then one line per setting."
        )
    queries = {}
    for name, table in tables.items():
        try:
            queries[name] = _parse_query(table, parameters)
        except FarpointError as error:
            raise FarpointError(f"Query {name!r}: {error}") from None
    return queries


def _parse_query(
    table: Mapping[str, Any], parameters: Mapping[str, click.Parameter]
) -> dict[str, Any]:
    """Parse a query's overrides, each with the type of the option of the same name."""
    overrides: dict[str, Any] = {}
    for raw_name, value in table.items():
        name = _normalize_name(raw_name)
        if name not in QUERY_SETTINGS:
            if name in parameters:
                remedy = "All queries share it, so move it above the first table."
            elif isinstance(value, dict):
                remedy = 'Quote a query name that contains a dot: [queries."a.b"].'
            else:
                remedy = _suggest_name(name, QUERY_SETTINGS)
            raise FarpointError(f"{raw_name} is not a per-query setting. {remedy}")
        if name in overrides:
            raise _make_duplicate_error(raw_name)
        try:
            overrides[name] = parameters[name].type(_format_value(value, ","))
        except click.BadParameter as error:
            raise FarpointError(f"{raw_name}: {error.message}") from None
    return overrides


def _parse_options(
    document: dict[str, Any],
    parameters: Mapping[str, click.Parameter],
    context: click.Context,
    base_directory: Path,
) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for raw_name, value in document.items():
        parameter = _find_parameter(raw_name, parameters)
        name = str(parameter.name)
        if name in options:
            raise _make_duplicate_error(raw_name)
        options[name] = _parse_option_value(raw_name, value, parameter, context, base_directory)
    return options


def _find_parameter(raw_name: str, parameters: Mapping[str, click.Parameter]) -> click.Parameter:
    name = _normalize_name(raw_name)
    if name in _COMMAND_LINE_ONLY and name in parameters:
        raise FarpointError(
            f"{raw_name} would apply at every start. "
            f"Pass {parameters[name].opts[0]} on the command line instead."
        )
    if name not in parameters:
        valid_names = [
            key for key in (*parameters, *_PROPERTY_TABLES) if key not in _COMMAND_LINE_ONLY
        ]
        if "radius_factor" in valid_names:
            valid_names.append("queries")
        raise FarpointError(
            f"{raw_name} is not a setting of this command. {_suggest_name(name, valid_names)}"
        )
    return parameters[name]


def _parse_option_value(
    name: str, value: Any, parameter: click.Parameter, context: click.Context, base_directory: Path
) -> Any:
    """Validate `value`, and return it in its command-line form.

    Values are passed to click as strings, since it would truncate 5.5 and convert true to 1.
    """
    if isinstance(value, dict):
        raise FarpointError(f"{name} must not be a table. Write {name} = value.")
    text: Any = _format_value(value, ",")
    if parameter.multiple:
        items = value if isinstance(value, list) else [value]
        text = [_format_value(item, ",") for item in items]
    elif isinstance(parameter.type, click.Path) or parameter.metavar == "FILE":
        text = text if "://" in text else _resolve_path(base_directory, text)
    try:
        parameter.type_cast_value(context, text)
    except click.BadParameter as error:
        raise FarpointError(f"{name}: {error.message}") from None
    return text


def _format_value(value: object, list_separator: str) -> str:
    match value:
        case bool():
            return str(value).lower()
        case list():
            return list_separator.join(_format_value(item, list_separator) for item in value)
        case date():
            return value.isoformat()
    return str(value)


def _resolve_path(base_directory: Path, path: str) -> str:
    return str(base_directory.absolute() / Path(path).expanduser())


def _suggest_name(name: str, valid_names: Sequence[str]) -> str:
    matches = get_close_matches(name, valid_names, n=1)
    return f"Did you mean {matches[0]}?" if matches else f"Valid names: {', '.join(valid_names)}."


def _make_duplicate_error(raw_name: str) -> FarpointError:
    return FarpointError(f"{raw_name} is set twice, with different spellings. Remove one.")
