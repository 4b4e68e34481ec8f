"""Runs the convfuzz command."""

from __future__ import annotations

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ._errors import CannotTest

PASSED, FOUND, INTERRUPTED = 0, 1, 130


def find_program() -> str:
    """The command that was installed with this package, since its environment may not be on PATH."""
    for distribution in importlib.metadata.distributions(name="convfuzz"):
        for file in distribution.files or []:
            if file.name == "convfuzz" and (path := Path(str(file.locate()))).is_file():
                return str(path.resolve())
    if program := shutil.which("convfuzz"):
        return program
    raise CannotTest("cannot find the convfuzz command; install the package with pip")


@dataclass
class Run:
    directory: Path
    status: int
    output: str

    def read(self, name: str) -> dict[str, Any]:
        """A JSON file of the run. Empty if the run did not get so far."""
        path = self.directory / name
        return json.loads(path.read_text("utf-8")) if path.is_file() else {}

    def new_findings(self) -> list[dict[str, Any]]:
        return [finding for finding in self.read("summary.json").get("findings", []) if finding["new"]]

    def finding_path(self, finding: dict[str, Any]) -> Path:
        return self.directory / "findings" / finding["id"]


def run(flags: list[str], directory: Path, **variables: str) -> Run:
    shutil.rmtree(directory, ignore_errors=True)
    return Run(directory, *call(["run", f"--out={directory}", *flags], **variables))


def call(arguments: list[str], **variables: str) -> tuple[int, str]:
    """The exit status and the output."""
    command = [find_program(), *arguments, f"--python={sys.executable}"]
    # The worker imports what the caller can.
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            output = process.communicate()[0]
        except BaseException:
            # As from Ctrl-C or a test's time limit. Its janitor process then ends the workers.
            process.kill()
            raise
    if process.returncode == INTERRUPTED:
        raise KeyboardInterrupt
    return process.returncode, output
