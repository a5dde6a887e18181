"""Jar resolution from a loopback Maven repository that is configured in jgo.conf."""

import os
import subprocess
import sys
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

POM_TEMPLATE = """<project><modelVersion>4.0.0</modelVersion>
<groupId>test</groupId><artifactId>{name}</artifactId><version>1</version>
<dependencies>{dependencies}</dependencies></project>"""
DEPENDENCY_XML = (
    "<dependency><groupId>test</groupId><artifactId>part</artifactId><version>1</version>"
)
REPOSITORY_FILES = {
    "/test/app/1/app-1.pom": POM_TEMPLATE.format(
        name="app", dependencies=f"{DEPENDENCY_XML}</dependency>"
    ).encode(),
    "/test/part/1/part-1.pom": POM_TEMPLATE.format(name="part", dependencies="").encode(),
    "/test/app/1/app-1.jar": b"app" * 100_000,
    "/test/part/1/part-1.jar": b"part" * 100_000,
}
RESOLVE_SCRIPT = (
    "from farpoint.connectors.jvm.jars import resolve_jars; "
    "print(*resolve_jars('test:app:1'), sep=';')"
)


class MavenRepositoryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path not in REPOSITORY_FILES:
            return self.send_error(404)
        self.server.request_counts[self.path] += 1
        body = REPOSITORY_FILES[self.path]
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[:50_000] if self.server.is_truncating else body)


@pytest.fixture
def repository():
    with ThreadingHTTPServer(("127.0.0.1", 0), MavenRepositoryHandler) as server:
        server.request_counts, server.is_truncating = Counter(), False
        Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def start_resolver(repository, tmp_path):
    (tmp_path / ".config").mkdir()
    (tmp_path / ".config" / "jgo.conf").write_text(
        f"[repositories]\ncentral = http://127.0.0.1:{repository.server_port}\n"
    )
    env = {name: value for name, value in os.environ.items() if not name.startswith("XDG_")}
    return lambda: subprocess.Popen(
        [sys.executable, "-c", RESOLVE_SCRIPT],
        env=env | {"HOME": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def assert_jars_complete(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    jars = [Path(path).read_bytes() for path in stdout.strip().split(";")]
    assert jars == [body for name, body in REPOSITORY_FILES.items() if name.endswith(".jar")]


def test_concurrent_processes_share_one_download(repository, start_resolver):
    for process in [start_resolver(), start_resolver(), start_resolver()]:
        assert_jars_complete(process)
    assert repository.request_counts == dict.fromkeys(REPOSITORY_FILES, 1)


def test_truncated_download_is_not_cached(repository, start_resolver):
    repository.is_truncating = True
    assert "Cannot download test:app:1" in start_resolver().communicate()[1]
    repository.is_truncating = False
    assert_jars_complete(start_resolver())
