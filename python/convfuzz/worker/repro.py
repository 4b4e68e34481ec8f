"""Writes the candidates for a finding's repro.py.

Each directory holds job.json and the tensors that it names. Each attempt in the job becomes N.py there, and any
file that the scripts need gets a name that starts with repro_.
"""

from __future__ import annotations

import builtins
import copy
import functools
import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from convfuzz import layouts
from convfuzz.worker.loading import load
from convfuzz.worker.program import Case, Data, Lines, Operand, Program, indented, output_names

Json = dict[str, Any]

# A longer literal goes in a file, since an issue tracker takes about 65,000 characters.
MAX_LITERAL = 12_000
EXITS = "# Exits 1 or dies while the bug is there, 0 once it is gone, and 125 if it cannot tell."
# The script's own assertions mean the bug. Any other error, such as a missing library, says nothing of it.
HOOK = "sys.excepthook = lambda *e: sys.__excepthook__(*e) or sys.exit(1 if e[0] is AssertionError else 125)"
RESULT_TYPES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
RESULT_TYPES |= {"fp8": "float16", "i8": "int32", "u8": "int32"}
HERE = "os.path.dirname(os.path.abspath(__file__))"
LOAD_LAYOUTS = [
    "import types, repro_layouts  # A copy of convfuzz.layouts.",
    'sys.modules["convfuzz"] = types.SimpleNamespace(layouts=repro_layouts)',
    'sys.modules["convfuzz.layouts"] = sys.modules["convfuzz_layouts"] = repro_layouts',
]
PRELOADED = {
    "repro_guard.so": "puts an unmapped page beside each heap block",
    "repro_cpu.so": "hides every instruction set newer than $CONVFUZZ_CPU",
}


def preloading(libraries: list[str]) -> Lines:
    """By descriptor, since LD_PRELOAD cannot hold a path with a space."""
    numbers = range(99, 99 - len(libraries), -1)
    paths = ":".join(f"/proc/self/fd/{number}" for number in numbers)
    return [
        f'if os.environ.get("LD_PRELOAD") != "{paths}":',
        *(
            f'    os.dup2(os.open(os.path.join({HERE}, "{name}"), os.O_RDONLY), {number})  # It {PRELOADED[name]}.'
            for name, number in zip(libraries, numbers)
        ),
        f'    os.execve(sys.executable, [sys.executable, *sys.argv], {{**os.environ, "LD_PRELOAD": "{paths}"}})',
    ]


def result_type(case: Case) -> str:
    if "quantization" in case:
        return {"i32": "int32", "f32": "float32", "u8": "uint8", "i8": "int8"}[case["quantization"]["result"]]
    return RESULT_TYPES[case["dtype"]]


def number(value: np.float32) -> str:
    if not np.isfinite(value):
        return str(value).replace("nan", "np.nan").replace("inf", "np.inf")
    return "-0.0" if value == 0 and np.signbit(value) else str(value).removesuffix(".0")


def nested(array: np.ndarray) -> str:
    return "[" + ", ".join(map(number if array.ndim == 1 else nested, array)) + "]"


def locate(path: Path, directory: Path) -> Lines:
    """Lines that find a user's file on any machine, as `path`. A copy of it travels with the script."""
    shutil.copyfile(path, directory / "repro_copy.py")
    if path.is_relative_to(Path.cwd()):
        relative = str(path.relative_to(Path.cwd()))
        own = f"*(folder / {relative!r} for folder in [Path.cwd(), *here.parents])"
    else:
        (directory / "repro_origin.txt").write_text(str(path), "utf-8")
        own = '*(note.read_text("utf-8") for note in here.glob("repro_origin.txt"))'
    return [
        "from pathlib import Path",
        "here = Path(__file__).resolve().parent",
        "# The file under test is the argument, else the project's own, else the copy made when the bug was found.",
        f'places = sys.argv[1:] or [{own}, here / "repro_copy.py"]',
        "path = os.path.abspath(next(filter(os.path.isfile, places), places[0]))",
        'print("testing", path)',
    ]


