"""The directory in which a job stores its metadata, run history, checkpoints and log."""

import shutil
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import msgspec
from filelock import FileLock, Timeout

from farpoint.connectors.messages.message_schema import MessageSchema
from farpoint.engine.errors import FarpointError

_FORMAT_VERSION = 1
CHECKPOINT_METADATA_FILE = "_metadata"  # Flink writes it last, so it marks a complete checkpoint


class JobMetadata(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `job.json`: values that are fixed when a job first starts."""

    version: int = _FORMAT_VERSION
    id: str = msgspec.field(default_factory=lambda: uuid.uuid4().hex)
    schema: MessageSchema = msgspec.field(name="layout")
    bucket_count: int = msgspec.field(name="buckets")
    identity: dict[str, Any] = {}


class RunHistory(msgspec.Struct, frozen=True, kw_only=True):
    """The content of `history.json`: the state that earlier runs left."""

    version: int = _FORMAT_VERSION
    # The cluster on which the job may still be running.
    cluster_address: str | None = msgspec.field(default=None, name="cluster")
    # The last run's values of the settings that may change on resume.
    tunable_settings: dict[str, Any] = msgspec.field(default_factory=dict, name="tuning")
    # The savepoints that were passed with --from-savepoint.
    restored_savepoints: list[str] = msgspec.field(default_factory=list, name="restored")
    # A savepoint outside the checkpoint directory, valid until there is a newer checkpoint.
    savepoint: str | None = None
    # The id of the newest checkpoint that is known to have completed.
    last_checkpoint_id: int = msgspec.field(default=0, name="reached")


class JobStateDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint_directory = path / "checkpoints"
        self.savepoint_directory = path / "savepoints"
        self.log_path = path / "flink.log"
        self.metadata_file = path / "job.json"
        self.history_file = path / "history.json"

    @classmethod
    def from_identity(cls, root_directory: Path, identity: Mapping[str, object]) -> Self:
        """Return the subdirectory of `root_directory` that is named by a digest of `identity`."""
        digest = sha256(msgspec.json.encode(identity, order="sorted")).hexdigest()
        return cls(root_directory.absolute() / digest[:16])

    def lock(self) -> AbstractContextManager[object]:
        """Create and lock the directory. Raises `FarpointError` if it is already locked."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)  # checkpoints contain records
        try:
            return FileLock(self.path / "lock").acquire(blocking=False)
        except Timeout:
            raise FarpointError(
                f"This job is already running, with its state in {self.path}. Stop it first."
            ) from None

    def load_metadata(self) -> JobMetadata | None:
        return _load_json(self.metadata_file, JobMetadata)

    def save_metadata(self, metadata: JobMetadata) -> None:
        _save_json(self.metadata_file, metadata)

    def load_history(self) -> RunHistory:
        return _load_json(self.history_file, RunHistory) or RunHistory()

    def update_history(self, **changes: Any) -> None:
        """Replace the specified fields of the stored `RunHistory`."""
        _save_json(self.history_file, msgspec.structs.replace(self.load_history(), **changes))

    def find_latest_checkpoint(self) -> Path | None:
        """Return the newest checkpoint or savepoint. Older ones would repeat committed results."""
        paths = [file.parent for file in self.checkpoint_directory.rglob(CHECKPOINT_METADATA_FILE)]
        if savepoint := self.load_history().savepoint:
            paths.append(Path(savepoint))
        return max(filter(read_checkpoint_id, paths), key=read_checkpoint_id, default=None)

    def record_latest_checkpoint(self) -> bool:
        """Store the newest checkpoint's id in the history, and return whether it has increased."""
        checkpoint_id = read_checkpoint_id(self.find_latest_checkpoint())
        if has_increased := checkpoint_id > self.load_history().last_checkpoint_id:
            self.update_history(last_checkpoint_id=checkpoint_id)
        return has_increased

    def delete_runs_except(self, *checkpoints: Path | None) -> None:
        """Delete the checkpoints of every run that contains none of `checkpoints`.

        Each run has a self-contained subdirectory of the checkpoint directory.
        """
        for run_directory in self.checkpoint_directory.glob("*"):
            if not any(path and path.is_relative_to(run_directory) for path in checkpoints):
                shutil.rmtree(run_directory)


def read_checkpoint_id(checkpoint: Path | None) -> int:
    """Return the checkpoint's id, or 0 for None or for a checkpoint that Flink has just deleted."""
    if checkpoint is None:
        return 0
    try:
        with (checkpoint / CHECKPOINT_METADATA_FILE).open("rb") as file:
            return int.from_bytes(file.read(16)[8:])  # follows a magic number and a version
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _load_json[T: (JobMetadata, RunHistory)](path: Path, struct_class: type[T]) -> T | None:
    if not path.exists():
        return None
    try:
        content = msgspec.json.decode(path.read_bytes(), type=struct_class)
    except msgspec.DecodeError:
        content = None
    if content is None or content.version > _FORMAT_VERSION:
        raise FarpointError(
            f"{path} is corrupt, or was written by a newer Farpoint. "
            "Upgrade Farpoint, or delete the file's directory to reset the state."
        )
    return content


def _save_json(path: Path, content: JobMetadata | RunHistory) -> None:
    temporary_path = path.with_suffix(".tmp")
    temporary_path.write_bytes(msgspec.json.encode(content))
    temporary_path.replace(path)
