"""Compiling and caching the PyTorch adapter, and refusing what it cannot serve."""

import concurrent.futures
import re
import shutil
import sys

import pytest
import support
from support import python, run

# `./dev torch-headers` puts the headers and the two libraries of each supported end there.
RELEASES = sorted((support.SOURCE / ".deps").glob("c10-*/torch"))

LOAD = """
import sys, pathlib
from millpond import _adapter
print(_adapter.load(_adapter.Torch(pathlib.Path(sys.argv[1]), sys.argv[2], "13.0"))())
"""

on_this_machine = pytest.mark.simulated


@pytest.fixture
def site(tmp_path):
    """A folder of packages with CUDA's headers, and a compiler that notes each call."""
    headers = tmp_path / "nvidia/cu13/include"
    (headers / "crt").mkdir(parents=True)
    (headers / "cuda_runtime_api.h").write_text("#define CUDART_VERSION  13000\n")
    (headers / "crt/host_defines.h").touch()
    (tmp_path / "entry.c").write_text('char* millpond_install_in_torch() { return "built"; }')
    compiler = tmp_path / "compiler"
    compiler.write_text(
        f'#!/bin/sh\necho >> {tmp_path}/calls\nwhile [ "$1" != -o ]; do shift; done\n'
        f'echo half > "$2"; sleep 0.3\nexec cc -shared -fPIC {tmp_path}/entry.c -o "$2"\n'
    )
    compiler.chmod(0o755)
    return tmp_path


def load(site, version="2.11.0", **options):
    options = {"CXX": site / "compiler", "MILLPOND_CACHE_DIR": site / "cache"} | options
    return run(sys.executable, "-c", LOAD, site / "torch", version, **options)


def calls(site):
    return len((site / "calls").read_text())


@on_this_machine
def test_eight_ranks_compile_once_and_later_starts_need_no_compiler(site):
    with concurrent.futures.ThreadPoolExecutor(8) as ranks:
        assert [done.stdout for done in ranks.map(load, [site] * 8)] == ["b'built'\n"] * 8
    assert load(site, CXX="/nowhere").stdout == "b'built'\n"
    assert calls(site) == 1
    load(site, "2.12.0")
    assert calls(site) == 2
    assert {path.suffix for path in (site / "cache").iterdir()} == {".so", ".lock"}


@on_this_machine
@pytest.mark.parametrize("cache", ["cache", "entry.c/cache"])
def test_a_fresh_build_is_loaded_under_a_name_that_a_symbolizer_can_open(site, cache):
    code = """if True:
        import pathlib, sys; from millpond import _adapter
        library = _adapter._open(_adapter.Torch(pathlib.Path(sys.argv[1]), "2.11.0", "13.0"))
        print(pathlib.Path(library._name).is_file())
    """
    options = {"CXX": site / "compiler", "MILLPOND_CACHE_DIR": site / cache}
    assert run(sys.executable, "-c", code, site / "torch", **options).stdout == "True\n"


@on_this_machine
def test_a_damaged_file_is_built_again_and_a_cache_need_not_be_writable(site):
    load(site)
    next((site / "cache").glob("*.so")).write_text("damaged")
    assert load(site).stdout == "b'built'\n"
    done = load(site, MILLPOND_CACHE_DIR=site / "entry.c/cache")
    assert done.stdout == "b'built'\n" and "MILLPOND_CACHE_DIR" in done.stderr
    assert calls(site) == 3


@on_this_machine
@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({"CXX": "", "PATH": "/nowhere"}, r"needs a C\+\+20 compiler"),
        ({"CXX": "no-such-c++"}, "no such compiler"),
        ({"CXX": "c++"}, r"could not compile.*\n.*\n.*c10/"),
    ],
)
def test_a_missing_or_failing_compiler_is_a_clear_error(site, variables, words):
    assert re.search(words, load(site, check=False, **variables).stderr, re.S)
    assert not list((site / "cache").rglob("*.so"))


@on_this_machine
@pytest.mark.parametrize("release", ["OLDEST", "NEWEST"])
def test_it_compiles_against_each_end_of_the_supported_releases(tmp_path, release):
    from millpond import _adapter

    version = ".".join(map(str, getattr(_adapter, release)))
    found = [each for each in RELEASES if each.parent.name.startswith(f"c10-{version}.")]
    if not found or not shutil.which("nvcc"):
        pytest.skip(f"no headers of PyTorch {version} or of the CUDA toolkit")
    cuda = re.search(r"release (\S+),", run("nvcc", "--version").stdout)[1]
    _adapter.build(_adapter.Torch(found[0], version, cuda), tmp_path / "adapter.so")
    symbols = run("nm", "-DC", "--defined-only", tmp_path / "adapter.so").stdout
    assert "T millpond_install_in_torch" in symbols


