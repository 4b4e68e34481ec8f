"""ONNX Runtime. Options: provider=CPUExecutionProvider, threads=1, optimize=on."""

from convfuzz_onnx import IMPORT, build_model
from convfuzz_program import Case, Data, Lines, Program

SETTINGS = {"provider": "CPUExecutionProvider", "threads": "1", "optimize": "on"}


def setup(options: dict[str, str]) -> None:
    if options.keys() - SETTINGS.keys() or options.get("optimize", "on") not in ("on", "off"):
        raise ValueError(f"cannot use {options}; the options are provider=NAME, threads=N and optimize=on|off")
    SETTINGS.update(options)
    providers = PROGRAM.names["ort"].get_available_providers()
    if SETTINGS["provider"] not in providers:
        raise ValueError(f"the providers here are {providers}")
    PROGRAM.prepare("options = ort.SessionOptions()", f"options.intra_op_num_threads = {int(SETTINGS['threads'])}")
    if SETTINGS["optimize"] == "off":
        PROGRAM.prepare("options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL")


def call(case: Case, data: Data) -> Lines:
    lines, feeds = build_model(case, data)
    session = f"ort.InferenceSession(model.SerializeToString(), options, [{SETTINGS['provider']!r}])"
    return [*lines, f"got = {session}.run(None, {feeds})[0]"]


# It reads the variable as it loads.
PROGRAM = Program(call, IMPORT, 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"', "import onnxruntime as ort")
run = PROGRAM.run
NAME, VERSION = "onnxruntime", PROGRAM.names["ort"].__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad"),
        *("bias", "transposed", "output_padding", "post_ops", "empty_batch"),
    ],
    "excludes": [
        # ONNX's ConvInteger has no bias and no transposed form.
        *([dtype, feature] for dtype in ("i8", "u8") for feature in ("bias", "transposed")),
        # It checks for this, and says "Dilation not supported for AutoPadType::SAME_UPPER or ...".
        *(["conv", "dilation", mode] for mode in ("same_upper", "same_lower")),
    ],
    # Its guide to quantization warns of this for u8 by i8 on x86 without VNNI.
    "saturates_pairs": True,
    "typed_results": True,
}
