"""Kills, freezes and terminates a cluster's processes at seeded moments while it trains.

Every job must end with the digest of its undisturbed run, and no process may be left.
`scripts/campaign` runs a long one.
"""

import argparse
import collections
import contextlib
import os
import random
import signal
import tempfile
import time
from pathlib import Path

from harness import SPREAD, Cluster, inspect, is_running, phase_of, run, wait_for

BASE = SPREAD | {"train-iters": 120, "bf16": True, "moe-ffn-hidden-size": 37, "lr": 0.01}
BASE |= {"enable-expert-placement": True, "expert-placement-freq": 2}
OVERLAP = {"overlap-grad-reduce": True, "overlap-param-gather": True, "ddp-bucket-size": 1000}
JOBS = [
    BASE | {"reuse-fp32-param": True, "eval-interval": 25, "eval-iters": 2},
    BASE | OVERLAP | {"async-save": True, "quant-states": "fp8"},
    BASE | {"expert-placement-spare-slots": 1, "no-save-optim": True},
    BASE | {"world-size": 4, "async-save": True, "optimizer-selection": "fused_ema_adamw"},
]
SAVING = {"save-interval": 5, "keep-checkpoints": 2, "max-restarts": 1000, "progress-timeout": 2}
WORKERS, LIVE_JOBS, WORKER_TIMEOUT = 3, 2, 2
TARGETS = ["trainer", "worker", "coordinator"]
SIGNALS = [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM]
MOMENTS = ["any", "checkpoint", "placement"]


class Campaign:
    def __init__(self, folder, seed):
        self.folder = folder
        self.random = random.Random(seed)
        self.cluster = Cluster(folder)
        self.jobs = {}  # By id: its place in JOBS, and its save folder.
        self.thaws = []  # Each a time and a process's id.
        self.trainers_seen = set()
        self.faults = collections.Counter()
        self.phases = collections.Counter()
        self.start_coordinator()
        self.workers = [self.start_worker() for _ in range(WORKERS)]

    def start_coordinator(self):
        self.cluster.start_coordinator("--worker-timeout", WORKER_TIMEOUT)

    def start_worker(self):
        return self.cluster.start_worker("--slots", 2, wait=False)

    def live_jobs(self):
        jobs = self.cluster.call("jobs")
        return [job for job in jobs if job["state"].endswith(("QUEUED", "RUNNING"))]

    def tend(self):
        """Thaws what is due, and replaces the workers that have ended."""
        for thaw in [thaw for thaw in self.thaws if thaw[0] <= time.monotonic()]:
            self.thaws.remove(thaw)
            with contextlib.suppress(ProcessLookupError):
                os.kill(thaw[1], signal.SIGCONT)
        for index, worker in enumerate(self.workers):
            if worker.process.poll() is not None:
                self.workers[index] = self.start_worker()

    def trainers(self):
        self.tend()
        found = [(worker, pid) for worker in self.workers for pid in worker.trainers()]
        self.trainers_seen |= {pid for _, pid in found}
        return found

    def keep_busy(self):
        for _ in range(LIVE_JOBS - len(self.live_jobs())):
            index, save = len(self.jobs) % len(JOBS), self.folder / f"save-{len(self.jobs)}"
            self.jobs[self.cluster.submit(JOBS[index] | SAVING | {"save": save})] = index, save

    def await_moment(self, moment):
        """A trainer, with its worker, as soon as it is in that phase."""
        if moment == "any":
            time.sleep(self.random.uniform(0, 1.5))
        while True:
            self.keep_busy()
            trainers = self.trainers()
            self.random.shuffle(trainers)
            deadline = time.monotonic() + 0.3
            while time.monotonic() < deadline:
                for worker, pid in trainers:
                    phase = phase_of(pid)
                    if phase and moment in ("any", phase):
                        return worker, pid, phase
                time.sleep(0.0002)

    def strike(self, target, number, moment):
        worker, trainer, phase = self.await_moment(moment)
        coordinator = self.cluster.coordinator
        pid = {"trainer": trainer, "worker": worker.process.pid}.get(
            target, coordinator.process.pid
        )
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            return False
        self.faults[target, signal.Signals(number).name] += 1
        self.phases[phase] += 1
        # Some outages end before their time-out, and some after it.
        outage = self.random.uniform(0.1, 2 * WORKER_TIMEOUT)
        if number == signal.SIGSTOP:
            self.thaws.append((time.monotonic() + outage, pid))
        if target == "coordinator":
            time.sleep(outage)
            self.tend()
            if number != signal.SIGSTOP:
                coordinator.process.wait()
                self.start_coordinator()
        return True

    def run(self, faults):
        kinds = [(t, s, m) for t in TARGETS for s in SIGNALS for m in MOMENTS]
        plan = []
        while len(plan) < faults:
            plan += self.random.sample(kinds, len(kinds))
        for fault in plan[:faults]:
            while not self.strike(*fault):
                pass
        while self.trainers() or self.live_jobs():
            time.sleep(0.2)

    def check(self):
        """Returns the number of attempts."""
        used = {index for index, _ in self.jobs.values()}
        digests = {index: run(JOBS[index]).digest for index in used}
        listed = {job["job_id"]: job for job in self.cluster.call("jobs")}
        assert listed.keys() == self.jobs.keys()
        for job_id, (index, save) in self.jobs.items():
            events = self.cluster.watch(job_id)
            assert events.of("summary")[-1]["weights_digest"] == digests[index], job_id
            assert inspect(save)["weights_digest"] == digests[index], job_id
        return sum(job["attempt"] for job in listed.values())

    def close(self):
        self.cluster.close()
        wait_for(lambda: not any(map(is_running, self.trainers_seen)), "the trainers to end")


def run_campaign(folder, faults, seed):
    start = time.monotonic()
    with contextlib.closing(Campaign(folder, seed)) as campaign:
        campaign.run(faults)
        attempts = campaign.check()
    return {
        "faults": dict(sorted(campaign.faults.items())),
        "phase of a trainer at the time": dict(campaign.phases),
        "jobs": len(campaign.jobs),
        "attempts": attempts,
        "seconds": round(time.monotonic() - start),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=108)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    # It stays, for the daemons' logs.
    folder = Path(tempfile.mkdtemp(prefix="ballast-campaign-"))
    print(f"Working in {folder}", flush=True)
    for name, figure in run_campaign(folder, options.faults, options.seed).items():
        print(f"{name}: {figure}")
