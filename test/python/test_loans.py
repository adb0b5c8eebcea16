"""Lending to other processes: by hand, and through each library's own means."""

import sys
import types

import millpond
import pytest
import support
from support import HERE, MIB, python, run, under_millpond_run


@pytest.mark.parametrize("backing", ["vmm", "direct"])
def test_a_borrower_shares_a_block_until_it_gives_it_back(card, backing):
    borrower = """
        import sys, millpond, pytest
        from support import MIB, fill, words_in
        support.enter_context()
        with millpond.Borrowed(bytearray.fromhex(sys.argv[1])) as borrowed:
            address = borrowed.address
            assert borrowed.__cuda_array_interface__ == {
                "version": 3, "shape": (3 * MIB,), "typestr": "|u1", "data": (address, False)
            }
            assert words_in(address, borrowed.size) == {7}
            fill(address, borrowed.size, 8, 0)
        with pytest.raises(millpond.Error, match="given back"):
            borrowed.__cuda_array_interface__
        """
    python(
        f"""
        import millpond, pytest, sys, textwrap
        from support import MIB, fill, words_in
        support.enter_context()
        neighbour, block = (millpond._native.allocate(3 * MIB, 0, 0, None) for _ in range(2))
        fill(block.address, 3 * MIB, 7, 0)
        support.call("cuCtxSynchronize")
        handle = millpond.lend(block.address)
        assert type(handle) is bytes and len(handle) == 64
        code = "import support; support.prepare()" + textwrap.dedent({borrower!r})
        support.run(sys.executable, "-c", code, handle.hex())
        assert words_in(block.address, 3 * MIB) == {{8}}
        block.free()
        assert millpond.stats().pinned_bytes == 0
        with pytest.raises(millpond.Error, match="has freed the block"):
            millpond.Borrowed(handle, 0)
        """,
        MILLPOND_CONF=f"backing={backing}",
        **card,
    )


@pytest.mark.simulated
@pytest.mark.skipif(not support.RUNTIME.exists(), reason="built without the CUDA runtime")
@pytest.mark.parametrize("steps", ["enable(); block = borrow()", "block = borrow(); enable()"])
def test_a_peer_reaches_a_borrowed_block_whenever_it_was_enabled(card, steps):
    borrower = f"""
        import sys, millpond
        def enable():
            support.enter_context(1)
            support.call("cuCtxEnablePeerAccess", support.make("cuDevicePrimaryCtxRetain", 0), 0)
        def borrow():
            return millpond.Borrowed(bytes.fromhex(sys.argv[1]), 0)
        support.runtime().simulate_devices(2)
        {steps}
        support.enter_context(1)
        support.fill(block.address, block.size, 8, 0)
        block.close()
        assert support.runtime().simulated_violations() == b""
        """
    python(
        f"""
        import millpond, sys, textwrap
        support.enter_context()
        block = millpond._native.allocate(3 << 20, 0, 0, None)
        code = "import support; support.prepare()" + textwrap.dedent({borrower!r})
        support.run(sys.executable, "-c", code, millpond.lend(block.address).hex())
        assert support.words_in(block.address, 3 << 20) == {{8}}
        """,
        before=under_millpond_run(),
        **card,
    )


def test_what_cannot_be_lent_or_borrowed_says_why():
    support.enter_context()
    block = millpond._native.allocate(MIB, 0, 0, None)
    array = types.SimpleNamespace(__cuda_array_interface__={"data": (block.address, False)})
    assert millpond.lend(array) == millpond.lend(block.address)
    for memory, kind, why in [
        (block.address + 512, millpond.Error, "512 bytes into its block"),
        (0, millpond.Error, "not millpond's memory"),
        (-1, ValueError, "no address"),
        ((1 << 64) + block.address, ValueError, "no address"),
        ([1, 2], TypeError, "not list"),
    ]:
        with pytest.raises(kind, match=why):
            millpond.lend(memory)
    with pytest.raises(ValueError, match="has 63"):
        millpond.Borrowed(millpond.lend(array)[:-1])
    with pytest.raises(TypeError):
        millpond.Borrowed(64)
    with pytest.raises(millpond.Error, match="the handle names none"):
        millpond.Borrowed(bytes(64))
    block.free()
    with pytest.raises(millpond.Error, match="cannot lend"):
        millpond.lend(array)


def send_tensors(*arguments, before=(), **variables):
    return run(*before, sys.executable, HERE / "programs/send_tensors.py", *arguments, **variables)


@pytest.mark.needs("torch")
class TestPyTorch:
    def test_a_child_that_installed_nothing_gets_tensors_and_keeps_its_allocator(self, card):
        assert send_tensors("tensors", "install", **card).stdout == "native\n"

    def test_tensors_pass_under_millpond_run(self, card):
        assert send_tensors("tensors", before=under_millpond_run(), **card).stdout == "millpond\n"

    def test_tensors_pass_when_both_have_installed(self, card):
        assert send_tensors("tensors", "install", "install-in-child", **card).stdout == "millpond\n"

    def test_a_receiver_that_cannot_be_prepared_is_told_what_it_needs(self, card):
        assert "needs_millpond_install" in send_tensors("unprepared", "install", **card).stdout

    def test_a_queue_that_cannot_lend_tells_both_ends(self, card):
        done = send_tensors("refused", "install", MILLPOND_CONF="backing=mempool", **card)
        assert ["use vmm or direct" in line for line in done.stdout.splitlines()] == [True] * 3

    def test_the_direct_backing_sends_the_drivers_handles(self, card):
        done = send_tensors("drivers", "install", MILLPOND_CONF="backing=direct", **card)
        assert done.stdout == "{2} {9}\n"

    @pytest.mark.gpu
    def test_a_borrowed_block_is_an_array_to_pytorch(self, torch):
        weights = torch.full((1000,), 3.0, device="cuda", requires_grad=True)
        torch.cuda.synchronize()
        python(
            f"""
            import millpond, torch
            borrowed = millpond.Borrowed({millpond.lend(weights)!r})
            torch.as_tensor(borrowed, device="cuda").view(torch.float32).add_(1)
            borrowed.close()
            """
        )
        assert weights.sum().item() == 4000


NUMBAS_OWN_IPC = """
    import numpy, pickle
    vars(numpy).setdefault("row_stack", numpy.vstack)
    from numba import cuda
    support.enter_context()
    array = cuda.device_array(1)
    pickle.dumps(array.get_ipc_handle())
    """


@pytest.mark.needs("numpy")
@pytest.mark.parametrize("backing, preload", [("vmm", False), ("direct", False), ("vmm", True)])
@pytest.mark.parametrize("library", ["cupy", "numba"])
def test_an_array_reaches_a_child_that_installed_nothing(card, library, backing, preload):
    if library == "cupy" and support.is_simulated():
        card["PYTHONPATH"] = f"{support.STAND_INS}:{support.PACKAGES}"
    elif not support.has("numba_cuda" if library == "numba" else library):
        pytest.skip(f"no {library}")
    elif library == "numba" and python(NUMBAS_OWN_IPC, check=False).returncode != 0:
        pytest.skip("Numba's own IPC does not work with these bindings and this driver")
    program = [*under_millpond_run() * preload, sys.executable, HERE / "programs/send_arrays.py"]
    done = run(*program, library, MILLPOND_CONF=f"backing={backing}", **card)
    assert done.stdout == "{1} {2} {9}\nTrue\n"
