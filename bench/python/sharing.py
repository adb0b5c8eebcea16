"""Has PyTorch processes share one card, on millpond and on its peers."""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any

import torch
from compare import BACKENDS, MIB, configure_children

GIB = 1024 * MIB
SPAWN = multiprocessing.get_context("spawn")
TURNS, NEIGHBOURS_SHARE, MODEL, TENSORS = 100, 20 * GIB, 8 * GIB, 300


def filled(size: int) -> Any:
    return torch.empty(size, dtype=torch.uint8, device="cuda").fill_(1)


def call_driver(name: str, *arguments: object) -> None:
    if status := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        raise RuntimeError(f"{name} gave {status}")


def from_driver(size: int) -> ctypes.c_uint64:
    address = ctypes.c_uint64()
    call_driver("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return address


class Sharer:
    """What a process does when it is asked. Times are on a clock that all processes share."""

    def __init__(self, peer: Connection) -> None:
        self.peer = peer
        self.model: list[Any] = []

    def take_turn(self) -> bool:
        size = int(0.6 * torch.cuda.mem_get_info()[1])
        try:
            kept = [filled(size // 64) for _ in range(64)]
        except torch.OutOfMemoryError:
            return False
        torch.cuda.synchronize()
        return bool(kept)

    def leave_free(self, size: int) -> None:
        from_driver(torch.cuda.mem_get_info()[0] - size)

    def time_driver(self, size: int) -> float:
        address = from_driver(size)
        start = time.monotonic()
        call_driver("cuMemFree_v2", address)
        address = from_driver(size)
        seconds = time.monotonic() - start
        call_driver("cuMemFree_v2", address)
        return seconds

    def time_allocation(self, size: int) -> float:
        start = time.monotonic()
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
        seconds = time.monotonic() - start
        tensor.fill_(1)
        torch.cuda.synchronize()
        return seconds

    def send_model(self) -> float:
        self.model = [filled(MODEL // TENSORS) for _ in range(TENSORS)]
        torch.cuda.synchronize()
        start = time.monotonic()
        self.peer.send(self.model)
        return start

    def use_model(self) -> float:
        self.model = self.peer.recv()
        self.model[-1].fill_(2)
        torch.cuda.synchronize()
        return time.monotonic()

    def drop_model(self) -> None:
        self.model = []
        torch.cuda.ipc_collect()


def serve(backend: str, orders: Connection, peer: Connection) -> None:
    if backend == "millpond":
        import millpond

        millpond.install("torch")
    filled(MIB)  # Starts CUDA and loads the kernel.
    torch.cuda.synchronize()
    sharer = Sharer(peer)
    orders.send(None)
    while True:
        method, arguments = orders.recv()
        try:
            orders.send(getattr(sharer, method)(*arguments))
        except RuntimeError as error:
            orders.send(RuntimeError(str(error).partition("\n")[0]))


def answer(worker: Connection) -> Any:
    if isinstance(result := worker.recv(), RuntimeError):
        raise result
    return result


def ask(worker: Connection, method: str, *arguments: object) -> Any:
    worker.send((method, arguments))
    return answer(worker)


@contextlib.contextmanager
def started(backend: str, count: int) -> Iterator[list[Connection]]:
    """The first two can send to each other."""
    configure_children(BACKENDS[backend])
    between = SPAWN.Pipe()
    workers = []
    with contextlib.ExitStack() as stack:
        for index in range(count):
            ours, theirs = SPAWN.Pipe()
            process = SPAWN.Process(target=serve, args=(backend, theirs, between[index % 2]))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            theirs.close()
            workers.append(ours)
        for worker in workers:
            answer(worker)
        yield workers


def spread(seconds: list[float]) -> str:
    least, median, most = (1000 * pick(seconds) for pick in (min, statistics.median, max))
    return f"{median:.1f} ms ({least:.1f} to {most:.1f})"


def turns(backends: list[str], _rounds: int) -> None:
    print(f"Four processes take turns at 60% of the card: failures in {TURNS} turns")
    for backend in backends:
        with started(backend, 4) as workers:
            failures = sum(not ask(workers[turn % 4], "take_turn") for turn in range(TURNS))
        print(f"  {backend:12} {failures}", flush=True)


def neighbour(_backends: list[str], rounds: int) -> None:
    print(f"Getting {NEIGHBOURS_SHARE // GIB} GiB from an idle neighbour")
    with started("millpond", 2) as workers:
        ask(workers[0], "leave_free", NEIGHBOURS_SHARE + GIB)
        floor = [ask(workers[0], "time_driver", NEIGHBOURS_SHARE) for _ in range(rounds)]
        # The first finds the memory free, and each later one finds it in the other's cache.
        ours = [
            ask(workers[turn % 2], "time_allocation", NEIGHBOURS_SHARE)
            for turn in range(rounds + 1)
        ][1:]
    ratio = statistics.median(ours) / statistics.median(floor)
    print(f"  {'driver':12} {spread(floor)}, for cuMemFree and cuMemAlloc")
    print(f"  {'millpond':12} {spread(ours)}, {ratio:.2f} times that", flush=True)


def time_lending(sender: Connection, receiver: Connection) -> float:
    receiver.send(("use_model", ()))
    start = ask(sender, "send_model")
    seconds = float(answer(receiver) - start)
    for worker in (receiver, sender):
        ask(worker, "drop_model")
    return seconds


def lending(backends: list[str], rounds: int) -> None:
    print(f"Lending {MODEL // GIB} GiB in {TENSORS} tensors, to the first use of the last")
    medians = {}
    for backend in backends:
        try:
            with started(backend, 2) as (sender, receiver):
                seconds = [time_lending(sender, receiver) for _ in range(rounds)]
        except (RuntimeError, EOFError) as error:
            print(f"  {backend:12} cannot share here: {error!r}", flush=True)
            continue
        medians[backend] = statistics.median(seconds)
        print(f"  {backend:12} {spread(seconds)}; first {1000 * seconds[0]:.1f}", flush=True)
    for peer in medians if "millpond" in medians else ():
        if peer != "millpond":
            print(f"  millpond over {peer}: {medians['millpond'] / medians[peer]:.2f}")


def main() -> None:
    rows = {row.__name__: row for row in (turns, neighbour, lending)}
    peers = ["default", "expandable"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=list(rows), default=list(rows))
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--rounds", type=int, default=5, help="of each timed row")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds is at least 1")
    for name in arguments.rows:
        rows[name](["millpond", *arguments.peers], arguments.rounds)


if __name__ == "__main__":
    main()
