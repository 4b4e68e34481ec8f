"""`check`: a campaign on one kernel."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import _command, _handover, _message
from ._command import FOUND, PASSED, Run
from ._errors import CannotTest, KernelFailure
from ._store import Store

DEFAULT_CASES = 3000
DEFAULT_SECONDS = 15
# A kernel in an interpreter, or with loops in Python, still finishes such a case in time.
DEFAULT_MAX_MACS = 1_000_000


@dataclass(frozen=True)
class Result:
    """A check that passed. `directory` holds its reports."""

    cases: int
    passed: int
    unsupported: int
    seed: int
    description: str
    directory: Path


def items(value: object) -> list[str]:
    """One item or several, as text."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [str(item) for item in value]
    return [str(value)]


def flags(**values: object) -> list[str]:
    return [f"--{name.replace('_', '-')}={value}" for name, value in values.items() if value is not None]


def target_options(**values: object) -> list[str]:
    return [f"--target-opt={name}={','.join(items(value))}" for name, value in values.items() if value is not None]


def either(switch: bool | None, on: str, off: str) -> str | None:
    if switch is None:
        return None
    return on if switch else off


def announce(run: Run, name: str) -> str:
    identity = run.read("run.json").get("identity", {})
    description: str = identity.get("description", "")
    if description:
        print(f"convfuzz, on {name}: {description}")
    return description


def raise_failure(run: Run, store: Store, was_kept: bool) -> None:
    __tracebackhide__ = True
    if run.status == FOUND and run.new_findings():
        store.keep(run)
        raise KernelFailure(_message.describe(run, was_kept), run.new_findings())


def result_of(run: Run, description: str) -> Result:
    __tracebackhide__ = True
    if run.status != PASSED:
        advice = "\nTo draw fewer unsupported cases, give the kernel's limits in excludes."
        raise CannotTest(run.output.strip() + (advice if run.read("summary.json").get("unsupported") else ""))
    summary = run.read("summary.json")
    counts = ", ".join(f"{summary[key]} {key}" for key in ("passed", "unsupported"))
    known = f", {summary['failed']} failed in known ways" if summary["failed"] else ""
    print(f"  result:   {counts}{known}, from seed {summary['seed']}")
    return Result(
        summary["cases"], summary["passed"], summary["unsupported"], summary["seed"], description, run.directory
    )


def check(
    kernel: Callable[..., Any],
    *,
    cases: int | None = None,
    time: float | str | None = None,
    seed: int | None = None,
    passes: str | Iterable[str] | None = None,
    dtypes: object = None,
    device: object = None,
    known: str | os.PathLike[str] | None = None,
    ranks: int | Iterable[int] | None = None,
    transposed: bool | None = None,
    sizes: Literal["number", "tuple"] | None = None,
    same_padding: bool | None = None,
    excludes: str | Iterable[str] | None = None,
    only: str | Iterable[str] | None = None,
    supports: Mapping[str, Any] | None = None,
    layers: Iterable[Mapping[str, Any]] | None = None,
    max_macs: int | None = None,
    timeout: float | str | None = None,
    jobs: int = 1,
    directory: str | os.PathLike[str] = ".convfuzz",
) -> Result:
    """Tests a kernel on random convolutions in a worker process, and prints what it decided to test.

    Args:
        kernel: A function like `torch.nn.functional.conv2d`, of any rank and transposed or not, or a
            module class with the constructor of `torch.nn.Conv2d`.
        cases: How many cases to try. With neither this nor `time`: 3,000 cases or 15 seconds.
        time: When to stop, in seconds or as in "10m".
        seed: The first seed. It is drawn by default.
        passes: Any of "fwd", "bwd_data", "bwd_weights" and "training". By default, those that the kernel has.
        dtypes: PyTorch's types or their names. By default, those of f32, f16 and bf16 that the kernel takes.
        device: By default "cuda" if there is one and the kernel runs there, else "cpu".
        known: A file of accepted findings, which do not fail the test.
        ranks: The numbers of spatial axes. By default they come from the kernel's name, else from trying it.
        transposed: Whether it is a transposed convolution. By default this is found by trying it.
        sizes: Give stride, padding and the like only as a "number", or only as a "tuple".
        same_padding: Whether to give padding="same" and "valid". By default, if its annotation has `str`.
        excludes: Conditions that the kernel does not support, such as "layouts" or "kernel[any] != 3".
        only: Conditions that every drawn case meets, such as "groups=8". Shrinking may leave them.
        supports: Keys of an adapter's SUPPORTS, such as {"f32_rounds_to": "f16"} for TF32.
        layers: What `collect` returned. These cases are then run, and none are drawn.
        max_macs: The most multiply-accumulates in one case. For drawn cases, a million by default.
        timeout: The time limit for one case, 60 seconds by default.
        jobs: How many workers to run at once.
        directory: Where failing cases and reports are kept.

    Raises:
        KernelFailure: The kernel gave a wrong result, raised, crashed or hung. It is an AssertionError.
        CannotTest: An argument is wrong, the kernel did not load, or too little could be tested.
    """
    __tracebackhide__ = True
    if "CONVFUZZ_KERNEL" in os.environ:
        raise CannotTest('check was called as its worker imported the kernel; put it under `if __name__ == "__main__"`')
    if layers is None and cases is None and time is None:
        cases, time = DEFAULT_CASES, DEFAULT_SECONDS
    if layers is None and max_macs is None:
        max_macs = DEFAULT_MAX_MACS
    options = target_options(
        passes=passes,
        dtypes=dtypes,
        device=device,
        ranks=ranks,
        op=either(transposed, "transposed", "conv"),
        sizes=sizes,
        same_padding=either(same_padding, "on", "off"),
        excludes=excludes,
        supports=json.dumps(dict(supports)) if supports else None,
    )
    name = _handover.name_of(kernel)
    caller = sys.modules.get(sys._getframe(1).f_globals.get("__name__", ""))
    store = Store(Path(directory).absolute(), name, options)
    with store.locked():
        common = flags(target=_handover.target(kernel, caller, store.directory), known=known, timeout=timeout)
        common += [*options, *target_options(path=_handover.project_folders() or None), "--max-findings=1"]
        common.append("--finish-triage")

        kept, description = store.kept(), ""
        if kept:
            run = _command.run([*common, "--jobs=1", *(f"--from={path}" for path in kept)], store.directory / "run")
            description = announce(run, name)
            raise_failure(run, store, was_kept=True)

        selection = flags(cases=cases, time=time, seed=seed, max_macs=max_macs, jobs=jobs)
        selection += [f"--only={condition}" for condition in items(only)]
        if layers is not None:
            listed = store.directory / "layers.jsonl"
            listed.write_text("".join(f"{json.dumps(layer)}\n" for layer in layers), "utf-8")
            selection.append(f"--from={listed}")
        run = _command.run([*common, *selection], store.directory / "run")
        description = description or announce(run, name)
        if run.status in (PASSED, FOUND):  # So the kernel loads, and the kept cases no longer fail.
            for path in kept:
                path.unlink()
        raise_failure(run, store, was_kept=False)
        return result_of(run, description)
