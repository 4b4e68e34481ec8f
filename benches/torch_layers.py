"""Prints the seconds that PyTorch takes, on one thread, for the JSON list of cases on standard input."""

import json
import sys
import time
from typing import Any

import torch


def seconds(case: dict[str, Any]) -> float:
    x = torch.randn(case["batch"], case["in_channels_per_group"], *case["field"])
    w = torch.randn(case["out_channels_per_group"], case["in_channels_per_group"], *case["kernel"])
    times = []
    for _ in range(3):
        started = time.perf_counter()
        torch.nn.functional.conv2d(x, w, None, case["stride"], case["pad_lower"])
        times.append(time.perf_counter() - started)
    return min(times)


torch.set_num_threads(1)
print(sum(seconds(case) for case in json.load(sys.stdin)))
