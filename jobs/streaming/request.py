"""The arguments of `farpoint run`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.config.detection import DetectionConfig
from farpoint.engine.config.settings import Emit, Settings
from farpoint.engine.errors import FarpointError
from farpoint.jobs.flink.deployment import Deployment
from farpoint.operators.model.streaming_config import DEFAULT_LATENESS_MS


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The parsed options of one run. The field names match the command's parameters."""

    source: Topic
    sink: Topic
    rules: DetectionConfig
    column_options: ColumnOptions
    emit: Emit
    shards: int
    control: str | None
    bounded: bool
    parallelism: int
    state_dir: Path
    deployment: Deployment
    from_savepoint: Path | None
    start_over: bool
    delivery: dict[str, Any]  # output options, as keyword arguments of StreamingJobConfig

    def __post_init__(self) -> None:
        if self.shards > 1 and self.emit != "outliers":
            raise FarpointError(
                f"shards={self.shards} is incompatible with emit={self.emit!r}, which needs all of "
                "a key's outliers on one worker. Set shards=1 or emit='outliers'."
            )
        if self.control is not None and self.rules.queries is None:
            raise FarpointError(
                "--control requires named queries. Add [queries.NAME] to a job file."
            )

    @property
    def settings(self) -> Settings:
        return self.rules.settings


def get_merge_lateness_ms(request: RunRequest) -> int:
    """Return how long the partition merge waits for an idle partition, with count windows."""
    lateness_ms = request.rules.merge_lateness_ms
    return DEFAULT_LATENESS_MS if lateness_ms is None else max(lateness_ms, 1)
