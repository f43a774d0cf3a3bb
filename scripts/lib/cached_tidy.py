"""Runs clang-tidy on the project's source files, unless it has passed on the same content.

Nearly all of the linter's time goes into parsing the libraries' headers, so the files under each
top-level folder are linted as one translation unit. They are concatenated and not included, because
some checks look only at the main file. Their order is the reverse of the build's, so that a file
which relies on its neighbour's includes fails in one of the two.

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
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONFIGURATIONS = (Path(".clang-tidy"), Path("tests/.clang-tidy"))


@dataclass
class Unit:
    merged: Path  # The concatenation of the sources, which the linter reads.
    sources: list[Path] = field(default_factory=list)
    options: set[str] = field(default_factory=set)  # The compiler's, for any of the sources.
    inputs: set[Path] = field(default_factory=set)  # The sources and their project headers.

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
    return [path for path in files if not path.is_relative_to(build)]


def options_of(command: str) -> set[str]:
    """What decides how the code parses. clang cannot read gcc's precompiled headers."""
    words = shlex.split(command.replace(" -isystem ", " -isystem"))
    kept = ("-D", "-I", "-isystem", "-std", "-fopenmp", "-W")
    gcc_only = {"-Winvalid-pch", "-Wno-subobject-linkage"}
    return {word for word in words if word.startswith(kept)} - gcc_only


def unit_name(source: Path) -> Path:
    path = source.relative_to(ROOT)
    # Highway has a file include itself once for each instruction set, so it must stay alone.
    if "HWY_TARGET_INCLUDE" in source.read_text():
        return path
    if path.parts[0] == "tests":
        return Path(
            "tests/trainer.cc" if {"trainer", "engine"} & set(path.parts) else "tests/rest.cc"
        )
    return Path(*path.parts[: 2 if path.parts[0] == "worker" else 1]).with_suffix(".cc")


def write_units(build: Path, wanted: list[Path]) -> list[Unit]:
    """Writes the merged files to build/tidy, each under the configuration of its sources."""
    folder = build / "tidy"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "tests").mkdir(parents=True)
    for configuration in CONFIGURATIONS:
        shutil.copy(ROOT / configuration, folder / configuration)
    dependencies = project_dependencies(build)
    units: dict[Path, Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for source in sources_of(Path(entry["file"]), build):
            if wanted and source not in wanted:
                continue
            merged = folder / unit_name(source)
            unit = units.setdefault(merged, Unit(merged))
            unit.sources.insert(0, source)
            unit.options |= options_of(entry["command"])
            unit.inputs.update(dependencies[build / entry["output"]])
    for unit in units.values():
        unit.merged.parent.mkdir(parents=True, exist_ok=True)
        unit.merged.write_text("".join(source.read_text() for source in unit.sources))
    return list(units.values())


def tidy_command(options: argparse.Namespace, unit: Unit) -> list[str]:
    """clang has to be told where the environment's compiler finds its headers."""
    prefix = options.compiler_prefix
    return [
        *(options.clang_tidy, "--quiet", str(unit.merged), "--"),
        "--target=x86_64-conda-linux-gnu",
        f"-idirafter{prefix}/include",
        f"--gcc-toolchain={prefix}",
        f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot",
        # An option that turns a warning off must follow the group that turns it on.
        *sorted(unit.options, key=lambda option: (option.startswith("-Wno-"), option)),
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

    def check(unit: Unit) -> bool:
        command = tidy_command(options, unit)
        inputs = [ROOT / configuration for configuration in CONFIGURATIONS] + sorted(unit.inputs)
        key = "\n".join([*command, *map(content_hash, inputs)])
        passed = options.cache / hashlib.sha256(key.replace(str(ROOT), "").encode()).hexdigest()
        if passed.exists():
            return True
        result = subprocess.run(command, capture_output=True, text=True)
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
