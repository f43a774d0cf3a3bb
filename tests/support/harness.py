"""Drives the built programs as a user would. Everything listens on loopback, on free ports."""

import collections
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("BALLAST_TEST_BIN", ROOT / "build/release/bin"))
DEVICE = os.environ.get("BALLAST_TEST_DEVICE", "cpu")  # That of test_device.py.
CORPUS = ROOT / "examples/corpus.txt"
TIMEOUT = 240  # Seconds. It only ends a hang, so it allows for a machine that is busy.
PHASES = ["start-up", "load", "data", "forward", "backward", "reduce", "optimizer", "evaluation"]
PHASES += ["checkpoint", "placement", "summary"]

DENSE = {
    "threads-per-rank": 1,
    "num-layers": 2,
    "hidden-size": 32,
    "num-attention-heads": 4,
    "seq-length": 16,
    "micro-batch-size": 2,
    "global-batch-size": 8,
    "train-iters": 6,
    "lr": 3e-3,
    "data-path": CORPUS,
}
MOE = DENSE | {"num-experts": 8, "moe-ffn-hidden-size": 48, "swiglu": True}
SPREAD = MOE | {"world-size": 2, "expert-model-parallel-size": 2, "use-distributed-optimizer": True}
ENDLESS = {"train-iters": 10**6}


def tool(name):
    """A program of the system's. Its tests are skipped without it, but never in CI."""
    path = shutil.which(name)
    if path is None and not os.environ.get("CI"):
        pytest.skip(f"{name} is not on PATH; .ci/debian-tools installs it")
    assert path, f"{name} is not on PATH"
    return path


def needs_root(purpose):
    if os.geteuid() != 0:
        pytest.skip(f"only root can {purpose}")


def flags(job):
    return [f"--{name}={value}" for name, value in job.items()]


def clean_environment():
    """No activated environment, no proxy, and none of the developer's own settings."""
    driver = ["LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"] if DEVICE == "cuda" else []
    kept = {name: os.environ[name] for name in driver if name in os.environ}
    return {"PATH": "/usr/bin:/bin"} | kept


def ballast(*words, status=0, prefix=(), **options):
    result = subprocess.run(
        [*prefix, BIN / "ballast", *map(str, words)],
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
        **{"env": clean_environment()} | options,
    )
    assert status in (None, result.returncode), result.stderr + result.stdout[-3000:]
    return result


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def validate(job, status=0):
    return json.loads(ballast("validate", *flags(job), "--json", status=status).stdout)


def inspect(checkpoint):
    return json.loads(ballast("inspect", checkpoint, "--json").stdout)


def saved_steps(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("iter_???????"))


class Events:
    def __init__(self, text, log=""):
        self.lines = json_lines(text)
        self.log = log

    def of(self, kind):
        return [line[kind] for line in self.lines if kind in line]

    def column(self, field):
        return [step[field] for step in self.of("step")]

    @property
    def states(self):
        return [job["state"].removeprefix("JOB_STATE_") for job in self.of("state")]

    @property
    def reason(self):
        return self.of("state")[-1]["reason"]

    @property
    def digest(self):
        return self.of("summary")[0]["weights_digest"]

    def memory(self, field):
        return max(int(rank[field]) for rank in self.of("summary")[0]["ranks"])


def run(job, status=0):
    result = ballast("run", *flags(job), "--json", status=status)
    return Events(result.stdout, result.stderr)


def wait_for(probe, what, pause=0.05):
    """The first true result of `probe`. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + TIMEOUT
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return result


def http_get(address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}{path}", timeout=TIMEOUT) as response:
        return response.read().decode()


def reserve_address(stack):
    """A loopback address that no other test gets until `stack` closes, even between two servers.

    The kernel gives a bound port to nobody who asks for a free one. A server that names it and sets
    SO_REUSEADDR can still listen on it, because the reserving socket never listens.
    """
    reservation = stack.enter_context(socket.socket())
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return f"127.0.0.1:{reservation.getsockname()[1]}"


class Pid(int):
    """A process id that knows its process's start, because parallel tests soon reuse the number."""

    start_time = None


