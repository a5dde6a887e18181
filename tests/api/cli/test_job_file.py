"""Job files: parsing and validation errors."""

import codecs

import pytest

from farpoint.cli.commands import run, top
from farpoint.cli.options.job_file import MAX_BYTES, read_job_file
from farpoint.engine.errors import FarpointError
from support.cli import assert_fails_with, run_farpoint

TOPICS_TOML = 'source = "kafka://127.0.0.1:9092/in"\nsink = "kafka://127.0.0.1:9092/out"\n'
JOB_TOML = f"""\
{TOPICS_TOML}radius = 1.5
k = 3
columns = ["rpm", "température"]
state-dir = "state"
expire_after = "2h"
bounded = true
expiry = false

[kafka]
fetch.max.bytes = 1000
ssl.ca.location = "ca.pem"

[flink]
state.backend.type = "hashmap"
"pipeline.object-reuse" = false
"""


@pytest.fixture
def job_path(tmp_path):
    return tmp_path / "job.toml"


def parse_arguments(*arguments, command=run.command):
    return command.make_context("farpoint", list(map(str, arguments))).params


def test_job_file_is_equivalent_to_command_line(job_path):
    job_path.write_text(JOB_TOML)
    topics = ("kafka://127.0.0.1:9092/in", "kafka://127.0.0.1:9092/out")
    options = ("--radius", 1.5, "-k", 3, "--columns", "rpm,température", "--expire-after", "2h")
    options += ("--no-expiry",)
    assert parse_arguments(job_path) == parse_arguments(
        *topics, *options, "--bounded", "--state-dir", job_path.parent / "state"
    )
    job = read_job_file(job_path, run.command)
    assert job.kafka == {
        "fetch.max.bytes": "1000",
        "ssl.ca.location": str(job_path.parent / "ca.pem"),
    }
    assert job.flink == {"state.backend.type": "hashmap", "pipeline.object-reuse": "false"}


def test_command_line_overrides_job_file(job_path):
    job_path.write_text(JOB_TOML)
    parsed = parse_arguments("-k", 9, job_path, "kafka://127.0.0.1:9092/other")
    assert (parsed["k"], parsed["radius"]) == (9, 1.5)
    assert parsed["sink"] == "kafka://127.0.0.1:9092/other"


def test_top_job_file_accepts_toml_datetimes(job_path):
    job_path.write_text(f"{TOPICS_TOML}n = 7\nsince = 2026-03-01T08:00:00Z\n")
    parsed = parse_arguments(job_path, command=top.command)
    assert (parsed["n"], parsed["since"]) == (7, "2026-03-01T08:00:00+00:00")


def test_read_request_resolves_job_file_and_overrides(job_path):
    job_path.write_text(JOB_TOML)
    request = run.read_request(str(job_path), "-k", "9", "--shards", "2")
    assert (request.source.name, request.sink.name) == ("in", "out")
    assert (request.settings.k, request.settings.radius, request.parallelism) == (9, 1.5, 2)


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + JOB_TOML.encode(),
        JOB_TOML.replace("\n", "\r\n").encode(),
        JOB_TOML.encode("utf-16"),
        JOB_TOML.replace("radius", "Radius").replace("k = 3", 'k = "3"').encode(),
        f"version = 1\n{JOB_TOML}".rstrip().encode(),
    ],
    ids=["BOM", "CRLF", "UTF-16", "loosely typed", "versioned"],
)
def test_encodings_and_spellings_parse_identically(job_path, content):
    job_path.write_text(JOB_TOML)
    expected = read_job_file(job_path, run.command)
    job_path.write_bytes(content)
    assert read_job_file(job_path, run.command) == expected


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        ("raduis = 1", "raduis is not a setting of this command. Did you mean radius?"),
        ("k = 5.5", "k: '5.5' is not a valid integer."),
        ("k = true", "k: 'true' is not a valid integer."),
        ("parallelism = 0", "parallelism: 0 is not in the range 1<=x<=256."),
        (
            "lateness = 5",
            "lateness: '5' is not a duration. Use a value such as 250ms, 30s, 5m, 12h or 14d.",
        ),
        ("[radius]\nx = 1", "radius must not be a table. Write radius = value."),
        ("kafka = 1", "kafka must be a table. Write [kafka], then one line per setting."),
        (
            "state_dir = 'a'\nstate-dir = 'b'",
            "state-dir is set twice, with different spellings. Remove one.",
        ),
        (
            "[flink]\nradius = 1",
            (
                "radius is a Farpoint setting, but is in the [flink] table. "
                "Move it above the first table."
            ),
        ),
        (
            "start_over = true",
            "start_over would apply at every start. Pass --start-over on the command line instead.",
        ),
        ("version = 2", "version=2 is not supported. Set it to 1, or upgrade Farpoint."),
        (
            "metric = cosine",
            (
                "Invalid TOML: Invalid value (at line 3, column 10). "
                'Use name = value, with strings in "quotes".'
            ),
        ),
        pytest.param(
            "#" * MAX_BYTES, "The file exceeds the 1 MiB limit for job files.", id="large"
        ),
    ],
)
def test_invalid_job_file_has_exact_error_message(job_path, lines, expected_message):
    job_path.write_text(TOPICS_TOML + lines)
    with pytest.raises(FarpointError) as exception_info:
        read_job_file(job_path, run.command)
    assert str(exception_info.value) == f"{job_path}: {expected_message}"


@pytest.mark.parametrize(
    ("content", "expected_substring"),
    [
        (None, "No such file"),
        ("radius = 1", "source is missing"),
        ('source = "kafka://127.0.0.1:9092/in"\nradius = 1', "output topic is missing"),
        (f"{TOPICS_TOML}radius = 1\n[flink]\nparallelism.default = 2", "Use parallelism."),
        (f"{TOPICS_TOML}radius = 1\n[kafka]\nsasl.password = 'hunter2'", "is a secret"),
        (f"{TOPICS_TOML}radius = 1\ncluster = 'http://me:hunter2@127.0.0.1'", "no credentials"),
        (f"{TOPICS_TOML}radius = 1\nstate_dir = 's3://bucket/state'", "Mount that storage"),
        (f"{TOPICS_TOML}radius = 1\nship_libraries = true", "Pass --cluster"),
    ],
)
def test_run_rejects_invalid_job_file_with_one_line_error(job_path, content, expected_substring):
    if content is not None:
        job_path.write_text(content)
    result = run_farpoint("run", job_path)
    assert_fails_with(result, expected_substring)
    assert "hunter2" not in result.stderr
