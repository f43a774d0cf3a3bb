"""Puts the licences of the conda packages whose libraries are in TREE/lib under TREE/licenses."""

import argparse
import json
import shutil
import sys
from pathlib import Path


def copy_licences(environment: Path, tree: Path) -> None:
    libraries = {f"lib/{path.name}" for path in tree.glob("lib/*")}
    (tree / "licenses").mkdir()
    for path in sorted(environment.glob("conda-meta/*.json")):
        record = json.loads(path.read_text())
        if libraries.isdisjoint(record["files"]):
            continue
        name = record["name"]
        # Most packages leave their licence in the conda tool's cache, and do not install it.
        cached = Path(record["extracted_package_dir"]) / "info"
        if not cached.is_dir():
            sys.exit(
                f"error: the licence of {name} is gone from {cached}. "
                f"Delete {environment}, so that the next run fetches its packages again."
            )
        target = tree / "licenses" / name
        if (cached / "licenses").is_dir():
            shutil.copytree(cached / "licenses", target)
        for file in record["files"]:
            if file.startswith("share/licenses/"):
                target.mkdir(exist_ok=True)
                shutil.copy(environment / file, target)
        with (tree / "licenses/PACKAGES").open("a") as index:
            print(f"{name} {record['version']}, {record['license']}, from conda-forge", file=index)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path)
    parser.add_argument("tree", type=Path)
    copy_licences(**vars(parser.parse_args()))
