"""Two workers with a slow link between them.

The link joins two network namespaces that this module makes and removes. That needs root, and
iproute2's `ip` and `tc`.
"""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import BALLAST, BENCH, Run

HOSTS = ("198.51.100.1", "198.51.100.2")

Runner = Callable[..., Run]


@dataclass(frozen=True)
class Link:
    run: Runner
    bytes_so_far: Callable[[], int]  # In both directions.


@contextlib.contextmanager
def slowed_link(rate: str, program: Path = BALLAST) -> Iterator[Link]:
    """A coordinator and a worker in one namespace, and a worker in the other."""
    if os.geteuid() != 0:
        raise SystemExit("The slowed link needs root, to make network namespaces.")
    spaces = [f"ballast-{os.getpid()}-{index}" for index in range(2)]
    coordinator = f"{HOSTS[0]}:7460"

    def ip(words: str) -> None:
        subprocess.run(["ip", *words.split()], check=True)

    def inside(space: str, *words: object) -> list[str]:
        return ["ip", "netns", "exec", space, str(program), *map(str, words)]

    def call(*words: object) -> str:
        command = inside(spaces[0], *words, "--coordinator", coordinator)
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL)

    def run(*job: object) -> Run:
        lines = call("watch", call("submit", *job).strip(), "--json").splitlines()
        return Run([json.loads(line) for line in lines])

    def bytes_so_far() -> int:
        shown = subprocess.check_output(f"ip -n {spaces[0]} -json -stats link show wire".split())
        counts = json.loads(shown)[0]["stats64"]
        return int(counts["rx"]["bytes"] + counts["tx"]["bytes"])

    with contextlib.ExitStack() as stack:

        def serve(space: str, *words: object) -> None:
            command = inside(space, *words, "--insecure", "--log-level", "error", "--json")
            daemon = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(daemon.terminate)
            next(iter(daemon.stdout or []))  # It listens.

        for space in spaces:
            ip(f"netns add {space}")
            stack.callback(ip, f"netns delete {space}")
        ip(f"-n {spaces[0]} link add wire type veth peer name wire netns {spaces[1]}")
        for space, host in zip(spaces, HOSTS, strict=True):
            ip(f"-n {space} address add {host}/30 dev wire")
            ip(f"-n {space} link set wire up")
            ip(f"-n {space} link set lo up")
            ip(f"netns exec {space} tc qdisc add dev wire root tbf rate {rate} burst 16k limit 4m")
        state = stack.enter_context(tempfile.TemporaryDirectory())
        serve(spaces[0], "coordinator", "--state-dir", state, "--listen", coordinator)
        for space, host in zip(spaces, HOSTS, strict=True):
            words = ["--coordinator", coordinator, "--advertise", host, "--root", BENCH.parent]
            serve(space, "worker", *words)
        yield Link(run, bytes_so_far)
