"""What each feature costs in step time on the reference job, against the job without."""

import argparse
import statistics

from harness import REFERENCE_JOB, WARM_UP_STEPS, describe_cpu, run_job

FULL_RECOMPUTE = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
VARIANTS = {
    "none": "",
    "reuse": "--reuse-fp32-param",
    "activation recompute": "--recompute-activation-function",
    "whole-layer recompute": FULL_RECOMPUTE,
    "8-bit moments": "--quant-states fp8",
    "released gradients": "--release-gradients --clip-grad 0",
    "Muon": "--optimizer muon --muon-extra-scale-factor 0.2",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=6)
    options = parser.parse_args()

    job = [REFERENCE_JOB, "--reuse-fp32-param=false", "--train-iters", options.steps]
    seconds: dict[str, list[float]] = {name: [] for name in VARIANTS}
    held = {}
    for _ in range(options.rounds):
        for name, flags in VARIANTS.items():
            run = run_job(*job, *flags.split())
            seconds[name] += [step["seconds"] for step in run.of("step")[WARM_UP_STEPS:]]
            held[name] = run.memory("activation_bytes")

    # Other work on the machine only ever adds time, so the fastest step is the steadier figure.
    print(f"{describe_cpu()}\nvariant                 fastest step  median step  activations MiB")
    for name, times in seconds.items():
        fastest = min(times) / min(seconds["none"])
        median = statistics.median(times) / statistics.median(seconds["none"])
        print(f"{name:23} {fastest:12.3f} {median:12.3f} {held[name] / 2**20:16.1f}")


if __name__ == "__main__":
    main()
