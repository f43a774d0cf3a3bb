"""Copies installed conda packages to a prefix of their own, with their licences."""

import argparse
import json
import shutil
import sys
from pathlib import Path


def copy_package(environment: Path, prefix: Path, name: str) -> None:
    (path,) = environment.glob(f"conda-meta/{name}-[0-9]*.json")
    record = json.loads(path.read_text())
    for file in record["files"]:
        if file.endswith(".pc"):  # These hold the environment's own path.
            continue
        (prefix / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(environment / file, prefix / file, follow_symlinks=False)

    # Most packages leave their licence in the conda tool's cache, and do not install it.
    licences = Path(record["extracted_package_dir"]) / "info/licenses"
    if licences.is_dir():
        shutil.copytree(licences, prefix / "share/licenses" / name, dirs_exist_ok=True)
    elif not any(file.startswith("share/licenses/") for file in record["files"]):
        sys.exit(
            f"error: the licence of {name} is gone from {licences}. "
            f"Delete {environment}, so that the next run fetches its packages again."
        )
    with (prefix / "PACKAGES").open("a") as index:
        print(f"{name} {record['version']}, {record['license']}, from conda-forge", file=index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("names", nargs="+")
    options = parser.parse_args()
    for name in options.names:
        copy_package(options.environment, options.prefix, name)


if __name__ == "__main__":
    main()
