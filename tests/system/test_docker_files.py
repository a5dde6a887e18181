"""The example job files and the dashboard in docker/ match Farpoint's options and metrics."""

import re
from pathlib import Path
from textwrap import dedent

import pytest

from farpoint.cli.commands import run
from farpoint.cli.options.job_file import read_job_file
from farpoint.operators.model.job_metrics import JobMetrics

PROJECT_ROOT = Path(__file__).parents[2]
FLINK_BUILTIN_METRICS = {"pendingRecords"}


@pytest.mark.parametrize(
    ("relative_path", "job_pattern"),
    [
        ("docker/job.toml", r"(.*)"),
        ("docker/kubernetes.yaml", r"job.toml: \|\n(.*?)\n---"),
        ("docs/deploy.md", r"<<'END'\n(.*?)\nEND"),
        ("docs/deploy.md", r"```toml\n(.*?)```"),
    ],
)
def test_example_job_file_is_valid(tmp_path, relative_path, job_pattern):
    path = tmp_path / "job.toml"
    match = re.search(job_pattern, (PROJECT_ROOT / relative_path).read_text(), re.DOTALL)
    path.write_text(dedent(match[1]))
    assert {"source", "sink", "radius"} <= read_job_file(path, run.command).options.keys()


def test_dashboard_uses_only_existing_metrics():
    dashboard = (PROJECT_ROOT / "docker/grafana/dashboard.json").read_text()
    metric_names = set(re.findall(r"flink_taskmanager_job_task_operator_(\w+)", dashboard))
    assert "records" in metric_names
    assert metric_names - FLINK_BUILTIN_METRICS <= set(JobMetrics._fields)
