"""Many cases side by side in one ONNX model, for a runtime whose compiler takes longer to start than to work."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from convfuzz.onnx_model.build import build_model
from convfuzz.worker.program import Case, Data, Lines, Program, execute, operands
from convfuzz.worker.runs import Run

Feeds = dict[str, np.ndarray]


class Part(NamedTuple):
    """One case's model, every name in which starts with `prefix`."""

    prefix: str
    model: onnx.ModelProto
    feeds: list[Feeds]
    runs: list[Run]
    conversion: Lines
    outputs: list[str]
    tensors: dict[str, np.ndarray]
    variables: dict[str, Any]

    def results(self, outputs_of_runs: list[dict[str, np.ndarray]], program: Program) -> dict[str, Any]:
        for run, outputs in zip(self.runs, outputs_of_runs):
            self.variables["outputs"] = [outputs[name] for name in self.outputs]
            execute([*self.conversion, *run.results()], self.variables)
        return program.results(self.runs[-1].case, self.tensors, self.variables)


def prefix_of(name: str) -> str:
    return name[: name.find("_") + 1]


def add_prefix(graph: onnx.GraphProto, prefix: str) -> None:
    for node in graph.node:
        node.input[:] = [prefix + name for name in node.input]
        node.output[:] = [prefix + name for name in node.output]
    for item in (*graph.input, *graph.output, *graph.initializer):
        item.name = prefix + item.name
    for item in graph.input:
        for size in item.type.tensor_type.shape.dim:
            if size.dim_param:  # Sizes of one name are taken to be equal.
                size.dim_param = prefix + size.dim_param


def make_part(index: int, case: Case, tensors: dict[str, np.ndarray], names: dict[str, Any]) -> Part:
    """It runs the lines that a case alone would, with the imports in `names`."""
    prefix, written = f"case{index}_", build_model(case, operands(tensors))
    variables = {**names, "tensors": tensors}
    execute([*written.lines, f"feeds = [{', '.join(feeds for _, feeds in written.runs)}]"], variables)
    add_prefix(variables["model"].graph, prefix)
    feeds = [{prefix + name: array for name, array in feed.items()} for feed in variables["feeds"]]
    runs, outputs = [run for run, _ in written.runs], [prefix + name for name in written.outputs]
    return Part(prefix, variables["model"], feeds, runs, written.conversion, outputs, tensors, variables)


def merged_model(parts: list[Part]) -> bytes:
    newest = max((part.model for part in parts), key=lambda model: model.opset_import[0].version)
    merged = onnx.ModelProto(ir_version=newest.ir_version, opset_import=newest.opset_import)
    for part in parts:
        merged.graph.MergeFrom(part.model.graph)
    return merged.SerializeToString()


def merged_feeds(parts: list[Part]) -> list[Feeds]:
    """The parts must all run as often."""
    runs = zip(*(part.feeds for part in parts))
    return [{name: array for feed in run for name, array in feed.items()} for run in runs]


def lines_for_one_model(calls: list[tuple[Case, Data]], load: str, inference: Callable[[str], str]) -> Lines:
    """For repro.py. `load` reads `merged`, and `inference` is the expression for all of its outputs on some feeds."""
    lines = ["import onnx", *inspect.getsource(add_prefix).splitlines(), "models, all_feeds = [], []"]
    for index, (case, data) in enumerate(calls):
        written, prefix = build_model(case, data), f"case{index}_"
        runs = ", ".join(feeds for _, feeds in written.runs)
        lines += [
            *written.lines,
            f"add_prefix(model.graph, {prefix!r})",
            "models.append(model)",
            f"all_feeds.append([{{{prefix!r} + name: array for name, array in feeds.items()}} for feeds in [{runs}]])",
        ]
    lines += [
        "newest = max(models, key=lambda model: model.opset_import[0].version)",
        "merged = onnx.ModelProto(ir_version=newest.ir_version, opset_import=newest.opset_import)",
        "for model in models: merged.graph.MergeFrom(model.graph)",
        load,
    ]
    for index, (run, _) in enumerate(written.runs):
        feeds = f"{{name: array for runs in all_feeds for name, array in runs[{index}].items()}}"
        lines += [f"outputs = {inference(feeds)}[-{len(written.outputs)}:]", *written.conversion, *run.results()]
    return lines
