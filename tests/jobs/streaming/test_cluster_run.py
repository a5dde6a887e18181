"""Both jobs on a standalone cluster whose workers have only PyFlink, with SASL and TLS."""

import json
import shutil
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.producer import open_publisher
from support.cli import assert_fails_with, run_farpoint
from support.flink_cluster import make_bare_python, start_local_cluster
from support.secure_broker import PASSWORD, USERNAME, start_secure_broker
from support.topics import read_results

pytestmark = pytest.mark.flink

DETECTION_OPTIONS = ("--radius", 0.8, "-k", 3, "--window", 40, "--slide", 7)
JOB_SETTINGS = "radius = 0.8\nk = 3\nwindow = 40\nslide = 7\nstate_dir = 'state'\n"
ROWS = [
    {"pump": f"pump-{index % 5}", "x": x, "y": y}
    for index, (x, y) in enumerate(np.random.default_rng(3).normal(size=(2_000, 2)).tolist())
]


class ClusterEnvironment:
    """A secured broker, a Flink cluster, and a directory of job files."""

    def __init__(self, directory, secure_broker, cluster):
        self.directory, self.secure_broker, self.cluster = directory, secure_broker, cluster
        self._worker_python = make_bare_python(directory / "bare")
        self.input_path = directory / "rows.jsonl"
        self.input_path.write_text("".join(f"{json.dumps(row)}\n" for row in ROWS))
        (directory / "password").write_text(f"{PASSWORD}\n")

    def get_address(self, topic_name):
        return f"kafka://{self.secure_broker.servers['LOGIN']}/{topic_name}"

    def write_job_file(self, source_name, settings):
        path = self.directory / f"{source_name}.toml"
        path.write_text(
            f"source = '{self.get_address(source_name)}'\nkey = 'pump'\n{settings}"
            f"[kafka]\nsasl.mechanism = 'SCRAM-SHA-512'\nsasl.username = '{USERNAME}'\n"
            "sasl.password.file = 'password'\nssl.ca.location = 'ca.pem'\n"
            "fetch.max.wait.ms = 123\n"
            f"[flink]\npython.executable = '{self._worker_python}'\n"
            "execution.checkpointing.interval = '1234 ms'\n"
        )
        return path

    def send_rows(self, topic_name, rows):
        create_topic(topic := self.get_topic(topic_name))
        with open_publisher(topic) as publisher:
            publisher.send([json.dumps(row).encode() for row in rows])

    def get_topic(self, topic_name):
        return self.secure_broker.plaintext_broker.get_topic(topic_name)

    def run_command(self, *arguments):
        return run_farpoint(*arguments, "--cluster", self.cluster.address)

    def capture_exposed_data(self, flink_job_id):
        """Return the contents of command lines, REST pages, logs and stored state, by name."""
        pages = ["/jobmanager/config", "/jobmanager/environment", "/taskmanagers"]
        job_pages = (
            "",
            "/config",
            "/jobmanager/config",
            "/exceptions",
            "/plan",
            "/checkpoints/config",
        )
        pages += [f"/jobs/{flink_job_id}{page}" for page in job_pages]
        contents = {page: json.dumps(self.cluster.get(page)).encode() for page in pages}
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                contents[f"process {process.pid}"] = " ".join(process.cmdline()).encode()
        for pattern in ("flink/*.log", "state/**/*"):
            for path in self.directory.glob(pattern):
                with suppress(OSError):
                    contents[str(path)] = path.read_bytes()
        return contents


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    with (
        pytest.MonkeyPatch.context() as patch,
        start_local_cluster(directory / "flink") as cluster,
        start_secure_broker(directory) as secure_broker,
    ):
        patch.setenv("XDG_STATE_HOME", str(directory / "logs"))
        yield ClusterEnvironment(directory, secure_broker, cluster)


def select_fields(results, *names):
    """Return each result's key, position and the named fields, in sorted order."""
    return sorted([result[name] for name in ("key", "position", *names)] for result in results)


def parse_json_output(run):
    assert run.returncode == 0, run.stdout + run.stderr
    return [json.loads(line) for line in run.stdout.splitlines() if line.startswith("{")]


