"""The Python names, options, flags and JSON fields that every later release must keep."""

import dataclasses
import inspect
import json
import re

import millpond
import pytest
from support import COMMAND, SOURCE, python, run

pytestmark = pytest.mark.simulated
RELEASED = SOURCE / "test/data/released"


def check(name, found):
    listed = set((RELEASED / name).read_text().splitlines())
    assert set(found) == listed, f"add new names to {name}, and remove none"


def described(name, value):
    if not inspect.isfunction(value):
        return name
    plain = [
        each.replace(annotation=each.empty) for each in inspect.signature(value).parameters.values()
    ]
    return f"{name}{inspect.Signature(plain)}"


def members(kind):
    names = set(vars(kind))
    if dataclasses.is_dataclass(kind):
        names |= {field.name for field in dataclasses.fields(kind)}
    for name in names:
        if not name.startswith("_"):
            yield described(f"{kind.__name__}.{name}", getattr(kind, name, None))


def python_names():
    # A snapshot's items are public through it.
    kinds = [millpond._snapshot.Frame, millpond._snapshot.Site, millpond._snapshot.Tagged]
    for name in millpond.__all__:
        value = getattr(millpond, name)
        yield described(name, value)
        kinds += [value] if inspect.isclass(value) else []
    for name in ("__init__", "__enter__", "__exit__", "__cuda_array_interface__"):
        yield described(f"Borrowed.{name}", getattr(millpond.Borrowed, name))
    for kind in kinds:
        yield from members(kind)


def command_names():
    own, commands = re.split("subcommands:", run(COMMAND, "--help").stdout, flags=re.I)
    yield from re.findall(r"--[a-z-]+", own)
    for command in re.findall(r"^  ([a-z]+)  ", commands, re.M):
        for flag in re.findall(r"--[a-z-]+", run(COMMAND, command, "--help").stdout):
            yield f"{command} {flag}"


def option_names():
    return run(COMMAND, "run", "--help").stdout.split("The keys are")[1].split("\n\n")[0].split()


def fields_in(value, path):
    if isinstance(value, list):
        for item in value:
            yield from fields_in(item, path)
    elif isinstance(value, dict):
        for name, item in value.items():
            yield f"{path}.{name}"
            yield from fields_in(item, f"{path}.{name}")


def json_fields(folder):
    trace = RELEASED / "format-1.csv"
    for command in (
        ["info", "--device", "sim"],
        ["replay", "--device", "sim", "--fit", trace],
        ["report", trace, RELEASED / "format-1.jsonl", RELEASED / "format-1-sites.jsonl"],
    ):
        yield from fields_in(json.loads(run(COMMAND, *command, "--json").stdout), command[0])
    job = f"""
        import millpond, subprocess
        support.enter_context()
        block = millpond._native.allocate(256, 0, 0, None)
        subprocess.run([{str(COMMAND)!r}, "top", "--json"])
    """
    yield from fields_in(json.loads(python(job, MILLPOND_RUNTIME_DIR=str(folder)).stdout), "top")


def test_the_json_has_the_listed_fields(tmp_path):
    check("json.txt", json_fields(tmp_path / "run"))


def test_the_package_has_the_listed_names():
    check("python.txt", python_names())


def test_the_command_has_the_listed_flags():
    check("flags.txt", command_names())


def test_the_options_are_the_listed_ones_and_the_manual_has_each():
    check("options.txt", option_names())
    manual = (SOURCE / "docs/options.md").read_text()
    assert [key for key in option_names() if f"\n| `{key}` |" not in manual] == []


@pytest.mark.parametrize("command", [["info"], ["replay", "--fit", RELEASED / "format-1.csv"]])
def test_the_help_names_just_the_fields_of_the_json(command):
    printed = json.loads(run(COMMAND, *command, "--json", "--device", "sim").stdout)
    fields = {*printed, *printed.get("python", ()), *printed.get("devices", [()])[0]}
    help_text = run(COMMAND, command[0], "--help").stdout.split("JSON fields")[1]
    named = set(re.findall(r"\w+", help_text))
    assert fields <= named
    # The rest are for snapshots alone.
    assert {name for name in named - fields if re.match(r"(?!pytorch|earlier)\w+_", name)} == set()
