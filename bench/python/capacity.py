"""Finds the largest batch that fits a cap, for jobs with streams, graphs or two libraries."""

from __future__ import annotations

import argparse
import bisect
import functools
import gc
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import millpond
import torch
from compare import BACKENDS, configure_children
from pausing import layer

from sharing import GIB, SPAWN, from_driver

WIDTH, LARGEST_BATCH = 1024, 1023
LENGTHS = (320, 512, 128, 448, 256, 384, 512, 192)


def inputs(batch: int, length: int) -> Any:
    return torch.randn(batch, length, WIDTH, device="cuda", dtype=torch.bfloat16)


def streams(model: Any, batch: int) -> None:
    """Requests of varying length take turns on four streams."""
    lanes = [torch.cuda.Stream() for _ in range(4)]
    torch.cuda.synchronize()
    for step, length in enumerate(LENGTHS):
        with torch.cuda.stream(lanes[step % 4]), torch.no_grad():
            model(inputs(batch, length))


def graphs(model: Any, batch: int) -> None:
    """Short requests are captured, in graphs that share a pool, and long ones run eagerly."""
    pool, kept = torch.cuda.graph_pool_handle(), []
    with torch.no_grad():
        model(inputs(1, 1))  # Libraries set themselves up outside a capture.
        for length in (64, 128, 256):
            graph, given = torch.cuda.CUDAGraph(), inputs(batch, length)
            with torch.cuda.graph(graph, pool):
                kept.append((graph, given, model(given)))
        for length in LENGTHS:
            model(inputs(batch, length))
            for graph, *_ in kept:
                graph.replay()


def two_libraries(model: Any, batch: int) -> None:
    """CuPy filters long signals, and PyTorch trains on a part of each."""
    import cupy

    for length in LENGTHS:
        signals = cupy.ones((batch, 4 * length, WIDTH), cupy.float32)
        filtered = (signals[:, 1:] - signals[:, :-1]) * signals[:, 1:]
        given = torch.from_dlpack(filtered)[:, :length].bfloat16()
        del signals, filtered
        model(given).float().square().mean().backward()
        model.zero_grad()


JOBS = {job.__name__: job for job in (streams, graphs, two_libraries)}


def release_all(model: Any) -> None:
    torch.cuda.synchronize()
    model.zero_grad()
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


def fails(job: Callable[[Any, int], None], model: Any, batch: int) -> bool:
    release_all(model)
    try:
        job(model, batch)
    except (MemoryError, RuntimeError) as error:
        if "out of memory" not in str(error).lower() and "ALLOC_FAILED" not in str(error):
            raise
        return True
    return False


def largest_batches(backend: str, names: list[str], cap: int) -> list[int]:
    if backend == "millpond":
        libraries = ("torch", "cupy") if "two_libraries" in names else ("torch",)
        millpond.install(*libraries)
    # It compiles for each new shape, and on a full card fails without saying why.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = torch.nn.Sequential(*(layer(WIDTH, "cuda") for _ in range(2)))
    for name in names:
        JOBS[name](model, 1)  # Loads the kernels, which take memory too.
    release_all(model)
    # Taking the rest of the card is a cap that means the same to every allocator.
    from_driver(torch.cuda.mem_get_info()[0] - cap)
    batches = range(1, LARGEST_BATCH + 1)
    return [
        bisect.bisect(batches, False, key=functools.partial(fails, JOBS[name], model))
        for name in names
    ]


def main() -> None:
    peers = ["default", "expandable"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--cap", type=float, default=4, help="GiB, besides the weights")
    arguments = parser.parse_args()
    print(f"{'largest batch':14}", *(f"{name:>14}" for name in arguments.jobs))
    for backend in ("millpond", *arguments.peers):
        configure_children(BACKENDS[backend])
        with ProcessPoolExecutor(1, SPAWN) as process:
            found = process.submit(
                largest_batches, backend, arguments.jobs, int(arguments.cap * GIB)
            ).result()
        print(f"{backend:14}", *(f"{batch:14}" for batch in found), flush=True)


if __name__ == "__main__":
    main()
