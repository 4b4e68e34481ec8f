import numpy as np

SUPPORTS = {"ranks": [2], "passes": ["fwd"], "dtypes": ["f32"], "features": ["stride", "padding", "bias"]}


def run(case: dict, tensors: dict[str, np.ndarray]) -> np.ndarray:
    (pad_h, pad_w), (step_h, step_w) = case["pad_lower"], case["stride"]
    x = np.pad(tensors["x"], [(0, 0), (0, 0), (pad_h, pad_h), (pad_w, pad_w)])
    windows = np.lib.stride_tricks.sliding_window_view(x, case["kernel"], axis=(2, 3))
    y = np.einsum("nchwij,ocij->nohw", windows[:, :, ::step_h, ::step_w], tensors["w"])
    return y + tensors["bias"][:, None, None] if case["bias"] else y
