import signal

import pytest

pytest.register_assert_rewrite("exposition", "harness", "prometheus")

from harness import TIMEOUT, Cluster  # noqa: E402 - its asserts must be registered first.


@pytest.fixture(autouse=True)
def fail_instead_of_hanging():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hung"))
    signal.alarm(2 * TIMEOUT)
    yield
    signal.alarm(0)


@pytest.fixture
def bare_cluster(tmp_path):
    """No daemon runs yet."""
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(bare_cluster):
    """A coordinator without workers."""
    bare_cluster.start_coordinator()
    return bare_cluster
