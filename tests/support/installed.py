"""What the tests of installed copies share."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import pyarrow
from harness import ROOT, TIMEOUT, Events, ballast, clean_environment

SHIPPED = [
    "bin/ballast",
    "bin/ballast-trainer",
    "share/ballast/LICENSE",
    "share/ballast/examples/client.py",
    "share/ballast/grafana/expert-load.json",
    "share/ballast/prometheus/alerts.yml",
    "share/ballast/proto/ballast/v1/coordinator.proto",
    "share/bash-completion/completions/ballast",
    "share/zsh/site-functions/_ballast",
]


def call(*words, status=0, **options):
    result = subprocess.run(words, capture_output=True, text=True, timeout=2 * TIMEOUT, **options)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-6000:]
    return result


def from_scripts(command):
    """The path that a command prints, given the scripts' own functions and variables."""
    script = f"source scripts/lib/environment.sh; {command}"
    return Path(call("bash", "-c", script, cwd=ROOT).stdout.strip())


def cache():
    return from_scripts('echo "$cache"')


def in_mount_namespace(*commands):
    """A prefix that runs these commands first, with private mounts. Empty without privilege."""
    unshare = ["unshare", "--mount"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode != 0:
        return []
    script = "".join(f"{shlex.join(map(str, command))} && " for command in commands)
    return [*unshare, "sh", "-c", script + 'exec "$@"', "sh"]


def hiding(*folders):
    """A prefix for a command, which then finds those folders empty."""
    return in_mount_namespace(*(["mount", "-t", "tmpfs", "none", path] for path in folders))


def assert_stands_alone(prefix, user=()):
    """It has every file, loads only its own libraries and glibc, and trains as the build does."""
    assert [name for name in SHIPPED if not (prefix / name).is_file()] == []
    for name in ("ballast", "ballast-trainer"):
        lines = call(shutil.which("ldd"), (prefix / "bin" / name).resolve()).stdout.splitlines()
        others = {
            line.split(".")[0].strip() for line in lines if "=>" in line and str(prefix) not in line
        }
        assert others <= {"libc", "libdl", "libm", "libpthread", "libresolv", "librt", "libutil"}

    job = ["run", prefix / "share/ballast/examples/tiny-moe.yaml", "--train-iters", "2", "--json"]
    command = [*hiding(ROOT, cache()), *user, prefix / "bin/ballast", *job]
    installed = Events(call(*command, env=clean_environment(), cwd="/").stdout)
    assert installed.digest == Events(ballast(*job).stdout).digest

    # Arrow's module is found, and loads, beside the installed program.
    packed = pyarrow.compress(b"abc", "zstd", asbytes=True)
    with tempfile.NamedTemporaryFile(suffix=".zst") as file:
        Path(file.name).write_bytes(packed)
        Path(file.name).chmod(0o644)
        command = [*hiding(ROOT, cache()), *user, prefix / "bin/ballast", "tokenize", file.name]
        assert call(*command, env=clean_environment(), cwd="/").stdout.split() == ["97", "98", "99"]
