"""A case as an ONNX model with the inputs `x` and `residual`, shared by the adapters that load ONNX."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

NUMPY_TYPES: dict[str, Any] = {"f32": np.float32, "f16": np.float16, "i8": np.int8, "u8": np.uint8}


def build_model(case: dict[str, Any], tensors: dict[str, np.ndarray]) -> tuple[bytes, dict[str, np.ndarray]]:
    dtype, is_integer = NUMPY_TYPES[case["dtype"]], case["dtype"] in ("i8", "u8")
    types = {"w": np.int8, "residual": np.int32} if is_integer else {}
    cast = {name: array.astype(types.get(name, dtype), copy=False) for name, array in tensors.items()}
    settings = {"kernel_shape": case["kernel"], "strides": case["stride"], "dilations": case["dilation"]}
    settings["group"] = case["groups"]
    if case["auto_pad"] == "none":
        settings["pads"] = case["pad_lower"] + case["pad_upper"]
    else:
        settings["auto_pad"] = case["auto_pad"].upper()
    operator = "ConvInteger" if is_integer else "Conv"
    if case["op"] == "transposed":
        operator, settings["output_padding"] = "ConvTranspose", case["output_padding"]

    constants = [name for name in ("w", "bias") if name in cast]
    nodes = [helper.make_node(operator, ["x", *constants], ["y0"], **settings)]
    for index, post_op in enumerate(case["post_ops"]):
        operands = [f"y{index}", "residual"] if post_op == "add" else [f"y{index}"]
        nodes.append(helper.make_node(post_op.title(), operands, [f"y{index + 1}"]))
    feeds = {name: array for name, array in cast.items() if name not in constants}
    element = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feeds.items()}
    inputs = [helper.make_tensor_value_info(name, element[name], array.shape) for name, array in feeds.items()]
    result_element = TensorProto.INT32 if is_integer else element["x"]
    output = helper.make_tensor_value_info(nodes[-1].output[0], result_element, [None] * cast["x"].ndim)
    initializers = [numpy_helper.from_array(cast[name], name) for name in constants]
    graph = helper.make_graph(nodes, "conv", inputs, [output], initializers)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString(), feeds