@on_this_machine
@pytest.mark.parametrize(
    ("version", "cuda", "words"),
    [
        ("2.10.0+cu128", "12.8", "supports PyTorch 2.11 to"),
        ("3.0.0", "14.0", "and this is 3.0.0"),
        ("2.11.0+cpu", None, "built without CUDA"),
    ],
)
def test_another_pytorch_is_refused(tmp_path, version, cuda, words):
    (tmp_path / "torch.py").write_text(f"__version__ = {version!r}\nclass version: cuda = {cuda!r}")
    paths = {"PYTHONPATH": f"{tmp_path}:{support.PACKAGES}", "check": False}
    code = "import millpond; print(millpond.install({}))"
    assert words in run(sys.executable, "-S", "-c", code.format("'torch'"), **paths).stderr
    unnamed = run(sys.executable, "-S", "-c", code.format(""), **paths)
    assert words in unnamed.stderr if cuda else unnamed.stdout == "()\n"


@pytest.mark.needs("torch")
def test_a_late_install_is_refused_and_changes_nothing():
    code = """
        import millpond, torch
        torch.empty(1, device="cuda")
        try:
            millpond.install(options="limit=1MiB")
        except millpond.Error as error:
            print(error, torch.cuda.get_allocator_backend())
        assert millpond._native.memory_info(0)[1] > 1 << 20
        """
    assert re.fullmatch("it is too late to install.* native\n", python(code).stdout)


@pytest.mark.needs("torch")
def test_pytorchs_own_options_do_no_harm():
    code = """
        import millpond, torch
        millpond.install("torch")
        torch.empty(1, device="cuda")
        print(torch.cuda.get_allocator_backend(), torch.cuda.get_per_process_memory_fraction())
        """
    conf = "expandable_segments:True,per_process_memory_fraction:0.5"
    assert python(code, PYTORCH_CUDA_ALLOC_CONF=conf).stdout == "millpond 0.5\n"
    refused = python(code, check=False, PYTORCH_CUDA_ALLOC_CONF="backend:cudaMallocAsync")
    assert "take backend:cudaMallocAsync out" in refused.stderr


@pytest.mark.needs("torch")
def test_each_of_pytorchs_settings_that_has_no_effect_gets_one_warning():
    code = """
        import millpond, torch
        millpond.install("torch")
        for _ in range(2):
            torch.empty(1, device="cuda")
            torch._C._accelerator_setAllocatorSettings("max_split_size_mb:64")
            torch.cuda.empty_cache()
            torch.cuda.MemPool(no_split=True)
        """
    conf = "roundup_power2_divisions:[64:2,>:1], expandable_segments:True,"
    conf += "per_process_memory_fraction:0.5,pinned_num_register_threads:2"
    said = python(code, PYTORCH_ALLOC_CONF=conf).stderr
    named = re.findall(r"^millpond: warning: .* setting (.*) has no effect", said, re.M)
    assert named == [
        "roundup_power2_divisions",
        "expandable_segments",
        "max_split_size_mb",
        "no_split",
    ]


@pytest.mark.needs("torch")
def test_pytorchs_switch_for_no_caching_is_heeded():
    code = """
        import millpond, torch
        millpond.install("torch")
        torch.empty(1, device="cuda")
        torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(1))
        print(millpond.stats().allocations)
        """
    assert python(code, PYTORCH_NO_CUDA_MEMORY_CACHING=1).stdout == "0\n"


@pytest.mark.simulated
@pytest.mark.needs("torch")
def test_each_device_has_its_own_pool_and_counts_and_an_unused_one_no_context():
    python("""
        import concurrent.futures, millpond, torch
        support.runtime().simulate_devices(3)
        millpond.install("torch")
        torch.cuda.device_count = lambda: 3
        torch.cuda.set_device(1)
        tensors = [torch.empty(1 << 20, dtype=torch.uint8, device=device) for device in (1, 2, 2)]
        assert [torch.cuda.memory_allocated(device) >> 20 for device in range(3)] == [0, 1, 2]
        assert millpond.stats().live_bytes == 1 << 20
        torch.cuda.empty_cache()
        torch.cuda.memory_snapshot()
        assert not torch._C._cuda_hasPrimaryContext(0)

        tensors[0].copy_(tensors[1])
        tensors[2].copy_(tensors[0])
        del tensors
        assert [torch.cuda.memory_allocated(device) for device in range(3)] == [0, 0, 0]

        # Each thread allocates on its own device, and then frees the other's tensors.
        def allocate(device):
            return [torch.empty(512, dtype=torch.uint8, device=device) for _ in range(5000)]
        with concurrent.futures.ThreadPoolExecutor(2) as threads:
            made = list(threads.map(allocate, (1, 2)))
            assert [torch.cuda.memory_allocated(device) for device in (1, 2)] == [512 * 5000] * 2
            list(threads.map(list.clear, reversed(made)))
        for device in (1, 2):
            stats = torch.cuda.memory_stats(device)
            assert (stats["allocation.all.current"], stats["allocation.all.peak"]) == (0, 5000)
        torch.cuda.empty_cache()
        assert millpond.stats(2).held_bytes == 0
        assert not (seen := support.runtime().simulated_violations()), seen
        """)
