"""The package as pip builds it, from a git URL, and installs it elsewhere."""

import json
import re
import shutil
import sys

import pytest
import support
from support import SOURCE, run

pytestmark = pytest.mark.simulated


def beyond_the_runtimes(folder):
    """The shared libraries that the programs and libraries there need, but for the usual ones."""
    binaries = [*folder.rglob("*.so"), *folder.rglob("*.so.?"), *folder.glob("*/millpond")]
    table = run("readelf", "-d", *(path for path in binaries if path.is_file()), LC_ALL="C").stdout
    needed = set(re.findall(r"\(NEEDED\).*\[(.*)\.so", table))
    assert {"libc", "libmillpond"} <= needed
    runtimes = r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|c\+\+|c\+\+abi|millpond)|ld-.*"
    return {name for name in needed if not re.fullmatch(runtimes, name)}


def test_the_command_and_the_libraries_need_only_the_c_and_cpp_runtimes():
    options = json.loads((support.BUILD / "meson-info/intro-buildoptions.json").read_text())
    (choice,) = (each["value"] for each in options if each["name"] == "static_dependencies")
    # With "auto", Meson has warned of any that it could find only as a shared library.
    allowed = set() if choice == "enabled" else {"libsimdjson", "libzstd"}
    assert beyond_the_runtimes(support.BUILD / "src") <= allowed


def test_a_wheel_from_a_git_url_has_everything_inside(tmp_path):
    if not shutil.which("git"):
        pytest.skip("no git")
    # A repository of the files as they are now, committed or not.
    origin = tmp_path / "origin"
    for folder in ("include", "src"):
        shutil.copytree(SOURCE / folder, origin / folder)
    for name in ("README.md", "meson.build", "meson_options.txt", "pyproject.toml"):
        shutil.copy(SOURCE / name, origin)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "all"]):
        run("git", *command, cwd=origin)

    place = tmp_path / "an odd place"
    run(sys.executable, "-m", "venv", "--without-pip", place)
    pip = (sys.executable, "-m", "pip")
    options = ("unity=on", "unity_size=24", "optimization=0")
    quickly = [f"--config-settings=setup-args=-D{each}" for each in options]
    run(*pip, "wheel", "--no-cache-dir", *quickly, f"git+file://{origin}", cwd=tmp_path)
    shutil.rmtree(origin)
    (wheel,) = tmp_path.glob("millpond-*-abi3-linux_*.whl")
    run(*pip, "--python", place / "bin/python", "install", "--no-index", wheel)

    def inside(*command):
        return run(place / "bin" / command[0], *command[1:], cwd=place, PYTHONPATH="").stdout

    (package,) = place.glob("lib/*/site-packages/millpond")
    built = support.PACKAGES / "millpond"
    files = [path.relative_to(built) for path in built.rglob("*") if path.is_file()]
    assert [path for path in files if not (package / path).exists()] == []
    assert beyond_the_runtimes(package) == set()
    notices = (package / "THIRD_PARTY_NOTICES.txt").read_text().split("\n==== ")
    for name in ("fmt", "spdlog", "CLI11", "json", "simdjson", "zstd"):
        (notice,) = (each for each in notices if f"/{name} (" in each.splitlines()[0])
        assert "copyright" in notice.lower()

    code = "import millpond; print(millpond.install(), millpond._native.library_path())"
    assert inside("python", "-c", code).startswith(f"() {package}/lib/")
    info = inside("millpond", "info", "--device", "sim")
    assert "Simulated GPU" in info and f"{place}/bin/python: ready" in info
    version = inside("python", "-c", "import millpond; print(millpond.__version__)").strip()
    assert inside("millpond", "--version").split() == ["millpond", version]
    assert wheel.name.startswith(f"millpond-{version}-")
    trace = SOURCE / "bench/traces/gpt2_fixed.csv.zst"
    pools = inside("millpond", "report", "--json", trace, SOURCE / "test/data/job.jsonl")
    assert len(json.loads(pools)["pools"]) == 2

    under_run = ("millpond", "run", "--device", "sim", "--conf", "limit=1GiB", "--")
    code = "import sys, millpond; print(millpond._native.memory_info(0)[1], sys.meta_path[0])"
    assert inside(*under_run, place / "bin/python", "-c", code).startswith(f"{1 << 30} <sitecustom")
    # Python ignores SIGPIPE for itself. A program must ignore only what its caller did.
    ignored = ("grep", "SigIgn", "/proc/self/status")
    assert inside(*under_run, *ignored) == run(*ignored).stdout
