import json
import os
import signal

import pytest

from farpoint.jobs.demo.sensor_data import PUMPS, generate_sensor_data
from support.cli import get_descendants, is_alive, start_command
from support.polling import wait_until

pytestmark = pytest.mark.flink


def test_demo_reports_exactly_the_injected_faults(tmp_path):
    with start_command("demo", temporary_directory=tmp_path) as demo:
        lines = [demo.stdout.readline()]
        child_processes = get_descendants(demo)
        lines += demo.stdout.readlines()
        summary = demo.stderr.read()
        assert demo.wait() == 0, summary
    faults = generate_sensor_data().faults
    assert {fault.key for fault in faults} == set(PUMPS)
    actual = sorted((report["key"], report["position"]) for report in map(json.loads, lines))
    assert actual == sorted((fault.key, fault.position) for fault in faults)
    assert f"Detected {len(faults)} of {len(faults)} injected faults" in summary
    assert not any(map(is_alive, child_processes))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("stop_signal", "exit_code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_stopped_demo_leaves_no_processes_or_files(tmp_path, stop_signal, exit_code):
    with start_command("demo", temporary_directory=tmp_path) as demo:
        assert demo.stdout.readline(), demo.stderr.read()
        child_processes = get_descendants(demo)
        assert sum(process.name() == "java" for process in child_processes) == 2
        os.killpg(demo.pid, stop_signal)
        assert demo.wait(60) == exit_code
        assert "Traceback" not in demo.stderr.read()
    assert wait_until(lambda: not any(map(is_alive, child_processes)))
    assert not any(tmp_path.iterdir())
