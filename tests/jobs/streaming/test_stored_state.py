"""State directories of released versions resume, and continue with the same results."""

import json

import pytest

pytest.importorskip("pyflink")

from farpoint.cli.commands.run import read_request
from farpoint.jobs.streaming.planner import prepare_job
from support import state_fixtures
from support.embedded_flink import EmbeddedJob
from support.topics import read_dead_letters, read_results

pytestmark = pytest.mark.flink

ARCHIVES = sorted(state_fixtures.FIXTURE_DIRECTORY.glob("*/*.tar.xz"))
# In format 1, the first time window of two keys started after their first 5 records.
UNCLASSIFIED_COUNTS = {"time-reports": 10, "time-snapshot": 10, "time-windows": 10}


def get_scenario_name(archive):
    return archive.name.removesuffix(".tar.xz")


def index_by_id(results):
    results_by_id = {result["id"]: result for result in results}
    assert len(results_by_id) == len(results)
    return results_by_id


def end_at_last_record(result, scenario):
    """Shift a partial time window to end at its key's last record.

    Format 1 ended every key's partial window at the last record of any key.
    """
    if not result.get("partial"):
        return result
    rows = (
        json.loads(state_fixtures.make_message(scenario, index))
        for index in reversed(range(scenario.total_count))
    )
    end = next(row["at"] for row in rows if row["pump"] == result["key"]) + 1
    return result | {
        "id": result["id"].replace(f":{result['end']}:", f":{end}:"),
        "start": end - (result["end"] - result["start"]),
        "end": end,
    }


def test_every_scenario_has_a_fixture():
    assert set(map(get_scenario_name, ARCHIVES)) == set(state_fixtures.SCENARIOS)


@pytest.mark.usefixtures("jvm")
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_stored_job_continues_with_same_results(archive, broker, tmp_path):
    name = get_scenario_name(archive)
    scenario = state_fixtures.SCENARIOS[name]
    source, sink = state_fixtures.create_topics(broker, name)
    state_fixtures.publish_messages(source, scenario, 0, scenario.total_count)
    job_file, stored = state_fixtures.unpack_fixture(archive, source, sink, tmp_path)
    with prepare_job(read_request(str(job_file), "--bounded"), print) as prepared_job:
        assert prepared_job.checkpoint is not None
        with EmbeddedJob(
            prepared_job.config, sink, tmp_path, prepared_job.job_id, prepared_job.checkpoint
        ) as job:
            metrics = job.finish_bounded_run(scenario.total_count)
    assert (metrics.rejected, metrics.late, metrics.waiting) == (0, 0, 0)
    assert metrics.unjudged == UNCLASSIFIED_COUNTS.get(name, 0)
    assert read_dead_letters(sink) == []
    results = read_results(sink)
    assert metrics.results == len(stored["before"]) + len(results)
    expected = [end_at_last_record(result, scenario) for result in stored["after"]]
    assert expected != []
    if "time" not in expected[0]:  # results of format 1 had it only in reports of time windows
        results = [{name: row[name] for name in row.keys() - {"time"}} for row in results]
    assert index_by_id(stored["before"] + results) == index_by_id(stored["before"] + expected)
