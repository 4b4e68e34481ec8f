"""What `check` raises."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


class KernelFailure(AssertionError):
    """The kernel failed on a valid convolution, or no longer takes what it did.

    `findings` has the new entries of summary.json's `findings`.
    """

    __module__ = "convfuzz"

    def __init__(self, message: str, findings: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.findings = list(findings)


class NotTestedWarning(UserWarning):
    """Something was left out of a check, although no argument asked for that."""

    __module__ = "convfuzz"


class CannotTest(RuntimeError):
    """An argument is wrong, the kernel did not load, or too little could be tested."""

    __module__ = "convfuzz"
