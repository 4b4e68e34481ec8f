"""OpenCV's DNN module. Options: threads=1."""

from convfuzz_onnx import IMPORT, build_model
from convfuzz_program import Case, Data, Lines, Program


def setup(options: dict[str, str]) -> None:
    if options.keys() - {"threads"}:
        raise ValueError(f"cannot use {options}; the only option is threads=N")
    PROGRAM.prepare(f"cv2.setNumThreads({int(options.get('threads', '1'))})")


def call(case: Case, data: Data) -> Lines:
    lines, feeds = build_model(case, data)
    return [
        *lines,
        "net = cv2.dnn.readNetFromONNX(np.frombuffer(model.SerializeToString(), np.uint8))",
        # Without the Mat, a 3-D array is taken for an image with channels.
        f"for name, array in {feeds}.items(): net.setInput(cv2.Mat(array, wrap_channels=False), name)",
        "got = net.forward()",
    ]


PROGRAM = Program(call, "import cv2", IMPORT)
run = PROGRAM.run
NAME, VERSION = "opencv", PROGRAM.names["cv2"].__version__
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": [
        *("groups", "stride", "dilation", "padding", "asymmetric_padding", "auto_pad"),
        *("bias", "transposed", "output_padding", "post_ops"),
    ],
    # ONNX's ConvInteger has no bias and no transposed form, and OpenCV's Relu layer lists no int32 input.
    "excludes": [[dtype, feature] for dtype in ("i8", "u8") for feature in ("bias", "transposed", "relu")],
}
