"""Times `convfuzz.check` as a kernel is edited, beside importing PyTorch. It needs the installed package.

Each step is a new interpreter, as a test run is. The clock starts as `check` is called, and stops at its verdict.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RIGHT = (Path(__file__).parents[1] / "examples/python/my_kernels.py").read_text("utf-8")
IMPORT = "print('start', flush=True); import torch; print('verdict', flush=True)"
CHECK = """
import convfuzz
from kernels import conv2d
print('start', flush=True)
try:
    convfuzz.check(conv2d, seed={seed})
except convfuzz.KernelFailure as failure:
    print('verdict: kept' if 'kept from an earlier run' in str(failure) else 'verdict: fresh', flush=True)
"""
# Each step's kernel, and the line that is its verdict.
STEPS = {
    "A fresh finding, shrunk and with its script": (RIGHT.replace("::gap_w]", "::gap_w].flip(5)"), "verdict: fresh"),
    "The kept case, after a wrong fix": (RIGHT.replace("::gap_w]", "::gap_w].roll(1, 5) * 2"), "verdict: kept"),
    "The kept case, after the right fix": (RIGHT, "now passes"),
}


def seconds_until(verdict: str, source: str, directory: str) -> float:
    with subprocess.Popen([sys.executable, "-uBc", source], cwd=directory, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout and child.stdout.readline() == "start\n"
        started = time.perf_counter()
        is_given = any(verdict in line for line in child.stdout)
        seconds = time.perf_counter() - started
        child.kill()  # After a fix, a whole campaign would follow.
    assert is_given, f"no {verdict!r}"
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    ratios: dict[str, list[float]] = {name: [] for name in STEPS}
    for seed in range(parser.parse_args().rounds):
        with tempfile.TemporaryDirectory() as directory:
            imports = [seconds_until("verdict", IMPORT, directory)]
            for name, (kernel, verdict) in STEPS.items():
                Path(directory, "kernels.py").write_text(kernel, "utf-8")
                seconds = seconds_until(verdict, CHECK.format(seed=1000 * seed), directory)
                imports.append(seconds_until("verdict", IMPORT, directory))
                ratios[name].append(seconds / statistics.mean(imports[-2:]))
    print("| Verdict on | Median, over importing PyTorch | Range |\n|---|---|---|")
    for name, found in ratios.items():
        print(f"| {name} | {statistics.median(found):.2f} | {min(found):.2f} to {max(found):.2f} |")


if __name__ == "__main__":
    main()
