"""Runs real PyTorch jobs on millpond and on PyTorch's three allocators. See docs/benchmarks.md."""

from __future__ import annotations

import argparse
import bisect
import dataclasses
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

MIB = 1 << 20
BACKENDS = {
    "default": "",
    "millpond": "",
    "expandable": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
WITH_SITES = "millpond, sites"


@dataclasses.dataclass(frozen=True)
class Job:
    steps: int
    batch: int
    batch_step: int = 0  # In the search for the largest batch, if it has one.
    limit: float = 0  # Over peak live, if it is also run under one.


JOBS = {
    "gpt2_fixed": Job(20, 8),
    "llama_lora_varlen": Job(50, 8, batch_step=1),
    "llama_generate": Job(6, 64, batch_step=4),
    "resnet_multiscale": Job(40, 96),
    "bert_four_streams": Job(240, 192, limit=1.25),
}


def configure_children(conf: str) -> None:
    """Processes that start from now on get these options for PyTorch, and none of the user's."""
    for name in ("MILLPOND_CONF", "PYTORCH_ALLOC_CONF"):
        os.environ.pop(name, None)
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = conf


class Worker:
    """A process of its own, since a process has one allocator."""

    def __init__(self, backend: str) -> None:
        configure_children(BACKENDS.get(backend, ""))
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("worker.py"), backend],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def send(self, method: str, *arguments: object) -> None:
        print(json.dumps([method, arguments]), file=self.process.stdin, flush=True)

    def answer(self) -> Any:
        assert self.process.stdout is not None
        if line := self.process.stdout.readline():
            return json.loads(line)
        raise RuntimeError(f"{self.process.args!r} failed; its error is above")

    def ask(self, method: str, *arguments: object) -> Any:
        self.send(method, *arguments)
        return self.answer()

    def end(self) -> None:
        self.process.communicate()


def ask_at_once(workers: list[Worker], method: str, *arguments: object) -> list[Any]:
    for worker in workers:
        worker.send(method, *arguments)
    return [worker.answer() for worker in workers]


class Comparison:
    """A timed pass has the GPU to itself, and the workers take turns, so that drift is shared."""

    def __init__(self, name: str, backends: list[str]) -> None:
        self.name, self.job = name, JOBS[name]
        self.workers = {backend: Worker(backend) for backend in backends}
        self.twin = Worker("default")  # Shows whether the default agrees with itself.
        self.limited = Worker("millpond") if self.job.limit else None

    def run(self, passes: int, cap: int, deterministic: bool) -> dict[str, Any]:
        everyone = [self.twin, *self.workers.values()]
        if deterministic:
            ask_at_once([*everyone, *filter(None, [self.limited])], "be_deterministic")
        ask_at_once(everyone, "start", self.name, self.job.batch, "")
        result: dict[str, Any] = {"twin": self.twin.ask("one_pass")}
        self.twin.end()
        result["passes"] = {backend: [] for backend in self.workers}
        for _ in range(1 + passes):
            for backend, worker in self.workers.items():
                result["passes"][backend].append(worker.ask("one_pass"))
        for worker in self.workers.values():
            worker.ask("clear")

        live = result["twin"]["live"]
        if self.limited:
            self.limited.ask(
                "start", self.name, self.job.batch, f"limit={int(live * self.job.limit)}"
            )
            result["limited"] = [self.limited.ask("one_pass") for _ in range(2)]
            self.limited.end()
        if cap and self.job.batch_step:
            result["batches"] = {
                backend: self.largest_batch(worker, live, cap)
                for backend, worker in self.workers.items()
            }
        for worker in self.workers.values():
            worker.end()
        return result

    def largest_batch(self, worker: Worker, live: int, cap: int) -> int:
        """By bisection, in a range that is widened if the answer is at either end."""
        step = self.job.batch_step

        def fails(steps: int) -> bool:
            return not worker.ask("fits", self.name, steps * step, cap)

        guess = self.job.batch * cap / live / step
        low, high = int(guess * 0.75) + 1, int(guess * 1.15) + 1
        first_failure = bisect.bisect(range(high + 1), False, low, key=fails)
        if first_failure == low:
            first_failure = bisect.bisect(range(low), False, 1, key=fails)
        while first_failure > high and not fails(first_failure):
            first_failure += 1
        worker.ask("clear")
        return (first_failure - 1) * step


def report(name: str, result: dict[str, Any]) -> None:
    live, passes = result["twin"]["live"], result["passes"]
    expected = passes["default"][0]["value"]
    print(f"\n{name}: peak live {live // MIB} MiB; the default gives {expected!r}", end="")
    print(
        " twice" if result["twin"]["value"] == expected else f", then {result['twin']['value']!r}"
    )
    print(f"{'':16} held/live  at the end  ms/step  over default (range)     batch  result")
    default_times = [each["seconds"] for each in passes["default"][1:]]
    for backend, (first, *warm) in passes.items():
        times = [each["seconds"] for each in warm]
        ratios = [ours / theirs for ours, theirs in zip(times, default_times, strict=True)]
        print(
            f"{backend:16} {first['held'] / live:9.3f} {warm[-1]['held'] / live:11.3f}"
            f" {statistics.median(times) / JOBS[name].steps * 1000:8.2f}"
            f"  {statistics.median(ratios):.4f} ({min(ratios):.4f} to {max(ratios):.4f})"
            f" {result.get('batches', {}).get(backend, ''):6}"
            f"  {'the same' if first['value'] == expected else repr(first['value'])}"
        )
    first, last = passes["millpond"][0]["pool"], passes["millpond"][-1]["pool"]
    moved = first["pages_moved"], last["pages_moved"] - first["pages_moved"]
    print(f"millpond: {last['waits']} waits; {moved[0]} pages moved, and then {moved[1]}")
    if WITH_SITES in passes:
        turns = zip(passes[WITH_SITES][1:], passes["millpond"][1:], strict=True)
        costs = [on["seconds"] / off["seconds"] for on, off in turns]
        print(
            f"sites on over off: {statistics.median(costs):.4f}"
            f" ({min(costs):.4f} to {max(costs):.4f})"
        )
    if "limited" in result:
        cold, warm = result["limited"]
        print(
            f"under a limit of {JOBS[name].limit} times live: held {warm['held'] / live:.3f},"
            f" {warm['seconds'] / statistics.median(default_times):.3f} of the default's time,"
            f" {'the same' if cold['value'] == expected else repr(cold['value'])}"
        )
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    peers = list(BACKENDS)[2:]
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers, help="besides default")
    parser.add_argument("--passes", type=int, default=3, help="timed ones, after the first")
    parser.add_argument("--cap", type=float, default=10, help="GiB, for batch sizes; 0 skips them")
    parser.add_argument("--deterministic", action="store_true", help="so that all results agree")
    parser.add_argument("--sites", action="store_true", help="add millpond with sites=on")
    parser.add_argument("--json", type=Path, help="write every reading here")
    arguments = parser.parse_args()
    if arguments.passes < 1:
        parser.error("--passes is at least 1")

    # All start now, to import side by side. None touches the GPU before its turn.
    backends = ["default", "millpond", *[WITH_SITES] * arguments.sites, *arguments.peers]
    comparisons = [Comparison(name, backends) for name in arguments.jobs]
    results = {}
    for comparison in comparisons:
        cap = int(arguments.cap * 1024) * MIB
        results[comparison.name] = comparison.run(arguments.passes, cap, arguments.deterministic)
        report(comparison.name, results[comparison.name])
        if arguments.json:
            arguments.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
