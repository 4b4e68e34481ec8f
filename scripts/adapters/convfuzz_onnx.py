"""A case as an ONNX model with the inputs `x` and `residual`, shared by the adapters that load ONNX."""

from __future__ import annotations

from convfuzz_program import Case, Data, Lines, arguments

IMPORT = "from onnx import TensorProto, helper, numpy_helper"
NUMPY_TYPES = {"f32": "np.float32", "f16": "np.float16", "i8": "np.int8", "u8": "np.uint8", "i32": "np.int32"}
ONNX_TYPES = {"f32": "FLOAT", "f16": "FLOAT16", "i8": "INT8", "u8": "UINT8", "i32": "INT32"}


def is_integer(case: Case) -> bool:
    return case["dtype"] in ("i8", "u8")


def type_of(case: Case, name: str) -> str:
    if is_integer(case) and name != "x":
        return "i8" if name == "w" else "i32"
    return case["dtype"]


def value_info(case: Case, name: str, shape: list[int] | list[None]) -> str:
    return f"helper.make_tensor_value_info({name!r}, TensorProto.{ONNX_TYPES[type_of(case, name)]}, {shape})"


def nodes(case: Case, constants: list[str]) -> Lines:
    """Each is an expression. The last one's output is y."""
    settings = {"kernel_shape": case["kernel"], "strides": case["stride"], "dilations": case["dilation"]}
    settings["group"] = case["groups"]
    if case["auto_pad"] == "none":
        settings["pads"] = case["pad_lower"] + case["pad_upper"]
    else:
        settings["auto_pad"] = case["auto_pad"].upper()
    operator = "ConvInteger" if is_integer(case) else "Conv"
    if case["op"] == "transposed":
        operator, settings["output_padding"] = "ConvTranspose", case["output_padding"]

    outputs = [*(f"y{index}" for index in range(len(case["post_ops"]))), "y"]
    made = [arguments(repr(operator), repr(["x", *constants]), repr(outputs[:1]), **settings)]
    for post_op, before, after in zip(case["post_ops"], outputs, outputs[1:]):
        operands = [before, "residual"] if post_op == "add" else [before]
        made.append(arguments(repr(post_op.title()), repr(operands), repr([after])))
    return [f"helper.make_node({given})" for given in made]


def build_model(case: Case, data: Data) -> tuple[Lines, str]:
    """The lines that make `model`, and an expression for the dict of its inputs."""
    lines = []
    for name, operand in data.items():
        dtype = type_of(case, name)
        cast = "" if dtype == "f32" else f".astype({NUMPY_TYPES[dtype]})"
        lines.append(f"{name} = {operand.source}{cast}")
    constants = [name for name in data if name in ("w", "bias")]
    fed = [name for name in data if name not in constants]
    inputs = ", ".join(value_info(case, name, data[name].shape) for name in fed)
    output = value_info(case, "y", [None] * len(data["x"].shape))
    initializers = ", ".join(f"numpy_helper.from_array({name}, {name!r})" for name in constants)
    lines += [
        f"nodes = [{', '.join(nodes(case, constants))}]",
        f"inputs = [{inputs}]",
        f"graph = helper.make_graph(nodes, 'conv', inputs, [{output}], [{initializers}])",
        "model = helper.make_model(graph, opset_imports=[helper.make_opsetid('', 17)], ir_version=8)",
    ]
    return lines, "{" + ", ".join(f"{name!r}: {name}" for name in fed) + "}"
