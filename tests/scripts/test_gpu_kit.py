"""scripts/gpu-kit and scripts/build-cuda, as far as they go without CUDA."""

import shutil
import subprocess
import sys

import pytest
from harness import ROOT, TIMEOUT, is_running, wait_for
from installed import call

PACK = ROOT / "scripts/gpu-kit"


@pytest.fixture
def kit(tmp_path):
    """The kit's `run`, with scripts in place of its programs, beside an empty PyTorch 2.11.0."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bench").mkdir()
    shutil.copy(ROOT / "packaging/gpu-kit/run.py", tmp_path / "run")
    (tmp_path / "TORCH_VERSION").write_text("2.11.0\n")
    (tmp_path / "wheel/nvidia/cu13").mkdir(parents=True)
    (tmp_path / "wheel/torch-2.11.0.dist-info").mkdir()
    (tmp_path / "wheel/torch-2.11.0.dist-info/METADATA").write_text("Name: torch\nVersion: 2.11.0")
    for name, script in {
        "ballast": 'echo "wrong $*"; exit 1',
        "trainer_tests": "/bin/sleep 999 & echo $! >left-over; echo stuck; wait",
    }.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "bench/gpu.py").write_text("print('fast')")
    return tmp_path


def run_kit(kit, *words, wheel="wheel"):
    return subprocess.run(
        [sys.executable, "-S", kit / "run", *words],
        env={"PYTHONPATH": kit / wheel, "PATH": kit / "bin"},
        cwd=kit,
        capture_output=True,
        text=True,
        timeout=TIMEOUT,
    )


def test_the_kit_goes_on_after_a_failure_and_a_hang_and_leaves_one_report(kit):
    parts = ["selftest", "engine", "bench"]
    assert run_kit(kit, *parts, "--device=cpu", "--limit-factor=0.03").returncode == 1
    report = (kit / "report.md").read_text()
    for text in ["| selftest | failed |", "| engine | timed out |", "| bench | passed |"]:
        assert text in report
    for text in ["wrong selftest --device cpu", "stuck", "fast"]:
        assert text in report
    assert (kit / "site-packages").resolve() == kit / "wheel"
    wait_for(lambda: not is_running(int((kit / "left-over").read_text())), "the hung part to end")
    assert run_kit(kit, "bench", "--device=cpu").returncode == 0


def test_the_kit_names_what_the_machine_lacks(kit):
    assert "has no PyTorch" in run_kit(kit, wheel="bin").stderr
    assert "finds no GPU" in run_kit(kit).stderr
    assert "there is no part tests" in run_kit(kit, "tests").stderr
    (kit / "TORCH_VERSION").write_text("2.12.0\n")
    assert "has another PyTorch, 2.11.0" in run_kit(kit).stderr


@pytest.mark.parametrize(
    ("words", "error"),
    [([], "Usage"), (["kit"], "Usage"), (["gone/kit.tar.xz"], "a folder that exists")],
)
def test_packing_needs_one_file_that_it_can_write(tmp_path, words, error):
    assert error in call(PACK, *words, status=1, cwd=tmp_path).stderr


@pytest.mark.parametrize("words", [["--fix"], ["ballast", "--lint"], ["--lint", "ballast"]])
def test_a_wrong_option_is_refused_before_cuda_is_fetched(words):
    assert "Usage: scripts/build-cuda" in call(ROOT / "scripts/build-cuda", *words, status=1).stderr
