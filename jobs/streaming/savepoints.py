"""Find the job that took a user-specified savepoint, and validate that it matches this job."""

import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from farpoint.engine.config.resume import find_incompatible_name, format_incompatibility
from farpoint.engine.config.settings import Settings
from farpoint.engine.errors import FarpointError
from farpoint.jobs.streaming.state_directory import (
    CHECKPOINT_METADATA_FILE,
    JobMetadata,
    JobStateDirectory,
    read_checkpoint_id,
)


def parse_local_path(location: str) -> Path:
    """Convert a path or a `file:` URI, as Flink reports it, to an absolute directory path.

    The path of a savepoint's `_metadata` file stands for its directory.
    """
    if re.match(r"(?!file:)\w+://", location):
        raise FarpointError(
            f"{location} is not a local directory. Mount that storage, and pass its path."
        )
    if location.startswith("file:"):
        location = unquote(re.sub(r"^file:(//)?", "", location))
    path = Path(location)
    return (path.parent if path.name == CHECKPOINT_METADATA_FILE else path).absolute()


def find_savepoint_metadata(savepoint: Path, state_directory: JobStateDirectory) -> JobMetadata:
    """Return the metadata of the job that took `savepoint`.

    If no other job matches, this falls back to the job in `state_directory`, whose workers
    validate the state again when they restore it.
    """
    if not read_checkpoint_id(savepoint):
        raise FarpointError(
            f"{savepoint} is not a savepoint. "
            f"Pass the directory that contains {CHECKPOINT_METADATA_FILE}."
        )
    for candidate in map(JobStateDirectory, (savepoint, *savepoint.parents[:3])):
        if metadata := candidate.load_metadata():
            return metadata
    root_directory = state_directory.path.parent
    # The state of an exactly-once sink contains the job id.
    savepoint_bytes = (savepoint / CHECKPOINT_METADATA_FILE).read_bytes()
    for file in root_directory.glob("*/job.json"):
        metadata = JobStateDirectory(file.parent).load_metadata()
        if metadata and metadata.id.encode() in savepoint_bytes:
            return metadata
    if metadata := state_directory.load_metadata():
        return metadata
    raise FarpointError(
        f"No job in {root_directory} matches the savepoint {savepoint}. "
        "Copy the original job's job.json into the savepoint's directory."
    )


def validate_same_identity(
    saved_metadata: JobMetadata, identity: Mapping[str, object], settings: Settings
) -> None:
    """Raise `FarpointError` if `identity` is incompatible with that of the savepoint's job."""
    name = find_incompatible_name(saved_metadata.identity, identity, settings)
    if name in ("source", "sink"):
        raise FarpointError(
            f"The savepoint belongs to a job with another {name} topic, or the topic has been "
            "recreated. Start without the savepoint."
        )
    if name is not None:
        alternative = "start without the savepoint"
        raise FarpointError(
            format_incompatibility(name, saved_metadata.identity, identity, alternative)
        )
