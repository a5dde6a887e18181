"""Job identity, deployment settings, and the reporting of Flink failures."""

import re

import pytest
from kafka import KafkaAdminClient

from farpoint.connectors.jvm.ports import find_free_ports
from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.clients import open_client
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.jobs.flink.deployment import SAVEPOINT_SETTING, Deployment
from support.cli import assert_fails_with, run_farpoint
from support.polling import wait_until


@pytest.fixture
def run_job(topic, tmp_path):
    def run_with_options(*options, radius=1):
        return run_farpoint(
            "run", topic, f"{topic}-out", f"--radius={radius}", "--state-dir", tmp_path, *options
        )

    return run_with_options


@pytest.mark.flink
def test_job_identity_depends_on_topics_and_fixed_settings(run_job, topic, tmp_path):
    def count_jobs(*options, radius=1):
        assert run_job("--bounded", *options, radius=radius).returncode == 0
        return len(list(tmp_path.iterdir()))

    assert count_jobs() == count_jobs("-k7", "--parallelism=2", radius=2) == 1
    assert count_jobs("--window=777") == 2
    with open_client(KafkaAdminClient, topic) as admin:
        admin.delete_topics([topic.name])
    assert wait_until(lambda: create_topic(topic), interval_seconds=0.5)
    assert count_jobs() == 3


@pytest.mark.flink
@pytest.mark.parametrize(
    ("setting", "expected_substring"),
    [
        ("execution.checkpointing.interval=soon", "soon"),  # fails while the graph is built
        ("python.executable=/no/such/python", "no `python` with PyFlink"),  # fails at run time
    ],
)
def test_flink_failure_is_reported_in_one_line(run_job, topic, setting, expected_substring):
    with open_publisher(topic) as publisher:
        publisher.send([b'{"x": 1}'] * 100)
    result = run_job("-D", setting)
    assert result.returncode == 1
    *status_lines, error_line = result.stderr.splitlines()
    assert [line.split()[0] for line in status_lines] == ["Using", "Starting"]
    assert re.match(f"Error: .*{expected_substring}", error_line), error_line


@pytest.mark.flink
def test_invalid_cluster_or_savepoint_is_rejected(run_job, tmp_path):
    (port,) = find_free_ports(0)
    assert_fails_with(run_job("--cluster", f"127.0.0.1:{port}"), "is unreachable")
    assert_fails_with(run_job("--stop"), "not running on a cluster")
    assert_fails_with(run_job("--from-savepoint", tmp_path), "is not a savepoint")


def test_launcher_settings_override_defaults_but_not_user_settings():
    launcher_settings = {
        "a": "launcher",
        "b": "launcher",
        "execution.checkpointing.dir": "launcher",
    }
    deployment = Deployment(launcher_settings=launcher_settings, settings={"b": "job"})
    defaults = dict.fromkeys([*launcher_settings, "c"], "default")
    assert launcher_settings | deployment.merge_settings(defaults) == {
        "a": "launcher",
        "b": "job",
        "c": "default",
        "execution.checkpointing.dir": "default",
    }


@pytest.mark.parametrize(
    ("launcher_settings", "expected"),
    [
        ({SAVEPOINT_SETTING: "file:/a"}, "file:/a"),
        ({"execution.savepoint.path": "file:/a"}, "file:/a"),
        ({"execution.savepoint.path": "KUBERNETES_OPERATOR_LAST_STATE"}, None),
    ],
)
def test_savepoint_is_read_from_launcher_settings(launcher_settings, expected):
    assert Deployment(launcher_settings=launcher_settings).savepoint == expected
