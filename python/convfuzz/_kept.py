"""The quick verdict on kept cases: one start of the worker, with no shrinking and no new script."""

from __future__ import annotations

from typing import Any

from . import _command, _message
from ._command import FOUND, PASSED
from ._errors import KernelFailure
from ._store import Store


def is_unchanged(finding: dict[str, Any], said: str) -> bool:
    """`replay` gives a message on one line, and cuts a long one short."""
    return finding["message"].replace("\n", " ").startswith(said.removesuffix("…"))


def all_pass(store: Store, question: str, target: list[str], has_known: bool) -> bool:
    """Raises if a kept case still fails. False means that only a new run can tell."""
    __tracebackhide__ = True
    earlier = store.run_that_kept(question)
    findings = {finding["id"]: finding for finding in earlier.new_findings()} if earlier else {}
    for case in store.kept():
        finding = findings.get(case.stem)
        # A new run finishes a finding that ran out of time.
        if not (earlier and finding and finding["shrunk"] and (earlier.finding_path(finding) / "repro.py").is_file()):
            return False
        status, output = _command.call(["replay", "--bisect", str(earlier.finding_path(finding)), *target])
        if status == FOUND:
            said = output.rpartition("\nfails: ")[2].strip()
            symptom = "" if is_unchanged(finding, said) else said.partition(" advice: ")[0]
            # Another error or crash needs its own log, and any other failure may be a known one.
            if not symptom or (finding["kind"] == "wrong_result" and not has_known):
                raise KernelFailure(_message.describe(earlier, [finding], True, symptom), [finding])
        if status != PASSED:
            return False
    print("convfuzz: the kept case now passes", flush=True)
    return True
