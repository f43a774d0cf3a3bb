"""Runs `engine_bench`, and then the same models in the fastest PyTorch setting."""

import argparse
import json
import subprocess

from peer import fastest_peer
from qwen3 import Qwen3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the path of engine_bench")
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    options = parser.parse_args()

    result = subprocess.run([options.program, options.device], stdout=subprocess.PIPE, text=True)
    for ours in map(json.loads, result.stdout.splitlines()):
        model = Qwen3(**ours["model"])
        eager = [f"--threads={ours['threads']}", f"--device={options.device}"]
        eager += ["--bf16"] if options.device == "cuda" else []
        peer, seconds = fastest_peer(model, [eager, [*eager, "--compile"]][: 1 + options.compile])
        peer.close()
        print(
            f"{ours['name']}: Ballast {model.tokens / ours['seconds']:,.0f} tokens/s,"
            f" PyTorch ({peer.setting}) {model.tokens / seconds:,.0f},"
            f" ratio {seconds / ours['seconds']:.2f}",
            flush=True,
        )
    raise SystemExit(result.returncode)


if __name__ == "__main__":
    main()
