"""OpenVINO. Options: device=CPU, threads=1."""

import sys
from typing import Any

import numpy as np
from onnx_model import build_model

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # Keeps its telemetry from loading.
ov = __import__("openvino")

CORE = ov.Core()
SETTINGS = {"device": "CPU", "threads": "1"}


def setup(options: dict[str, str]) -> None:
    if options.keys() - SETTINGS.keys():
        raise ValueError(f"cannot use {options}; the options are device=NAME and threads=N")
    SETTINGS.update(options, device=options.get("device", "CPU").upper())
    # Without the hint it lowers precision wherever the hardware can.
    CORE.set_property(SETTINGS["device"], {"INFERENCE_PRECISION_HINT": "f32"})
    if SETTINGS["device"] == "CPU":
        CORE.set_property("CPU", {"INFERENCE_NUM_THREADS": int(SETTINGS["threads"]), "ENABLE_CPU_PINNING": False})


def run(case: dict[str, Any], tensors: dict[str, np.ndarray]) -> np.ndarray:
    # Its bf16 kernels are reached by running an f32 model at that precision.
    is_bf16 = case["dtype"] == "bf16"
    model, feeds = build_model({**case, "dtype": "f32"} if is_bf16 else case, tensors)
    hints = {"INFERENCE_PRECISION_HINT": "bf16"} if is_bf16 else {}
    return CORE.compile_model(CORE.read_model(model), SETTINGS["device"], hints)(feeds)[0]


# What convfuzz may ask for.
NAME, VERSION = "openvino", ov.get_version().split("-")[0]
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "bf16", "i8", "u8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad"),
        *("bias", "transposed", "output_padding", "post_ops"),
    ],
    # ONNX's ConvInteger has no bias and no transposed form.
    "excludes": [[dtype, feature] for dtype in ("i8", "u8") for feature in ("bias", "transposed")],
}
