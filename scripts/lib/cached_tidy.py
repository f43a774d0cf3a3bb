"""Runs clang-tidy on each of the project's source files, unless it has passed on the same content.

A file's key covers its compile command, the linter and its configuration, and the content of every
project file that it includes. Library headers are covered by the environment's path, which holds
the hash of its description.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@functools.cache
def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def project_dependencies(build: Path) -> dict[Path, list[Path]]:
    """For each object file, the files under the checkout that it was compiled from."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    dependencies = {}
    for block in listing.strip().split("\n\n"):
        header, *lines = block.splitlines()
        paths = {Path(os.path.normpath(build / line.strip())) for line in lines}
        own = sorted(path for path in paths if path.is_relative_to(ROOT))
        dependencies[build / header.partition(": #deps")[0]] = own
    return dependencies


def source_entries(build: Path) -> list[dict[str, str]]:
    """Writes their commands to build/tidy without gcc's precompiled headers, which clang lacks."""
    entries = json.loads((build / "compile_commands.json").read_text())
    sources = [entry for entry in entries if not Path(entry["file"]).is_relative_to(build)]
    for entry in sources:
        entry["command"] = re.sub(r' -Winvalid-pch -include ("[^"]*"|\S+)', "", entry["command"])
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(sources))
    return sources


def tidy_command(options: argparse.Namespace) -> list[str]:
    """clang has to be told where the environment's compiler finds its headers."""
    prefix = options.compiler_prefix
    return [
        options.clang_tidy,
        "--quiet",
        f"-p={options.build}/tidy",
        "--extra-arg=--target=x86_64-conda-linux-gnu",
        f"--extra-arg=-idirafter{prefix}/include",
        f"--extra-arg=--gcc-toolchain={prefix}",
        f"--extra-arg=--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=lambda text: Path(text).resolve(), required=True)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--compiler-prefix", required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("files", nargs="*", type=lambda text: Path(text).resolve(), help="or all")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)

    command = tidy_command(options)
    dependencies = project_dependencies(options.build)
    configurations = [ROOT / ".clang-tidy", ROOT / "tests/.clang-tidy"]

    def check(entry: dict[str, str]) -> bool:
        inputs = configurations + dependencies[options.build / entry["output"]]
        key = "\n".join([*command, entry["command"], *map(content_hash, inputs)])
        passed = options.cache / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()
        if passed.exists():
            return True
        result = subprocess.run([*command, entry["file"]], capture_output=True, text=True)
        if result.returncode == 0:
            passed.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    sources = source_entries(options.build)
    if options.files:
        sources = [entry for entry in sources if Path(entry["file"]) in options.files]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, sources))
    print(f"clang-tidy: {results.count(False)} of {len(results)} files have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
