"""PyTorch, eager or transformed. Its options are in OPTIONS, where the first choice is the default."""
# package: torch
# needs: numpy
# terms: torch
# aliases: pytorch

from __future__ import annotations

import sys
from typing import Any

import numpy as np
import torch
from convfuzz.pytorch import quantized
from convfuzz.pytorch.backends import OneDnnLog, own_backend
from convfuzz.pytorch.compiled import CompiledProgram, FakeProgram, warm_up_on_the_cpu
from convfuzz.pytorch.layer import forward
from convfuzz.pytorch.program import DTYPES, EXCLUDES, LAYOUT_FEATURES, PASSES, TorchProgram, load_autograd
from convfuzz.pytorch.traced import ExportedProgram, MappedProgram
from convfuzz.worker.program import Case, check_options, release, require_numpy_1, require_release

NAME, VERSION = "torch", torch.__version__
require_release(NAME, VERSION, "1.12")
require_numpy_1(NAME, VERSION, "2.3")
OPTIONS = {
    "device": "NAME",
    "threads": "N",
    "onednn": "on|off",
    "engine": "NAME",
    "compile": "off|on|dynamic|fake",
    "transform": "off|fold|export|vmap",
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
# The first release for each. Before 2.5, the tracers cannot follow functional_call.
TRANSFORMS = {"compile=on": "2.5", "compile=dynamic": "2.5", "compile=fake": "2.5", "transform=export": "2.5"}
TRANSFORMS |= {"transform=vmap": "2.0", "transform=fold": "2.0"}
VARIANTS = [
    "cpu=avx2",
    "compile=on if not quantized",
    "onednn=off if not quantized",
    "threads=3",
    # For a machine that cannot pose as an older CPU. PyTorch would still ask oneDNN for the real one's bf16.
    "ONEDNN_MAX_CPU_ISA=AVX2 if not bf16",
    "compile=dynamic if not quantized",
    "transform=vmap if not quantized",
    "compile=fake if not quantized",
    "transform=export if fwd and not quantized",
    "transform=fold if batch_norm",
    "engine=fbgemm if quantized",
    "engine=qnnpack if quantized",
    "engine=onednn if quantized",
]
COMPILES = False
DEVICE: str
PROGRAM: TorchProgram
LOG: OneDnnLog


def transforms_in(options: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in options.items() if f"{key}={value}" in TRANSFORMS]


def import_for_options(options: dict[str, str]) -> None:
    """This takes seconds, which each fork would spend again."""
    for transform in transforms_in(options) if RUNS_CASES else []:
        require_release(f"for {transform}, torch", VERSION, TRANSFORMS[transform])
        if transform in ("compile=on", "compile=dynamic") and options.get("device", "cpu") == "cpu":
            warm_up_on_the_cpu()
        elif transform != "transform=fold":
            __import__("torch._dynamo")


RUNS_CASES = "repro" not in sys.argv[1:2]
if RUNS_CASES:
    load_autograd()


def setup(options: dict[str, str]) -> None:
    global COMPILES, DEVICE, LOG, PROGRAM
    check_options(options, OPTIONS)
    device, (transform, *others) = options.get("device", "cpu"), transforms_in(options) or [""]
    if others:
        raise ValueError(f"cannot use {transform} together with {others[0]}")
    LOG = OneDnnLog()
    PROGRAM = program_for(transform)
    PROGRAM.use(device, int(options.get("threads", "1")))
    COMPILES = isinstance(PROGRAM, CompiledProgram)
    if device != "cpu":
        DEVICE = device
    if TRANSFORMS.get(transform) == "2.5" and device.startswith(("cpu", "cuda")):
        # Looking for what is absent would take minutes of tracing, and these releases lack nothing there.
        del globals()["ABSENT"]
    choose_backends(options)
    engine = torch.backends.quantized.engine
    # Its tracers have other operators for quantised models, and these have no fake form.
    if device == "cpu" and not transform and engine != "none":
        quantized.declare(SUPPORTS, engine)
    if transform == "transform=export":
        SUPPORTS["passes"] = ["fwd"]
    VARIANTS[:] = [variant for variant in VARIANTS if device == "cpu" and is_possible(variant.split()[0], transform)]


def is_possible(setting: str, transform: str) -> bool:
    key, value = setting.split("=")
    if key == "engine":
        return not transform and value in torch.backends.quantized.supported_engines
    return setting not in TRANSFORMS or (not transform and release(VERSION) >= release(TRANSFORMS[setting]))


def program_for(transform: str) -> TorchProgram:
    if transform in ("compile=on", "compile=dynamic"):
        return CompiledProgram(forward, is_dynamic=transform == "compile=dynamic")
    kinds = {"compile=fake": FakeProgram, "transform=export": ExportedProgram, "transform=vmap": MappedProgram}
    return kinds.get(transform, TorchProgram)(lambda case: forward(case, folds=transform == "transform=fold"))


def choose_backends(options: dict[str, str]) -> None:
    if options.get("onednn") == "off":
        PROGRAM.prepare("torch.backends.mkldnn.enabled = False")
    if "engine" in options:
        if options["engine"] not in (engines := torch.backends.quantized.supported_engines):
            raise ValueError(f"the engines here are {engines}")
        PROGRAM.prepare(f"torch.backends.quantized.engine = {options['engine']!r}")
    if options.get("cudnn") == "off":
        PROGRAM.prepare("torch.backends.cudnn.enabled = False")
    elif PROGRAM.device != "cpu":
        SUPPORTS["transforms"] = True  # cuDNN and its like may choose Winograd or FFT.
    if options.get("benchmark") == "on":
        PROGRAM.prepare("torch.backends.cudnn.benchmark = True")
    if options.get("deterministic") == "on":
        PROGRAM.prepare("torch.backends.cudnn.deterministic = True")
        if PROGRAM.device != "cpu":
            # It also fills each new tensor with NaN, which heap poison cannot do on a device.
            PROGRAM.prepare("torch.use_deterministic_algorithms(True, warn_only=True)")
        SUPPORTS["deterministic"] = True
    # Without cuDNN a convolution is a matrix product, which has its own switch.
    if options.get("tf32") == "on":
        PROGRAM.prepare("torch.backends.cudnn.allow_tf32 = True", "torch.backends.cuda.matmul.allow_tf32 = True")
        SUPPORTS["f32_rounds_to"] = "f16"
    elif PROGRAM.device != "cpu":
        PROGRAM.prepare("torch.backends.cuda.matmul.allow_tf32 = False")


def run(case: Case, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    with LOG.capture():
        variables = PROGRAM.variables_after(case, tensors)
    return {**PROGRAM.results(case, tensors, variables), "kernels": LOG.kernels or own_backend(case, variables)}


SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": [*PASSES, "bwd_bias"],
    "extras": ["y", "second_output"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "bias", "post_ops", "neighbours"),
        *("activations", "pooling", "second_conv"),
        *("auto_pad", "transposed", "output_padding", "empty_batch", "unbatched", *LAYOUT_FEATURES),
    ],
    "excludes": [*EXCLUDES],
    "typed_results": True,
}