class OwnAdapter(Program):
    def __init__(self, is_typed: bool) -> None:
        super().__init__(self.lines)
        # A typed result may be a tensor that NumPy cannot read.
        self.as_array = "np.float32({0}.tolist()).reshape(tuple({0}.shape))" if is_typed else "np.array({}, np.float32)"

    def lines(self, case: Case, data: Data) -> Lines:
        tensors = ", ".join(f"{name!r}: {name}" for name in data)
        return [
            *(f"{name} = {operand.source}" for name, operand in data.items()),
            f"case = {case!r}",
            f'out = adapter["run"](case, {{{tensors}}})',
        ]

    def outputs(self, case: Case) -> dict[str, str]:
        names = output_names(case)
        if len(names) > 1:
            return {name: f"out[{name!r}]" for name in names}
        return {names[0]: f"(out[{names[0]!r}] if isinstance(out, dict) else out)"}

    def extra(self, name: str) -> str:
        return f"out[{name!r}]"


def program_for_own_adapter(source: Path, origin: Path, job: Json, directory: Path) -> Program:
    program = OwnAdapter(job["typed_results"])
    program.preamble = [*locate(origin, directory), "sys.path.insert(0, os.path.dirname(path))"]
    shutil.copyfile(source, directory / "repro_copy.py")  # Python may not read the original's encoding.
    if re.search(rb"convfuzz.*layouts", source.read_bytes()):
        shutil.copyfile(layouts.__file__, directory / "repro_layouts.py")
        program.preamble += LOAD_LAYOUTS
    program.preamble += ["import runpy", "adapter = runpy.run_path(path)"]
    given = repr(job["options"])
    if "{artifacts}" in given:
        program.preamble.append("import tempfile")
        given = f'{{key: value.replace("{{artifacts}}", tempfile.mkdtemp()) for key, value in {given}.items()}}'
    program.preamble.append(f'adapter.get("setup", dict)({given})')
    return program


