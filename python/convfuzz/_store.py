"""Keeps each test's failing cases under .convfuzz, to try them first next time, and names the file of what it tested."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from ._command import FOUND, Run


def digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:8]


class Store:
    """One directory for each test and kernel, and for each set of options, which may rule a kept case out."""

    def __init__(self, root: Path, kernel_name: str, identity: str, options: list[str]) -> None:
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        label = re.sub(r"[^\w.]+", "-", test.rpartition("::")[2] or kernel_name, flags=re.ASCII).strip("-.")[:60]
        self.directory = root / f"{label}-{digest(test, identity, options)}"
        # An option that narrows the test must not erase the memory of all else.
        choices = [option for option in options if re.match(r"--target-opt=(device|ranks|op)=", option)]
        self.tested = root / f"{label}-{digest(test, identity, choices)}.tested.json"
        self.failing = self.directory / "failing"
        self.last_failure = self.directory / "last-failure.txt"
        is_new = not root.exists()
        self.failing.mkdir(parents=True, exist_ok=True)
        if is_new:
            (root / ".gitignore").write_text("*\n")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Two runs of one test take turns."""
        with open(self.directory / ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def kept(self) -> list[Path]:
        return sorted(self.failing.glob("*.json"))

    def keep(self, run: Run, question: str) -> None:
        """`question` stands for all that the verdict depends on, apart from the kernel's code."""
        self.last_failure.write_text(f"{run.directory.name} {question}")
        for finding in run.new_findings():
            shutil.copyfile(run.finding_path(finding) / "case.json", self.failing / f"{finding['id']}.json")

    def run_that_kept(self, question: str) -> Run | None:
        """The run that last failed, if it asked the same question."""
        name, _, asked = self.last_failure.read_text().partition(" ") if self.last_failure.is_file() else ("", "", "")
        return Run(self.directory / name, FOUND, "") if asked == question else None
