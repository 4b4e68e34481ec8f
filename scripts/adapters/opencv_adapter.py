"""OpenCV's DNN module. Options: threads=1."""

from typing import Any

import cv2
import numpy as np
from onnx_model import build_model


def setup(options: dict[str, str]) -> None:
    if options.keys() - {"threads"}:
        raise ValueError(f"cannot use {options}; the only option is threads=N")
    cv2.setNumThreads(int(options.get("threads", "1")))


def run(case: dict[str, Any], tensors: dict[str, np.ndarray]) -> np.ndarray:
    model, feeds = build_model(case, tensors)
    net = cv2.dnn.readNetFromONNX(np.frombuffer(model, np.uint8))
    for name, array in feeds.items():
        # Without this, a 3-D array is taken for an image with channels.
        net.setInput(cv2.Mat(array, wrap_channels=False), name)
    return net.forward()


# What convfuzz may ask for.
NAME, VERSION = "opencv", cv2.__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad"),
        *("bias", "transposed", "output_padding", "post_ops"),
    ],
    # ONNX's ConvInteger has no bias and no transposed form, and OpenCV's Relu layer lists no int32 input.
    "excludes": [[dtype, feature] for dtype in ("i8", "u8") for feature in ("bias", "transposed", "relu")],
}
