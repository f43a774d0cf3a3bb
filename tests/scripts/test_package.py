"""scripts/package, and its package in an empty prefix."""

import shutil
from pathlib import Path

from harness import ROOT
from installed import assert_stands_alone, call, from_scripts


def test_the_package_trains_in_an_empty_prefix(tmp_path):
    channel, prefix = tmp_path / "channel", tmp_path / "prefix"
    package = Path(call(ROOT / "scripts/package", channel).stdout.strip())
    assert package.parent == channel / "linux-64"
    channels = ["--override-channels", "--channel", channel, "--channel", "conda-forge"]
    call(from_scripts("conda_tool"), "create", "--yes", "--prefix", prefix, *channels, "ballast")
    shutil.rmtree(channel)
    assert_stands_alone(prefix)
    shutil.rmtree(prefix)
