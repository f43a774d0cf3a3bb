"""A real Prometheus with the example config, and promtool."""

import json
import subprocess
import time
import urllib.error
import urllib.parse

import yaml
from harness import ROOT, TIMEOUT, http_get, reserve_address, tool, wait_for

DEPLOY = ROOT / "deploy/prometheus"


def promtool(*words, text=None):
    """What it printed, once it has passed."""
    command = [tool("promtool"), *words]
    result = subprocess.run(command, input=text, capture_output=True, text=True, timeout=TIMEOUT)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


def example_config(coordinator):
    """For this coordinator, and faster. The scrape jobs are renamed, since a chart's differ."""
    text = (DEPLOY / "prometheus.yml").read_text().replace("127.0.0.1:7461", coordinator)
    config = yaml.safe_load(text)
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(DEPLOY / name) for name in config["rule_files"]]
    for index, scrape in enumerate(config["scrape_configs"]):
        scrape["job_name"] = f"renamed-{index}"
        for discovery in scrape.get("http_sd_configs", []):
            discovery["refresh_interval"] = "200ms"
    return config


class Prometheus:
    """Scrapes a cluster's coordinator, and the workers that its /targets names."""

    def __init__(self, cluster):
        config = example_config(cluster.coordinator.http)
        (cluster.folder / "prometheus.yml").write_text(json.dumps(config))
        self.log_path = cluster.folder / "prometheus.log"
        self.address = reserve_address(cluster.reservations)
        self.started = time.time()
        command = ["prometheus", f"--web.listen-address={self.address}"]
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, cwd=cluster.folder, stderr=log)

    def close(self):
        self.process.terminate()
        self.process.wait(TIMEOUT)

    def _ready(self):
        assert self.process.poll() is None, self.log_path.read_text()
        try:
            return http_get(self.address, "/-/ready")
        except urllib.error.URLError:
            return False

    def api(self, path, parameters=()):
        wait_for(self._ready, "Prometheus to start")
        try:
            reply = http_get(self.address, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        except urllib.error.HTTPError as error:
            raise AssertionError(f"{parameters}: {error.read().decode()}") from None
        return json.loads(reply)["data"]

    def query(self, expression, at=None):
        """Each series' value, by its label values."""
        result = self.api("query", {"query": expression, "time": at or time.time()})["result"]
        return {tuple(r["metric"].values()): float(r["value"][1]) for r in result}

    def history(self, expression):
        """Each series' labels and its values since the start, which no late scrape can hide."""
        span = {"start": self.started, "end": time.time(), "step": 0.25}
        result = self.api("query_range", {"query": expression} | span)["result"]
        return [(r["metric"], [float(value) for _, value in r["values"]]) for r in result]

    def wait_for_scrape(self, *daemons):
        """A time, later than this call, at which Prometheus had a new scrape of each."""
        fresh = f"count by (instance) (timestamp(up) > {time.time()} and up == 1)"
        wanted = {(daemon.http,) for daemon in daemons}

        def scraped():
            now = time.time()
            return wanted <= self.query(fresh, at=now).keys() and now

        return wait_for(scraped, "a scrape of each daemon")
