"""Measures `run --reference` on KernelBench's convolution problems, beside KernelBench's own check.

    python benches/kernelbench.py CONVFUZZ FOLDER

FOLDER is the one that holds level1 and level2. The interpreter needs PyTorch.
"""

from __future__ import annotations

import argparse
import json
import math
import re
import runpy
import signal
import statistics
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from subprocess import PIPE, STDOUT
from typing import Any, NamedTuple

import torch
from kernelbench_faults import FAULTS

PARTS = ("itself", "rewritten", "faulty")
TOLERANCES = (1e-2, 1e-4)
TRIALS = 5
FAILED = re.compile(r", [1-9]\d* failed")
MAX_INPUT_ELEMENTS = 1 << 15
LOADING = """\
import runpy, sys, types
sys.path.insert(0, {benches!r})
problem = types.SimpleNamespace(**runpy.run_path({problem!r}))
"""


class Run(NamedTuple):
    status: int
    seconds: float
    summary: dict[str, Any]
    output: str


def convolution_problems(folder: Path) -> dict[str, Path]:
    paths = [path for path in folder.glob("level[12]/*.py") if "nn.Conv" in path.read_text("utf-8")]
    paths.sort(key=lambda path: (path.parent.name, int(path.name.partition("_")[0])))
    return {f"{path.parent.name}/{path.name.partition('_')[0]}": path for path in paths}


def submission(problem: Path, directory: Path, lines: str) -> Path:
    path = directory / "submission.py"
    path.write_text(LOADING.format(benches=str(Path(__file__).resolve().parent), problem=str(problem)) + lines, "utf-8")
    return path


