"""The Python files that a target is made of. A run is not resumed once one of them has changed."""

from __future__ import annotations

import functools
import os
import re
import sys
import types
from collections.abc import Iterator
from pathlib import Path

# The greeting must fit in a line of 1 MiB.
MOST_FILES = 4000
INSTALLED = re.compile(r".*/(?:site|dist)-packages/[^/]+|.*/lib(?:64)?/python3[^/]*")
IMPORT = re.compile(r"\b(?:from[ \t]+(\.*)([\w.]*)[ \t]+)?import[ \t]+(\([\w\s,]+|[\w., \t]+)")


def installation(file: str) -> str | None:
    """The installed package that holds the file, or the standard library."""
    found = INSTALLED.match(file)
    return found[0] if found else None


def loaded() -> Iterator[str]:
    for module in list(sys.modules.values()):
        # Any ordinary look at a lazy module would load it.
        if issubclass(type(module), types.ModuleType):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            if isinstance(file, str) and os.path.isabs(file):
                yield file


def imported_by(file: str, folders: list[Path]) -> Iterator[str]:
    """What its import statements name, including those in a function that has not been called yet."""
    try:
        source = Path(file).read_text("latin-1") if file.endswith(".py") else ""
    except OSError:  # Such as a module in an archive.
        return
    for dots, package, names in IMPORT.findall(source):
        starts = [Path(file).parent.joinpath(*[".."] * (len(dots) - 1))] if dots else folders
        for start in starts:
            for name in ["", *re.findall(r"[\w.]+", names)]:
                stem = os.path.normpath(start.joinpath(*package.split("."), *name.split(".")))
                yield from filter(os.path.isfile, [f"{stem}.py", f"{stem}/__init__.py"])


@functools.cache
def own_files(adapter: types.ModuleType) -> list[str]:
    """Of installed packages, only the kernel's own counts. The others go by the target's version."""
    ours = str(Path(__file__).parents[2]) + os.sep
    own_package = installation(getattr(adapter, "OWN_FILE", None) or "")
    files = {file for file in loaded() if installation(file) in (None, own_package) and not file.startswith(ours)}
    folders = [Path(folder).absolute() for folder in sys.path if not installation(folder)]
    unread = [file for file in files if not installation(file)]
    while unread and len(files) < MOST_FILES:
        found = {file for file in imported_by(unread.pop(), folders) if not file.startswith(ours)} - files
        files |= found
        unread += found
    # JSON cannot hold a path that is not text.
    return sorted(filter(str.isprintable, files))[:MOST_FILES]
