"""A layer as one function, which PyTorch then transforms: by torch.export, or by torch.func."""

from __future__ import annotations

import re
from typing import NamedTuple

from convfuzz.pytorch.layer import CONSTANT
from convfuzz.pytorch.program import OPERANDS, TorchProgram
from convfuzz.worker.program import Case, Lines, indented, output_names

GIVEN = re.compile(r"\b(?:(?:pre|post)\d+(?:_min|_max|_slope)?|residual|filler)\b")


class Function(NamedTuple):
    constants: Lines  # These run before it.
    body: Lines
    parameters: list[str]
    results: str

    @classmethod
    def of(cls, case: Case, lines: Lines) -> Function:
        body = [line for line in lines if not CONSTANT.match(line)]
        operands = ["x", "w", "bias"] if case["bias"] else ["x", "w"]
        return cls(
            [line for line in lines if CONSTANT.match(line)],
            body,
            [*operands, *dict.fromkeys(GIVEN.findall("\n".join(body)))],
            "y, second_output" if "second_output" in case["post_ops"] else "y",
        )

    def definition(self) -> Lines:
        return [f"def forward({', '.join(self.parameters)}):", *indented([*self.body, f"return {self.results}"])]


class ExportedProgram(TorchProgram):
    """The weights are a module's parameters, so they too are saved and loaded."""

    def use(self, device: str, threads: int) -> None:
        super().use(device, threads)
        self.prepare("import io")

    def computation(self, case: Case, names: list[str]) -> Lines:
        function = Function.of(case, self.forward(case))
        stored = [name for name in function.parameters if name in ("w", "bias")]
        inputs = ", ".join(name for name in function.parameters if name not in stored)
        given = ", ".join(f"self.{name}" if name in stored else name for name in function.parameters)
        return [
            *function.constants,
            *function.definition(),
            "class Model(torch.nn.Module):",
            f"    def forward(self, {inputs}): return forward({given})",
            "model, file = Model(), io.BytesIO()",
            *(f"model.{name} = torch.nn.Parameter({name})" for name in stored),
            f"torch.export.save(torch.export.export(model, ({inputs},)), file)",
            "file.seek(0)",
            f"{function.results} = torch.export.load(file).module()({inputs})",
        ]


class MappedProgram(TorchProgram):
    """The case is the second of two entries under vmap, which has a rule for each set of mapped operands.

    A forward case maps the weights, and a batch too. A gradient maps x and dy, as for per-sample gradients.
    """

    def computation(self, case: Case, names: list[str]) -> Lines:
        function = Function.of(self.forward_case(case), self.forward(self.forward_case(case)))
        lines = [*function.constants, *function.definition()]
        parameters, results = function.parameters, function.results
        if case["pass"] == "fwd":
            mapped = ["w", "bias", *(["x"] if case["batch"] != 1 else [])]
        else:
            mapped, given, gradients = ["x", "dy"], ", ".join(parameters), output_names(case)
            positions = tuple(parameters.index(OPERANDS[gradient]) for gradient in gradients)
            lines += [
                f"def loss({given}, dy): return (forward({given}) * dy).sum()",
                f"gradients = torch.func.grad(loss, {positions})",
            ]
            parameters, results = [*parameters, "dy"], f"[{', '.join(gradients)}]"
        axes = tuple(0 if name in mapped else None for name in parameters)
        given = ", ".join(f"pair({name})" if name in mapped else name for name in parameters)
        return [
            *lines,
            "def pair(t): return torch.stack([torch.zeros_like(t), t])",
            f"pairs = torch.func.vmap({'forward' if case['pass'] == 'fwd' else 'gradients'}, {axes})({given})",
            f"{results} = {'pairs[1]' if results == 'y' else '[both[1] for both in pairs]'}",
        ]
