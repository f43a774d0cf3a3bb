"""The planner beside greedy and replicate+pack: on real traces, under drift, and timed."""

import argparse
import csv
import os
import random
import tempfile
from collections import Counter
from collections.abc import Callable
from statistics import mean, median

from harness import BENCH, Json, ballast, describe_cpu

TRACES = BENCH.parent / "tests/fixtures/traces"
CASES = {
    "OLMoE": ("olmoe_domains.csv", (8, 16)),
    "DeepSeek-V2-Lite": ("deepseek_v2lite_tasks.csv", (8, 16)),
    "Mixtral": ("mixtral_domains.csv", (2, 4)),
}

Loads = list[int]
Trace = list[list[Loads]]  # By step and layer.
Placement = list[list[int]]


def read_trace(name: str) -> Trace:
    steps: dict[str, list[Loads]] = {}
    for step, _, *loads in list(csv.reader((TRACES / name).read_text().splitlines()))[1:]:
        steps.setdefault(step, []).append([int(load) for load in loads])
    return list(steps.values())


def balance(trace: Trace, ranks: int, spare: int = 0) -> list[Json]:
    with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
        writer = csv.writer(file)
        writer.writerow(["step", "layer", *(f"e{e}" for e in range(len(trace[0][0])))])
        for step, layers in enumerate(trace):
            writer.writerows([step, layer, *loads] for layer, loads in enumerate(layers))
        file.flush()
        return ballast("balance", file.name, "--ranks", ranks, "--spare-slots", spare)


def pack(loads: Loads, ranks: int, spare: int = 0) -> Placement:
    """Greedy, or with spare slots replicate+pack."""
    replicas = Counter(range(len(loads)))

    def per_replica(expert: int) -> float:
        return loads[expert] / replicas[expert]

    for _ in range(spare * ranks):
        replicas[max(replicas, key=per_replica)] += 1
    placement: Placement = [[] for _ in range(ranks)]
    for expert in sorted(replicas.elements(), key=per_replica, reverse=True):
        not_full = (held for held in placement if len(held) < replicas.total() // ranks)
        min(not_full, key=lambda held: sum(map(per_replica, held))).append(expert)
    return placement


def imbalance(loads: Loads, placement: Placement) -> float:
    replicas = Counter(expert for held in placement for expert in held)
    peak = max(sum(loads[expert] / replicas[expert] for expert in held) for held in placement)
    return peak * len(placement) / sum(loads)


def planned(trace: Trace, lines: list[Json]) -> float:
    return mean(
        mean(map(imbalance, layers, line["placement"]))
        for layers, line in zip(trace, lines, strict=True)
    )


def shares_moved(trace: Trace, lines: list[Json]) -> list[float]:
    return [line["experts_moved"] / sum(map(len, trace[0])) for line in lines]


def compare(name: str, trace: Trace, ranks: int) -> None:
    rows = [loads for layers in trace for loads in layers]
    slots = len(rows[0]) // ranks
    static = [list(range(rank * slots, (rank + 1) * slots)) for rank in range(ranks)]
    greedy = [pack(loads, ranks) for loads in rows]
    greedy_moved = mean(
        e // slots != rank for plan in greedy for rank, held in enumerate(plan) for e in held
    )
    afresh, chained = balance([rows], ranks), balance(trace, ranks)
    print(
        f"{name:17} {ranks:5} {mean(imbalance(loads, static) for loads in rows):7.3f}"
        f" {afresh[0]['lower_bound']:6.3f}"
        f" {mean(map(imbalance, rows, greedy)):7.3f} {greedy_moved:3.0%}"
        f" {planned([rows], afresh):8.3f} {shares_moved([rows], afresh)[0]:3.0%}"
        f" {planned(trace, chained):9.3f} {mean(shares_moved(trace, chained)):3.0%}"
        f" {mean(imbalance(loads, pack(loads, ranks, 1)) for loads in rows):15.3f}"
        f" {planned(trace, balance(trace, ranks, 1)):11.3f}"
    )


def follow(name: str, trace: Trace, ranks: int) -> None:
    for spare in (0, 1):
        lines = balance(trace, ranks, spare)
        moved = shares_moved(trace, lines)[1:]
        print(
            f"{name:22} {spare:5} {mean(moved):11.1%} {max(moved):11.1%}"
            f" {planned(trace, lines):10.3f} {mean(line['lower_bound'] for line in lines):6.3f}"
        )


def changing_loads(start: list[Loads], steps: int, rng: random.Random) -> dict[str, Trace]:
    def sample(loads: Loads) -> Loads:
        """With the variance of a Poisson count."""
        return [max(0, round(rng.gauss(load, load**0.5))) for load in loads]

    def drift(spread: float) -> Trace:
        trace = [[[1000 * load for load in loads] for loads in start]]
        while len(trace) < steps:
            trace.append(
                [[round(x * rng.lognormvariate(0, spread)) for x in loads] for loads in trace[-1]]
            )
        return trace

    return {
        "steady": [start] * steps,
        "steady, sampled": [[sample(loads) for loads in start] for _ in range(steps)],
        "drift of 1% a step": drift(0.01),
        "drift of 3% a step": drift(0.03),
    }


def cpu_seconds_of_children() -> float:
    return os.times().children_user + os.times().children_system


def time_plans(name: str, draw: Callable[[], float], steps: int) -> None:
    trace = [[[round(1000 * draw()) for _ in range(256)] for _ in range(58)] for _ in range(steps)]
    for spare in (0, 1):
        cpu_before = cpu_seconds_of_children()
        times = [1000 * line["seconds"] for line in balance(trace, 32, spare)]
        cpu = 1000 * (cpu_seconds_of_children() - cpu_before) / steps
        print(f"{name:22} {spare:5} {median(times):10.1f} {max(times):11.1f} {cpu:22.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20, help="of each made-up trace")
    options = parser.parse_args()
    rng = random.Random(0)
    print(f"{describe_cpu()}\n\nImbalance and share moved")
    print(
        "trace             ranks  static  bound      greedy  from static  step by step"
        "  replicate+pack  spare slot"
    )
    for name, (file, all_ranks) in CASES.items():
        for ranks in all_ranks:
            compare(name, read_trace(file), ranks)

    print("\nDeepSeek-V2-Lite's first step, continued, on 8 ranks")
    print("load                   spare  mean moved  most moved  imbalance  bound")
    start = read_trace(CASES["DeepSeek-V2-Lite"][0])[0]
    for name, trace in changing_loads(start, options.steps, rng).items():
        follow(name, trace, 8)

    print("\n58 layers of 256 experts on 32 ranks, with a new load at each step")
    print("load                   spare  median ms  slowest ms  CPU ms, with the file")
    time_plans("lognormal, sigma 0.5", lambda: rng.lognormvariate(0, 0.5), options.steps)
    time_plans("lognormal, sigma 1", lambda: rng.lognormvariate(0, 1), options.steps)
    time_plans("Dirichlet, alpha 0.5", lambda: rng.gammavariate(0.5, 2), options.steps)


if __name__ == "__main__":
    main()
