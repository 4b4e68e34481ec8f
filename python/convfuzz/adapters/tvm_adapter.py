"""TVM's Relax, through its ONNX frontend. Options: pipeline=default, threads=1."""
# package: apache-tvm
# needs: numpy onnx
# terms: onnx

from __future__ import annotations

from convfuzz.onnx_model.build import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz.worker.program import Case, Data, Lines, Program, check_options, require_release
from convfuzz.worker.runs import EXTRAS

SETTINGS = {"pipeline": "default", "threads": "1"}
VARIANTS = ["pipeline=zero"]


def setup(options: dict[str, str]) -> None:
    check_options(options, {"pipeline": "default|zero", "threads": "N"})
    SETTINGS.update(options)
    PROGRAM.prepare(f"os.environ['TVM_NUM_THREADS'] = '{int(SETTINGS['threads'])}'")


def call(case: Case, data: Data) -> Lines:
    model = build_model(case, data)
    lines = [*model.lines, "module = relax.transform.DecomposeOpsForInference()(from_onnx(model))"]
    if SETTINGS["pipeline"] == "zero":
        lines.append("module = relax.get_pipeline('zero')(module)")
    lines.append("machine = relax.VirtualMachine(tvm.compile(module, 'llvm'), tvm.cpu())")
    results = "[result]" if len(model.outputs) == 1 else "result"
    inference = "result = machine['main'](*map(tvm.runtime.tensor, {}.values()))"
    reading = f"outputs = [tensor.numpy() for tensor in {results}]"
    return [*lines, *model.run(lambda feeds: [inference.format(feeds), reading])]


PROGRAM = Program(call, IMPORT, "import tvm", "from tvm import relax", "from tvm.relax.frontend.onnx import from_onnx")
run = PROGRAM.run
NAME, VERSION = "tvm", PROGRAM.names["tvm"].__version__
require_release(NAME, VERSION, "0.25")
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "models": "onnx",
    "dtypes": ["f32", "f16", "i8", "u8"],
    "features": [*FEATURES, "empty_batch"],
    "excludes": [
        *EXCLUDES,
        # Its frontend lists neither ConvInteger nor QLinearConv.
        ["dtype=i8,u8", "not qdq"],
        # It "expects the output padding less than the strides", which is one reading of ONNX's text.
        ["wide_output_padding"],
    ],
    "typed_results": True,
}
