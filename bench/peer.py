"""PyTorch as the peer: a process for each setting, and the choice of the fastest."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import tempfile

from harness import BENCH, WARM_UP_STEPS, Json
from qwen3 import Qwen3

# Without these, PyTorch spends much of a step faulting in pages that malloc has just returned.
MALLOC_KEEPS_PAGES = {
    "MALLOC_TRIM_THRESHOLD_": str(8 << 30),
    "MALLOC_MMAP_THRESHOLD_": "2000000000",
    "MALLOC_TOP_PAD_": str(256 << 20),
}
TRIAL_STEPS = 3


class Peer:
    """It keeps its model between rounds, so that it compiles once."""

    def __init__(self, model: Qwen3, switches: list[str]) -> None:
        precision = "bf16" if "--bf16" in switches else "fp32"
        self.setting = f"{'compiled' if '--compile' in switches else 'eager'} {precision}"
        self.last: Json = {}
        # torch.compile prints thousands of lines, which matter only if it fails.
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [
                sys.executable,
                BENCH / "torch_step.py",
                json.dumps(dataclasses.asdict(model)),
                *switches,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=os.environ | MALLOC_KEEPS_PAGES,
            text=True,
        )

    def seconds(self, steps: int) -> float:
        """The median of so many more steps, or infinity if this setting fails."""
        try:
            print(steps, file=self._process.stdin, flush=True)
            self.last = json.loads(next(self._process.stdout or iter(""), ""))
        except (BrokenPipeError, json.JSONDecodeError):
            self._errors.seek(0)
            print(self._errors.read()[-2000:], file=sys.stderr)
            return float("inf")
        return float(statistics.median(self.last["seconds"]))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._errors.close()


def fastest_peer(
    model: Qwen3, settings: list[list[str]], one_at_a_time: bool = False
) -> tuple[Peer, float]:
    """Tries each setting's switches. Returns the best, and its step's seconds.

    It is still running, unless `one_at_a_time`, which is for a model that fits in memory only once.
    """
    best: tuple[Peer, float] | None = None
    for switches in settings:
        peer = Peer(model, switches)
        peer.seconds(WARM_UP_STEPS)
        seconds = peer.seconds(TRIAL_STEPS)
        print(f"  PyTorch {peer.setting}: {model.tokens / seconds:,.0f} tokens/s", file=sys.stderr)
        if one_at_a_time:
            peer.close()
        if best and best[1] <= seconds:
            peer.close()
            continue
        if best:
            best[0].close()
        best = peer, seconds
    if not best or best[1] == float("inf"):
        raise SystemExit("PyTorch failed in every setting. Its errors are above.")
    return best
