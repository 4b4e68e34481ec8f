"""OpenCV's DNN module. Options: threads=1, verbose=off."""
# package: opencv-python-headless
# needs: numpy onnx
# terms: onnx
# aliases: cv2

from convfuzz_onnx import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz_program import Case, Data, Lines, Program

SETTINGS = {"threads": "1", "verbose": "off"}


def setup(options: dict[str, str]) -> None:
    if options.keys() - SETTINGS.keys() or options.get("verbose", "off") not in ("on", "off"):
        raise ValueError(f"cannot use {options}; the options are threads=N and verbose=on|off")
    SETTINGS.update(options)
    PROGRAM.prepare(f"cv2.setNumThreads({int(SETTINGS['threads'])})")


def call(case: Case, data: Data) -> Lines:
    model = build_model(case, data)
    lines = [*model.lines, "net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))"]
    for feeds in model.feeds:
        # Without the Mat, a 3-D array is taken for an image with channels.
        lines.append(f"for name, array in {feeds}.items(): net.setInput(cv2.Mat(array, wrap_channels=False), name)")
        lines.append(f"outputs = net.forward({model.outputs})")
    if SETTINGS["verbose"] == "on":
        lines.append("for name in net.getLayerNames(): print('kernel', net.getLayer(name).type)")
    return [*lines, model.result("outputs")]


PROGRAM = Program(call, "import cv2", IMPORT)
run = PROGRAM.run
NAME, VERSION = "opencv", PROGRAM.names["cv2"].__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": FEATURES,
    # Its Relu layer lists no int32 input.
    "excludes": [*EXCLUDES, ["dtype=i8,u8", "relu", "not requantized", "not f32_result"]],
}
