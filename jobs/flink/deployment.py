"""Where a Flink job runs: embedded, on a cluster, or at the target of Flink's launcher."""

import os
from dataclasses import dataclass, field
from typing import Self

from farpoint.connectors.flink.rest_client import FlinkCluster
from farpoint.engine.errors import FarpointError

SAVEPOINT_SETTING = "execution.state-recovery.path"
_LEGACY_SAVEPOINT_SETTING = "execution.savepoint.path"
# The Kubernetes operator passes this path to request the latest state instead of a savepoint.
_LAST_STATE_PLACEHOLDER = "KUBERNETES_OPERATOR_LAST_STATE"
# The Flink settings that Farpoint controls, each with the remedy for a user who sets it.
_RESERVED_SETTINGS = {
    "parallelism.default": "Use parallelism.",
    "execution.checkpointing.dir": "Use state_dir.",
    "state.checkpoints.dir": "Use state_dir.",
    SAVEPOINT_SETTING: "Use from_savepoint.",
    _LEGACY_SAVEPOINT_SETTING: "Use from_savepoint.",
    "execution.target": "Use cluster.",
    "rest.address": "Use cluster.",
    "rest.port": "Use cluster.",
} | dict.fromkeys(
    (
        "execution.checkpointing.create-subdir",
        "execution.checkpointing.externalized-checkpoint-retention",
        "execution.checkpointing.mode",
        "execution.runtime-mode",
        "execution.state-recovery.claim-mode",
        "pipeline.jobvertex-parallelism-overrides",
        "pipeline.max-parallelism",
        "pipeline.name",
        "python.execution-mode",
    ),
    "Remove it.",
)


@dataclass(frozen=True, kw_only=True)
class Deployment:
    """The target of a Flink job, and the user's Flink `settings`.

    `launcher_settings` is None unless `flink run` or an application cluster started this process.
    """

    cluster: FlinkCluster | None = None
    launcher_settings: dict[str, str] | None = None
    settings: dict[str, str] = field(default_factory=dict)
    ship_libraries: bool = False

    @classmethod
    def from_options(
        cls, address: str | None, settings: dict[str, str], *, ship_libraries: bool
    ) -> Self:
        """Validate the deployment options. The launcher's target, if any, overrides `address`."""
        for name in sorted(settings.keys() & _RESERVED_SETTINGS):
            raise FarpointError(
                f"The Flink setting {name} is set by Farpoint. {_RESERVED_SETTINGS[name]}"
            )
        launcher_settings = _read_launcher_settings()
        if launcher_settings is not None:
            address = _get_rest_address(launcher_settings)
        elif ship_libraries and address is None:
            raise FarpointError(
                "--ship-libraries requires a cluster. Pass --cluster, or remove --ship-libraries."
            )
        return cls(
            cluster=None if address is None else FlinkCluster.parse(address),
            launcher_settings=launcher_settings,
            settings=settings,
            ship_libraries=ship_libraries,
        )

    @property
    def is_embedded(self) -> bool:
        return self.cluster is None and self.launcher_settings is None

    @property
    def is_application(self) -> bool:
        return self.cluster is None and self.launcher_settings is not None

    @property
    def parallelism(self) -> int:
        """The default for a job that does not specify its parallelism."""
        return int((self.launcher_settings or {}).get("parallelism.default", 1))

    @property
    def savepoint(self) -> str | None:
        """The savepoint that was passed to Flink's launcher, if any."""
        settings = self.launcher_settings or {}
        path = settings.get(SAVEPOINT_SETTING) or settings.get(_LEGACY_SAVEPOINT_SETTING)
        return None if path == _LAST_STATE_PLACEHOLDER else path

    def merge_settings(self, defaults: dict[str, str]) -> dict[str, str]:
        """Return the settings to apply on top of the launcher's.

        The user's settings override the launcher's, which override all but the reserved `defaults`.
        """
        launcher_names = (self.launcher_settings or {}).keys() - _RESERVED_SETTINGS.keys()
        defaults = {name: value for name, value in defaults.items() if name not in launcher_names}
        return defaults | self.settings


def _read_launcher_settings() -> dict[str, str] | None:
    if "PYFLINK_GATEWAY_PORT" not in os.environ:
        return None
    from farpoint.jobs.flink.java_interop import get_default_settings  # PyFlink is optional

    return get_default_settings()


def _get_rest_address(launcher_settings: dict[str, str]) -> str | None:
    """Return a remote target's address. Other targets may have no reachable REST endpoint."""
    if launcher_settings.get("execution.target") != "remote":
        return None
    scheme = "https" if launcher_settings.get("security.ssl.rest.enabled") == "true" else "http"
    host = launcher_settings.get("rest.address") or launcher_settings.get("jobmanager.rpc.address")
    return f"{scheme}://{host}:{launcher_settings.get('rest.port', 8081)}"
