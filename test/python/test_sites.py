"""Python's stacks as sites, and millpond.snapshot()."""

import json
import sys
import textwrap

import pytest
import support
from support import MIB


@pytest.fixture
def run(tmp_path):
    """Runs a script with those options, and gives what it passes to `tell`."""

    def run_script(code, options="sites=on", name="job.py"):
        start = (
            "import json, support; support.prepare(); import millpond; from millpond import _native"
            "; MIB = 1 << 20; tell = lambda *all: print(json.dumps(all))\n"
        )
        script = tmp_path / name
        script.write_text(start + textwrap.dedent(code).lstrip())
        done = support.run(sys.executable, script, cwd=tmp_path, MILLPOND_CONF=options)
        return json.loads(done.stdout)

    return run_script


def test_a_snapshot_has_figures_by_tag_and_by_site_now_and_at_the_peak(run):
    now, peak, tags, tags_at_peak, callers, text = run("""
        def make(size): return _native.allocate(size, 0, 0, None)
        support.enter_context()
        with millpond.tag("kept"):
            kept = [make(2 * MIB) for _ in range(3)]
        _native.allocate(20 * MIB, 0, 0, None).free()
        seen = millpond.snapshot()
        assert seen.stats == millpond.stats()
        tell(
            [(site.line, site.function, site.live_bytes, site.blocks) for site in seen.sites],
            [(site.line, site.live_bytes) for site in seen.sites_at_peak],
            seen.tags["kept"], seen.tags_at_peak, seen.sites[0].frames[-1], str(seen),
        )
    """)
    assert now == [[2, "make", 6 * MIB, 3]]
    assert peak == [[6, 20 * MIB], [2, 6 * MIB]]
    assert tags == [6 * MIB, 3, 6 * MIB]
    assert tags_at_peak == {"": 20 * MIB, "kept": 6 * MIB}
    assert callers[1:] == [5, "<module>", True]
    assert "job.py:2 in make" in text


def test_sites_are_off_unless_asked_for(run):
    code = """
        support.enter_context()
        kept = _native.allocate(2 * MIB, 0, 0, None)
        tell(millpond.snapshot().sites, str(millpond.snapshot()))
    """
    sites, text = run(code, options="")
    assert sites == []
    assert "sites=on" in text


def test_the_line_is_the_users_or_else_that_of_an_installed_program(run, tmp_path):
    packages = tmp_path / "site-packages"
    (packages / "numba_like").mkdir(parents=True)
    (packages / "numba_like/__init__.py").write_text(
        "from millpond import _native\ndef empty(): return _native.allocate(2 << 20, 0, 0, None)"
    )
    (packages / "server.py").write_text(
        "import numba_like, support\nkept = []\n"
        "def serve(): support.enter_context(); kept.append(numba_like.empty())"
    )
    files = run(f"""
        import sys, threading; sys.path.append({str(packages)!r}); import server
        server.serve()
        thread = threading.Thread(target=server.serve); thread.start(); thread.join()
        tell(*[site.file for site in millpond.snapshot().sites])
    """)
    assert sorted(files) == [str(tmp_path / "job.py"), str(packages / "server.py")]


def test_odd_names_stay_text_in_the_log_and_in_the_message(run, tmp_path):
    code = """
        support.enter_context()
        kept = _native.allocate(2 * MIB, 0, 0, None)
        try: _native.allocate(1 << 42, 0, 0, None)
        except millpond.Error as error: tell(str(error))
    """
    (message,) = run(code, options="log=run.jsonl", name='="\x1b\udcff.py')
    assert "2.00 MiB at " in message
    assert '="\\x1b?.py:3 in <module>' in message
    records = list(map(json.loads, (tmp_path / "run.jsonl").read_text().splitlines()))
    assert records[0]["python"]
    assert next(each for each in records if each["type"] == "site")["frames"] == [
        {"file": f'{tmp_path}/="\x1b?.py', "line": 3, "function": "<module>", "own": True}
    ]


def test_a_call_into_the_driver_does_not_wait_for_pythons_lock():
    code = """
        import millpond
        support.enter_context()
        support.make("cuMemAlloc_v2", 2 << 20)
        print([frame.file for frame in millpond.snapshot().sites[0].frames])
    """
    device = ("--device", "sim") if support.is_simulated() else ()
    done = support.python(code, before=(support.COMMAND, "run", "--summary", *device, "--"))
    assert "ffi" in done.stdout
    assert "support.py" not in done.stdout


@pytest.mark.needs("torch")
def test_pytorch_names_the_line_and_a_backward_pass_its_forward_line_or_its_caller(run):
    message, plain, anomaly, callers = run("""
        import torch; millpond.install("torch"); kept = []; callers = []
        def empty(size): return torch.empty(size * MIB, dtype=torch.uint8, device="cuda")
        # As in PyTorch's own backward functions, no code of the user's is on the stack.
        class Hoard(torch.autograd.Function): pass
        exec(compile("def forward(_, x): return torch.empty_like(x)\\n"
            "def backward(_, x): kept.append(torch.empty(1 << 20, device='cuda')); return None",
            "/site-packages/torch/hoard.py", "exec"))
        Hoard.forward, Hoard.backward = staticmethod(forward), staticmethod(backward)
        def step():
            output = Hoard.apply(torch.empty(1, device="cuda", requires_grad=True))
            output.backward(torch.empty(1, device="cuda"))
            site, = [site for site in millpond.snapshot().sites if site.backward]
            kept.clear()
            callers.append([frame.line for frame in site.frames if frame.function == "<module>"])
            return site.line, site.live_bytes, site.frames[0].function
        big = empty(30)
        try: empty(1 << 20)
        except torch.OutOfMemoryError as error: message = str(error)
        plain = step()
        step()
        with torch.autograd.set_detect_anomaly(True, check_nan=False):
            tell(message, plain, step(), callers)
    """)
    assert "30.00 MiB at " in message
    assert "job.py:3 in empty" in message
    assert plain == [12, 4 * MIB, "HoardBackward"]
    assert anomaly == [11, 4 * MIB, "HoardBackward"]
    assert callers[1] == [callers[0][0] + 1]
