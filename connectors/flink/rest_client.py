"""Inspect and control a Flink cluster and its jobs through the REST API."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from typing import Any, Self
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

import msgspec

from farpoint.engine.errors import FarpointError

TERMINAL_STATES = ("FINISHED", "CANCELED", "FAILED")
_STOP_TIMEOUT_SECONDS = 120
_ADDRESS_PATTERN = re.compile(
    r"(?:(https?)://)?([\w.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?(?:/(?:#.*)?)?"
)
_SOURCE_COUNTER_PATTERN = re.compile(r"Source_.*\.numRecordsIn")
_OPENER = build_opener(ProxyHandler({}))  # Flink's own client does not use a proxy either


@dataclass(frozen=True)
class FlinkCluster:
    """A cluster, identified by the URL of its REST endpoint."""

    address: str

    @classmethod
    def parse(cls, address: str) -> Self:
        """Normalize a `--cluster` value, adding the default scheme and port.

        >>> FlinkCluster.parse("Flink:8081/#/overview")
        FlinkCluster(address='http://flink:8081')
        """
        match = _ADDRESS_PATTERN.fullmatch(address.strip().lower())
        if match is None or int(match[3] or 0) > 65_535:
            # The message omits the address, which could contain a password.
            raise FarpointError(
                "--cluster must be the address of the Flink REST endpoint, with no credentials or "
                "path. Write http://HOST:PORT."
            )
        scheme = match[1] or "http"
        return cls(f"{scheme}://{match[2]}:{match[3] or (443 if scheme == 'https' else 8081)}")

    def list_active_jobs(self) -> dict[str, str]:
        """Return job ids by name. Raises `FarpointError` if no Flink cluster responds."""
        jobs = self._get_field("/jobs/overview", "jobs")
        return {job["name"]: job["jid"] for job in jobs if job["state"] not in TERMINAL_STATES}

    def count_free_slots(self) -> int:
        return int(self._get_field("/overview", "slots-available"))

    def _get_field(self, path: str, field: str) -> Any:
        try:
            return _send_request(self.address + path)[field]
        except (OSError, KeyError, TypeError) as error:
            raise FarpointError(
                f"The Flink REST endpoint at {self.address} is unreachable "
                f"({getattr(error, 'reason', error)}). Check the address, and that the JobManager "
                "is running."
            ) from error


class JobMonitor:
    """A client for one job. Its methods raise `OSError` while the cluster is unreachable."""

    def __init__(self, address: str, job_id: str) -> None:
        self.cluster = FlinkCluster(address)
        self.web_url = f"{address}/#/job/running/{job_id}"
        self._job_url = f"{address}/jobs/{job_id}"
        self._get_cached_vertices = cache(self._get_vertices)

    def get_state(self) -> str:
        return str(self._get_json("/status")["status"])

    def is_running(self) -> bool:
        """Return whether every task has started."""
        return {vertex["status"] for vertex in self._get_vertices()} == {"RUNNING"}

    def get_failures(self) -> list[str]:
        """Return the stack traces of the job's failures, newest first."""
        entries = self._get_json("/exceptions")["exceptionHistory"]["entries"]
        return [entry["stacktrace"] for entry in entries]

    def sum_metrics(self, operator: str, names: Sequence[str]) -> dict[str, int]:
        """Sum an operator's metrics over its subtasks. Metrics not yet reported are omitted."""
        vertices = self._get_cached_vertices()
        vertex_id = next(vertex["id"] for vertex in vertices if operator in vertex["name"])
        metric_ids = ",".join(f"{operator}.{name}" for name in names)
        metrics = self._get_json(f"/vertices/{vertex_id}/subtasks/metrics?agg=sum&get={metric_ids}")
        return {metric["id"].removeprefix(f"{operator}."): int(metric["sum"]) for metric in metrics}

    def count_source_messages(self) -> int | None:
        """Return how many messages the source has read, or None once it has finished."""
        source = self._get_vertices()[0]
        if source["status"] == "FINISHED":
            return None
        path = f"/vertices/{source['id']}/subtasks/metrics"
        metric_ids = (metric["id"] for metric in self._get_json(path))
        if counter_id := next(filter(_SOURCE_COUNTER_PATTERN.fullmatch, metric_ids), None):
            return int(self._get_json(f"{path}?get={quote(counter_id)}")[0]["sum"])
        return 0

    def cancel(self) -> None:
        """Cancel the job, and wait until it has terminated."""
        _send_request(f"{self._job_url}?mode=cancel", "PATCH", {})
        self._wait_for_termination()

    def stop_with_savepoint(self, directory_uri: str) -> str:
        """Stop the job, committing its last results, and return the savepoint's URI.

        The savepoint has the canonical format, which every state backend can restore.
        """
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        while failure := (operation := self._request_stop(directory_uri)).get("failure-cause"):
            # Flink rejects the request while any task is restarting.
            if time.monotonic() > deadline or self.get_state() in TERMINAL_STATES:
                raise FarpointError(
                    f"Flink could not take a savepoint: {get_root_cause(failure['stack-trace'])} "
                    f"Retry when all tasks are running: see {self.web_url}"
                )
            time.sleep(2)
        self._wait_for_termination()
        return str(operation["location"])

    def _wait_for_termination(self) -> None:
        while self.get_state() not in TERMINAL_STATES:
            time.sleep(0.2)

    def _request_stop(self, directory_uri: str) -> Any:
        body = {"targetDirectory": directory_uri, "drain": False, "formatType": "CANONICAL"}
        trigger_id = _send_request(f"{self._job_url}/stop", "POST", body)["request-id"]
        status_path = f"/savepoints/{trigger_id}"
        while (response := self._get_json(status_path))["status"]["id"] != "COMPLETED":
            time.sleep(0.2)
        return response["operation"]

    def _get_vertices(self) -> Any:
        return self._get_json("")["vertices"]

    def _get_json(self, path: str) -> Any:
        return _send_request(self._job_url + path)


def _send_request(url: str, method: str = "GET", body: object = None) -> Any:
    data = None if body is None else msgspec.json.encode(body)
    request = Request(url, data, {"Content-Type": "application/json"}, method=method)
    try:
        with _OPENER.open(request, timeout=60) as response:
            return msgspec.json.decode(response.read())
    except (HTTPException, msgspec.DecodeError) as error:
        raise ConnectionError("the response is not from Flink") from error


def get_root_cause(stack_trace: str) -> str:
    """Return the last message of a Java or Python stack trace."""
    lines = [line for line in stack_trace.splitlines() if line[:1].strip()] or ["no message"]
    return lines[-1].removeprefix("Caused by: ")[:400]
