"""The lint's check that includes point down, on a small tree of three folders."""

import subprocess
import sys

import pytest
from harness import ROOT

TABLE = "low\nmiddle low\nbeside low\ntop middle\n"


def check(tree, source, line):
    for name in ("low/a.h", "low/internal_b.h", "middle/a.h", "beside/a.h", "top/a.h", source):
        (tree / name).parent.mkdir(exist_ok=True)
        (tree / name).write_text("")
    (tree / source).write_text(f"// A comment.\n{line}\n")
    (tree / "table").write_text(TABLE)
    command = [sys.executable, ROOT / "scripts/lib/check_includes.py", "table", source]
    return subprocess.run(command, cwd=tree, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("top/x.cc", "top/a.h"),
        ("top/x.cc", "middle/a.h"),
        ("top/x.cc", "low/a.h"),
        ("low/x.cc", "low/internal_b.h"),
        ("low/x.cc", "absl/status/status.h"),
    ],
)
def test_a_folder_may_include_itself_what_it_uses_and_libraries(tmp_path, source, header):
    result = check(tmp_path, source, f'#include "{header}"')
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "line", "fault"),
    [
        ("low/x.cc", '#include "top/a.h"', "low/x.cc:2: low may not include top/a.h"),
        ("low/x.h", "#  include <middle/a.h>", "low/x.h:2: low may not include middle/a.h"),
        ("top/x.cc", '#include "beside/a.h"', "top may not include beside/a.h"),
        ("low/x.cc", '#include "../top/a.h"', "is a relative path"),
        ("top/x.cc", '#include "low/internal_b.h"', "is internal to its folder"),
        ("new/x.cc", "", "Add new to cmake/Folders.cmake"),
    ],
)
def test_any_other_include_is_named_with_its_line(tmp_path, source, line, fault):
    result = check(tmp_path, source, line)
    assert result.returncode == 1
    assert fault in result.stderr
