import os
import signal
import socket
import sys

import psutil
import pytest

from farpoint.connectors.jvm.child_process import ChildProcess
from farpoint.connectors.jvm.local_broker import start_temporary_broker
from farpoint.connectors.kafka.admin import create_topic
from farpoint.connectors.kafka.consumer import read_records
from farpoint.connectors.kafka.producer import open_publisher
from farpoint.connectors.kafka.topic import Topic
from farpoint.engine.errors import FarpointError
from support.cli import assert_fails_with, get_descendants, is_alive, run_farpoint, start_command
from support.polling import wait_until


@pytest.mark.parametrize(
    ("stop_signal", "exit_code"),
    [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)],
)
def test_sandbox_listens_on_loopback_and_cleans_up(tmp_path, stop_signal, exit_code):
    with start_command("sandbox", "--port", 0, temporary_directory=tmp_path) as sandbox:
        assert create_topic(Topic.parse(f"{sandbox.stdout.readline().strip()}/readings"))
        child_processes = get_descendants(sandbox)
        listening_ips = {
            connection.laddr.ip
            for process in child_processes
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert {ip.removeprefix("::ffff:") for ip in listening_ips} == {"127.0.0.1"}
        assert any(tmp_path.iterdir())

        os.killpg(sandbox.pid, stop_signal)
        assert sandbox.wait(30) == exit_code
        assert "Traceback" not in sandbox.stderr.read()
    assert wait_until(lambda: not any(map(is_alive, child_processes)))
    assert not any(tmp_path.iterdir())


def test_sandbox_rejects_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert_fails_with(run_farpoint("sandbox", "--port", port), f"port={port}", "in use")


def test_killed_broker_fails_publishers_and_restarts_with_its_data():
    def send_during_outage():
        with open_publisher(topic, delivery_timeout_ms=4_000) as publisher:
            publisher.send([b"before"])
            publisher.flush()
            broker.kill()
            publisher.send([b"during"])

    with start_temporary_broker() as broker:
        topic = broker.get_topic("readings")
        create_topic(topic)
        with pytest.raises(FarpointError, match="did not accept every record: 1 were acknowledged"):
            send_during_outage()
        broker.start()
        assert [record.value for record in read_records(topic)] == [b"before"]


def test_broker_startup_error_names_the_cause():
    with (
        pytest.raises(FarpointError, match=r"num\.io\.threads"),
        start_temporary_broker(properties={"num.io.threads": "many"}),
    ):
        pass


def test_killing_child_process_kills_its_descendants(tmp_path):
    log_path = tmp_path / "log"
    with ChildProcess(["sh", "-c", "sleep 600 & echo $!; wait"], log_path=log_path) as child:
        assert wait_until(log_path.read_text)
        grandchild = psutil.Process(int(log_path.read_text()))
        assert child.exit_code is None
    assert wait_until(lambda: not is_alive(grandchild))


def test_child_process_reports_exit_code_and_last_log_line(tmp_path):
    with ChildProcess(
        [sys.executable, "-c", "raise SystemExit('fatal error')"], log_path=tmp_path / "log"
    ) as child:
        assert child.wait() == 1
        assert child.get_last_log_line() == "fatal error"
