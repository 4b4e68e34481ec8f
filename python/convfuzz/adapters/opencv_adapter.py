"""OpenCV's DNN module. Options: threads=1, verbose=off."""
# package: opencv-python-headless
# needs: numpy onnx
# terms: onnx
# aliases: cv2

from __future__ import annotations

from typing import Any

from convfuzz.onnx_model.build import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz.worker.program import Case, Data, Lines, Program, check_options, release, require_release
from convfuzz.worker.runs import EXTRAS

SETTINGS = {"threads": "1", "verbose": "off"}
VARIANTS = ["cpu=avx2", "threads=3", "cpu=sse4"]
ABSENT = r"Can't create layer .* of type|blob data type = \S+ is not supported|Unknown padding type"
# The limits of the engine before OpenCV 5, each of which it checks for.
OLD_ENGINE_EXCLUDES = [
    # Its Deconvolution layer is 2-D, and its weights are constants.
    *(["transposed", clause] for clause in ("not rank2", "weights_as_inputs")),
    # It says "Unsupported asymmetric padding in deconvolution layer", and "adjust_pads[i] < strides[i]".
    ["transposed", "asymmetric_padding"],
    ["wide_output_padding"],
    # Its Padding layer cannot crop, and has other modes than a constant only in 2-D.
    ["pre_crop"],
    *([mode, "not rank2"] for mode in ("pad_reflect", "pad_edge")),
]


def setup(options: dict[str, str]) -> None:
    check_options(options, {"threads": "N", "verbose": "on|off"})
    SETTINGS.update(options)
    PROGRAM.prepare(f"cv2.setNumThreads({int(SETTINGS['threads'])})")


def call(case: Case, data: Data) -> Lines:
    model = build_model(case, data)
    lines = [*model.lines, "net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))"]
    # Without the Mat, a 3-D array is taken for an image with channels.
    feed = "for name, array in {}.items(): net.setInput(cv2.Mat(array, wrap_channels=False), name)"
    lines += model.run(lambda feeds: [feed.format(feeds), f"outputs = net.forward({model.outputs})"])
    if SETTINGS["verbose"] == "on":
        lines.append("for name in net.getLayerNames(): print('kernel', net.getLayer(name).type)")
    return lines


class OpenCvProgram(Program):
    def observe(self, case: Case, variables: dict[str, Any]) -> dict[str, Any]:
        kernels = [kind for kind in variables["net"].getLayerTypes() if kind.startswith(("Conv", "Deconv"))]
        if case["dtype"] in ("i8", "u8") and any("Int8" not in kind for kind in kernels):
            return {"kernels": kernels, "computed_in": "f32"}
        return {"kernels": kernels}


PROGRAM = OpenCvProgram(call, "import cv2", IMPORT)
run = PROGRAM.run
NAME, VERSION = "opencv", PROGRAM.names["cv2"].__version__
require_release(NAME, VERSION, "4.7")
SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "models": "onnx",
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": FEATURES,
    # Its Relu layer lists no int32 input.
    "excludes": [*EXCLUDES, ["dtype=i8,u8", "relu", "not requantized", "not f32_result"]],
}
if release(VERSION) < (5,):
    SUPPORTS["dtypes"] = ["f32", "f16"]  # setInput turns 8-bit integers into floats.
    SUPPORTS["excludes"] += OLD_ENGINE_EXCLUDES
