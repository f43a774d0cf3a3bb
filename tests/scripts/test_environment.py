"""How the scripts get a conda tool, against a server on loopback and a stand-in for the tool."""

import functools
import hashlib
import http.server
import shutil
import subprocess
import threading
from pathlib import Path

import pytest
from harness import ROOT, TIMEOUT

# It takes `env create --prefix PREFIX --file FILE`, and records which tool ran.
TOOL = b'#!/bin/sh\nmkdir "$4" && echo "$0" >"$4/made-by"\n'
TOOL_SHA256 = hashlib.sha256(TOOL).hexdigest()
UTILITIES = "basename chmod cut dirname flock gzip mkdir mv rm sha256sum tail touch uname curl wget"


@pytest.fixture
def release(tmp_path):
    (tmp_path / "micromamba-linux-64").write_bytes(TOOL)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield f"http://127.0.0.1:{server.server_port}/micromamba-linux-64"
        server.shutdown()


@pytest.fixture
def create(tmp_path, release):
    """Creates the build environment, on a PATH that has no conda tool."""
    (tmp_path / "bin").mkdir()
    for name in UTILITIES.split():
        if found := shutil.which(name):
            (tmp_path / "bin" / name).symlink_to(found)

    def call(url=release, sha256=TOOL_SHA256):
        script = 'source "$0/scripts/lib/environment.sh"; environment "$0/environment.yml"'
        variables = {
            "PATH": tmp_path / "bin",
            "BALLAST_CACHE": tmp_path / "a cache",
            "BALLAST_MICROMAMBA_URL": url,
            "BALLAST_MICROMAMBA_SHA256": sha256,
        }
        command = [shutil.which("bash"), "-c", script, ROOT]
        return subprocess.run(
            command, env=variables, capture_output=True, text=True, timeout=TIMEOUT
        )

    return call


def made_by(result):
    assert result.returncode == 0, result.stderr
    return Path((Path(result.stdout.strip()) / "made-by").read_text().strip()).name


def test_micromamba_is_fetched_once_if_no_tool_is_on_the_path(create, release):
    first = create()
    assert made_by(first).startswith("micromamba-")
    shutil.rmtree(first.stdout.strip())
    assert made_by(create(url=release + "-gone")) == made_by(first)


def test_a_download_without_the_pinned_hash_is_never_run(create, tmp_path):
    result = create(sha256="")
    assert result.returncode == 1
    assert f"has SHA-256 {TOOL_SHA256}, not 366cd9cd" in result.stderr
    assert list((tmp_path / "a cache/bin").iterdir()) == []


def test_a_failed_download_says_what_to_do(create, release):
    result = create(url=release + "-gone")
    assert result.returncode == 1
    assert "set BALLAST_MICROMAMBA_URL" in result.stderr


@pytest.mark.parametrize("name", ["micromamba", "mamba", "conda"])
def test_a_tool_on_the_path_is_used_instead(create, release, tmp_path, name):
    (tmp_path / "bin" / name).write_bytes(TOOL)
    (tmp_path / "bin" / name).chmod(0o755)
    assert made_by(create(url=release + "-gone")) == name
