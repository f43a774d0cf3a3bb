import contextlib

import pytest
from control_plane import ControlPlane, Release


@pytest.fixture(scope="session")
def control_plane(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield ControlPlane(tmp_path_factory.mktemp("control-plane"), stack)


@pytest.fixture
def release(control_plane):
    """Not installed yet."""
    return Release(control_plane)