def reduced(problem: Path, directory: Path) -> Path:
    """The problem with a batch of 2 and its longest axes halved, so that both checks can afford its given shape."""
    with torch.device("meta"):
        _, channels, *field = runpy.run_path(str(problem))["get_inputs"]()[0].shape
    while 2 * channels * math.prod(field) > MAX_INPUT_ELEMENTS:
        field = [size // 2 if size == max(field) else size for size in field]
    path = directory / "problem.py"
    smaller = f"\n\ndef get_inputs():\n    return [torch.rand({[2, channels, *field]})]\n"
    path.write_text(problem.read_text("utf-8") + smaller, "utf-8")
    return path


def check(arguments: argparse.Namespace, target: Path, problem: Path) -> Run:
    out = target.with_name("out")
    command = [arguments.convfuzz, "run", f"--target={target}:ModelNew", f"--reference={problem}", f"--out={out}"]
    command += [f"--python={arguments.python}", f"--seed={arguments.seed}", "--jobs=1", "--max-findings=1"]
    began = time.monotonic()
    output = ""
    with subprocess.Popen([*command, *arguments.flag], stdout=PIPE, stderr=STDOUT, text=True) as process:
        for line in process.stdout or []:
            if arguments.unshrunk and FAILED.search(line) and not FAILED.search(output):
                process.send_signal(signal.SIGINT)
            output += line
    seconds = time.monotonic() - began
    summary = json.loads((out / "summary.json").read_text("utf-8")) if (out / "summary.json").is_file() else {}
    return Run(process.returncode, seconds, summary, output)


@torch.no_grad()
def fails_allclose(target: Path, problem: Path) -> list[bool]:
    """At each tolerance: both modules from one seed, and then five inputs from `get_inputs`."""
    names = runpy.run_path(str(problem))
    modules = []
    for constructor in (names["Model"], runpy.run_path(str(target))["ModelNew"]):
        torch.manual_seed(42)
        modules.append(constructor(*names["get_init_inputs"]()))
    failures = [False] * len(TOLERANCES)
    for _ in range(TRIALS):
        inputs = names["get_inputs"]()
        want, got = (module(*inputs) for module in modules)
        for index, tolerance in enumerate(TOLERANCES):
            failures[index] |= want.shape != got.shape or not torch.allclose(want, got, tolerance, tolerance)
    return failures


def measure_correct(arguments: argparse.Namespace, problems: dict[str, Path], part: str) -> None:
    lines = "ModelNew = problem.Model\n"
    if part == "rewritten":
        lines = "from kernelbench_rewriting import rewritten\nModelNew = rewritten(problem.Model)\n"

    def measure(name: str) -> Run:
        with tempfile.TemporaryDirectory() as directory:
            run = check(arguments, submission(problems[name], Path(directory), lines), problems[name])
        counts = ", ".join(f"{run.summary.get(key)} {key}" for key in ("passed", "weak", "unsupported"))
        details = f"\n{run.output}" if run.status != 0 or run.summary["unsupported"] else ""
        print(f"{part} {name}: status {run.status}, {counts}, {run.seconds:.1f} s{details}", flush=True)
        return run

    with ThreadPoolExecutor(arguments.jobs) as pool:
        runs = dict(zip(problems, pool.map(measure, problems)))
    for level in ("level1", "level2"):
        statuses = [run.status for name, run in runs.items() if name.startswith(level)]
        print(f"{part}, {level}: {statuses.count(0)} of {len(statuses)} pass")
    passed = {name: run.summary for name, run in runs.items() if run.status == 0}
    with_given = [name for name, summary in passed.items() if "given_shape" not in summary["not_tested"]]
    print(f"{part}: the given shape was tested in {len(with_given)}: {' '.join(with_given)}")
    print(f"{part}: {statistics.median(run.seconds for run in runs.values()):.1f} s at the median\n", flush=True)


def measure_faulty(arguments: argparse.Namespace, problems: dict[str, Path], root: Path) -> None:
    files = {}
    for number, (fault, (name, _)) in enumerate(FAULTS.items()):
        if name in problems:
            directory = root / str(number)
            directory.mkdir()
            problem = reduced(problems[name], directory)
            lines = f"from kernelbench_faults import FAULTS\nModelNew = FAULTS[{fault!r}][1](problem)\n"
            files[fault] = submission(problem, directory, lines), problem
    rows, times = [], []
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for fault, run in zip(files, pool.map(lambda pair: check(arguments, *pair), files.values())):
            # No fault here hangs, so a timeout is a slow machine's.
            kinds = {finding["kind"] for finding in run.summary.get("findings", [])}
            rows.append([bool(kinds - {"timeout"}), *fails_allclose(*files[fault])])
            times.append(run.seconds)
            marks = " ".join("caught" if is_caught else "missed" for is_caught in rows[-1])
            print(f"{marks} {run.seconds:5.1f} s  {FAULTS[fault][0]}: {fault}")
            for finding in run.summary.get("findings", []):
                words = [finding["message"], finding["trigger"]]
                print(textwrap.indent("\n".join(words), "    "))
            print(run.output if run.status in (2, 3) else "", end="", flush=True)
    for checker, caught in zip(["convfuzz", *(f"allclose at {it}" for it in TOLERANCES)], zip(*rows)):
        print(f"faulty: {checker} caught {sum(caught)} of {len(caught)}")
    if times:
        print(f"faulty: {statistics.median(times):.1f} s at the median")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("convfuzz")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--part", action="append", choices=PARTS, help="by default, all")
    parser.add_argument("--problem", action="append", help="such as level2/17; by default, all")
    parser.add_argument("--flag", action="append", default=[], help="one more flag for convfuzz run")
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1, help="how many runs to make at once")
    parser.add_argument("--unshrunk", action="store_true", help="stop each run at its first failure")
    arguments = parser.parse_args()
    problems = convolution_problems(arguments.folder.resolve())
    problems = {name: path for name, path in problems.items() if name in (arguments.problem or problems)}
    if not problems:
        parser.error(f"found no such convolution problem under {arguments.folder}/level1 or level2")
    torch.set_num_threads(1)
    imports = []
    for _ in range(3):
        began = time.monotonic()
        subprocess.run([arguments.python, "-c", "import torch"], check=True)
        imports.append(time.monotonic() - began)
    print(f"importing PyTorch {torch.__version__}: {statistics.median(imports):.1f} s\n")
    for part in arguments.part or PARTS:
        if part == "faulty":
            with tempfile.TemporaryDirectory() as root:
                measure_faulty(arguments, problems, Path(root))
        else:
            measure_correct(arguments, problems, part)


if __name__ == "__main__":
    main()
