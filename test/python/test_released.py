"""The Python names, options, flags and JSON fields that every later release must keep."""

import dataclasses
import inspect
import json
import re

import millpond
import pytest
from support import COMMAND, SOURCE, run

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
    yield described("Borrowed.__init__", millpond.Borrowed.__init__)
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
