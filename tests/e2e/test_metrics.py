"""The daemons' metrics, as a real Prometheus sees them."""

import json
import re
import socket
import subprocess
import urllib.error
import urllib.parse

import pytest
from harness import DENSE, SPREAD, http_get, series, wait_for


@pytest.fixture
def query(cluster, tmp_path):
    """Starts Prometheus, which finds the workers through the coordinator."""
    targets = {"url": f"http://{cluster.coordinator.http}/targets", "refresh_interval": "200ms"}
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [
            {"job_name": "workers", "http_sd_configs": [targets]},
            {
                "job_name": "coordinator",
                "static_configs": [{"targets": [cluster.coordinator.http]}],
            },
        ],
    }
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    log_path = tmp_path / "prometheus.log"
    address = free_address()
    command = ["prometheus", f"--web.listen-address={address}"]
    with log_path.open("w") as log, subprocess.Popen(command, cwd=tmp_path, stderr=log) as process:

        def ask(expression):
            path = "/api/v1/query?" + urllib.parse.urlencode({"query": expression})
            try:
                result = json.loads(http_get(address, path))["data"]["result"]
            except urllib.error.URLError:
                assert process.poll() is None, log_path.read_text()
                return {}
            return {tuple(r["metric"].values()): float(r["value"][1]) for r in result}

        yield ask
        process.terminate()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def test_expert_counts_add_up_to_tokens_times_top_k_in_each_layer(cluster, query):
    for _ in range(2):
        cluster.start_worker("--slots", 2)
    job = SPREAD | {"world-size": 4, "moe-router-topk": 3, "train-iters": 12}
    job |= {"enable-expert-placement": True, "expert-placement-freq": 3}
    job |= {"eval-interval": 4, "eval-iters": 1, "split": "9,1"}  # Evaluation must not count.
    job |= {"recompute-granularity": "full", "recompute-method": "block"}  # Nor must a rerun.
    job_id = cluster.submit(job | {"recompute-num-layers": 1})
    events = cluster.watch(job_id)
    moved = sum(plan["experts_moved"] for plan in events.of("placement"))
    assert moved > 0

    tokens = 12 * 8 * 16
    wait_for(lambda: query("sum(ballast_train_tokens_total)") == {(): tokens}, "a last scrape")
    for name in ("ballast_expert_tokens_total", "ballast_rank_tokens_total"):
        sums = query(f'sum by (layer) ({name}{{job_id="{job_id}"}})')
        assert sums == {("0",): 3 * tokens, ("1",): 3 * tokens}
    assert query("count(ballast_rank_tokens_total)") == {(): 2 * 4}
    assert query("sum(ballast_expert_migrations_total)") == {(): moved}
    last_imbalance = events.column("expert_imbalance")[-1]
    assert query("avg(ballast_expert_imbalance_ratio)")[()] == pytest.approx(last_imbalance)
    ended = 'sum(ballast_jobs_ended_total{state="succeeded"})'
    wait_for(lambda: query(ended) == {(): 1}, "the coordinator's metrics")


def test_jobs_share_each_family_and_their_series_go_when_they_have_ended(cluster):
    lasting = cluster.start_worker()
    ids = [cluster.submit(DENSE) for _ in range(2)]
    cluster.watch(ids[-1])
    counted = series(lasting.http, "ballast_train_tokens_total")
    assert {labels["job_id"]: value for labels, value in counted} == dict.fromkeys(ids, 6 * 8 * 16)
    assert len(re.findall("# TYPE ballast_train_tokens", http_get(lasting.http, "/metrics"))) == 1

    lasting.stop()
    forgetful = cluster.start_worker("--metrics-retention", 0)
    before = http_get(forgetful.http, "/metrics")
    cluster.watch(cluster.submit(DENSE))
    assert http_get(forgetful.http, "/metrics") == before
