"""OpenVINO. Options: device=CPU, threads=1."""

from convfuzz_onnx import IMPORT, build_model
from convfuzz_program import Case, Data, Lines, Program, arguments

SETTINGS = {"device": "CPU", "threads": "1"}


def setup(options: dict[str, str]) -> None:
    if options.keys() - SETTINGS.keys():
        raise ValueError(f"cannot use {options}; the options are device=NAME and threads=N")
    SETTINGS.update(options, device=options.get("device", "CPU").upper())
    # Without the hint it lowers precision wherever the hardware can.
    properties: dict[str, object] = {"INFERENCE_PRECISION_HINT": "f32"}
    if SETTINGS["device"] == "CPU":
        properties |= {"INFERENCE_NUM_THREADS": int(SETTINGS["threads"]), "ENABLE_CPU_PINNING": False}
    PROGRAM.prepare("core = ov.Core()", f"core.set_property({SETTINGS['device']!r}, {properties})")


def call(case: Case, data: Data) -> Lines:
    # Its bf16 kernels are reached by running an f32 model at that precision.
    is_bf16 = case["dtype"] == "bf16"
    lines, feeds = build_model({**case, "dtype": "f32"} if is_bf16 else case, data)
    config = {"INFERENCE_PRECISION_HINT": "bf16"} if is_bf16 else None
    given = arguments("core.read_model(model.SerializeToString())", repr(SETTINGS["device"]), config=config)
    return [*lines, f"got = core.compile_model({given})({feeds})[0]"]


NO_TELEMETRY = 'sys.modules["openvino_telemetry"] = None  # Keeps its telemetry from loading.'
PROGRAM = Program(call, IMPORT, NO_TELEMETRY, "import openvino as ov")
run = PROGRAM.run
NAME, VERSION = "openvino", PROGRAM.names["ov"].get_version().split("-")[0]
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "bf16", "i8", "u8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad"),
        *("bias", "transposed", "output_padding", "post_ops"),
    ],
    # ONNX's ConvInteger has no bias and no transposed form.
    "excludes": [[dtype, feature] for dtype in ("i8", "u8") for feature in ("bias", "transposed")],
}
