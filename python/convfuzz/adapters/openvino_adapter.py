"""OpenVINO. Options: device=CPU, precision=default, threads=1, verbose=off."""
# package: openvino --no-deps
# needs: numpy onnx
# terms: onnx

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from convfuzz.onnx_model.build import EXCLUDES, FEATURES, IMPORT, build_model
from convfuzz.onnx_model.merge import Part, lines_for_one_model, make_part, merged_feeds, merged_model, prefix_of
from convfuzz.worker.cpu import onednn_lacks_vnni
from convfuzz.worker.program import Case, Data, Lines, Program, arguments, check_options, require_release
from convfuzz.worker.runs import EXTRAS

Result = dict[str, Any]

SETTINGS = {"device": "CPU", "precision": "default", "threads": "1", "verbose": "off"}
PRINT_KERNELS = [
    "for operation in compiled.get_runtime_model().get_ordered_ops():",
    "    print('kernel', *(operation.get_rt_info()[key].astype(str) for key in ('layerType', 'runtimePrecision')))",
]
# What a convolution may have become, in the words of the CPU's plugin or the GPU's.
CONVOLUTIONS = {"convolution", "deconvolution", "fullyconnected", "matmul", "gemm"}
# Not ONEDNN_MAX_CPU_ISA: the plugin would still see the real CPU's bf16, which no user's machine does.
VARIANTS = ["cpu=avx2", "threads=3", "cpu=sse4"]
DEVICE: str


def setup(options: dict[str, str]) -> None:
    global DEVICE
    check_options(options, {"device": "NAME", "precision": "default|f32", "threads": "N", "verbose": "on|off"})
    SETTINGS.update(options, device=options.get("device", "CPU").upper())
    properties: dict[str, object] = {}
    if SETTINGS["device"] == "CPU":
        properties |= {"INFERENCE_NUM_THREADS": int(SETTINGS["threads"]), "ENABLE_CPU_PINNING": False}
    else:
        DEVICE = SETTINGS["device"].lower()
        VARIANTS.clear()
        SUPPORTS["saturates_pairs"] = False
    PROGRAM.prepare("core = ov.Core()", f"core.set_property({SETTINGS['device']!r}, {properties})")
    default = PROGRAM.names["core"].get_property(SETTINGS["device"], "INFERENCE_PRECISION_HINT").get_type_name()
    if SETTINGS["precision"] == "default" and default in ("bf16", "f16"):
        SUPPORTS["default_precision"] = default
    if SETTINGS["verbose"] == "on":
        del globals()["run_together"]  # Each case needs a log of its own.


def as_modelled(case: Case) -> Case:
    """Its bf16 kernels are reached by running an f32 model at that precision."""
    return {**case, "dtype": "f32"} if case["dtype"] == "bf16" else case


def config_for(case: Case) -> dict[str, str]:
    """Without a hint it lowers precision wherever the hardware can. That is how a model is deployed."""
    if SETTINGS["precision"] == "default" and ("model" in case or case.get("quantization", {}).get("float_ends")):
        return {}
    return {"INFERENCE_PRECISION_HINT": "bf16" if case["dtype"] == "bf16" else "f32"}


def call(case: Case, data: Data) -> Lines:
    model = build_model(as_modelled(case), data)
    given = arguments("core.read_model(model.SerializeToString())", repr(SETTINGS["device"]), config=config_for(case))
    runs = model.run(lambda feeds: [f"outputs = compiled({feeds}).to_tuple()"])
    lines = [*model.lines, f"compiled = core.compile_model({given})", *runs]
    return [*lines, *(PRINT_KERNELS if SETTINGS["verbose"] == "on" else [])]


def convolutions(compiled: Any) -> Iterator[tuple[Any, str]]:
    """Each with the name of its kernel, such as brgconv_avx2_f32."""
    for operation in compiled.get_runtime_model().get_ops():
        about = operation.get_rt_info()
        if "layerType" in about and about["layerType"].astype(str).lower() in CONVOLUTIONS:
            yield operation, about["primitiveType"].astype(str)


def computed_in(operation: Any, kernel: str) -> str:
    # The name ends in the type that it reads. The node's runtimePrecision can say i8 for an f32 kernel.
    reads = kernel.rpartition("_")[2]
    writes = operation.get_rt_info()["outputPrecisions"].astype(str)
    # An integer kernel gives a float result in the default precision.
    return writes if reads.lower() == "i8" and writes in ("f16", "bf16") else reads


def described(case: Case, found: list[tuple[Any, str]]) -> Result:
    types = {computed_in(operation, kernel) for operation, kernel in found}
    other_types = (types & {"f32", "f16", "bf16"}) - {case["dtype"]}
    result: Result = {"kernels": sorted({kernel for _, kernel in found})}
    if other_types:
        result["computed_in"] = max(other_types)
    return result


def kernels_of_model(variables: dict[str, Any]) -> list[Result]:
    return [
        {
            "names": operation.get_rt_info()["originalLayersNames"].astype(str).split(","),
            "kernel": kernel,
            "computed_in": computed_in(operation, kernel),
        }
        for operation, kernel in convolutions(variables["compiled"])
    ]


