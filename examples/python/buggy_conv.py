"""A 1-D convolution with a bug, for docs/walkthrough.md."""

import numpy as np

SUPPORTS = {"ranks": [1], "passes": ["fwd"], "dtypes": ["f32"], "features": ["stride", "dilation"]}


def run(case: dict, tensors: dict[str, np.ndarray]) -> np.ndarray:
    x, w = tensors["x"], tensors["w"]
    (stride,), (dilation,), (taps,) = case["stride"], case["dilation"], case["kernel"]
    outputs = (x.shape[2] - (taps - 1) * dilation - 1) // stride + 1
    positions = np.arange(outputs)[:, None] * stride + np.arange(taps) * min(dilation, 2)
    return np.einsum("ncpt,oct->nop", x[:, :, positions], w)
