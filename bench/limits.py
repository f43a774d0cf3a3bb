"""What this machine can do at best, as PyTorch's simplest operations find it."""

import time
from collections.abc import Callable

import torch


def best_seconds(work: Callable[[], object], tries: int) -> float:
    times = []
    for _ in range(tries):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def gemm_flops(threads: int, bf16: bool) -> float:
    """Per second, in the fastest of a few large matmuls."""
    torch.set_num_threads(threads)
    dtype = torch.bfloat16 if bf16 else torch.float32

    def rate(rows: int, inner: int, columns: int) -> float:
        left, right = (
            torch.randn(rows, inner, dtype=dtype),
            torch.randn(columns, inner, dtype=dtype),
        )
        out = torch.empty(rows, columns, dtype=dtype)
        seconds = best_seconds(lambda: torch.mm(left, right.T, out=out), 15)
        return 2 * rows * inner * columns / seconds

    return max(rate(1024, 512, 1024), rate(2048, 512, 1536), rate(1536, 1536, 1536))


def memory_bandwidth(threads: int) -> float:
    """Bytes read and written per second, in the fastest of three passes over 512 MiB arrays."""
    torch.set_num_threads(threads)
    first, second = torch.ones(1 << 27), torch.ones(1 << 27)
    passes: list[tuple[int, Callable[[], object]]] = [
        (2, lambda: first.mul_(-1)),
        (2, lambda: first.copy_(second)),
        (3, lambda: first.add_(second)),
    ]
    return max(float(arrays * first.nbytes / best_seconds(work, 8)) for arrays, work in passes)
