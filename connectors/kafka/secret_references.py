"""References to secrets, in the syntax of Kafka's config providers.

A reference is safe to include in a job graph or a log. Java and Python clients resolve it on the
host where they run.
"""

import os
import re
from pathlib import Path

import javaproperties

from farpoint.engine.errors import FarpointError

PROVIDER_CLASS_PREFIXES = {"env": "EnvVar", "file": "File", "directory": "Directory"}
_REFERENCE_PATTERN = re.compile(r"\$\{(?:env|(file|directory):([^:}]+)):([^:}]+)\}")
_MAX_FILE_BYTES = 1 << 20


def make_variable_reference(variable: str) -> str:
    """Return a reference to an environment variable."""
    return f"${{env:{variable}}}"


def make_property_reference(path: Path, name: str) -> str:
    """Return a reference to the entry `name` of a Java properties file."""
    return f"${{file:{_validate_path(path)}:{name}}}"


def make_file_reference(path: Path) -> str:
    """Return a reference to the whole content of a file."""
    return f"${{directory:{_validate_path(path).parent}:{path.name}}}"


def _validate_path(path: Path) -> Path:
    """Return the absolute path, or raise if the reference syntax cannot express it."""
    if {":", "}"} & set(str(path.absolute())):
        raise FarpointError(
            f"Kafka cannot reference {path}, because the path contains ':' or '}}'. Move the file."
        )
    return path.absolute()


def is_reference(value: str) -> bool:
    return bool(_REFERENCE_PATTERN.fullmatch(value))


def get_variable(value: str) -> str | None:
    """Return the environment variable that `value` references, or None."""
    match = _REFERENCE_PATTERN.fullmatch(value)
    return match[3] if match and not match[1] else None


def resolve_reference(value: str) -> str:
    """Return the secret that `value` references, or `value` itself if it is not a reference."""
    if not (match := _REFERENCE_PATTERN.fullmatch(value)):
        return value
    provider, location, name = match.groups()
    if provider == "directory":
        return read_text(Path(location, name)).rstrip("\r\n")
    values = read_properties(Path(location)) if provider else os.environ
    if name not in values:
        raise FarpointError(f"{name} is not set in {location or 'the environment'}. Set it there.")
    return values[name]


def read_properties(path: Path) -> dict[str, str]:
    """Parse a Java properties file."""
    try:
        return javaproperties.loads(read_text(path))
    except javaproperties.InvalidUEscapeError:  # not chained, because it quotes the value
        raise FarpointError(
            f"{path} has an invalid \\u escape. Write a literal backslash as two backslashes."
        ) from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file of at most 1 MiB. Error messages never quote its content."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise FarpointError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > _MAX_FILE_BYTES:
        raise FarpointError(f"{path} exceeds the 1 MiB limit for settings. Check the path.")
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise FarpointError(f"{path} is not UTF-8 text. Use a text format, such as PEM.") from None
