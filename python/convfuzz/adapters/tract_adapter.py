"""tract. Options: none."""
# package: tract
# needs: numpy onnx
# terms: onnx

from convfuzz.onnx_model.build import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz.worker.program import Case, Data, Lines, Program, release, require_release
from convfuzz.worker.runs import EXTRAS

VARIANTS = ["cpu=avx2", "cpu=sse4"]


def setup(options: dict[str, str]) -> None:
    if options:
        raise ValueError(f"cannot use {options}; there are no options")


def call(case: Case, data: Data) -> Lines:
    model = build_model(case, data)
    lines = [
        *model.lines,
        # tract would take each open size of an output for a symbol of its own.
        "for output in model.graph.output: output.type.tensor_type.ClearField('shape')",
        "with tempfile.TemporaryFile() as file:  # It has no name, so a crash leaves nothing behind.",
        "    file.write(model.SerializeToString())",
        "    file.seek(0)",
        f"    loaded = tract.onnx().{LOAD}(f'/dev/fd/{{file.fileno()}}')",
        f"runnable = loaded.{PREPARE}().into_runnable()",
    ]
    inference = "outputs = [output.to_numpy() for output in runnable.run(list({}.values()))]"
    return [*lines, *model.run(lambda feeds: [inference.format(feeds)])]


# A backtrace makes each error take a second.
PROGRAM = Program(call, "os.environ['RUST_BACKTRACE'] = '0'", "import tempfile", "import tract", IMPORT)
run = PROGRAM.run
NAME, VERSION = "tract", PROGRAM.names["tract"].version()
require_release(NAME, VERSION, "0.21")
# The earlier binding optimises only on request, and reads every result as if it were f32.
IS_OLD = release(VERSION) < (0, 23)
LOAD, PREPARE = ("model_for_path", "into_optimized") if IS_OLD else ("load", "into_model")
SUPPORTS = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "models": "onnx",
    "dtypes": ["f32"] if IS_OLD else ["f32", "f16", "i8", "u8"],
    "features": [*FEATURES, "empty_batch"],
    "excludes": [
        *EXCLUDES,
        ["pad_circular"],  # It checks for this, and says "Unsupported mode wrap".
    ],
    "typed_results": True,
}
