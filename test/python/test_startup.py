"""What `millpond run` does to a Python program."""

import sys

import pytest
import support
from support import COMMAND, STAND_INS, python, run

RUN = (COMMAND, "run", "--")


def test_a_program_without_the_libraries_imports_nothing_more():
    code = "import sys; print(sorted(set(sys.modules) - {'sitecustomize'}), sys.path)"
    plain = run(sys.executable, "-c", code, PYTHONPATH="/nowhere")
    served = run(*RUN, sys.executable, "-c", code, PYTHONPATH="/nowhere")
    assert (served.stdout, served.stderr) == (plain.stdout, "")


def test_the_programs_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('mine'); value = 3")
    code = "import sitecustomize; print(sitecustomize.value)"
    assert run(*RUN, *RUN, sys.executable, "-c", code, PYTHONPATH=tmp_path).stdout == "mine\n3\n"


@pytest.mark.parametrize(("flags", "count"), [((), 1), (("--preload-only",), 0)])
def test_a_library_is_set_up_when_it_is_imported_also_in_a_child(flags, count):
    inner = (
        "import importlib.util, sys; importlib.util.find_spec('cupy'); "
        "assert 'millpond' not in sys.modules; import cupy; "
        "print(len(cupy.allocators), type(cupy.__loader__).__name__, 'torch' in sys.modules)"
    )
    code = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {inner!r}])"
    done = run(COMMAND, "run", *flags, "--", sys.executable, "-c", code, PYTHONPATH=STAND_INS)
    assert (done.stdout, done.stderr) == (f"{count} SourceFileLoader False\n", "")


def test_a_program_may_also_call_install():
    code = "import millpond; print(millpond.install('cupy', options='limit=1GiB'))"
    done = run(*RUN, sys.executable, "-c", code, PYTHONPATH=f"{STAND_INS}:{support.PACKAGES}")
    assert (done.stdout, done.stderr) == ("('cupy',)\n", "")


def test_the_package_can_be_imported_where_it_was_not_installed(tmp_path):
    code = "import millpond; print(millpond.trim())"
    done = run(*RUN, sys.executable, "-c", code, PYTHONPATH=tmp_path)
    assert (done.stdout, done.stderr) == ("0\n", "")


def test_a_failure_to_set_up_is_one_message_and_the_program_goes_on(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.5.1'\nclass version: cuda = '12.4'")
    done = run(*RUN, sys.executable, "-c", "import torch; print('on')", PYTHONPATH=tmp_path)
    assert done.stdout == "on\n"
    assert done.stderr.count("\n") == 1 and "and this is 2.5.1" in done.stderr


def test_a_free_with_no_stream_gets_a_fence_at_once_unless_a_capture_is_open():
    code = """
        import ctypes, millpond
        support.enter_context()
        def churn():
            for _ in range(40):
                millpond._native.allocate_for_any_stream(16 << 20, 0, True)
            return millpond.stats().waits
        capturing = support.new_stream()
        print(churn())
        support.call("cuStreamBeginCapture_v2", capturing, 2)
        print(churn() > 0)
        support.call("cuStreamEndCapture", capturing, ctypes.byref(ctypes.c_void_p()))
        """
    assert python(code, before=RUN).stdout == "0\nTrue\n"


@pytest.mark.simulated
@pytest.mark.skipif(not support.RUNTIME.exists(), reason="built without the CUDA runtime")
def test_such_a_free_waits_for_the_peers_too():
    code = """
        from millpond import _native
        from support import MIB, copy, enter_context, gate
        support.runtime().simulate_devices(2)
        enter_context(1)
        source, target = (_native.allocate_for_any_stream(4 * MIB, each, True) for each in (0, 1))
        address, stream = source.address, support.new_stream()
        with gate(stream):
            copy(target.address, address, 4 * MIB, stream)
            enter_context(0)
            source.free()
            support.call("cuCtxSynchronize")
            assert _native.allocate_for_any_stream(4 * MIB, 0, True).address != address
            enter_context(1)
        """
    python(code, before=support.under_millpond_run())


@pytest.mark.needs("torch")
def test_an_unchanged_script_gets_the_pytorch_allocator():
    code = """
        import torch
        kept = torch.empty(1000, device="cuda")
        print(torch.cuda.get_allocator_backend(), torch.cuda.memory_allocated())
        """
    assert python(code, before=RUN, PYTHONPATH="/nowhere").stdout == "millpond 4096\n"
