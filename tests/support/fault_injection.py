"""Real ways to make storage slow or full and a thread stuck."""

import contextlib
import ctypes
import fcntl
import os
import signal
import subprocess

from harness import needs_root, wait_for

PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207


def staged_file(save, job_id, iteration, rank):
    """Where the first attempt will write that rank's weights."""
    folder = save / f".attempt-1-{job_id}" / f"iter_{iteration:07}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"rank_{rank:05}.safetensors"


class HeldFile:
    """Whoever opens the file waits until it is released, for up to the system's 45 s."""

    def __init__(self, path):
        signal.signal(signal.SIGIO, signal.SIG_IGN)
        self.file = path.open("a")
        fcntl.fcntl(self.file, fcntl.F_SETLEASE, fcntl.F_WRLCK)

    def wait_until_wanted(self):
        wait_for(lambda: fcntl.fcntl(self.file, fcntl.F_GETLEASE) != fcntl.F_WRLCK, "an open")

    def release(self):
        self.file.close()


@contextlib.contextmanager
def small_disk(folder, size):
    """Yields a function that gives it another size."""
    needs_root("mount a small file system")
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield lambda new: subprocess.run(["mount", "-o", f"remount,size={new}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def trace(pid, request=PTRACE_SEIZE):
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    assert ptrace(request, pid, None, None) == 0, os.strerror(ctypes.get_errno())


@contextlib.contextmanager
def lingering(pids):
    """A traced process that is killed does not end for its parent until its tracer has waited."""
    for pid in pids:
        trace(pid)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def block_main_thread_until_killed(pid):
    """The process's other threads run on."""
    trace(pid)
    trace(pid, PTRACE_INTERRUPT)
    os.kill(pid, signal.SIGCONT)  # In case it was stopped as a whole.
    while os.WIFSTOPPED(os.waitpid(pid, 0)[1]):
        pass
