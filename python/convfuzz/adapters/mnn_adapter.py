"""MNN, through its ONNX converter. Options: threads=1."""
# package: MNN
# needs: numpy onnx
# terms: onnx

from convfuzz.onnx_model.build import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz.worker.program import Case, Data, Lines, Program, check_options, require_release
from convfuzz.worker.runs import EXTRAS

SETTINGS = {"threads": "1"}
VARIANTS = ["cpu=avx2", "threads=3", "cpu=sse4"]
PREAMBLE = [
    "import tempfile",
    IMPORT,
    "import MNN",
    "import _tools  # The converter itself. Its wrapper in MNN.tools sends telemetry.",
    "def variable(array):",
    "    if array.dtype.kind == 'f': return MNN.expr.const(array, list(array.shape), MNN.expr.NCHW)",
    "    return MNN.expr.const(np.int32(array), list(array.shape), MNN.expr.NCHW, MNN.expr.int)",
]
CONVERT = [
    "# The files have no names and the directory is already gone, so a crash leaves nothing behind.",
    "with tempfile.TemporaryFile() as source, tempfile.TemporaryFile() as converted:",
    "    source.write(model.SerializeToString())",
    "    source.seek(0)",
    "    paths = [f'/dev/fd/{file.fileno()}' for file in (source, converted)]",
    "    start = os.getcwd()",
    "    with tempfile.TemporaryDirectory() as folder: os.chdir(folder)  # The converter would write a file here.",
    "    try: _tools.mnnconvert(['mnnconvert', '-f', 'ONNX', '--modelFile', paths[0], '--MNNModel', paths[1]])",
    "    finally: os.chdir(start)",
    "    if not os.path.getsize(paths[1]): raise RuntimeError('the converter wrote no model')",
    "    converted.seek(0)",
]


def setup(options: dict[str, str]) -> None:
    check_options(options, {"threads": "N"})
    SETTINGS.update(options)
    PROGRAM.prepare(f"MNN.expr.set_thread_number({int(SETTINGS['threads'])})")


def call(case: Case, data: Data) -> Lines:
    if "quantization" in case:  # MNN's Python API takes no int8.
        case = {**case, "quantization": {**case["quantization"], "float_ends": True}}
    model = build_model(case, data)
    inputs = "[value.name for value in model.graph.input]"
    given = f"paths[1], {inputs}, {model.outputs}, thread_num={int(SETTINGS['threads'])}"
    lines = [*model.lines, *CONVERT, f"    net = MNN.nn.load_module_from_file({given})"]

    def inference(feeds: str) -> Lines:
        return [
            f"results = net.forward([variable(array) for array in {feeds}.values()])",
            "if not results: raise RuntimeError('the model gave no result')",
            "results = [MNN.expr.convert(result, MNN.expr.NCHW) for result in results]",
            "outputs = [np.array(result.read()) for result in results]",
        ]

    return [*lines, *model.run(inference)]


PROGRAM = Program(call, *PREAMBLE)
run = PROGRAM.run
NAME, VERSION = "mnn", PROGRAM.names["MNN"].version()
require_release(NAME, VERSION, "3.0")
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "models": "onnx",
    "approximates_gelu": True,  # Its converter has --useGeluApproximation, which is on by default.
    "dtypes": ["f32", "i8", "u8"],
    "features": FEATURES,
    "excludes": [
        *EXCLUDES,
        # Its list of operators has neither ConvInteger nor QLinearConv, and its Python API takes no int8.
        *(["dtype=i8,u8", "not qdq"], ["qdq", "weights_as_inputs"]),
        ["pad_circular"],  # Its converter checks for this, and lists the modes that it has.
        ["rank3", "weights_as_inputs"],  # And for this, with "Convolution3D should has constant weight".
    ],
}
