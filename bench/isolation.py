"""How soon a job starts and `status` answers while other jobs and clients give trouble."""

import argparse
import contextlib
import fcntl
import json
import signal
import socket
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import BALLAST, ballast, daemon, describe_cpu

TOO_LARGE_JOBS = 20
SLOW_CLIENTS = 40
SMALL = """--num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 16
    --micro-batch-size 2 --train-iters 2 --lr 1e-3 --threads-per-rank 1"""
# DeepSeek-V3's layers and experts. The search for advice on how it might fit takes the longest.
TOO_LARGE = """--num-layers 61 --hidden-size 7168 --num-attention-heads 128 --seq-length 4096
    --num-experts 256 --moe-ffn-hidden-size 2048 --moe-router-topk 8 --swiglu --bf16
    --micro-batch-size 1 --train-iters 10 --lr 1e-4 --mock-data --priority 1"""


@contextlib.contextmanager
def stuck_file(path: Path) -> Iterator[Path]:
    """A lease makes each open of the file wait, as a stuck mount does, for up to 45 s."""
    path.write_text("text " * 1000)
    signal.signal(signal.SIGIO, signal.SIG_IGN)
    with path.open("a") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield path


@contextlib.contextmanager
def slow_clients(addresses: list[str]) -> Iterator[None]:
    """Each sends a byte a second of a request that never ends."""
    with contextlib.ExitStack() as stack:
        clients = []
        for host, port in [address.split(":") for address in addresses] * SLOW_CLIENTS:
            clients.append(stack.enter_context(socket.create_connection((host, int(port)))))
            clients[-1].sendall(b"GET /metrics HTTP/1.1\r\nX-Slow: ")
        done = threading.Event()

        def drip() -> None:
            while not done.wait(1):
                for client in clients:
                    client.sendall(b"a")

        dripper = threading.Thread(target=drip)
        dripper.start()
        stack.callback(dripper.join)
        stack.callback(done.set)
        yield


def seconds_to_get(address: str, path: str) -> float:
    host, port = address.split(":")
    start = time.monotonic()
    with socket.create_connection((host, int(port))) as probe:
        probe.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert probe.recv(100).startswith(b"HTTP/1.1 200")
    return time.monotonic() - start


@dataclass
class Delays:
    """In seconds. The first two count from the start of `ballast submit`."""

    running: float
    first_step: float
    statuses: list[float]  # The whole command, of which most is its own start.
    answers: list[float]  # The coordinator's answer to the same question, over HTTP.
    probe: float


def time_a_new_job(coordinator: list[str], probed: list[str]) -> Delays:
    start = time.monotonic()
    job_id = ballast("submit", *SMALL.split(), "--mock-data", *coordinator)[0]["job_id"]
    statuses, answers = [], []
    done = threading.Event()

    def ask_for_status() -> None:
        while not done.wait(0.02):
            asked = time.monotonic()
            ballast("status", job_id, *coordinator)
            statuses.append(time.monotonic() - asked)
            answers.append(seconds_to_get(probed[0], f"/api/job?id={job_id}"))

    asker = threading.Thread(target=ask_for_status)
    asker.start()
    first_seen: dict[str, float] = {}
    command = [BALLAST, "watch", job_id, *coordinator, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as watch:
        for event in map(json.loads, watch.stdout or []):
            kind = event["state"]["state"] if "state" in event else next(iter(event))
            first_seen.setdefault(kind, time.monotonic() - start)
    done.set()
    asker.join()
    probe = max(seconds_to_get(address, "/healthz") for address in probed)
    return Delays(first_seen["JOB_STATE_RUNNING"], first_seen["step"], statuses, answers, probe)


def measure(troubled: bool) -> Delays:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        _, listening = stack.enter_context(
            daemon("coordinator", "--state-dir", folder, "--listen", "127.0.0.1:0")
        )
        coordinator = ["--coordinator", listening["grpc"]]
        _, worker = stack.enter_context(daemon("worker", *coordinator))
        servers = [listening["http"], worker["http"]]
        while not ballast("workers", *coordinator):
            time.sleep(0.01)
        if troubled:
            stack.enter_context(slow_clients(servers))
            stuck = stack.enter_context(stuck_file(folder / "stuck.txt"))
            ballast("submit", *SMALL.split(), "--data-path", stuck, "--priority", 2, *coordinator)
            for _ in range(TOO_LARGE_JOBS):
                ballast("submit", *TOO_LARGE.split(), *coordinator)
        delays = time_a_new_job(coordinator, servers)
        queued = [job for job in ballast("jobs", *coordinator) if "QUEUED" in job["state"]]
        assert len(queued) == troubled * (1 + TOO_LARGE_JOBS), queued
        return delays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    print(f"{describe_cpu()}. Each figure is the worst of {options.rounds} rounds.")
    rounds = [(measure(False), measure(True)) for _ in range(options.rounds)]
    starts = []
    for name, runs in zip(("quiet", "troubled"), zip(*rounds, strict=True), strict=True):
        statuses = [seconds for run in runs for seconds in run.statuses]
        starts.append(max(run.running for run in runs))
        print(
            f"{name}: running after {starts[-1]:.2f} s (goal: 2 s),"
            f" first step after {max(run.first_step for run in runs):.2f} s;"
            f" status {1e3 * max(statuses):.0f} ms (goal: 100 ms),"
            f" median {1e3 * statistics.median(statuses):.0f} ms;"
            f" the coordinator's answer {1e3 * max(max(run.answers) for run in runs):.0f} ms;"
            f" /healthz {1e3 * max(run.probe for run in runs):.0f} ms"
        )
    print(f"troubled over quiet, until running: {starts[1] / starts[0]:.1f}")


if __name__ == "__main__":
    main()
