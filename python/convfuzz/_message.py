"""A failure, as pytest shows it."""

from __future__ import annotations

import json
import os
import re
import shlex
import textwrap
from pathlib import Path
from typing import Any

from ._command import Run

CALL_FOLLOWS = "# The failing call:"
FIRST_CHECK = re.compile(r" *(want(_\w+)? = |assert (np|all|shapes)\b)")
LATER_CALLS_FOLLOW = "# Later calls:"
MAX_LINE = 160
MAX_LOG_LINES = 20


def clipped(line: str) -> str:
    return line if len(line) <= MAX_LINE else line[: MAX_LINE - 3] + "..."


def section(heading: str, lines: list[str]) -> list[str]:
    return ["", heading, *("    " + clipped(line) for line in lines)] if lines else []


def title(directory: Path) -> str:
    heading = (directory / "README.md").read_text("utf-8").partition("\n")[0]
    return re.sub(r"\\(.)", r"\1", heading.removeprefix("# "))


def call_lines(script: Path, with_later_calls: bool) -> list[str]:
    """The script's lines for the call, without its loop and its checks."""
    lines = script.read_text("utf-8").partition(CALL_FOLLOWS + "\n")[2].splitlines()
    scaffolding = ("for _ ", "try:", "except ", "raise ", "got = ", "results", "import ")
    call = []
    for line in lines:
        if FIRST_CHECK.match(line) or (LATER_CALLS_FOLLOW in line and not with_later_calls):
            break
        if not line.lstrip().startswith(scaffolding):
            call.append(line)
    return textwrap.dedent("\n".join(call)).splitlines()


def log_lines(directory: Path) -> list[str]:
    """The end of the kernel's output. A traceback starts at the call, below the worker's own frames."""
    lines = (directory / "log.txt").read_text("utf-8", "replace").splitlines()
    calls = [index for index, line in enumerate(lines) if line.startswith('  File "<the call>"')]
    if calls:
        lines = lines[calls[-1] :]
    return lines[-MAX_LOG_LINES:]


def has_reference(run: Run) -> bool:
    return "reference" in dict(run.read("run.json")["target"]["options"])


def describe_finding(run: Run, finding: dict[str, Any], new_symptom: str = "") -> list[str]:
    directory = run.finding_path(finding)
    script = directory / "repro.py"
    lines = [f"{title(directory)} (finding {finding['id']})"]
    advice = ""
    if has_reference(run):
        # A crash or a hang leaves the call only in the log.
        said = (directory / "log.txt").read_text("utf-8", "replace") + "\n" + finding["message"]
        call = re.findall(r"^in (.* on \[.*)", said, re.MULTILINE)[-1:]
        lines += section("The shrunk call:", textwrap.wrap("".join(call), 110))
        advice = finding["message"].partition("\nadvice: ")[2]
    elif script.is_file():
        lines += section("The shrunk call:", call_lines(script, "later call" in finding["message"]))
    else:
        lines += section("The shrunk case:", textwrap.wrap(json.dumps(finding["case"]), 110))
    symptom = new_symptom or finding["message"].partition("\n")[0]
    symptom = re.sub(r"^it ", "It ", symptom)
    lines += ["", f"Symptom: {symptom}", f"Trigger: {finding['trigger']}"]
    if new_symptom:
        lines.append("         (The symptom has changed. The trigger and the report are from when it was found.)")
    if advice:
        lines.append(f"Advice:  {advice}")
    if finding.get("layers"):
        lines.append(f"Layers: {', '.join(finding['layers'])}")
    if finding["kind"] in ("error", "crash"):
        lines += section("Its output:", log_lines(directory))
    lines.append("")
    if script.is_file():
        lines.append(f"Script:  python {shlex.quote(os.path.relpath(script))}")
    return [*lines, f"Report:  {os.path.relpath(directory / 'README.md')}"]


def describe(run: Run, findings: list[dict[str, Any]], was_kept: bool, new_symptom: str = "") -> str:
    lines = []
    for finding in findings:
        lines += [*describe_finding(run, finding, new_symptom), ""]
    if was_kept:
        lines.append("This case was kept from an earlier run, and is tried first until it passes.")
    else:
        seed = run.read("summary.json")["seed"]
        lines.append(
            f"To repeat it, run the test again: the case is kept and tried first. Elsewhere, pass seed={seed}."
        )
    if not has_reference(run):
        lines.append(
            "If the kernel is not meant to take this call, narrow the test, as in excludes=['layouts'] or sizes='number'."
        )
    return "\n".join(lines)
