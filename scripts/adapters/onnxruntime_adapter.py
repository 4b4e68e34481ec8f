"""ONNX Runtime. Options: provider=CPUExecutionProvider, threads=1, optimize=on, verbose=off."""
# package: onnxruntime
# needs: numpy onnx
# terms: onnx
# aliases: ort

from convfuzz_onnx import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz_program import Case, Data, Lines, Program

SETTINGS = {"provider": "CPUExecutionProvider", "threads": "1", "optimize": "on", "verbose": "off"}
PRINT_KERNELS = [
    "with open(path := session.end_profiling()) as file: events = json.load(file)",
    "os.remove(path)",
    "for event in events: event['cat'] == 'Node' and print('kernel', event['args']['op_name'])",
]


def setup(options: dict[str, str]) -> None:
    switches = {options.get("optimize", "on"), options.get("verbose", "off")}
    if options.keys() - SETTINGS.keys() or switches - {"on", "off"}:
        usage = "provider=NAME, threads=N, optimize=on|off and verbose=on|off"
        raise ValueError(f"cannot use {options}; the options are {usage}")
    SETTINGS.update(options)
    providers = PROGRAM.names["ort"].get_available_providers()
    if SETTINGS["provider"] not in providers:
        raise ValueError(f"the providers here are {providers}")
    PROGRAM.prepare("options = ort.SessionOptions()", f"options.intra_op_num_threads = {int(SETTINGS['threads'])}")
    if SETTINGS["optimize"] == "off":
        PROGRAM.prepare("options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL")
    if SETTINGS["verbose"] == "on":
        prefix = "options.profile_file_prefix = os.path.join(tempfile.gettempdir(), f'profile-{os.getpid()}')"
        PROGRAM.prepare("import json, tempfile", "options.enable_profiling = True", prefix)


def call(case: Case, data: Data) -> Lines:
    model = build_model(case, data)
    *earlier, last = (f"session.run(None, {feeds})" for feeds in model.feeds)
    session = f"session = ort.InferenceSession(model.SerializeToString(), options, [{SETTINGS['provider']!r}])"
    return [
        *model.lines,
        session,
        *earlier,
        model.result(last),
        *(PRINT_KERNELS if SETTINGS["verbose"] == "on" else []),
    ]


# It reads the variable as it loads.
PROGRAM = Program(call, IMPORT, 'os.environ["ORT_DISABLE_TELEMETRY"] = "1"', "import onnxruntime as ort")
run = PROGRAM.run
NAME, VERSION = "onnxruntime", PROGRAM.names["ort"].__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": [*FEATURES, "empty_batch"],
    "excludes": [
        *EXCLUDES,
        # Its list of kernels has no QLinearConv for these mixes.
        ["other_result", "not qdq"],
        ["i8", "u8_weights", "requantized", "not qdq"],
        # It checks for this, and says "Dilation not supported for AutoPadType::SAME_UPPER or ...".
        *(["conv", "dilation", mode] for mode in ("same_upper", "same_lower")),
        # And for this, with "output_padding (1) may be too large for stride (1)".
        ["wide_output_padding"],
    ],
    # Its guide to quantization warns of this for u8 by i8 on x86 without VNNI.
    "saturates_pairs": True,
    "typed_results": True,
}
