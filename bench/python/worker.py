"""Runs one job on one allocator, a step at a time, as compare.py asks in lines of JSON."""

from __future__ import annotations

import ctypes
import dataclasses
import gc
import json
import os
import sys
import time
from typing import Any

import jobs
import millpond
import torch


class Worker:
    def __init__(self, backend: str) -> None:
        self.ours = backend.startswith("millpond")
        self.run: jobs.Pass | None = None
        # cuDNN's attention compiles for each new shape, which would take most of the run.
        torch.backends.cuda.enable_cudnn_sdp(False)
        if self.ours:
            millpond.install("torch", options="sites=on" if backend.endswith("sites") else "")

    def be_deterministic(self) -> None:
        os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
        torch.use_deterministic_algorithms(True)
        # Filling new tensors would hide what the allocator left in them.
        torch.utils.deterministic.fill_uninitialized_memory = False

    def start(self, job: str, batch: int, options: str) -> None:
        if options:
            millpond.install("torch", options=options)
        self.run = jobs.build(job, batch)

    def one_pass(self) -> dict[str, Any]:
        assert self.run is not None
        torch.cuda.synchronize()
        start = time.perf_counter()
        value = self.run()
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        stats = torch.cuda.memory_stats()
        result = {
            "value": value,
            "seconds": seconds,
            "live": stats.get("requested_bytes.all.peak", 0),
            "held": stats["reserved_bytes.all.peak"],
        }
        if self.ours:
            pool = millpond.stats()
            result |= {"held": pool.peak_held_bytes, "pool": dataclasses.asdict(pool)}
        return result

    def clear(self) -> None:
        self.run = None
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    def fits(self, job: str, batch: int, cap: int) -> bool:
        """The rest of the card is taken, which is a cap that means the same to every allocator."""
        self.clear()
        driver, ballast = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
        size = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - cap
        if driver.cuMemAlloc_v2(ctypes.byref(ballast), ctypes.c_size_t(size)) != 0:
            raise RuntimeError(f"cannot take {size} bytes of the card")
        try:
            jobs.build(job, batch)()
        except RuntimeError as error:
            if "out of memory" not in str(error) and "ALLOC_FAILED" not in str(error):
                raise
            return False
        finally:
            driver.cuMemFree_v2(ballast)
        return True


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # What the libraries print is no answer.
    worker = Worker(sys.argv[1])
    for line in sys.stdin:
        method, arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers)
    os._exit(0)


if __name__ == "__main__":
    main()
