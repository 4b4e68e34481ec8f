"""Finds a user's kernel from FILE.py:NAME, MODULE:NAME or FILE.pickle:NAME, in the worker and in repro.py."""

from __future__ import annotations

import functools
import importlib
import keyword
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convfuzz.worker.loading import BadAdapter
from convfuzz.worker.program import Lines

# The variables of the lines around the call, which the kernel's name must not hide.
TAKEN = {"x", "w", "y", "dx", "dw", "dy", "bias", "got", "want", "module", "here", "root", "np", "os", "sys", "torch"}


def split_file(path: Path) -> tuple[Path, str]:
    """The directory from which to import a file, and its module's name there."""
    parts = [] if path.stem == "__init__" else [path.stem]
    directory = path.parent
    while (directory / "__init__.py").is_file() and directory != directory.parent:
        parts.insert(0, directory.name)
        directory = directory.parent
    return directory, ".".join(parts)


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def can_import(name: str) -> bool:
    try:
        importlib.import_module(name)
    except Exception:  # noqa: BLE001 - a test file may load only under pytest, and its kernel may not need it
        return False
    return True


@dataclass
class Location:
    """`root` is the project's directory. Imports also come from `folders`, which are relative to it."""

    reference: str
    root: Path
    folders: list[str]

    def __post_init__(self) -> None:
        self.source, _, self.attribute = self.reference.rpartition(":")
        last = self.attribute.rpartition(".")[2]
        self.variable = last if is_name(last) and last not in TAKEN else "kernel"
        self.file = Path(self.source) if self.source.endswith(".py") else None
        self.module = self.source
        self.pickled: bytes | None = None
        self.imports: list[str] = []
        self.path_of_test: list[str] = []
        if self.source.endswith(".pickle"):
            # `convfuzz.check` writes this. A script prefers the file, if there is one, since a fix shows there.
            stored = pickle.loads(Path(self.source).read_bytes())
            self.pickled, self.imports = stored["kernel"], stored["imports"]
            self.path_of_test = stored.get("path", [])
            self.file = Path(stored["file"]) if stored["file"] else None
        self.directory = None
        if self.file:
            self.directory, self.module = split_file(self.file)

    def load(self) -> Any:
        wanted = [self.directory or self.root, self.root, *(self.root / folder for folder in self.folders)]
        sys.path[:0] = dict.fromkeys(str(folder) for folder in wanted if str(folder) not in sys.path)
        if self.pickled is not None:
            sys.path += [folder for folder in self.path_of_test if folder not in sys.path]
            self.imports = [name for name in self.imports if can_import(name)]
            return pickle.loads(self.pickled)
        module = importlib.import_module(self.module)
        found = getattr(module, "__file__", None)
        if self.file and not (found and self.file.samefile(found)):
            raise BadAdapter(f"Python already has a module named {self.module}; rename {self.file.name}")
        if found and not self.file:
            self.file = Path(found)
        try:
            return functools.reduce(getattr, self.attribute.split("."), module)
        except AttributeError:
            raise BadAdapter(f"{self.module} has no {self.attribute}") from None

    def search_lines(self, beside: Path) -> Lines:
        """Lines that put the project on the path, from its root or from anywhere below it."""
        folders = [".", *self.folders]
        lines = ["from pathlib import Path", "here = Path(__file__).resolve().parent"]
        if self.directory and self.directory.is_relative_to(self.root):
            folders.insert(0, str(self.directory.relative_to(self.root)))
        elif self.directory:
            (beside / "repro_origin.txt").write_text(str(self.directory), "utf-8")
            lines.append('sys.path += [note.read_text("utf-8") for note in here.glob("repro_origin.txt")]')
        root = "Path.cwd()"
        landmark = self.file or Path(self.source)
        if landmark.is_relative_to(self.root):
            has_it = f"(folder / {str(landmark.relative_to(self.root))!r}).exists()"
            root = f"next((folder for folder in [Path.cwd(), *here.parents] if {has_it}), Path.cwd())"
        return [*lines, f"root = {root}", f"sys.path[:0] = [str(root / name) for name in {[*dict.fromkeys(folders)]}]"]

    def script_lines(self, beside: Path) -> Lines:
        """Lines that load the kernel. Files that they read are written to `beside`."""
        lines = self.search_lines(beside)
        if self.pickled is not None and not self.file:
            (beside / "repro_kernel.pickle").write_bytes(self.pickled)
            note = "# The kernel's own code is as it was when the bug was found. What it imports is current."
            loading = f'{self.variable} = pickle.loads((here / "repro_kernel.pickle").read_bytes())'
            return [*lines, "import pickle", *(f"__import__({name!r})" for name in self.imports), note, loading]
        if all(map(is_name, self.module.split("."))) and self.attribute == self.variable:
            return [*lines, f"from {self.module} import {self.variable}"]
        return [
            *lines,
            "import importlib",
            f"{self.variable} = importlib.import_module({self.module!r}).{self.attribute}",
        ]
