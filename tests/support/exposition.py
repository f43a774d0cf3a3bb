"""Reads the daemons' /metrics pages."""

import json
import re
from typing import NamedTuple

from harness import http_get


class Sample(NamedTuple):
    name: str
    labels: dict
    value: float


def parse(line):
    name, labels, value = re.fullmatch(r"(\w+)(?:{(.*)})? (\S+)", line).groups("")
    # The format's three escapes are JSON's too.
    pairs = re.findall(r'(\w+)=("(?:[^"\\]|\\.)*")', labels)
    return Sample(name, {key: json.loads(text) for key, text in pairs}, float(value))


class Scrape:
    """What some daemons export at one moment."""

    def __init__(self, *daemons):
        self.pages = [http_get(daemon.http, "/metrics") for daemon in daemons]
        text = "".join(self.pages)
        self.types = dict(re.findall(r"^# TYPE (\w+) (\w+)$", text, re.MULTILINE))
        self.samples = [parse(line) for line in text.splitlines() if not line.startswith("#")]

    def values(self, name, *labels):
        """By those labels, which must tell its series apart."""
        found = [sample for sample in self.samples if sample.name == name]
        values = {tuple(s.labels[label] for label in labels): s.value for s in found}
        assert len(values) == len(found), found
        return values

    def value(self, name):
        """Of its only series."""
        return self.values(name)[()]

    def total(self, name):
        return sum(sample.value for sample in self.samples if sample.name == name)

    def of_job(self, job_id):
        return [sample for sample in self.samples if sample.labels.get("job_id") == job_id]
