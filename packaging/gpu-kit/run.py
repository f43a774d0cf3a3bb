#!/usr/bin/env python3
"""Tests and times Ballast on this machine's GPU, and leaves one report."""

import argparse
import contextlib
import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

KIT = Path(__file__).resolve().parent
PYTEST = [sys.executable, "-m", "pytest", "-v", "--tb=short", "tests/e2e/test_device.py"]
ENGINE_TESTS = "--gtest_filter=DeviceTest.*:*Gpu*:*Cuda*:*Device*"
KEPT_CHARACTERS = 60_000


@dataclass(frozen=True)
class Part:
    limit_seconds: float
    command: list[str]


@dataclass(frozen=True)
class Outcome:
    verdict: str
    seconds: float
    output: str


def parts_on(device: str) -> dict[str, Part]:
    return {
        "selftest": Part(180, [f"{KIT}/bin/ballast", "selftest", "--device", device]),
        "engine": Part(240, [f"{KIT}/bin/trainer_tests", ENGINE_TESTS]),
        "one-rank": Part(300, [*PYTEST, "-k", "not several_ranks"]),
        "several-ranks": Part(300, [*PYTEST, "-k", "several_ranks"]),
        "bench": Part(540, [sys.executable, "bench/gpu.py", "--device", device]),
    }


def link_wheel() -> str:
    """Links the programs to this Python's PyTorch, and returns its version."""
    wanted = (KIT / "TORCH_VERSION").read_text().strip()
    fix = f"Run the kit with a Python that has PyTorch {wanted} for CUDA 13.0, as PyPI has it."
    try:
        torch = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        raise SystemExit(f"error: {sys.executable} has no PyTorch. {fix}") from None
    packages = Path(str(torch.locate_file("")))
    if torch.version.partition("+")[0] != wanted or not (packages / "nvidia/cu13").is_dir():
        raise SystemExit(f"error: {packages} has another PyTorch, {torch.version}. {fix}")
    (KIT / "site-packages").unlink(missing_ok=True)
    (KIT / "site-packages").symlink_to(packages)
    return torch.version


def describe_gpus() -> str:
    """Returns "" on a machine without any."""
    if shutil.which("nvidia-smi") is None:
        return ""
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    result = subprocess.run(query, capture_output=True, text=True, timeout=60)
    return result.stdout.strip() if result.returncode == 0 else ""


def run_part(part: Part, device: str, limit_factor: float) -> Outcome:
    settings = {"BALLAST_TEST_BIN": f"{KIT}/bin", "BALLAST_TEST_DEVICE": device}
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            process = subprocess.Popen(
                part.command,
                cwd=KIT,
                env=os.environ | settings | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            return Outcome("failed", 0, str(error))
        try:
            status = process.wait(part.limit_seconds * limit_factor)
            verdict = "passed" if status == 0 else "failed"
        except subprocess.TimeoutExpired:
            verdict = "timed out"
        finally:
            # A rank that is left over would hold the GPU against the next part.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return Outcome(verdict, time.monotonic() - start, output.read()[-KEPT_CHARACTERS:])


def report_text(machine: str, outcomes: dict[str, Outcome]) -> str:
    rows = [f"| {name} | {o.verdict} | {o.seconds:.0f} |" for name, o in outcomes.items()]
    logs = [f"\n## {name}\n\n````\n{o.output}\n````" for name, o in outcomes.items()]
    table = ["| part | result | seconds |", "| --- | --- | --- |", *rows]
    return "\n".join(["# Ballast's GPU kit", "", machine, "", *table, *logs, ""])


def main() -> None:
    names = list(parts_on(""))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(names)}; all by default")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--report", type=Path, default=Path("report.md"))
    parser.add_argument("--limit-factor", type=float, default=1, help="scales each time limit")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(names):
        parser.error(f"there is no part {min(unknown)}. Choose from {', '.join(names)}.")

    torch = link_wheel()
    gpus = describe_gpus()
    if options.device == "cuda" and not gpus:
        raise SystemExit("error: nvidia-smi finds no GPU. To rehearse without, give --device cpu.")
    machine = f"On {gpus if options.device == 'cuda' else 'the CPU'}, with PyTorch {torch}."
    outcomes: dict[str, Outcome] = {}
    try:
        options.report.write_text(report_text(machine, outcomes))
    except OSError as error:
        raise SystemExit(f"error: {error}. Name another file with --report.") from None
    for name in options.parts or names:
        outcome = run_part(parts_on(options.device)[name], options.device, options.limit_factor)
        outcomes[name] = outcome
        print(f"{name}: {outcome.verdict} after {outcome.seconds:.0f} s", flush=True)
        options.report.write_text(report_text(machine, outcomes))
    print(f"The report is {options.report}.")
    sys.exit(any(outcome.verdict != "passed" for outcome in outcomes.values()))


if __name__ == "__main__":
    main()
