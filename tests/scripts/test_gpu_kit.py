"""scripts/gpu-kit and scripts/build-cuda, as far as they go without CUDA."""

import re
import shutil
import sys
import tarfile

import pytest
from harness import ROOT
from installed import call, from_scripts

PACK = ROOT / "scripts/gpu-kit"


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a kit")
    call(PACK, "kit.tar.gz", cwd=folder)
    assert (folder / "kit.tar.gz").stat().st_size < 60e6
    with tarfile.open(folder / "kit.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return folder / "ballast-gpu-kit"


def test_each_library_in_the_kit_has_its_licence(kit):
    names = [line.split()[0] for line in (kit / "third_party/PACKAGES").read_text().splitlines()]
    licensed = [path.name.replace("+", "x") for path in kit.glob("third_party/share/licenses/*")]
    assert "libhwy" in names
    assert sorted(names) == sorted(licensed)


def test_the_kit_has_every_file_that_the_engine_alone_compiles_or_includes(kit, tmp_path):
    """With the CPU's libtorch in the wheel's place, and without compiling."""
    environment = from_scripts("environment environment.yml")
    tools = environment / "bin"
    call(
        *(tools / "cmake", "-S", kit, "-B", tmp_path, "-G", "Ninja", "-DBALLAST_ENGINE_ONLY=ON"),
        "-DBALLAST_UNITY=OFF",
        f"-DCMAKE_PREFIX_PATH={kit}/third_party;{environment}",
        f"-DCMAKE_MAKE_PROGRAM={tools}/ninja",
        f"-DCMAKE_C_COMPILER={tools}/gcc",
        f"-DCMAKE_CXX_COMPILER={tools}/g++",
    )
    inputs = call(
        tools / "ninja", "-C", tmp_path, "-t", "inputs", "-E", "trainer_tests", "engine_bench"
    )
    pending = {kit / line for line in inputs.stdout.splitlines() if line.startswith(str(kit))}
    pending = {path for path in pending if path.suffix == ".cc"}
    assert kit / "worker/trainer/engine/engine.cc" in pending
    seen = set()
    while pending:
        seen.add(path := pending.pop())
        for name in re.findall(r'^#include "(.*)"', path.read_text(), re.MULTILINE):
            if not (kit / "third_party/include" / name).is_file():
                assert (kit / name).is_file(), f"{path} includes {name}, which the kit lacks"
                pending |= {kit / name} - seen


def test_the_kit_names_what_the_machine_lacks(kit, tmp_path):
    for name in ("bash", "dirname"):
        (tmp_path / name).symlink_to(shutil.which(name))

    def error(*steps, **variables):
        return call(kit / "run", *steps, status=1, env={"PATH": tmp_path, **variables}).stderr

    assert "building needs python3" in error()
    for name in ("python3", "g++", "cmake"):
        (tmp_path / name).symlink_to(shutil.which("false"))
    assert "python3 has no PyTorch. Set PYTHON" in error()
    assert "building needs nvcc" in error(PYTHON=sys.executable, CUDA_HOME=tmp_path)
    assert "trainer_tests is not built" in error("test")
    assert "Usage: run" in error("build", "tests")


@pytest.mark.parametrize(
    ("words", "error"),
    [([], "Usage"), (["kit"], "Usage"), (["gone/kit.tar.gz"], "a folder that exists")],
)
def test_packing_needs_one_file_that_it_can_write(tmp_path, words, error):
    assert error in call(PACK, *words, status=1, cwd=tmp_path).stderr


@pytest.mark.parametrize("words", [["--fix"], ["ballast", "--lint"], ["--lint", "ballast"]])
def test_a_wrong_option_is_refused_before_cuda_is_fetched(words):
    assert "Usage: scripts/build-cuda" in call(ROOT / "scripts/build-cuda", *words, status=1).stderr
