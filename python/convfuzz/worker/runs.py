"""A model's runs and outputs, for adapters that declare `dynamic_sizes` and `second_output`."""

from __future__ import annotations

from typing import NamedTuple

from convfuzz.worker.program import Case, Data, Lines

# For such an adapter's SUPPORTS.
EXTRAS = ["second_output", "first_run", "first_run_second_output"]
FIRST = "first_"


class Run(NamedTuple):
    """The case's own run, or the one at another size that comes before it."""

    case: Case
    data: Data
    is_first: bool

    def operand(self, name: str) -> str:
        """The variable that holds an operand in this run."""
        return FIRST + name if self.is_first and FIRST + name in self.data else name

    def results(self) -> Lines:
        """Lines that take the arrays in `outputs` into the variables that are judged."""
        result, second = ("first_run", "first_run_second_output") if self.is_first else ("got", "second_output")
        # The next run may reuse their memory.
        lines = ["outputs = [np.array(output) for output in outputs]"] if self.is_first else []
        if "second_output" not in self.case["post_ops"]:
            return [*lines, f"[{result}] = outputs"]
        return [
            *lines,
            "assert len({(o.shape, o.dtype) for o in outputs}) == 1, 'the two outputs differ in shape or type'",
            f"{result}, {second} = np.add(*outputs), outputs[1]",
        ]


def runs_of(case: Case, data: Data) -> list[Run]:
    return [Run(case, data, is_first) for is_first in ([True, False] if FIRST + "x" in data else [False])]
