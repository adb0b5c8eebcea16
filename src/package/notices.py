#!/usr/bin/env python3
"""Gathers the licences of the libraries that are compiled into millpond, from their own packages.

Usage: notices.py OUTPUT SUBPROJECTS_FOLDER [SOURCE FILES WITH NOTICES IN THEIR COMMENTS]
"""

import re
import sys
from pathlib import Path

# Its home, its licence, and its names as a subproject or a distribution's package.
LIBRARIES = (
    ("fmtlib/fmt", "MIT", "fmt libfmt-dev"),
    ("gabime/spdlog", "MIT", "spdlog libspdlog-dev"),
    ("CLIUtils/CLI11", "BSD-3-Clause", "CLI11 cli11 cli11-devel libcli11-dev"),
    ("nlohmann/json", "MIT", "nlohmann_json nlohmann-json json-devel nlohmann-json3-dev"),
    ("simdjson/simdjson", "Apache-2.0", "simdjson libsimdjson-dev"),
    ("facebook/zstd", "BSD-3-Clause", "zstd libzstd libzstd-dev"),
)
SHARE = Path("/usr/share")
# Distributions keep one copy of the long licences, which their packages only name.
COMMON = (SHARE / "common-licenses", SHARE / "licenses/spdx")


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip()


def licence_files(subprojects: Path, licence: str, names: str) -> list[Path]:
    files = [folder / name for folder in COMMON for name in (licence, f"{licence}.txt")]
    for name in names.split():
        files += sorted(subprojects.glob(f"{name}-*/LICENSE*"))
        files += [SHARE / "doc" / name / "copyright", *sorted(SHARE.glob(f"licenses/{name}/*"))]
    return [file for file in files if file.is_file()]


def notices_in(source: Path) -> str:
    comments = re.findall(r"^/\*.*?\*/", read(source), re.S | re.M)
    return "\n\n".join(dict.fromkeys(each for each in comments if "Copyright (" in each))


def main() -> None:
    output, subprojects, *sources = map(Path, sys.argv[1:])
    parts = ["millpond's libraries and command contain code from these, under their own licences."]
    for home, licence, names in LIBRARIES:
        texts = dict.fromkeys(map(read, licence_files(subprojects, licence, names)))
        parts += [f"==== https://github.com/{home} ({licence})", *texts]
        if not texts:
            print(home)
    for source in sources:
        parts += [f"==== From {source.name}", notices_in(source)]
    output.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
