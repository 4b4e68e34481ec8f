"""A user's own ONNX model, made ready for the lines that run a case's."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

# Protocol buffers end here.
MAX_BYTES = 2**31
# From this version, a constant need not be listed among the inputs.
LEAST_IR_VERSION = 4
# The latest model that was loaded, for the lines to take.
LOADED: dict[str, Any] = {}


def expose(graph: onnx.GraphProto, value: str, name: str) -> None:
    """Through a node of its own, since a runtime may treat a layer differently if its result is an output."""
    graph.node.append(helper.make_node("Cast", [value], [f"{name}_real"], to=TensorProto.FLOAT))
    graph.node.append(helper.make_node("Neg", [f"{name}_real"], [name]))
    graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))


def keep_only_needed(graph: onnx.GraphProto) -> None:
    needed, nodes = {output.name for output in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    del graph.node[:]
    graph.node.extend(reversed(nodes))


def load(job: dict[str, Any]) -> list[str]:
    """Returns the names of the outputs. Those of the values that were asked for come last."""
    model = onnx.load(job["file"])
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    del graph.input[:]
    graph.input.extend(inputs)
    model.ir_version = max(model.ir_version, LEAST_IR_VERSION)
    if job["ends_there"]:
        del graph.output[:]
    for index, value in enumerate(job["values"]):
        expose(graph, value, f"convfuzz_value{index}")
    if job["ends_there"]:
        keep_only_needed(graph)
    if model.ByteSize() >= MAX_BYTES:
        raise ValueError("with its weights it is over the 2 GiB that convfuzz can hand to a runtime")
    types = {it.name: np.dtype(helper.tensor_dtype_to_np_dtype(it.type.tensor_type.elem_type)) for it in inputs}
    LOADED.update(model=model, inputs={name: (job["inputs"][name], dtype) for name, dtype in types.items()})
    return [output.name for output in graph.output]
