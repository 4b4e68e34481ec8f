"""ONNX Runtime. Options: provider=CPUExecutionProvider, threads=1, optimize=on."""

import os
from typing import Any

import numpy as np
from onnx_model import build_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
ort = __import__("onnxruntime")  # After the line above, which it reads as it loads.

SETTINGS = {"provider": "CPUExecutionProvider", "threads": "1", "optimize": "on"}


def setup(options: dict[str, str]) -> None:
    if options.keys() - SETTINGS.keys() or options.get("optimize", "on") not in ("on", "off"):
        raise ValueError(f"cannot use {options}; the options are provider=NAME, threads=N and optimize=on|off")
    SETTINGS.update(options, threads=str(int(options.get("threads", "1"))))
    if SETTINGS["provider"] not in ort.get_available_providers():
        raise ValueError(f"the providers here are {ort.get_available_providers()}")


def run(case: dict[str, Any], tensors: dict[str, np.ndarray]) -> np.ndarray:
    model, feeds = build_model(case, tensors)
    options = ort.SessionOptions()
    options.intra_op_num_threads = int(SETTINGS["threads"])
    if SETTINGS["optimize"] == "off":
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, [SETTINGS["provider"]]).run(None, feeds)[0]


# What convfuzz may ask for.
NAME, VERSION = "onnxruntime", ort.__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad"),
        *("bias", "transposed", "output_padding", "post_ops"),
    ],
    "excludes": [
        # ONNX's ConvInteger has no bias and no transposed form.
        *([dtype, feature] for dtype in ("i8", "u8") for feature in ("bias", "transposed")),
        # It checks for this, and says "Dilation not supported for AutoPadType::SAME_UPPER or ...".
        *(["conv", "dilation", mode] for mode in ("same_upper", "same_lower")),
    ],
    # Its guide to quantization warns of this for u8 by i8 on x86 without VNNI.
    "saturates_pairs": True,
}
