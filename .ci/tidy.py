"""Runs clang-tidy on the given files, joining those of one folder so that headers are read once.

Usage: tidy.py CLANG_TIDY BUILD_FOLDER FILES

The files are joined as text, since some checks pass over whatever was included. A batch with
findings is halved until each file is alone, so nothing that joining caused is ever reported.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

# A macro would change the files after it, and they could use a name that this one leaves unused.
AFFECTS_OTHERS = re.compile(r"^\s*(#\s*(define|undef) |using [\w:]+;|namespace \w+ =)", re.M)
# A macro makes readability-duplicate-include forget what the last file included.
BETWEEN_FILES = "\n#undef MILLPOND_NEXT_FILE\n"


def batches(build: Path, files: list[Path]) -> list[list[Path]]:
    flags: dict[Path, str] = defaultdict(str)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        own = (entry["file"], entry["output"])
        path = Path(entry["directory"], entry["file"]).resolve()
        flags[path] += shlex.join(word for word in words if not word.startswith(own))
    groups: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for file in files:
        is_alone = AFFECTS_OTHERS.search(file.read_text())
        groups[file if is_alone else file.parent, flags[file]].append(file)
    return sorted(groups.values(), key=len, reverse=True)


def passes(command: list[str], files: list[Path]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        # The joined text stands in for the first file, and so gets its flags and settings.
        joined, overlay = Path(folder, "joined"), Path(folder, "overlay")
        joined.write_text(BETWEEN_FILES.join(file.read_text() for file in files))
        root = {"type": "file", "name": str(files[0]), "external-contents": str(joined)}
        overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": [root]}))
        done = subprocess.run(
            [*command, f"--vfsoverlay={overlay}", files[0]], capture_output=True, text=True
        )
    if done.returncode == 0:
        return True
    if len(files) == 1:
        print(done.stdout + done.stderr, end="", flush=True)
        return False
    half = len(files) // 2
    if all([passes(command, files[:half]), passes(command, files[half:])]):
        why = next((line for line in done.stdout.splitlines() if "error: " in line), "")
        print(f"note: slower, as {len(files)} files pass only apart: {why}", flush=True)
        return True
    return False


def main() -> int:
    tidy, build, *names = sys.argv[1:]
    work = batches(Path(build), [Path(name).resolve() for name in names])
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(partial(passes, [tidy, "-p", build, "--quiet"]), work))
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
