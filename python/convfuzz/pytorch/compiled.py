"""PyTorch's convolutions under torch.compile, and under the fake tensors that it plans with."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import torch
from convfuzz.pytorch.layer import CONSTANT
from convfuzz.pytorch.program import TorchProgram
from convfuzz.pytorch.traced import Function
from convfuzz.worker.program import Case, Data, Lines, execute, indented, output_names, without_data

# A layout that a tensor of another size can share without a second compilation.
PLAIN_LAYOUTS = {"contiguous": "", "channels_last": ".movedim(1, -1).contiguous().movedim(-1, 1)"}
SETTINGS = [
    "import torch._dynamo, torch._inductor.config",
    "torch._dynamo.config.suppress_errors = False  # It would fall back to eager code.",
    "torch._inductor.config.compile_threads = 1",
]
if os.path.isdir(os.path.join(sys.prefix, "conda-meta")):
    SETTINGS.append("os.environ.setdefault('CONDA_PREFIX', sys.prefix)  # conda-forge's build finds its headers there.")


def warm_up_on_the_cpu() -> None:
    """Fills the compiler's caches before any case is timed. What stops a plain sum is no fault of a convolution."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    if not shutil.which(compiler):
        raise ValueError(f"torch.compile needs the C++ compiler {compiler}; install it, or name another in CXX")
    if " " in os.environ.get("TORCHINDUCTOR_CACHE_DIR", tempfile.gettempdir()):
        raise ValueError("torch.compile cannot build in a temporary directory with a space; set TMPDIR to another")
    execute(SETTINGS, {"os": os, "sys": sys})
    try:
        torch.compile(lambda x: x + 1)(torch.ones(20))
    except Exception as error:
        cause = next((line for line in str(error).splitlines() if "error: " in line), error)
        raise ValueError(f"torch.compile cannot compile x + 1 here: {cause}") from error


class CompiledProgram(TorchProgram):
    """A contiguous operand is computed inside the graph, where the compiler chooses its layout."""

    def __init__(self, forward: Callable[[Case], Lines], is_dynamic: bool) -> None:
        super().__init__(self.compiled_forward)
        self.eager_forward, self.is_dynamic = forward, is_dynamic
        self.compiled_case: Case = {}

    def use(self, device: str, threads: int) -> None:
        super().use(device, threads)
        self.prepare(*SETTINGS)
        if not torch.compile(lambda: torch.compiler.is_compiling(), backend="eager")():
            raise ValueError("torch.compile is turned off here; unset TORCHDYNAMO_DISABLE and TORCH_COMPILE_DISABLE")

    def function(self, case: Case) -> Function:
        computed = [f"{name} = {name}.neg().neg()" for name in "xw" if case["layout"][name] == "contiguous"]
        return Function.of(case, [*computed, *self.eager_forward(case)])

    def definition(self, case: Case) -> Lines:
        function = self.function(self.forward_case(case))
        return [
            *(line for line in function.constants if line.startswith("module")),
            *function.definition(),
            # With fullgraph, both a break in the graph and the limit on recompiling raise an error.
            f"compiled = torch.compile(forward, fullgraph=True, dynamic={self.is_dynamic})",
        ]

    def at_other_size(self, case: Case, parameters: str) -> Lines:
        """So that the case runs code that was compiled for other sizes. Those of 0 and 1 are never left open."""
        layout = case["layout"]["x"]
        has_stages = case["post_ops"] or parameters not in ("x, w", "x, w, bias")
        if not self.is_dynamic or layout not in PLAIN_LAYOUTS or has_stages:
            return []
        sizes = "[size + (size > 1 and axis != 1) for axis, size in enumerate(x.shape)]"
        lines = [
            "def pattern(sizes, period): return (torch.arange(np.prod(sizes)) % period == 0).reshape(sizes).to(x.detach())",
            "# These operands hold so few ones that every sum is exact.",
            f"others = [pattern({sizes}, 3){PLAIN_LAYOUTS[layout]}]",
            "others.append(w.new_empty_strided(w.shape, w.stride()).copy_(pattern(w.shape, w.numel() // 100 + 1)))",
            *(["others.append(torch.ones_like(bias))"] if case["bias"] else []),
            f"others = [new.requires_grad_(old.requires_grad) for new, old in zip(others, [{parameters}])]",
            "first, eager = compiled(*others), forward(*others)",
        ]
        is_right = "first.shape == eager.shape and torch.allclose(first, eager, rtol=0, atol=0.25)"
        return [*lines, f"assert {is_right}, 'in the first run, at another size, compiled and eager code differ'"]

    def compiled_forward(self, case: Case) -> Lines:
        function = self.function(case)
        parameters = ", ".join(function.parameters)
        return [
            *(line for line in function.constants if not line.startswith("module")),
            *self.at_other_size(case, parameters),
            f"{function.results} = compiled({parameters})",
        ]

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
        results = [*outputs, "y", *(["second_output"] if "second_output" in case["post_ops"] else [])]
        returned, lines = f"[{', '.join(dict.fromkeys(results))}]", super().computation(case, names)
        # The message has no sizes, so that one defect has one message. They are in the log.
        return [
            *filter(CONSTANT.match, lines),
            f"def compute({given}):",
            *indented([*(line for line in lines if not CONSTANT.match(line)), f"return {returned}"]),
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
