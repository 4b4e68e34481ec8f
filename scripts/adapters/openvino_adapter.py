"""OpenVINO. Options: device=CPU, threads=1, verbose=off."""
# package: openvino --no-deps
# needs: numpy onnx
# terms: onnx

from convfuzz_onnx import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz_program import Case, Data, Lines, Program, arguments

SETTINGS = {"device": "CPU", "threads": "1", "verbose": "off"}
PRINT_KERNELS = [
    "for operation in compiled.get_runtime_model().get_ordered_ops():",
    "    print('kernel', *(operation.get_rt_info()[key].astype(str) for key in ('layerType', 'runtimePrecision')))",
]


def setup(options: dict[str, str]) -> None:
    if options.keys() - SETTINGS.keys() or options.get("verbose", "off") not in ("on", "off"):
        raise ValueError(f"cannot use {options}; the options are device=NAME, threads=N and verbose=on|off")
    SETTINGS.update(options, device=options.get("device", "CPU").upper())
    # Without the hint it lowers precision wherever the hardware can.
    properties: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32"}
    if SETTINGS["device"] == "CPU":
        properties |= {"INFERENCE_NUM_THREADS": int(SETTINGS["threads"]), "ENABLE_CPU_PINNING": False}
    PROGRAM.prepare("core = ov.Core()", f"core.set_property({SETTINGS['device']!r}, {properties})")


def call(case: Case, data: Data) -> Lines:
    # Its bf16 kernels are reached by running an f32 model at that precision.
    is_bf16 = case["dtype"] == "bf16"
    model = build_model({**case, "dtype": "f32"} if is_bf16 else case, data)
    config = {"INFERENCE_PRECISION_HINT": "bf16"} if is_bf16 else None
    given = arguments("core.read_model(model.SerializeToString())", repr(SETTINGS["device"]), config=config)
    *earlier, last = (f"compiled({feeds}).to_tuple()" for feeds in model.feeds)
    lines = [*model.lines, f"compiled = core.compile_model({given})", *earlier, model.result(last)]
    return [*lines, *(PRINT_KERNELS if SETTINGS["verbose"] == "on" else [])]


NO_TELEMETRY = 'sys.modules["openvino_telemetry"] = None  # Keeps its telemetry from loading.'
PROGRAM = Program(call, IMPORT, NO_TELEMETRY, "import openvino as ov")
run = PROGRAM.run
NAME, VERSION = "openvino", PROGRAM.names["ov"].get_version().split("-")[0]
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "bf16", "i8", "u8"],
    "features": FEATURES,
    # It checks for this, and says "Unsupported padding mode: [wrap]".
    "excludes": [*EXCLUDES, ["pad_circular"]],
    # Its quantiser, NNCF, documents this overflow for x86 without VNNI.
    "saturates_pairs": True,
}
