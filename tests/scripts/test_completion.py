"""Shell completion, by pressing Tab in a real shell."""

import os
import pty
import shutil
import subprocess

import pytest
from harness import BIN, ROOT, TIMEOUT, wait_for

COMPLETION = ROOT / "packaging/completion"
SHELLS = {
    "bash": (["--norc"], f"source '{COMPLETION}/ballast.bash'"),
    "zsh": (["-f"], "bindkey -e; fpath+=($PWD); autoload compinit; compinit -u -D"),
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("vali", "validate"),
        ("run --num-att", "run --num-attention-heads"),
        ("worker --slo", "worker --slots"),
        ("jobs --slo", "jobs --slo"),
        ("run --normalization R", "run --normalization RMSNorm"),
        ("run --position-embedding-type=r", "run --position-embedding-type=rope"),
        ("run my-", "run my-job.yaml"),
        ("run --data-path my-", "run --data-path my-job.yaml"),
    ],
)
def test_tab_completes(tmp_path, shell, typed, completed):
    program = shutil.which(shell) or pytest.skip(f"{shell} is not on PATH")
    options, setup = SHELLS[shell]
    (tmp_path / "my-job.yaml").touch()
    shutil.copy(COMPLETION / "ballast.zsh", tmp_path / "_ballast")
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(
        [program, *options, "-i"],
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
        cwd=tmp_path,
        env={"PATH": f"{BIN}:/usr/bin:/bin", "TERM": "xterm", "HOME": tmp_path},
        start_new_session=True,
    ) as process:
        os.write(keyboard, f"{setup}; touch ready\n".encode())
        wait_for((tmp_path / "ready").exists, "the shell")
        # Ctrl-A goes to the line's start, to record it instead of running it.
        os.write(keyboard, f"ballast {typed}\t\x01echo >line \nexit\n".encode())
        process.wait(TIMEOUT)
    os.close(keyboard)
    os.close(terminal)
    assert (tmp_path / "line").read_text() == f"ballast {completed}\n"
