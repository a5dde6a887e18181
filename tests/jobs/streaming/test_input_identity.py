"""Which input options distinguish jobs, which change on resume, and the rejection alert."""

import json

import pytest
from msgspec.structs import replace

from farpoint.cli.commands.run import read_request
from farpoint.connectors.columns.selection import ColumnOptions
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.messages.dead_letters import encode_dead_letter
from farpoint.engine.errors import FarpointError
from farpoint.jobs.streaming.identity import build_job_identity
from farpoint.jobs.streaming.planner import prepare_job
from farpoint.jobs.streaming.rejection_alert import RejectionAlert
from farpoint.operators.model.job_metrics import JobMetrics
from farpoint.operators.model.state_compatibility import (
    CannotResumeError,
    build_state_config,
    validate_resumable,
)

TELEGRAF_MESSAGE = {"name": "cpu", "tags": {"host": "a"}, "fields": {"x": 1.5}, "timestamp": 17e8}


@pytest.fixture
def make_request(topic, tmp_path):
    arguments = [str(topic), f"{topic}-out", "--bounded", "--state-dir", str(tmp_path)]
    return lambda options="": read_request(*arguments, *options.split())


@pytest.fixture
def plan_job(make_request):
    """Prepare a job, and leave a checkpoint header so that the next call resumes it."""

    def plan_with_options(options=""):
        with prepare_job(make_request(options), print) as job:
            (checkpoint := job.state_directory.checkpoint_directory / "1").mkdir(
                parents=True, exist_ok=True
            )
            (checkpoint / "_metadata").write_bytes((1).to_bytes(16))
            return job

    return plan_with_options


def publish_messages(topic, message):
    with open_publisher(topic) as publisher:
        publisher.send([json.dumps(message).encode()] * 20)


def test_identity_has_only_options_that_change_the_records(make_request):
    def get_identity(options):
        return json.dumps(build_job_identity(make_request(options)), sort_keys=True)

    default_identity = json.loads(get_identity(""))
    assert default_identity.keys() == {
        "source",
        "sink",
        "metric",
        "slide",
        "radius",
        "columns",
        "key",
        "emit",
    }
    equivalent_groups = [
        ["", "--key @key", "--include a", "--on-missing reject", "--format auto", "--timezone UTC"],
        ["--key a,b", "--key a --key b"],
        ["--key b"],
        ["--where a=1,2 --where b>0", "--where b>0 --where a==2,1"],
        ["--where a=1"],
        ["--explode a"],
        ["--format json"],
        ["--timezone Asia/Tokyo"],
    ]
    identities = [set(map(get_identity, group)) for group in equivalent_groups]
    assert all(len(group) == 1 for group in identities)
    assert len(set.union(*identities)) == len(equivalent_groups)


def test_include_and_on_missing_take_effect_on_resume(topic, plan_job):
    publish_messages(topic, {"x": 1.5, "note": "n"})
    first_job = plan_job()
    schema = first_job.config.schema
    assert (schema.on_missing, schema.uses_column_sets) == ("fill", True)
    for _ in range(2):
        job = plan_job("--include note --on-missing reject")
        assert (job.job_id, bool(job.checkpoint)) == (first_job.job_id, True)
        assert job.config.schema == replace(
            schema, include=("note",), on_missing="reject", uses_column_sets=False
        )
    assert plan_job().config.schema == plan_job().config.schema == schema


def test_resumed_job_keeps_its_keys(topic, plan_job):
    publish_messages(topic, TELEGRAF_MESSAGE)
    message_key_job = plan_job("--key @key")
    assert plan_job().config.schema == message_key_job.config.schema
    series_job = plan_job("--start-over")
    with pytest.raises(FarpointError, match="Remove --key"):
        plan_job("--key @key")
    saved, inferred = (
        build_state_config(job.config, 0, None) for job in (message_key_job, series_job)
    )
    with pytest.raises(CannotResumeError, match="Resume with --key @key,"):
        validate_resumable(saved, inferred)
    with pytest.raises(CannotResumeError, match="Resume with no --key,"):
        validate_resumable(inferred, saved)
    validate_resumable(inferred, replace(inferred, key="@key"))  # another sample of the topic


def test_state_without_format_names_option_that_resumes_it(topic, plan_job):
    publish_messages(topic, TELEGRAF_MESSAGE)
    inferred, plain = (
        build_state_config(plan_job(options).config, 0, None) for options in ("", "--format json")
    )
    saved = replace(plain, uses_series_key=False, uses_column_sets=False)
    with pytest.raises(CannotResumeError, match="Resume with --format json,"):
        validate_resumable(saved, inferred)
    validate_resumable(saved, plain)


@pytest.mark.parametrize("is_resumed", [False, True])
def test_alert_follows_recent_ratio_and_gives_most_common_reason(topic, is_resumed):
    reasons = [f"x: '{text}' is not a number" for text in "abc"] + ["not JSON"] * 2
    source = {"topic": "in", "partition": 0, "offset": 0}
    with open_publisher(topic) as publisher:
        publisher.send([encode_dead_letter(reason, source, None, b"", []) for reason in reasons])
    lines = []
    alert = RejectionAlert(topic, ColumnOptions(), lines.append, is_resumed=is_resumed)
    previous_count = 10**7 * is_resumed  # rejected in earlier runs
    for record_count, rejected_count in [(10**6, 500), (10**6 + 10, 530), (10**6 + 20, 560)]:
        alert.check_metrics(JobMetrics(record_count, previous_count + rejected_count))
    warning, reason = lines
    assert warning.startswith("Warning: 30 of the last 40 messages were rejected.")
    assert reason.startswith("Most common reason: x: 'a' is not a number. Check")
