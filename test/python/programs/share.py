"""Sends the second of two CUDA tensors to another process, which adds to it."""

import millpond
import torch

millpond.install("torch")


def add_one(queue):
    queue.get().add_(1)
    torch.cuda.synchronize()


if __name__ == "__main__":
    context = torch.multiprocessing.get_context("spawn")
    neighbour, shared = (torch.full((1000,), value, device="cuda") for value in (1.0, 2.0))
    queue = context.SimpleQueue()
    queue.put(shared)
    child = context.Process(target=add_one, args=(queue,))
    child.start()
    child.join()
    print(shared.sum().item(), neighbour.sum().item())
