"""Holds convfuzz's verdict and time on whole models beside the runtime's own.

Run it with a Python that has the libraries: models.py CONVFUZZ MODEL.onnx...
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

# As many as a float layer has, with its own weights.
PATTERNS = 10
# The target, the direct run's variables, and the flags that ask convfuzz for the same.
SETTINGS: dict[str, tuple[str, dict[str, str], list[str]]] = {
    "onnxruntime": ("onnxruntime", {}, []),
    "openvino": ("openvino", {}, []),
    "openvino-avx2": ("openvino", {"ONEDNN_MAX_CPU_ISA": "AVX2"}, ["--cpu", "avx2"]),
}


def run_directly(runtime: str, model: str, result: str) -> None:
    """`plain` is ONNX Runtime with no optimisation, which computes a Q/DQ model in floats."""
    if runtime == "openvino":
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino

        config = {"INFERENCE_NUM_THREADS": "1"}
        if "ONEDNN_MAX_CPU_ISA" in os.environ:
            # OpenVINO chooses bf16 by the real CPU, and then finds no kernel for it under the cap.
            config["INFERENCE_PRECISION_HINT"] = "f32"
        infer = openvino.Core().compile_model(model, "CPU", config)
        name, shape = infer.input().any_name, list(infer.input().shape)
    else:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        if runtime == "plain":
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model, options)
        name, shape = session.get_inputs()[0].name, session.get_inputs()[0].shape

        def infer(feeds: dict[str, np.ndarray]) -> list[np.ndarray]:
            return session.run(None, feeds)

    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    np.save(result, [infer({name: x})[0] for _ in range(PATTERNS)][-1])


def timed(command: list[str], variables: dict[str, str]) -> tuple[int, float]:
    began = time.perf_counter()
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, check=False)
    return ended.returncode, time.perf_counter() - began


def direct(runtime: str, model: Path, variables: dict[str, str], folder: Path) -> tuple[np.ndarray, float]:
    result = folder / "result.npy"
    status, seconds = timed([sys.executable, __file__, "direct", runtime, str(model), str(result)], variables)
    if status != 0:
        sys.exit(f"{runtime} cannot run {model}")
    return np.load(result), seconds


def row(convfuzz: str, model: Path, setting: str) -> list[str]:
    target, variables, cpu = SETTINGS[setting]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain, _ = direct("plain", model, {}, folder)
        result, own_seconds = direct(target, model, variables, folder)
        flags = [*cpu, "--target", target, "--python", sys.executable, "--seed", "1", "--out", str(folder / "run")]
        status, seconds = timed([convfuzz, "run", "--from", str(model), *flags], {})
        layers = json.loads((folder / "run/summary.json").read_text("utf-8"))["models"][0]["layers"]
    same = sum(layer["kernel_in_model"] in layer["kernels"] for layer in layers)
    error = np.linalg.norm(result - plain) / np.linalg.norm(plain)
    times = f"{seconds:.1f} s, {seconds / own_seconds:.1f}×"
    return [model.stem, setting, f"{error:.1%}", str(status), f"{same} of {len(layers)}", times]


def main() -> None:
    if sys.argv[1:2] == ["direct"]:
        run_directly(*sys.argv[2:])
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("convfuzz")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--settings", nargs="+", choices=list(SETTINGS), default=list(SETTINGS))
    arguments = parser.parse_args()
    print("| Model | Runtime | Whole model off by | Status | On the model's kernel | Time |\n|---|---|---|---|---|---|")
    for model in arguments.models:
        for setting in arguments.settings:
            print("|", " | ".join(row(arguments.convfuzz, model, setting)), "|", flush=True)


if __name__ == "__main__":
    main()
