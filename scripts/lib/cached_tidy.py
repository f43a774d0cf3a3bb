"""Runs clang-tidy on each of the build's translation units, unless it has passed on that content.

The files that the build merges into one unit are merged here too, since most of the linter's time
goes into the libraries' headers. They are concatenated and not included, because some checks look
only at the main file. Their order is the reverse of the build's, so that a file which relies on
another's includes fails in one of the two.

A unit's key covers its compile command, the linter and its configuration, and the content of every
project file that it includes. Library headers are covered by the environment's path, which holds
the hash of its description.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIGURATIONS = (Path(".clang-tidy"), Path("tests/.clang-tidy"))


@dataclass
class Unit:
    sources: list[Path]
    merged: Path  # The concatenation of the sources, which the linter reads.
    command: str
    directory: str
    inputs: list[Path]  # The sources, and the project's headers that they include.

    def with_source_lines(self, report: str) -> str:
        """Replaces each place in the merged file by the place in its source."""
        places = [
            f"{source}:{number}"
            for source in self.sources
            for number in range(1, source.read_text().count("\n") + 1)
        ]
        return re.sub(
            rf"{re.escape(str(self.merged))}:(\d+)", lambda at: places[int(at[1]) - 1], report
        )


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
        own = sorted(
            path
            for path in paths
            if path.is_relative_to(ROOT) and "CMakeFiles" not in path.relative_to(ROOT).parts
        )
        dependencies[build / header.partition(": #deps")[0]] = own
    return dependencies


def sources_of(file: Path, build: Path) -> list[Path]:
    """The project's own .cc files in one of the build's translation units."""
    files = [file]
    if file.parent.name == "Unity":
        files = [Path(name) for name in re.findall(r'#include "(.*)"', file.read_text())]
    return [path for path in reversed(files) if not path.is_relative_to(build)]


def write_units(build: Path, wanted: list[Path]) -> list[Unit]:
    """Writes the merged files to build/tidy, each under the configuration of its sources."""
    folder = build / "tidy"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "tests").mkdir(parents=True)
    for configuration in CONFIGURATIONS:
        shutil.copy(ROOT / configuration, folder / configuration)
    dependencies = project_dependencies(build)
    units = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        sources = sources_of(Path(entry["file"]), build)
        if not sources or (wanted and not set(wanted) & set(sources)):
            continue
        merged = folder / sources[0].relative_to(ROOT)
        merged.parent.mkdir(parents=True, exist_ok=True)
        merged.write_text("".join(source.read_text() for source in sources))
        # clang can read neither gcc's precompiled headers nor its own warning options.
        gcc_only = r' -Winvalid-pch -include ("[^"]*"|\S+)| -Wno-subobject-linkage'
        command = re.sub(gcc_only, "", entry["command"]).replace(entry["file"], str(merged))
        inputs = dependencies[build / entry["output"]]
        units.append(Unit(sources, merged, command, entry["directory"], inputs))
    commands = [
        {"file": str(unit.merged), "command": unit.command, "directory": unit.directory}
        for unit in units
    ]
    (folder / "compile_commands.json").write_text(json.dumps(commands))
    return units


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

    def check(unit: Unit) -> bool:
        inputs = [ROOT / configuration for configuration in CONFIGURATIONS] + unit.inputs
        key = "\n".join([*command, unit.command, *map(content_hash, inputs)])
        passed = options.cache / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()
        if passed.exists():
            return True
        result = subprocess.run([*command, unit.merged], capture_output=True, text=True)
        if result.returncode == 0:
            passed.touch()
        else:
            print(unit.with_source_lines(result.stdout or result.stderr), flush=True)
        return result.returncode == 0

    units = write_units(options.build, options.files)
    # The largest go first, so that no core idles through the last one.
    units.sort(key=lambda unit: unit.merged.stat().st_size, reverse=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(check, units))
    print(f"clang-tidy: {results.count(False)} of {len(results)} translation units have findings")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
