"""PyTorch. Options: device=cpu, threads=1, onednn=on."""

from convfuzz_program import Case, Lines, arguments
from convfuzz_torch import DTYPES, EXCLUDES, LAYOUT_FEATURES, PASSES, TorchProgram, is_neutral, settings


def setup(options: dict[str, str]) -> None:
    if options.keys() - {"device", "threads", "onednn"} or options.get("onednn", "on") not in ("on", "off"):
        raise ValueError(f"cannot use {options}; the options are device=NAME, threads=N and onednn=on|off")
    PROGRAM.use(options.get("device", "cpu"), int(options.get("threads", "1")))
    if options.get("onednn") == "off":
        PROGRAM.prepare("torch.backends.mkldnn.enabled = False")


def forward(case: Case) -> Lines:
    function = "conv_transpose" if case["op"] == "transposed" else "conv"
    sample, batch = ("[0]", "[None]") if case.get("unbatched") else ("", "")
    operands = [f"x{sample}", "w", "bias"] if case["bias"] else [f"x{sample}", "w"]
    named = {name: value for name, value in settings(case).items() if not is_neutral(name, value)}
    return [f"y = torch.nn.functional.{function}{len(case['field'])}d({arguments(*operands, **named)}){batch}"]


PROGRAM = TorchProgram(forward)
run = PROGRAM.run
NAME, VERSION = "torch", PROGRAM.names["torch"].__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": [*PASSES, "bwd_bias"],
    "dtypes": list(DTYPES),
    "features": [
        *("groups", "stride", "dilation", "padding", "bias"),
        *("auto_pad", "transposed", "output_padding", "empty_batch", "unbatched", *LAYOUT_FEATURES),
    ],
    "excludes": EXCLUDES,
    "typed_results": True,
}
