"""The commands that need no separate daemon."""

import fcntl
import json
import os
import pty
import re
import signal
import struct
import subprocess
import termios

import pytest
from harness import (
    BIN,
    DENSE,
    ENDLESS,
    ROOT,
    SPREAD,
    TIMEOUT,
    ballast,
    clean_environment,
    descendants,
    flags,
    is_running,
    run,
    validate,
    wait_for,
)

FIVE_MISTAKES = DENSE | {
    "num-layer": 2,
    "num-attention-heads": 5,
    "global-batch-size": 7,
    "reuse-fp32-param": True,
    "weight-decay": "lots",
}


def test_five_mistakes_come_in_one_reply_with_their_flags_and_fixes():
    reply = validate(FIVE_MISTAKES, status=2)
    assert reply["valid"] is False
    assert reply["plan"]["args"]["hidden_size"] == 32
    errors = [d for d in reply["diagnostics"] if d["severity"] == "ERROR"]
    found = {tuple(d["flags"]): d["message"] for d in errors}
    fixes = {
        ("num-layer",): "Did you mean --num-layers?",
        ("hidden-size", "num-attention-heads"): "set --kv-channels",
        ("global-batch-size", "micro-batch-size", "world-size"): "Make it 6 or 8.",
        ("reuse-fp32-param", "bf16"): "Add --bf16",
        ("weight-decay",): "Give it a number",
    }
    assert found.keys() == fixes.keys()
    assert all(fix in found[names] for names, fix in fixes.items())
    assert ballast("run", *flags(FIVE_MISTAKES), status=2).stderr.count("error: ") == 5


def test_validate_needs_no_data_but_run_does(tmp_path):
    missing = DENSE | {"data-path": tmp_path / "absent.txt"}
    found = {d["flags"][0]: d["severity"] for d in validate(missing)["diagnostics"]}
    assert found == {"data-path": "NOTE", "save": "WARNING"}
    assert "absent.txt' does not exist" in ballast("run", *flags(missing), status=2).stderr


def test_the_example_is_valid_from_any_folder(tmp_path):
    output = ballast("validate", ROOT / "examples/tiny-moe.yaml", cwd=tmp_path).stdout
    assert output.startswith("The job is valid: 4,248,704 parameters on 2 ranks")


def test_each_event_is_one_key_with_its_zero_values():
    events = run(DENSE)
    assert all(len(line) == 1 for line in events.lines)
    assert events.states == ["QUEUED", "RUNNING", "SUCCEEDED"]
    assert [int(i) for i in events.column("iteration")] == [1, 2, 3, 4, 5, 6]
    assert events.of("step")[0].keys() >= {
        *("lm_loss", "aux_loss", "grad_norm", "learning_rate", "tokens", "seconds"),
        *("expert_imbalance", "gather_wait_seconds", "gathers_out_of_order"),
    }


def test_a_log_file_gets_megatrons_line_each_interval():
    events = run(DENSE | {"log-interval": 3})
    lines = re.findall(r"iteration +(\d+)/ +6 \|.* lm loss: (\S+) \|", events.log)
    losses = events.column("lm_loss")
    assert [(int(step), float(loss)) for step, loss in lines] == [
        (3, pytest.approx(sum(losses[:3]) / 3)),
        (6, pytest.approx(sum(losses[3:]) / 3)),
    ]
    assert "\r" not in events.log


def test_a_terminal_gets_a_progress_bar_that_fits():
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [BIN / "ballast", "run", *flags(SPREAD)]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal, env=clean_environment()):
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError, match="Input/output"), open(screen, "rb", 0) as reader:  # noqa: PT012
            while True:
                shown += reader.read(4096)
    bar = re.search(r"█+ 6/6  loss \S+  \S+ tokens/s  imbalance \S+  0:00 left", shown.decode())
    assert bar, shown
    assert len(bar[0]) < 80
    assert b"consumed samples" not in shown


@pytest.fixture
def endless_run(tmp_path):
    """A `ballast run` that has taken a step, in a process group of its own, and its children."""
    with subprocess.Popen(
        [BIN / "ballast", "run", *flags(SPREAD | ENDLESS), "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=clean_environment() | {"TMPDIR": str(tmp_path)},
        start_new_session=True,
    ) as process:
        assert any("step" in json.loads(line) for line in process.stdout)
        children = descendants(process.pid)
        assert len(children) == 5  # A coordinator, two workers and two trainers.
        yield process, children
        process.kill()


def test_ctrl_c_cancels_the_job_and_leaves_nothing(endless_run, tmp_path):
    process, children = endless_run
    os.killpg(process.pid, signal.SIGINT)
    last = json.loads(process.stdout.readlines()[-1])
    assert process.wait(TIMEOUT) == 1
    assert last["state"]["state"] == "JOB_STATE_CANCELLED"
    assert not any(map(is_running, children))
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "fault", ["run is killed", "its reader leaves", "a worker dies", "a worker is stopped"]
)
def test_no_process_outlives_a_run(endless_run, fault):
    process, children = endless_run
    if fault == "run is killed":
        process.kill()
    elif fault == "its reader leaves":
        process.stdout.close()
    else:
        number = signal.SIGKILL if fault == "a worker dies" else signal.SIGTERM
        os.kill(next(child for child in children if descendants(child)), number)
        process.stdout.read()
    assert process.wait(TIMEOUT) != 0
    wait_for(lambda: not any(map(is_running, children)), "the processes to end")


def test_a_run_listens_on_loopback_alone(endless_run):
    _, children = endless_run
    sockets = {
        os.path.realpath(f"/proc/{pid}/fd/{fd}").rpartition("socket:")[2].strip("[]")
        for pid in children
        for fd in os.listdir(f"/proc/{pid}/fd")
    }
    hosts = []
    for table in ("/proc/net/tcp", "/proc/net/tcp6"):
        if os.path.exists(table):
            with open(table) as rows:
                columns = [row.split() for row in rows]
            hosts += [c[1].partition(":")[0] for c in columns if c[3] == "0A" and c[9] in sockets]
    assert len(hosts) >= 6  # gRPC, three HTTP ports and two Gloo devices.
    assert set(hosts) <= {"0100007F", "0000000000000000FFFF00000100007F"}


def test_the_flags_page_is_what_the_program_prints():
    # To update it: build/release/bin/ballast flags > docs/flags.md
    assert (ROOT / "docs/flags.md").read_text() == ballast("flags").stdout


def test_only_the_trainer_links_libtorch_and_it_links_no_grpc():
    def libraries(program):
        return subprocess.check_output(["ldd", BIN / program], text=True)

    assert "libtorch" in libraries("ballast-trainer")
    assert "libtorch" not in libraries("ballast")
    assert "libgrpc" not in libraries("ballast-trainer")


def test_the_stand_in_gloo_headers_define_nothing():
    (library,) = (ROOT / "build/release").glob("lib*transport.a")
    symbols = subprocess.check_output(["nm", "--demangle", "--defined-only", library], text=True)
    assert "RendezvousOverGloo" in symbols
    assert not re.search(r"^\S+ \S (\w+ for )?gloo::", symbols, re.MULTILINE)
