import os
import signal
from pathlib import Path

import pytest

pytest.register_assert_rewrite("exposition", "harness", "prometheus")

import reference_models  # noqa: E402
from harness import TIMEOUT, Cluster  # noqa: E402 - its asserts must be registered first.

# A pytest worker runs a whole file, so that its fixtures and baseline runs are made once. The files
# of each group here share a worker too.
GROUPS = {
    "build": ["test_install", "test_package"],  # Both run Ninja in build/release.
    "transformers": ["test_export", "test_families", "test_origin"],
    "control-plane": ["test_helm_install", "test_pods"],
}
# These start first, so that no worker is left with a long one at the end.
LONGEST = ["build", "test_recovery", "test_checkpoints", "transformers", "test_walkthroughs"]
LONGEST += ["test_parallelism", "test_training", "test_metrics", "test_partitions", "test_campaign"]
LONGEST += ["test_megatron_takeover"]
LONGEST += ["test_megatron", "test_rank_costs", "test_resume", "test_isolation"]
LONGEST += ["test_client_trackers", "test_launchers", "test_scheduling"]
LONGEST += ["test_memory", "test_faults", "test_experts", "test_limits", "control-plane"]


def group_of(item):
    file = item.path.stem
    return next((group for group, files in GROUPS.items() if file in files), file)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """No workers for one file or a -k selection. Else two for each core, as many tests wait."""
    files = {Path(argument.partition("::")[0]) for argument in config.args}
    if config.option.keyword or (len(files) == 1 and files.pop().is_file()):
        return 0
    return min(2 * len(os.sched_getaffinity(0)), 8)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Marks the groups before pytest-xdist reads them, and sorts them after pytest's own sort."""
    if not hasattr(config, "workerinput"):
        return (yield)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(group_of(item)))
    result = yield
    order = list(dict.fromkeys([*LONGEST, *map(group_of, items)]))
    items.sort(key=lambda item: order.index(group_of(item)))
    return result


@pytest.fixture(autouse=True)
def fail_instead_of_hanging():
    signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the test hung"))
    signal.alarm(2 * TIMEOUT)
    yield
    signal.alarm(0)


@pytest.fixture
def torch():
    return reference_models.import_torch()


@pytest.fixture
def transformers():
    return reference_models.import_transformers()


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
