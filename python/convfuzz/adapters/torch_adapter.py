"""PyTorch, eager or compiled. Its options are in OPTIONS, where the first choice is the default."""
# package: torch
# needs: numpy
# terms: torch
# aliases: pytorch

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np
import torch
from convfuzz.pytorch import quantized
from convfuzz.pytorch.backends import OneDnnLog, own_backend
from convfuzz.pytorch.compiled import CompiledProgram, FakeProgram
from convfuzz.pytorch.program import (
    DTYPES,
    EXCLUDES,
    LAYOUT_FEATURES,
    ONLY_PADDING_MODE,
    PASSES,
    TorchProgram,
    is_neutral,
    settings,
)
from convfuzz.worker.program import (
    Case,
    Lines,
    arguments,
    check_options,
    operand_shape,
    release,
    require_numpy_1,
    require_release,
)

NAME, VERSION = "torch", torch.__version__
require_release(NAME, VERSION, "1.12")
require_numpy_1(NAME, VERSION, "2.3")
OPTIONS = {
    "device": "NAME",
    "threads": "N",
    "onednn": "on|off",
    "engine": "NAME",
    "compile": "off|on|dynamic|fake",
    "cudnn": "on|off",
    "benchmark": "off|on",
    "deterministic": "off|on",
    "tf32": "off|on",
}
ABSENT = (
    r"\"[^\"]+\" not implemented for '\w+'"
    r"|is not (currently implemented for the MPS device|supported on MPS)"
    r"|the MPS framework doesn't support"
)
FUNCTIONAL_CALL = f"torch.{'func' if release(VERSION) >= (2,) else 'nn.utils.stateless'}.functional_call"
COMPILES = False
DEVICE: str
PROGRAM: TorchProgram
LOG: OneDnnLog

if release(VERSION) >= (2,) and json.loads(os.environ.get("CONVFUZZ_OPTIONS", "{}")).get("compile", "off") != "off":
    import torch._inductor.compile_fx  # It takes seconds, which each fork would spend again.


def setup(options: dict[str, str]) -> None:
    global COMPILES, DEVICE, LOG, PROGRAM
    check_options(options, OPTIONS)
    mode, device = options.get("compile", "off"), options.get("device", "cpu")
    LOG = OneDnnLog()
    PROGRAM = program_for(mode)
    PROGRAM.use(device, int(options.get("threads", "1")))
    COMPILES = mode in ("on", "dynamic")
    if device != "cpu":
        DEVICE = device
    if COMPILES and device.startswith(("cpu", "cuda")):
        # Looking for what is absent would take minutes of compiling, and these releases lack nothing there.
        del globals()["ABSENT"]
    choose_backends(options)
    engine = torch.backends.quantized.engine
    # Its compiler has other operators for quantised models, and these have no fake form.
    if device == "cpu" and mode == "off" and engine != "none":
        quantized.declare(SUPPORTS, engine)


def program_for(mode: str) -> TorchProgram:
    if mode == "off":
        return TorchProgram(forward)
    require_release(f"for compile={mode}, torch", VERSION, "2.5")  # The first to trace functional_call.
    return FakeProgram(forward) if mode == "fake" else CompiledProgram(forward, is_dynamic=mode == "dynamic")


def choose_backends(options: dict[str, str]) -> None:
    if options.get("onednn") == "off":
        PROGRAM.prepare("torch.backends.mkldnn.enabled = False")
    if "engine" in options:
        if options["engine"] not in (engines := torch.backends.quantized.supported_engines):
            raise ValueError(f"the engines here are {engines}")
        PROGRAM.prepare(f"torch.backends.quantized.engine = {options['engine']!r}")
    if options.get("cudnn") == "off":
        PROGRAM.prepare("torch.backends.cudnn.enabled = False")
    if options.get("benchmark") == "on":
        PROGRAM.prepare("torch.backends.cudnn.benchmark = True")
    if options.get("deterministic") == "on":
        PROGRAM.prepare("torch.backends.cudnn.deterministic = True")
        SUPPORTS["deterministic"] = True
    # Without cuDNN a convolution is a matrix product, which has its own switch.
    if options.get("tf32") == "on":
        PROGRAM.prepare("torch.backends.cudnn.allow_tf32 = True", "torch.backends.cuda.matmul.allow_tf32 = True")
        SUPPORTS["f32_rounds_to"] = "f16"
    elif PROGRAM.device != "cpu":
        PROGRAM.prepare("torch.backends.cuda.matmul.allow_tf32 = False")


def forward(case: Case) -> Lines:
    if "quantization" in case:
        return quantized.forward(case)
    sample, batch = ("[0]", "[None]") if case.get("unbatched") else ("", "")
    named = {name: value for name, value in settings(case).items() if not is_neutral(name, value)}
    rank = len(case["field"])
    if "padding_mode" in named:
        in_channels = operand_shape(case, "x")[1]
        out_channels = operand_shape(case, "w")[0]
        sizes = arguments(str(in_channels), str(out_channels), str(case["kernel"]), bias=case["bias"], **named)
        parameters = "{'weight': w, 'bias': bias}" if case["bias"] else "{'weight': w}"
        return [
            f"module = torch.nn.Conv{rank}d({sizes})",
            f"y = {FUNCTIONAL_CALL}(module, {parameters}, x{sample}){batch}",
        ]
    function = "conv_transpose" if case["op"] == "transposed" else "conv"
    operands = [f"x{sample}", "w", "bias"] if case["bias"] else [f"x{sample}", "w"]
    return [f"y = torch.nn.functional.{function}{rank}d({arguments(*operands, **named)}){batch}"]


def run(case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    with LOG.capture():
        variables = PROGRAM.variables_after(case, tensors)
    return {**PROGRAM.results(case, tensors, variables), "kernels": LOG.kernels or own_backend(case, variables)}


SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": [*PASSES, "bwd_bias"],
    "extras": ["y"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "bias", "neighbours"),
        *("auto_pad", "transposed", "output_padding", "empty_batch", "unbatched", *LAYOUT_FEATURES),
    ],
    "excludes": [*EXCLUDES, ONLY_PADDING_MODE],
    "typed_results": True,
}
