"""PyTorch's convolutions under torch.compile, and under the fake tensors that it plans with."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from convfuzz.pytorch.program import TorchProgram
from convfuzz.worker.program import Case, Data, Lines, execute, output_names, without_data

# A layout that a tensor of another size can share without a second compilation.
PLAIN_LAYOUTS = {"contiguous": "", "channels_last": ".movedim(1, -1).contiguous().movedim(-1, 1)"}


def indented(lines: Lines) -> Lines:
    return ["    " + line for line in lines]


def parameters(case: Case) -> list[str]:
    return ["x", "w", "bias"] if case["bias"] else ["x", "w"]


class CompiledProgram(TorchProgram):
    """Only the last line of `forward` is compiled. Any before it must not use the operands."""

    def __init__(self, forward: Callable[[Case], Lines], is_dynamic: bool) -> None:
        super().__init__(self.compiled_forward)
        self.eager_forward, self.is_dynamic = forward, is_dynamic
        self.compiled_case: Case = {}

    def use(self, device: str, threads: int) -> None:
        super().use(device, threads)
        self.prepare(
            "import torch._dynamo, torch._inductor.config",
            "torch._dynamo.config.suppress_errors = False  # It would fall back to eager code.",
            "torch._inductor.config.compile_threads = 1",
        )
        if not torch.compile(lambda: torch.compiler.is_compiling(), backend="eager")():
            raise ValueError("torch.compile is turned off here; unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE")
        compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
        if device == "cpu" and not shutil.which(compiler):
            raise ValueError(f"torch.compile needs the C++ compiler {compiler}; install it, or name another in CXX")
        if device == "cpu" and " " in tempfile.gettempdir():
            raise ValueError("torch.compile cannot build in a temporary directory with a space; set TMPDIR to another")

    def definition(self, case: Case) -> Lines:
        case = self.forward_case(case)
        *before, last = self.eager_forward(case)
        return [
            *before,
            f"def forward({', '.join(parameters(case))}):",
            *indented([last, "return y"]),
            # With fullgraph, both a break in the graph and the limit on recompiling raise an error.
            f"compiled = torch.compile(forward, fullgraph=True, dynamic={self.is_dynamic})",
        ]

    def at_other_size(self, case: Case) -> Lines:
        """So that the case runs code that was compiled for other sizes. Those of 0 and 1 are never left open."""
        layout = case["layout"]["x"]
        if not self.is_dynamic or layout not in PLAIN_LAYOUTS:
            return []
        sizes = "[size + (size > 1 and axis != 1) for axis, size in enumerate(x.shape)]"
        lines = [
            "def pattern(sizes, period): return (torch.arange(np.prod(sizes)) % period == 0).reshape(sizes).to(x.detach())",
            "# These operands hold so few ones that every sum is exact.",
            f"others = [pattern({sizes}, 3){PLAIN_LAYOUTS[layout]}]",
            "others.append(w.new_empty_strided(w.shape, w.stride()).copy_(pattern(w.shape, w.numel() // 100 + 1)))",
            *(["others.append(torch.ones_like(bias))"] if case["bias"] else []),
            f"others = [new.requires_grad_(old.requires_grad) for new, old in zip(others, [{', '.join(parameters(case))}])]",
            "first, eager = compiled(*others), forward(*others)",
        ]
        is_right = "first.shape == eager.shape and torch.allclose(first, eager, rtol=0, atol=0.25)"
        return [*lines, f"assert {is_right}, 'in the first run, at another size, compiled and eager code differ'"]

    def compiled_forward(self, case: Case) -> Lines:
        return [*self.at_other_size(case), f"y = compiled({', '.join(parameters(case))})"]

    def lines(self, case: Case, data: Data) -> Lines:
        return [*self.definition(case), *super().lines(case, data)]

    def lines_to_run(self, case: Case, data: Data) -> Lines:
        """Compiled code belongs to one function, so more data on the same case must reuse that."""
        if without_data(case) != self.compiled_case:
            torch._dynamo.reset()  # Frees the last case's code.
            self.compiled_case = {}
            names: dict[str, Any] = {"torch": torch}
            execute(self.definition(case), names)
            self.names |= {name: names[name] for name in ("forward", "compiled")}
            self.compiled_case = without_data(case)
        return super().lines(case, data)


class FakeProgram(TorchProgram):
    """Compiled code trusts what fake tensors predict, so a wrong prediction gives an error or wrong values there."""

    def use(self, device: str, threads: int) -> None:
        super().use(device, threads)
        self.prepare("from torch._subclasses.fake_tensor import FakeTensorMode")

    def computation(self, case: Case, names: list[str]) -> Lines:
        given, outputs = ", ".join(names), output_names(case)
        returned = f"[{', '.join(dict.fromkeys([*outputs, 'y']))}]"
        # The message has no sizes, so that one defect has one message. They are in the log.
        return [
            f"def compute({given}):",
            *indented([*super().computation(case, names), f"return {returned}"]),
            "def describe(t):",
            "    strides = [stride for size, stride in zip(t.shape, t.stride()) if size > 1 and t.numel()]",
            "    return {'shape': list(t.shape), 'type': t.dtype, 'strides': strides}",
            "mode = FakeTensorMode()",
            f"fakes = [mode.from_tensor(t) for t in [{given}]]",
            f"{returned} = compute({given})",
            "with mode:",
            "    fakes = compute(*fakes)",
            f"for name, real, fake in zip({outputs}, map(describe, {returned}), map(describe, fakes)):",
            "    if wrong := [key for key in real if real[key] != fake[key]]:",
            "        print('real', real, 'fake', fake, file=sys.stderr)",
            "        raise RuntimeError(f'fake tensors predict the wrong {wrong[0]} for {name}')",
        ]
