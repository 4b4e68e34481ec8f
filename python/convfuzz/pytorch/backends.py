"""Which kernel PyTorch ran: oneDNN's name for it, or else that of PyTorch's own back end."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

import torch
from convfuzz.worker.program import Case, release
from convfuzz.worker.scratch import Scratch

STDOUT = 1
VERBOSE_VARIABLES = ("ONEDNN_VERBOSE", "DNNL_VERBOSE", "MKLDNN_VERBOSE")
ONEDNN_LINE = re.compile(rb"^(?:onednn|dnnl)_verbose,.*\n", re.MULTILINE)
CONVOLUTION = re.compile(rb",exec,cpu,(?:de)?convolution,([^,]+),")


class OneDnnLog:
    """PyTorch keeps oneDNN's primitives to itself, so their names are read from what oneDNN prints."""

    def __init__(self) -> None:
        self.is_wanted_by_user = any(name in os.environ for name in VERBOSE_VARIABLES)
        if not self.is_wanted_by_user:
            # It reads this at its first call. Printing every reorder is slower, but an older one has no filter.
            has_filter = release(torch.__version__) >= (2, 3)
            os.environ["ONEDNN_VERBOSE"] = "profile_exec,filter=convolution" if has_filter else "1"
        self.file = Scratch()
        self.kernels: list[str] = []

    @contextlib.contextmanager
    def capture(self) -> Iterator[None]:
        """Leaves the names in `kernels`, and passes on whatever else was printed."""
        self.file.clear()
        stdout = os.dup(STDOUT)
        os.dup2(self.file.descriptor, STDOUT)
        try:
            yield
        finally:
            os.dup2(stdout, STDOUT)
            os.close(stdout)
            printed = self.file.read()
            self.kernels = sorted({name.decode() for name in CONVOLUTION.findall(printed)})
            rest = printed if self.is_wanted_by_user else ONEDNN_LINE.sub(b"", printed)
            if rest:
                sys.stdout.buffer.write(rest)
                sys.stdout.flush()


def own_backend(case: Case, variables: dict[str, Any]) -> list[str]:
    if "quantization" in case:
        engine = torch.backends.quantized.engine
        return ["fbgemm" if engine == "x86" else engine]  # x86 chooses between that and oneDNN.
    x, padding = variables["x"], case["pad_lower"]
    if "pre_ops" in case or padding != case["pad_upper"]:
        # PyTorch has padded a copy, whose size may change its choice.
        sizes = zip(case["field"], padding, case["pad_upper"])
        x = x.new_empty([*x.shape[:2], *(field + upper - lower for field, lower, upper in sizes)])
    select = getattr(torch._C, "_select_conv_backend", None)  # It is private, so a release may drop it.
    if select is None:
        return []
    geometry = (case["stride"], padding, case["dilation"], case["op"] == "transposed", case["output_padding"])
    return [select(x, variables["w"], variables.get("bias"), *geometry, case["groups"]).name]
