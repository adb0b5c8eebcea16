"""The package as pip builds it, from a git URL, and installs it elsewhere."""

import shutil
import sys

import pytest
import support
from support import SOURCE, run

pytestmark = pytest.mark.simulated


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
    options = ("unity=on", "unity_size=12", "optimization=0")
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

    code = "import millpond; print(millpond.install(), millpond._native.library_path())"
    assert inside("python", "-c", code).startswith(f"() {package}/lib/")
    assert "Simulated GPU" in inside("millpond", "info", "--device", "sim")

    under_run = ("millpond", "run", "--device", "sim", "--conf", "limit=1GiB", "--")
    code = "import sys, millpond; print(millpond._native.memory_info(0)[1], sys.meta_path[0])"
    assert inside(*under_run, place / "bin/python", "-c", code).startswith(f"{1 << 30} <sitecustom")
    # Python ignores SIGPIPE for itself. A program must ignore only what its caller did.
    ignored = ("grep", "SigIgn", "/proc/self/status")
    assert inside(*under_run, *ignored) == run(*ignored).stdout
