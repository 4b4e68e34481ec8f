"""The body of a finding's repro.py. The script carries the modules that compare, so it needs no convfuzz."""

from __future__ import annotations

import pickle
import shutil
import zipfile
from pathlib import Path

from convfuzz.kernel.locate import Location
from convfuzz.worker import repro
from convfuzz.worker.program import Lines, Program

from .checker import Checker

CARRIED = ("__init__", "comparison", "data", "faults", "layer", "parameters", "problem", "rounding", "truth")


class Writer(repro.Writer):
    def __init__(
        self, checker: Checker, location: Location, reference: Path, program: Program, job: repro.Json, directory: Path
    ) -> None:
        super().__init__(program, job, directory)
        self.checker, self.location, self.reference = checker, location, reference

    def reference_lines(self) -> Lines:
        """The reference is copied, since it is the definition of right."""
        if self.reference.suffix == ".pickle":
            pickled = pickle.loads(self.reference.read_bytes())["kernel"]
            (self.directory / "repro_reference.pickle").write_bytes(pickled)
            return ["import pickle", 'reference = pickle.loads((here / "repro_reference.pickle").read_bytes())']
        shutil.copyfile(self.reference, self.directory / "repro_reference.py")
        lines = ['reference = module_from(here / "repro_reference.py")']
        if self.reference.is_relative_to(self.location.root):
            folder = str(self.reference.parent.relative_to(self.location.root))
            lines.insert(0, f"sys.path.append(str(root / {folder!r}))")
        return lines

    def preamble(self) -> Lines:
        with zipfile.ZipFile(self.directory / "repro_compare.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for name in CARRIED:
                archive.write(Path(__file__).with_name(f"{name}.py"), f"repro_compare/{name}.py")
        return [
            *self.location.script_lines(self.directory),
            'sys.path.append(str(here / "repro_compare.zip"))',
            "from repro_compare.comparison import Arithmetic, Comparison, Fault",
            "from repro_compare.problem import Problem, module_from",
            *self.reference_lines(),
            f"problem = Problem.of(reference, {self.location.variable})",
        ]

    def script(self, attempt: repro.Json) -> str:
        shared = self.program.preamble
        self.program.preamble = [*shared, *self.preamble()]
        try:
            return super().script(attempt)
        finally:
            self.program.preamble = shared

    def body(self) -> Lines:
        plan, lines = self.checker.plan, []
        for request in self.job["calls"]:
            case = request["case"]
            call, variation, calls = self.checker.trial(case)
            call = variation.of(call) if variation else call
            operands = [f"{name!r}: torch.from_numpy({self.literal(it)})" for name, it in request["tensors"].items()]
            settings = (
                f"seed={case['data']['seed']}, fixed={sorted(plan.fixed)}, arithmetic={plan.arithmetic(case['dtype'])}"
            )
            lines += [
                f"# {' '.join(plan.problem.describe(call, self.checker.name).split())}",
                f"call = problem.call({plan.problem.changes(call)}, is_eval={call.is_eval})",
                f"first_convolution = {{{', '.join(operands)}}}",
                "try:",
                f"    passed = Comparison(problem, call, {settings}).run(first_convolution, calls={calls})",
                "except Fault as fault:",
                '    raise AssertionError(f"FAILED: {fault}") from fault.__cause__',
            ]
        if not plan.is_one_convolution:
            return lines
        checks = ["got = passed.y.cpu().float().numpy()", *self.comparison(request["answer"])]
        return [*lines, "if passed.y is not None:", *repro.indented(checks)]
