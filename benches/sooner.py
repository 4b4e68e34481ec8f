"""Counts the seeds that builds of convfuzz need to first hit each planted fault and each listed defect.

    python3 benches/sooner.py BINARY...

A fault is hit when a case fails. A defect is hit when a case drawn for its library meets the defect's trigger in
sooner.json, so no library runs a case. The interpreter is CONVFUZZ_PYTHON.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

TRIGGERS = json.loads(Path(__file__).with_suffix(".json").read_text("utf-8"))
# Between two starts. A search gives up after as many as three of these.
SPACING = 5000
CHUNK = 1000
# Only a binary has options to ignore.
LEFT_OUT = {"ignored-option"}


def output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False).stdout


class Build:
    def __init__(self, binary: str, starts: int, scratch: Path) -> None:
        self.binary, self.scratch = binary, scratch
        self.starts = range(0, starts * SPACING, SPACING)

    def drawn(self, target: str, seed: int, count: int) -> Path:
        file = self.scratch / f"{target}-{seed}.jsonl"
        if not file.exists():
            file.write_text(output(self.binary, "gen", "--target", target, "--seed", seed, "--cases", count))
        return file

    def to_trigger(self, library: str, trigger: str) -> Iterator[float]:
        file = self.drawn(library, 0, self.starts[-1] + 3 * SPACING)
        lines = output(self.binary, "gen", "--from", file, "--only", trigger).splitlines()
        hits = [json.loads(line)["seed"] for line in lines]
        for start in self.starts:
            yield min((hit - start + 1 for hit in hits if 0 <= hit - start < 3 * SPACING), default=math.inf)

    def first_failure(self, fault: str, file: Path) -> int | None:
        command = [self.binary, "replay", str(file), "--fault", fault, "--timeout", "2s"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
            verdicts = (line for line in process.stdout or [] if not line.startswith(" "))
            for verdict, case in zip(verdicts, file.read_text().splitlines()):
                if not verdict.startswith(("pass", "unsupported")):
                    process.terminate()
                    return json.loads(case)["seed"]
        return None

    def to_fault(self, fault: str) -> Iterator[float]:
        for start in self.starts:
            files = (self.drawn("builtin", seed, CHUNK) for seed in range(start, start + 3 * SPACING, CHUNK))
            hits = (self.first_failure(fault, file) for file in files)
            yield next((hit - start + 1 for hit in hits if hit is not None), math.inf)


def print_table(rows: Iterator[tuple[str, list[list[float]]]], builds: int) -> None:
    """Each cell has the median and the worst of the starts. The last rows are over all the others."""
    print("| |" + " Median | Worst |" * builds + "\n|---" + "|---" * 2 * builds + "|")
    table = []
    for name, counts in rows:
        table.append([measure(each) for each in counts for measure in (statistics.median_high, max)])
        print(f"| {name} | {' | '.join(f'{cell:,.0f}' for cell in table[-1])} |", flush=True)
    for name, place in [("Median", 0.5), ("Nine in ten", 0.9), ("Worst", 1)]:
        cells = (sorted(column)[math.ceil(place * len(column)) - 1] for column in zip(*table))
        print(f"| **{name}** | {' | '.join(f'{cell:,.0f}' for cell in cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs="+", metavar="BINARY")
    parser.add_argument("--starts", type=int, default=7)
    parser.add_argument("--part", choices=["faults", "defects"], help="only this table")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        builds = [Build(it, arguments.starts, Path(tempfile.mkdtemp(dir=scratch))) for it in arguments.binaries]
        if arguments.part != "faults":
            defects = (
                (name, [list(build.to_trigger(name.split("-")[0], trigger)) for build in builds])
                for name, trigger in TRIGGERS.items()
            )
            print_table(defects, len(builds))
        if arguments.part != "defects":
            refusal = subprocess.run(
                [builds[0].binary, "run", "--fault=?"], capture_output=True, text=True, check=False
            )
            faults = [name for name in re.findall(r"[\w-]+", refusal.stderr.split("one of")[1]) if name not in LEFT_OUT]
            print_table(((name, [list(build.to_fault(name)) for build in builds]) for name in faults), len(builds))


if __name__ == "__main__":
    main()
