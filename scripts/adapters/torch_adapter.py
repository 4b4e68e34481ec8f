"""PyTorch. Options: device=cpu, threads=1, onednn=on, engine=its default for quantised operators."""
# package: torch
# needs: numpy
# terms: torch
# aliases: pytorch

from typing import Any

import convfuzz_torch_quantized as quantized
from convfuzz_program import Case, Lines, arguments
from convfuzz_torch import (
    DTYPES,
    EXCLUDES,
    LAYOUT_FEATURES,
    ONLY_PADDING_MODE,
    PASSES,
    TorchProgram,
    is_neutral,
    settings,
)


def setup(options: dict[str, str]) -> None:
    if options.keys() - {"device", "threads", "onednn", "engine"} or options.get("onednn", "on") not in ("on", "off"):
        usage = "device=NAME, threads=N, onednn=on|off and engine=NAME"
        raise ValueError(f"cannot use {options}; the options are {usage}")
    PROGRAM.use(options.get("device", "cpu"), int(options.get("threads", "1")))
    if options.get("onednn") == "off":
        PROGRAM.prepare("torch.backends.mkldnn.enabled = False")
    backend = PROGRAM.names["torch"].backends.quantized
    if "engine" in options:
        if options["engine"] not in backend.supported_engines:
            raise ValueError(f"the engines here are {backend.supported_engines}")
        PROGRAM.prepare(f"torch.backends.quantized.engine = {options['engine']!r}")
    if PROGRAM.device == "cpu" and backend.engine != "none":
        quantized.declare(SUPPORTS, backend.engine)


def forward(case: Case) -> Lines:
    if "quantization" in case:
        return quantized.forward(case)
    sample, batch = ("[0]", "[None]") if case.get("unbatched") else ("", "")
    named = {name: value for name, value in settings(case).items() if not is_neutral(name, value)}
    rank = len(case["field"])
    if "padding_mode" in named:
        sizes = arguments("x.shape[1]", "w.shape[0]", "w.shape[2:]", bias=case["bias"], **named)
        parameters = "{'weight': w, 'bias': bias}" if case["bias"] else "{'weight': w}"
        return [f"y = torch.func.functional_call(torch.nn.Conv{rank}d({sizes}), {parameters}, x{sample}){batch}"]
    function = "conv_transpose" if case["op"] == "transposed" else "conv"
    operands = [f"x{sample}", "w", "bias"] if case["bias"] else [f"x{sample}", "w"]
    return [f"y = torch.nn.functional.{function}{rank}d({arguments(*operands, **named)}){batch}"]


PROGRAM = TorchProgram(forward)
run = PROGRAM.run
NAME, VERSION = "torch", PROGRAM.names["torch"].__version__
SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": [*PASSES, "bwd_bias"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "bias", "neighbours"),
        *("auto_pad", "transposed", "output_padding", "empty_batch", "unbatched", *LAYOUT_FEATURES),
    ],
    "excludes": [*EXCLUDES, ONLY_PADDING_MODE],
    "typed_results": True,
}