def compiled_alike(case: Case) -> tuple[object, ...]:
    """Each of these changes how the whole of a model is compiled."""
    return (*config_for(case).values(), case["dtype"] in ("i8", "u8"), bool(case.get("dynamic_sizes")))


class OpenVinoProgram(Program):
    def call_together(self, calls: list[tuple[Case, Data]]) -> Lines:
        last = calls[-1][0]
        members = [(as_modelled(case), data) for case, data in calls if compiled_alike(case) == compiled_alike(last)]
        given = arguments("core.read_model(merged.SerializeToString())", repr(SETTINGS["device"]))
        load = f"compiled = core.compile_model({given}, {config_for(last)})"
        return lines_for_one_model(members, load, "compiled({}).to_tuple()".format)

    def observe(self, case: Case, variables: dict[str, Any]) -> Result:
        return described(case, list(convolutions(variables["compiled"])))


def input_behind(operation: Any) -> str:
    """The name of an input of the model that it depends on. The names of other nodes do not survive compiling."""
    if operation.get_type_name() == "Parameter":
        return operation.get_friendly_name()
    for value in operation.input_values():
        if name := input_behind(value.get_node()):
            return name
    return ""


def run_as_one(members: list[tuple[Case, Part]]) -> dict[str, Result]:
    """Compiles the cases as one model, and returns each result under its part's prefix."""
    core, parts = PROGRAM.names["core"], [part for _, part in members]
    compiled = core.compile_model(core.read_model(merged_model(parts)), SETTINGS["device"], config_for(members[0][0]))
    names = [name for part in parts for name in part.outputs]
    outputs = [dict(zip(names, compiled(feeds).to_tuple())) for feeds in merged_feeds(parts)]
    kernels: dict[str, list[tuple[Any, str]]] = {}
    for operation, kernel in convolutions(compiled):
        kernels.setdefault(prefix_of(input_behind(operation)), []).append((operation, kernel))
    return {
        part.prefix: {**part.results(outputs, PROGRAM), **described(case, kernels.get(part.prefix, []))}
        for case, part in members
    }


def refusal_to_read(part: Part) -> Exception | None:
    try:
        PROGRAM.names["core"].read_model(merged_model([part]))
    except Exception as error:  # noqa: BLE001 - it becomes that call's result
        return error
    return None


def run_most(members: list[tuple[Case, Part]]) -> dict[str, Result | Exception]:
    """As `run_as_one`, but a refused case gets its own error. One in forty is, and it would slow all the rest."""
    try:
        return {**run_as_one(members)}
    except Exception as error:  # noqa: BLE001 - it becomes some call's result
        for_all: dict[str, Result | Exception] = {part.prefix: error for _, part in members}
    if len(members) == 1:
        return for_all
    # Reading is a tenth of compiling.
    unreadable = {part.prefix: refusal for _, part in members if (refusal := refusal_to_read(part))}
    if unreadable:
        readable = [member for member in members if member[1].prefix not in unreadable]
        return {**unreadable, **(run_most(readable) if readable else {})}
    half = len(members) // 2
    results = {**run_most(members[:half]), **run_most(members[half:])}
    # If no part of the model is refused, the whole was, and that error must not be lost.
    return results if any(isinstance(result, Exception) for result in results.values()) else for_all


def run_together(calls: list[tuple[Case, dict[str, np.ndarray]]]) -> list[Result | Exception]:
    """A compilation takes about 20 ms however small its model is."""
    parts = [make_part(index, as_modelled(case), tensors, PROGRAM.names) for index, (case, tensors) in enumerate(calls)]
    groups: dict[tuple[object, ...], list[tuple[Case, Part]]] = {}
    for (case, _), part in zip(calls, parts):
        groups.setdefault(compiled_alike(case), []).append((case, part))
    results: dict[str, Result | Exception] = {}
    for members in groups.values():
        results.update(run_most(members))
    return [results[part.prefix] for part in parts]


NO_TELEMETRY = 'sys.modules["openvino_telemetry"] = None  # Keeps its telemetry from loading.'
PROGRAM = OpenVinoProgram(call, IMPORT, NO_TELEMETRY, "import openvino as ov")
run = PROGRAM.run
NAME, VERSION = "openvino", PROGRAM.names["ov"].get_version().split("-")[0]
require_release(NAME, VERSION, "2024.6")
SUPPORTS: dict[str, Any] = {
    "ranks": [1, 2, 3],
    "passes": ["fwd"],
    "extras": EXTRAS,
    "models": "onnx",
    "dtypes": ["f32", "f16", "bf16", "i8", "u8"],
    "features": [*FEATURES, "empty_batch"],
    "accumulates_in_f32": True,  # As oneDNN, whose kernels it runs, documents for 16-bit types.
    # It checks for this, and says "Unsupported padding mode: [wrap]".
    "excludes": [*EXCLUDES, ["pad_circular"]],
    # Its quantiser, NNCF, documents this overflow for the i8 weights that it makes, on x86 without VNNI.
    "saturates_pairs": onednn_lacks_vnni() and ["not u8_weights"],
}