def process_stat(pid):
    """The process's state, parent and start time. All are None once it is gone."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None, None, None
    return fields[0].decode(), int(fields[1]), int(fields[19])


def descendants(pid):
    children = collections.defaultdict(list)
    for process in map(Pid, filter(str.isdigit, os.listdir("/proc"))):
        _, parent, process.start_time = process_stat(process)
        children[parent].append(process)
    found = list(children[pid])
    for process in found:
        found += children[process]
    return found


def name_of(pid):
    try:
        return Path(f"/proc/{pid}/comm").read_text().strip()
    except OSError:
        return ""


def is_running(pid):
    state, _, start_time = process_stat(pid)
    return state not in (None, "Z") and start_time == getattr(pid, "start_time", start_time)


def phase_of(trainer):
    """From the page that it shares with its worker; None if it has none, yet or any more."""
    try:
        page = Path(f"/proc/{trainer}/fd/4")
        return PHASES[page.read_bytes()[0]] if "ballast-rank" in str(page.readlink()) else None
    except OSError:
        return None


class Daemon:
    def __init__(self, log_path, *words, prefix=()):
        self.log_path = log_path
        with log_path.open("a") as log:
            self.process = subprocess.Popen(
                [*prefix, BIN / "ballast", *map(str, words), "--json"],
                stdout=subprocess.PIPE,
                stderr=log,
                env=clean_environment(),
            )
        with self.process.stdout as output:
            line = output.readline()
        assert line, log_path.read_text()
        self.listening = json.loads(line)
        self.http = self.listening["http"]

    def trainers(self):
        return [pid for pid in descendants(self.process.pid) if "train" in name_of(pid)]

    def checks(self):
        return [pid for pid in descendants(self.process.pid) if name_of(pid) == "ballast-check"]

    def kill_trainers(self, number):
        for trainer in self.trainers():
            os.kill(trainer, number)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        self.process.send_signal(signal.SIGCONT)
        return self.process.wait(TIMEOUT)


class Cluster:
    """Separately started daemons, and the client commands against them."""

    def __init__(self, folder, prefix=()):
        """`prefix` goes before each command, as `ip netns exec` does."""
        self.prefix = prefix
        self.credentials = []  # Flags for every client command.
        self.folder = folder
        self.daemons = []
        self.reservations = contextlib.ExitStack()
        self.address = reserve_address(self.reservations)
        self.http = reserve_address(self.reservations)

    def start(self, *words, prefix=None, http="127.0.0.1:0"):
        prefix = prefix or self.prefix
        log_path = self.folder / f"{words[0]}-{len(self.daemons)}.log"
        self.daemons.append(Daemon(log_path, *words, "--http", http, prefix=prefix))
        return self.daemons[-1]

    def start_coordinator(self, *words):
        """A second start keeps the first one's addresses and state."""
        words = ["--state-dir", self.folder / "state", "--listen", self.address, *words]
        self.coordinator = self.start("coordinator", *words, http=self.http)
        self.address = self.coordinator.listening["grpc"]

    def start_worker(self, *words, wait=True, prefix=None):
        worker = self.start("worker", "--coordinator", self.address, *words, prefix=prefix)
        if wait:
            wait_for(lambda: worker.http in [w["http"] for w in self.call("workers")], "a worker")
        return worker

    def command(self, *words, status=0):
        return ballast(
            *words,
            *self.credentials,
            "--coordinator",
            self.address,
            status=status,
            prefix=self.prefix,
        )

    def call(self, *words, status=0):
        return json_lines(self.command(*words, "--json", status=status).stdout)

    def submit(self, job):
        return self.call("submit", *flags(job))[0]["job_id"]

    def status(self, job_id):
        return self.call("status", job_id)[0]

    def watch(self, job_id, status=0):
        result = self.command("watch", job_id, "--json", status=status)
        return Events(result.stdout, result.stderr)

    def wait_for_step(self, job_id, attempt=1):
        def stepping():
            job = self.status(job_id)
            return job["attempt"] == attempt and int(job["iteration"]) > 0

        wait_for(stepping, f"attempt {attempt} to take a step")

    def grpcurl(self, *words):
        return subprocess.run(
            ["grpcurl", "-plaintext", *words],
            capture_output=True,
            text=True,
            timeout=TIMEOUT,
            env={"PATH": os.environ["PATH"]},
        )

    def rpc(self, method, request):
        return self.grpcurl("-d", json.dumps(request), self.address, method)

    def close(self):
        for daemon in reversed(self.daemons):
            daemon.stop()
        self.reservations.close()
