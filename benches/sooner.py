"""Times how soon this build and release 0.1.0 each reach a shrunk finding for known defects, side by side.

    python3 benches/sooner.py NEW_BINARY OLD_BINARY

The interpreters are CONVFUZZ_PYTHON and CONVFUZZ_OLD_PYTHON, as for scripts/test-libraries.sh.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import signal
import statistics
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

FOUND_LINE = re.compile(r"found (\w+) \w+: ")
MEMORY = "crash wrong_result"
# For each library and interpreter: each defect's name, its kinds of symptom, and what its shrunk case meets.
DEFECTS = {
    ("torch", "CONVFUZZ_PYTHON"): [
        ("weight-gradient", MEMORY, "pass=bwd_weights,training and kernel == 1 and stride"),
        ("forward-segfault", "crash", "fwd and not quantized"),
        ("fbgemm-depthwise", MEMORY, "quantized and depthwise and rank3"),
        ("fbgemm-groups", MEMORY, "quantized and groups and rank2"),
    ],
    ("onnxruntime", "CONVFUZZ_PYTHON"): [
        ("same-padding", "wrong_result", "conv and auto_pad and kernel_below_stride"),
        ("output-shape", "error", "output_shape"),
        ("empty-wrap", "error", "empty_batch and pad_circular"),
    ],
    ("opencv", "CONVFUZZ_PYTHON"): [
        ("grouped-pointwise", MEMORY, "groups and pointwise and not quantized and in_channels_per_group > 8"),
        ("nan", "wrong_result", "special"),
        ("quantized-groups", MEMORY, "quantized and groups"),
        ("bias-input", "wrong_result", "quantized and weights_as_inputs and bias"),
        ("other-result", "wrong_result error", "other_result"),
        ("prelu", "wrong_result error", "prelu"),
        ("output-shape", "wrong_result", "output_shape"),
    ],
    ("openvino", "CONVFUZZ_PYTHON"): [
        ("wide-padding", "wrong_result", "conv and wide_padding and not neighbours and not quantized"),
        ("segfault", "crash", "conv and padding and not quantized"),
        ("output-padding", "wrong_result", "wide_output_padding"),
        ("scale-stride", "wrong_shape", "pre_scale"),
        ("dynamic-same", "wrong_shape", "dynamic_sizes and auto_pad"),
        ("dynamic-dilation", "error", "dynamic_sizes and dilation"),
        ("output-shape", "wrong_result", "output_shape"),
        ("per-channel", "error crash", "per_channel"),
        ("odd-weights", "wrong_result", "conv and i8 and quantized and not wide_padding"),
        ("transposed-zero-point", "wrong_result", "transposed and w_zero_point"),
    ],
    ("jax", "CONVFUZZ_PYTHON"): [("weight-gradient", "crash", "bwd_weights and input_dilation")],
    ("torch", "CONVFUZZ_OLD_PYTHON"): [
        ("weight layout", "wrong_result", "conv and fwd and w_layout"),
        ("input gradient's assertion", "error", "pass=bwd_data,training and dy_layout and not empty_batch"),
        ("empty batch", "error", "empty_batch"),
        ("weight-gradient", MEMORY, "pass=bwd_weights,training and kernel == 1 and stride"),
    ],
    ("opencv", "CONVFUZZ_OLD_PYTHON"): [
        ("1-D unequal padding", "wrong_shape error", "conv and rank1 and asymmetric_padding"),
        ("SAME_LOWER", "wrong_result", "conv and same_lower"),
        ("SAME with dilation", "wrong_result wrong_shape", "conv and same_upper and dilation"),
        ("transposed dilation", "wrong_result wrong_shape", "transposed and dilation"),
    ],
}


class Finding(NamedTuple):
    seconds: float
    kind: str
    case_file: Path


class Run(NamedTuple):
    target: str
    cases: int
    findings: list[Finding]


def campaign(command: list[str], limit: int, out: Path) -> Run:
    """Only what was shrunk within the limit counts. Release 0.1.0 would go on for minutes, so both are stopped there."""
    announced: dict[str, float] = {}
    started = time.monotonic()
    command = [*command, f"--time={limit}s", "--jobs=1", f"--out={out}"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        timer = threading.Timer(limit, process.send_signal, [signal.SIGINT])
        timer.start()
        for line in process.stderr or []:
            if match := FOUND_LINE.match(line):
                announced.setdefault(match[1], time.monotonic() - started)
        timer.cancel()
    summary = json.loads((out / "summary.json").read_text("utf-8"))
    findings = [
        Finding(announced[entry["id"]], entry["kind"], out / "findings" / entry["id"] / "case.json")
        for entry in summary["findings"]
        if entry["shrunk"] and announced.get(entry["id"], math.inf) <= limit
    ]
    return Run(summary["target"], summary["cases"], findings)


def seconds_to_find(convfuzz: str, run: Run, kinds: str, condition: str) -> float:
    for finding in sorted(run.findings):
        command = [convfuzz, "gen", "--from", str(finding.case_file), "--only", condition]
        if finding.kind in kinds.split() and subprocess.run(command, capture_output=True, check=False).returncode == 0:
            return finding.seconds
    return math.inf


def cell(times: list[float]) -> str:
    median, found = statistics.median(times), sum(map(math.isfinite, times))
    return f"{median:.1f} s ({found})" if math.isfinite(median) else f"– ({found})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", nargs=2, metavar="BINARY")
    parser.add_argument("--time", type=int, default=30, help="seconds for each campaign (default: 30)")
    parser.add_argument("--starts", type=int, default=5)
    parser.add_argument("--rows", type=int, nargs="+", default=range(len(DEFECTS)), help="libraries, counted from 0")
    arguments = parser.parse_args()
    print("| Library | Measure | This build | 0.1.0 |\n|---|---|---|---|")
    for row in arguments.rows:
        (library, interpreter), defects = list(DEFECTS.items())[row]
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
            pairs = []
            for start in range(1, arguments.starts + 1):
                flags = ["run", "--target", library, "--python", os.environ[interpreter], f"--seed={start * 10**7}"]
                running = [
                    pool.submit(campaign, [binary, *flags], arguments.time, Path(scratch, f"{start}-{side}"))
                    for side, binary in enumerate(arguments.binaries)
                ]
                pairs.append([run.result() for run in running])
            sides = list(zip(*pairs))
            counts = (f"{statistics.median(run.cases for run in runs):,.0f}" for runs in sides)
            print(f"| {pairs[0][0].target} | Cases in {arguments.time} s | {' | '.join(counts)} |")
            for name, kinds, condition in defects:
                times = (
                    [seconds_to_find(arguments.binaries[0], run, kinds, condition) for run in runs] for runs in sides
                )
                print(f"| | {name} | {' | '.join(map(cell, times))} |", flush=True)


if __name__ == "__main__":
    main()