class Writer:
    def __init__(self, program: Program, job: Json, directory: Path) -> None:
        self.program, self.job, self.directory = program, job, directory

    def literal(self, tensor: Json) -> str:
        array = np.fromfile(self.directory / tensor["file"], "<f4").reshape(tensor["shape"])
        if array.size == 0:
            return f"np.zeros({tensor['shape']}, np.float32)"
        if array.size <= MAX_LITERAL and len(text := nested(array)) <= MAX_LITERAL:
            return f"np.float32({text})"
        name = f"repro_{Path(tensor['file']).stem}.npy"
        np.save(self.directory / name, array)
        return f"np.load(os.path.join({HERE}, {name!r}))"

    def refusal_as_failure(self, lines: Lines) -> Lines:
        name = self.job["message"].partition(":")[0]
        kind = getattr(builtins, name, None)
        caught = name if isinstance(kind, type) and issubclass(kind, Exception) else "Exception"
        return [
            "try:",
            *indented(lines),
            f"except {caught} as error:",
            '    raise AssertionError(f"FAILED: {error}") from error',
        ]

    def failed_extra(self, call: Json) -> Json | None:
        return next((extra for extra in call["extras"] if self.job["message"].startswith(extra["phrase"])), None)

    def checks(self, call: Json, data: Data) -> Lines:
        if self.job["changes_input"]:
            pairs = ((name, self.program.as_array.format(name), operand.source) for name, operand in data.items())
            return [
                f'assert np.array_equal({after}, {before}, equal_nan=True), "FAILED: {name} was changed"'
                for name, after, before in pairs
            ]
        outputs = self.program.outputs(call["case"])
        if extra := self.failed_extra(call):
            outputs = {extra["name"]: self.program.extra(extra["name"])}
        if self.job["wrong_type"]:
            types = ", ".join(f"str({output}.dtype)" for output in outputs.values())
            wanted = result_type(call["case"])
            right = f'all(name.split(".")[-1] == {wanted!r} for name in types)'
            return [f"types = [{types}]", f'assert {right}, f"FAILED: wanted {wanted}, got {{types}}"']
        if self.job["kind"] == "wrong_shape" and len(outputs) > 1:
            shapes = ", ".join(f"list({output}.shape)" for output in outputs.values())
            return [f"shapes = [{shapes}]", f'assert shapes == {call["shapes"]}, f"FAILED: got shapes {{shapes}}"']
        return self.reading(list(outputs.values())) + self.comparison((extra or call)["answer"])

    def reading(self, outputs: list[str]) -> Lines:
        """Lines that leave the values of the outputs in `got`."""
        if outputs == ["got"]:
            return []
        if len(outputs) == 1:
            return [f"got = {self.program.as_array.format(outputs[0])}"]
        return [f"got = np.concatenate([{self.program.as_array.format('g')}.ravel() for g in ({', '.join(outputs)})])"]

    def comparison(self, answer: Json) -> Lines:
        tolerance = answer["tolerance"]
        right = f"abs(got - want) <= {self.literal(tolerance) if isinstance(tolerance, dict) else tolerance}"
        start, end = answer["may_be_nan"]
        note = ""
        if start < end:
            note = "  # NaN stands for any NaN or infinity."
            may_spread = f"np.isin(np.arange(got.size), range({start}, {end})).reshape(got.shape)"
            right = f"({right}) | (~np.isfinite(got) & {may_spread})"
        return [
            f"want = {self.literal(answer['want'])}{note}",
            f'assert got.shape == want.shape and np.all({right}), f"FAILED: wanted\\n{{want}}\\ngot\\n{{got}}"',
        ]

    def body(self) -> Lines:
        calls: list[tuple[Case, Data]] = []
        for call in self.job["calls"]:
            data = {name: Operand(self.literal(tensor), tensor["shape"]) for name, tensor in call["tensors"].items()}
            calls.append((call["case"], data))
        if self.job["is_batch"]:
            lines = self.program.call_together(calls)
        else:
            lines = [line for case, data in calls for line in self.program.call(case, data)]
        # A wrong first result needs no later call to show.
        is_wrong = self.job["kind"] in ("wrong_result", "wrong_shape") and not self.job["changes_input"]
        if not is_wrong or self.failed_extra(call):
            lines += self.program.later_calls(call["case"])
        if self.job["kind"] == "error":
            lines = self.refusal_as_failure(lines)
        # The earlier calls only set the scene for the last.
        return lines + self.checks(call, data)

    def script(self, attempt: Json) -> str:
        lines = ["#!/usr/bin/env python3", EXITS, f"# {self.job['title']}", "import os, sys", HOOK]
        if environment := attempt["environment"]:
            lines += [
                f"if {sorted(environment)} - os.environ.keys():  # The bug was seen with these settings.",
                f"    os.execve(sys.executable, [sys.executable, *sys.argv], {{**{environment}, **os.environ}})",
            ]
        libraries = ["repro_guard.so"] if attempt["guard"] else []
        if "CONVFUZZ_CPU" in os.environ:  # This process has that library too.
            shutil.copyfile(os.environ["LD_PRELOAD"].partition(":")[0], self.directory / "repro_cpu.so")
            libraries.append("repro_cpu.so")
        if libraries:
            lines += preloading(libraries)
        if limit := self.job["memory_limit"]:
            lines.append(f"import resource; resource.setrlimit(resource.RLIMIT_DATA, ({limit}, {limit}))")
        lines += ["import numpy as np", *self.program.preamble]
        if attempt["guard"]:
            lines.append(f"import ctypes; ctypes.CDLL(None).convfuzz_guard({attempt['guard']})  # From here on.")
        body, runs = self.body(), attempt["runs"]
        if self.job["kind"] == "timeout":
            body.insert(0, f"import faulthandler; faulthandler.dump_traceback_later({self.job['timeout']}, exit=True)")
        if self.job["kind"] == "nondeterministic":
            lines.append("results = set()")
            body += ["results.add(got.tobytes())", 'assert len(results) == 1, "FAILED: two runs differ"']
        if runs > 1:
            body = [f"for _ in range({runs}):", *indented(body)]
        return "\n".join([*lines, *body, 'print("passed")', ""])


def write_candidates(adapter: Callable[[], Any], source: Path, origin: Path, directory: Path) -> None:
    job = json.loads((directory / "job.json").read_text("utf-8"))
    writer = Writer
    if job["is_own_adapter"]:
        program = program_for_own_adapter(source, origin, job, directory)
    else:
        program, writer = copy.copy(adapter().PROGRAM), getattr(adapter(), "WRITER", Writer)
        if hasattr(adapter(), "script_lines"):  # To load a user's kernel.
            program.preamble = program.preamble + adapter().script_lines(directory)
    for index, attempt in enumerate(job["attempts"]):
        script = writer(program, job, directory).script(attempt)
        compile(script, "repro.py", "exec")  # A syntax error would exit 1, as the bug does.
        (directory / f"{index}.py").write_text(script, "utf-8")


def write_scripts(source: Path, origin: Path, *directories: Path) -> None:
    adapter = functools.cache(lambda: load(str(source), str(origin)))
    for directory in directories:
        try:
            write_candidates(adapter, source, origin, directory)
        except Exception as error:  # noqa: BLE001 - the finding's page says it, and the others get their scripts
            (directory / "problem.txt").write_text(f"{type(error).__name__}: {error}", "utf-8")
