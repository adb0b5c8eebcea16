"""One rank of DDP and of both forms of FSDP, beside the same model trained alone.

It knows nothing of millpond. Usage: distributed.py nccl|gloo
"""

import os
import sys

import torch
import torch.distributed as distributed
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).cuda()


def losses(model):
    """Every rank has the same batches, so averaging their gradients changes nothing."""
    optimizer = torch.optim.SGD(model.parameters(), 0.5)
    torch.manual_seed(1)
    seen = []
    for step in range(8):
        loss = model(torch.randn(64 + 32 * step, 512, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seen.append(loss.detach())
    return torch.stack(seen)


def shard_each_layer(model):
    mesh = DeviceMesh.from_group(distributed.group.WORLD, "cuda")
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return model


def wrap_each_layer(model):
    return FullyShardedDataParallel(model, auto_wrap_policy=ModuleWrapPolicy({torch.nn.Linear}))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
distributed.init_process_group(sys.argv[1])
expected = losses(network())
for wrap in (torch.nn.parallel.DistributedDataParallel, wrap_each_layer, shard_each_layer):
    torch.testing.assert_close(losses(wrap(network())), expected, rtol=1e-4, atol=1e-6)
    os.write(1, f"{wrap.__name__} agrees on {torch.cuda.get_allocator_backend()}\n".encode())
distributed.destroy_process_group()
