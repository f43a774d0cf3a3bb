"""Fails if a source file includes a header of a folder that its own folder may not use.

The build writes which folders each one uses, from cmake/Folders.cmake. A folder may also include
what those use. A header named internal_*.h is for its own folder alone.
"""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def reachable_folders(table: str) -> dict[Path, set[Path]]:
    """The table lists each folder after those that it uses."""
    reachable: dict[Path, set[Path]] = {}
    for line in table.splitlines():
        folder, *used = map(Path, line.split())
        reachable[folder] = {folder}.union(*(reachable[other] for other in used))
    return reachable


def faults_of(source: Path, reachable: dict[Path, set[Path]]) -> Iterator[str]:
    folder = source.parent
    if folder not in reachable:
        yield f"{source}: its folder is no target. Add {folder} to cmake/Folders.cmake."
        return
    for number, line in enumerate(source.read_text().splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        header, place = Path(match[1]), f"{source}:{number}"
        if (folder / header).is_file():
            yield f"{place}: {header} is a relative path. Name it from the top of the checkout."
        elif not header.is_file():
            continue  # It is a library's, or generated.
        elif header.parent not in reachable[folder]:
            yield (
                f"{place}: {folder} may not include {header}. Move what they share down, or add "
                f"{header.parent} to its USES in cmake/Folders.cmake if that lies below it."
            )
        elif header.name.startswith("internal_") and header.parent != folder:
            yield f"{place}: {header} is internal to its folder. Use that folder's other headers."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="folder_uses.txt of a configured build")
    parser.add_argument("sources", nargs="+", type=Path, help="from the top of the checkout")
    options = parser.parse_args()
    reachable = reachable_folders(options.table.read_text())
    faults = [fault for source in options.sources for fault in faults_of(source, reachable)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
