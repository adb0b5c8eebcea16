"""Times pauses beside torch_memory_saver and a bare copy, and overflow beside PyTorch's allocators.

Each measurement has a process of its own, and the GPU to itself. See docs/benchmarks.md.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import millpond
import torch
from compare import BACKENDS, configure_children

GIB = 1 << 30
WIDTH = 4096
STEPS, SHORT, LONG = 50, 256, 1024
# The original's best set-up depends on the job, so it gets each.
SAVERS = ("saver", "saver, retained", "saver, as a MemPool", "saver, as a MemPool, retained")


def timed(action: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    action()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def layer(width: int, device: str) -> Any:
    return torch.nn.TransformerEncoderLayer(
        width, width // 128, 4 * width, batch_first=True, device=device, dtype=torch.bfloat16
    )


def bytes_of(model: Any) -> int:
    return sum(each.nbytes for each in model.parameters())


def time_pauses(who: str, size: int, keep: bool, turns: int) -> list[list[float]]:
    """A pause's seconds and a resume's, for each turn."""
    count = max(1, round(size / bytes_of(layer(WIDTH, "meta"))))
    model = torch.nn.ModuleList(layer(WIDTH, "meta") for _ in range(count))
    if who == "bare copy":
        device = torch.empty(bytes_of(model), dtype=torch.uint8, device="cuda")
        host = torch.empty(len(device), dtype=torch.uint8, pin_memory=True)
        copies = [
            functools.partial(to.copy_, source, non_blocking=True)
            for to, source in ((host, device), (device, host))
        ]
        return [[timed(each) for each in copies] for _ in range(turns)]

    saver: Any = millpond
    if who == "millpond":
        millpond.install("torch")
        region = millpond.region("weights", keep=keep)
    else:
        saver = importlib.import_module("torch_memory_saver").torch_memory_saver
        saver.hook_mode = "torch" if "MemPool" in who else "preload"
        saver.retain_cpu_backup = "retained" in who
        region = saver.region(enable_cpu_backup=keep)
    with region:
        model.to_empty(device="cuda")
    for number, each in enumerate(model.parameters()):
        each.data.fill_(number % 100)
    times = [[timed(saver.pause), timed(saver.resume)] for _ in range(turns)]
    if keep and not all((each == n % 100).all() for n, each in enumerate(model.parameters())):
        raise RuntimeError(f"{who} lost the contents")
    return times


def time_training(backend: str, limit: int, options: str) -> dict[str, Any]:
    """Each step's seconds, until one fails. The one in the middle is long."""
    if backend == "millpond":
        millpond.install("torch", options=f"limit={limit},{options}" if options else "")
    if limit and not options:
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    torch.manual_seed(1)
    model = torch.nn.Sequential(*(layer(1024, "cuda") for _ in range(12)))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)

    def step(length: int) -> None:
        batch = torch.randn(16, length, 1024, device="cuda", dtype=torch.bfloat16)
        model(batch).float().square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    seconds = []
    with contextlib.suppress(torch.OutOfMemoryError):
        for number in range(STEPS):
            seconds.append(timed(functools.partial(step, LONG if number == STEPS // 2 else SHORT)))
    return {"seconds": seconds, "peak": torch.cuda.max_memory_allocated()}


def apart(function: Callable[..., Any], *arguments: object, conf: str = "") -> Any:
    configure_children(conf)
    answer = subprocess.check_output(
        [sys.executable, __file__, "--call", json.dumps([function.__name__, arguments])]
    )
    return json.loads(answer.splitlines()[-1])


def compare_pauses(size: int, turns: int, keep: bool) -> None:
    configure = importlib.import_module("torch_memory_saver").configure_subprocess
    rows = {}
    for who in ("bare copy", "millpond", *SAVERS) if keep else ("millpond", *SAVERS[::2]):
        is_preloaded = who in SAVERS and "MemPool" not in who
        with configure() if is_preloaded else contextlib.nullcontext():
            first, *later = apart(time_pauses, who, size, keep, turns)
        rows[who] = [first[0], *map(statistics.median, zip(*later, strict=True))]
    print(f"\n{size / GIB:g} GiB, contents {'kept' if keep else 'discarded'}; seconds")
    print(f"{'':30} first pause    pause   resume  both over millpond's")
    for who, (first, pause, resume) in rows.items():
        ratio = (pause + resume) / sum(rows["millpond"][1:])
        print(f"{who:30} {first:11.3f} {pause:8.3f} {resume:8.3f} {ratio:21.2f}")
    if keep:
        _, out, back = rows["bare copy"]
        first, pause, resume = rows["millpond"]
        print(f"{'millpond over a bare copy':30}", end=" ")
        print(f"{first / out:11.2f} {pause / out:8.2f} {resume / back:8.2f}")


def compare_overflow() -> None:
    free = apart(time_training, "default", 0, "")
    limit = int(free["peak"] / 1.1)
    runs = {"default, with no limit": free}
    for backend, conf in BACKENDS.items():
        runs[backend] = apart(time_training, backend, limit, "", conf=conf)
    runs["millpond, overflow=8GiB"] = apart(time_training, "millpond", limit, "overflow=8GiB")
    print(
        f"\none step in {STEPS} needs 1.1 times {limit / GIB:.2f} GiB; over the time with no limit"
    )
    print(f"{'':30} steps before  the long one  steps after")
    middle = STEPS // 2
    # The first steps set up libraries and the optimizer.
    parts = slice(3, middle), slice(middle, middle + 1), slice(middle + 1, None)
    for who, run in runs.items():
        cells = [
            f"{statistics.median(own) / statistics.median(free['seconds'][part]):12.3f}"
            if (own := run["seconds"][part])
            else f"{'failed':>12}"
            for part in parts
        ]
        print(f"{who:30}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gib", type=float, default=16, help="how much to pause")
    parser.add_argument("--turns", type=int, default=6, help="pauses, with the first")
    parser.add_argument("--call", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.call:
        name, given = json.loads(arguments.call)
        print(json.dumps(globals()[name](*given)), flush=True)
        os._exit(0)  # The original's MemPools cannot be freed at exit.
    if arguments.turns < 2:
        parser.error("--turns is at least 2")
    if sys.modules.get("millpond._torch"):
        parser.error("under `millpond run` the peers would be millpond too")
    for keep in (True, False):
        compare_pauses(int(arguments.gib * GIB), arguments.turns, keep)
    compare_overflow()


if __name__ == "__main__":
    main()
