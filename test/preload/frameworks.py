"""Unmodified framework code, most with each one's own cache off. Usage: frameworks.py JOB"""

import os
import sys

os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
os.environ["XLA_PYTHON_CLIENT_ALLOCATOR"] = "cuda_async"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def use_torch():
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(288, 4)
    model = torch.nn.Sequential(*layers).cuda()
    with torch.no_grad():
        return model(torch.randn(5, 3, 8, 8, device="cuda")).sum().item()


def use_cupy():
    import cupy

    cupy.cuda.set_allocator(None)
    values = cupy.arange(1 << 20) * 7919 % 10007
    return int(values[::3].sum())


def use_numba():
    import numpy
    from numba import cuda

    # Some releases of numba-cuda look this up, and newer ones of NumPy lack it.
    if not hasattr(numpy, "row_stack"):
        numpy.row_stack = numpy.vstack

    @cuda.jit
    def square(values):
        index = cuda.grid(1)
        if index < values.size:
            values[index] *= values[index]

    values = cuda.to_device(numpy.arange(100_000))
    square[391, 256](values)
    return int(values.copy_to_host().sum())


def use_jax():
    import jax.numpy as jnp

    return int((jnp.arange(1 << 20) * 7 % 101).sum())


def take_turns():
    """Each of three fills 60% of the card, twice round."""
    import cupy
    import jax.numpy as jnp
    import torch

    cupy.cuda.set_allocator(None)
    # JAX indexes with 32 bits, so even on a large card each array must have under 2**31 words.
    count = 64
    words = int(torch.cuda.mem_get_info()[1] * 0.6) // 4 // count
    makers = (
        lambda value: torch.full((words,), value, dtype=torch.int32, device="cuda"),
        lambda value: cupy.full(words, value, cupy.int32),
        lambda value: jnp.full(words, value, jnp.int32),
    )
    total = 0
    for make in makers * 2:
        arrays = [make(value) for value in range(count)]
        total += sum(int(array[-1]) for array in arrays)
        del arrays
    return total


def work_together():
    """Arrays of many sizes pass round all three with no copy."""
    del os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"]
    import cupy
    import jax.numpy as jnp
    import torch

    torch_stream, cupy_stream = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    kept, total = [], 0
    for turn in range(48):
        size = 11_000 * 9 ** (turn % 4)
        with torch.cuda.stream(torch_stream):
            first = torch.full((size,), turn, dtype=torch.int32, device="cuda")
            with cupy_stream:
                second = cupy.from_dlpack(first) + 1
                third = jnp.from_dlpack(second) * 2
            kept.append((turn, first, second, torch.from_dlpack(third)))
            # Each is read some turns later, so a block that was handed out twice would show.
            if len(kept) > 5:
                value, *arrays = kept.pop(turn % 5)
                for array, right in zip(arrays, (value, value + 1, 2 * value + 2), strict=True):
                    assert int(array.min()) == int(array.max()) == right
                    total += right
    return total


JOBS = {
    "torch": use_torch,
    "cupy": use_cupy,
    "numba": use_numba,
    "jax": use_jax,
    "turns": take_turns,
    "together": work_together,
}
print(JOBS[sys.argv[1]]())