@pytest.fixture(scope="module")
def scenario(environment):
    """Submit a job, stop it, and resume it with `flink run` on another state backend."""
    cluster, run_command = environment.cluster, environment.run_command
    environment.send_rows("readings", ROWS[:1_200])
    sink = environment.get_address("outliers")
    job_file = environment.write_job_file("readings", f"sink = '{sink}'\n{JOB_SETTINGS}")
    observed = SimpleNamespace(job_file=job_file)
    observed.run_without_libraries = run_command("run", job_file)
    observed.jobs_after_failure = cluster.list_active_jobs()
    observed.first_run = run_command("run", job_file, "--ship-libraries")
    assert observed.first_run.returncode == 0, observed.first_run.stderr
    observed.repeated_run = run_command("run", job_file, "--ship-libraries")
    observed.run_with_other_radius = run_command("run", job_file, "--radius", 2)
    observed.embedded_run = run_farpoint("run", job_file)
    (flink_job_id,) = cluster.list_active_jobs()
    observed.exposed_data = environment.capture_exposed_data(flink_job_id)
    observed.checkpoint_config = cluster.get(f"/jobs/{flink_job_id}/checkpoints/config")
    stop_run = run_command("run", job_file, "--stop")
    assert stop_run.returncode == 0, stop_run.stderr
    observed.savepoint = shutil.move(stop_run.stdout.strip(), environment.directory / "moved")
    observed.run_without_savepoint = run_command("run", job_file)
    environment.send_rows("readings", ROWS[1_200:])
    launcher_options = ("-p", 2, "-s", observed.savepoint, "-Dstate.backend.type=hashmap")
    observed.resumed_run = cluster.submit_with_flink_cli(
        launcher_options, "run", job_file, "--ship-libraries", "--bounded"
    )
    observed.results = read_results(environment.get_topic("outliers"))
    return observed


def test_job_rescaled_from_moved_savepoint_matches_detect(environment, scenario):
    run = scenario.resumed_run
    assert run.returncode == 0, run.stdout + run.stderr
    assert "Changing parallelism from 1 to 2" in run.stdout
    detect_run = run_farpoint("detect", environment.input_path, "--key", "pump", *DETECTION_OPTIONS)
    expected = select_fields(parse_json_output(detect_run), "cause", "score")
    assert len(expected) > 100
    assert select_fields(scenario.results, "cause", "score") == expected
    assert not environment.cluster.list_active_jobs()


def test_missing_worker_libraries_are_reported_in_one_line(scenario):
    run = scenario.run_without_libraries
    assert run.returncode == 1
    assert "Traceback" not in run.stderr
    assert run.stderr.splitlines()[-1].endswith("or pass --ship-libraries.")
    assert scenario.jobs_after_failure == []


def test_running_job_is_not_started_twice(scenario):
    assert scenario.repeated_run.returncode == 0
    assert "already running" in scenario.repeated_run.stderr
    assert_fails_with(
        scenario.run_with_other_radius, "To change radius from 0.8 to 2.0, stop it first"
    )
    assert_fails_with(scenario.embedded_run, "already running")


def test_flink_and_kafka_settings_are_forwarded(environment, scenario):
    log_paths = environment.cluster.directory.glob("taskmanager*.log")
    logs = "".join(path.read_text() for path in log_paths)
    assert scenario.checkpoint_config["interval"] == 1234
    assert "fetch.max.wait.ms = 123\n" in logs
    assert "State backend is set to heap memory" in logs


def test_password_is_not_exposed(scenario):
    for substring in ("process", "taskmanager-0.log", "_metadata", "/plan", "job.json"):
        assert any(substring in name for name in scenario.exposed_data), substring
    assert [name for name, content in scenario.exposed_data.items() if b"sesame" in content] == []
    first_run, resumed_run = scenario.first_run, scenario.resumed_run
    assert "sesame" not in first_run.stderr + resumed_run.stdout + resumed_run.stderr


def test_missing_savepoint_does_not_reset_the_state(scenario):
    assert_fails_with(scenario.run_without_savepoint, "--from-savepoint", "--start-over")


def test_setting_incompatible_with_savepoint_is_named(environment, scenario):
    arguments = ("run", scenario.job_file, "--from-savepoint", scenario.savepoint)
    assert_fails_with(
        environment.run_command(*arguments, "--window", 50), "window=50 is incompatible"
    )
    other_sink = environment.get_address("other")
    assert_fails_with(environment.run_command(*arguments, other_sink), "another sink topic")


def test_start_over_repeats_every_result_with_the_same_id(environment, scenario):
    options = ("--start-over", "--bounded", "--ship-libraries")
    run = environment.run_command("run", scenario.job_file, *options)
    assert "Starting a new job" in run.stderr
    result_ids = sorted(result["id"] for result in read_results(environment.get_topic("outliers")))
    assert result_ids == sorted(2 * [result["id"] for result in scenario.results])


def test_batch_job_matches_file_ranking_with_either_launcher(environment):
    environment.send_rows("snapshot", ROWS)
    job_file = environment.write_job_file("snapshot", "n = 4\nship_libraries = true\n")
    file_run = run_farpoint("top", environment.input_path, "--key", "pump", "-n4")
    expected = select_fields(parse_json_output(file_run), "score")
    assert len(expected) == 20
    cluster_run = environment.run_command("top", job_file)
    assert select_fields(parse_json_output(cluster_run), "score") == expected
    sink = environment.get_address("ranked")
    assert (
        parse_json_output(environment.cluster.submit_with_flink_cli((), "top", job_file, sink))
        == []
    )
    assert select_fields(read_results(environment.get_topic("ranked")), "score") == expected
