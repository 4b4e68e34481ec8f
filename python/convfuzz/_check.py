"""`check`: a campaign on one kernel."""

from __future__ import annotations

import json
import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import _command, _handover, _kept, _message, _reference
from ._command import FOUND, PASSED, Run
from ._errors import CannotTest, KernelFailure, NotTestedWarning
from ._store import Store, digest
from ._tested import Memory, Tested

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
    # With a reference: why its own shape was not tested, if it was not.
    given_shape_untested: str | None = None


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


def raise_failure(run: Run, store: Store, question: str, was_kept: bool) -> None:
    __tracebackhide__ = True
    if run.status == FOUND and run.new_findings():
        store.keep(run, question)
        raise KernelFailure(_message.describe(run, run.new_findings(), was_kept), run.new_findings())


def listing(layers: Iterable[Mapping[str, Any]], path: Path) -> str:
    path.write_text("".join(f"{json.dumps(layer)}\n" for layer in layers), "utf-8")
    return f"--from={path}"


def run_with_report(arguments: list[str], store: Store) -> tuple[Run, Tested]:
    report = store.directory / "report"
    shutil.rmtree(report, ignore_errors=True)
    report.mkdir()
    run = _command.run(arguments, store.directory / "run", CONVFUZZ_CHECK_REPORT=str(report))
    return run, Tested.read(report)


def raise_losses(memory: Memory, tested: Tested) -> None:
    __tracebackhide__ = True
    if losses := memory.losses(tested):
        listed = "".join(f"  {loss}\n" for loss in losses)
        raise KernelFailure(
            f"This test used to test what the kernel no longer takes:\n{listed}"
            f"What it has tested is remembered in {os.path.relpath(memory.path)}."
        )


def warn_of_omissions(name: str, run: Run, tested: Tested) -> None:
    summary = run.read("summary.json")
    declined = [f"{count} of {summary['cases']} cases ({why})" for why, count in summary["unsupported_reasons"].items()]
    given = [f"the given shape: {why}"] if (why := summary["not_tested"].get("given_shape")) else []
    if omissions := [*given, *tested.omissions, *declined]:
        listed = "".join(f"\n  {omission}" for omission in omissions)
        warnings.warn(f"convfuzz did not test these in {name}:{listed}", NotTestedWarning, stacklevel=3)


def result_of(run: Run, description: str) -> Result:
    __tracebackhide__ = True
    if run.status != PASSED:
        advice = "\nTo draw fewer unsupported cases, give the kernel's limits in excludes."
        raise CannotTest(run.output.strip() + (advice if run.read("summary.json").get("unsupported") else ""))
    summary = run.read("summary.json")
    counts = ", ".join(f"{summary[key]} {key}" for key in ("passed", "unsupported"))
    known = f", {summary['failed']} failed in known ways" if summary["failed"] else ""
    print(f"  result:   {counts}{known}, from seed {summary['seed']}")
    if untested := summary["not_tested"].get("given_shape"):
        print(f"  the given shape was not tested: {untested}")
    cases, passed, unsupported, seed = (summary[key] for key in ("cases", "passed", "unsupported", "seed"))
    return Result(cases, passed, unsupported, seed, description, run.directory, untested)


def check(
    kernel: Callable[..., Any],
    *,
    reference: Any = None,
    init_inputs: Any = None,
    inputs: Any = None,
    shapes: Literal["given", "nearby"] | None = None,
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
    always_pads: Literal["same", "causal"] | None = None,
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
        reference: A module class that `kernel`, another one, must match. Or a Python module that has `Model`,
            `get_inputs` and `get_init_inputs`. The given shape and 80 nearby ones are then the default cases.
        init_inputs: The reference's constructor arguments: a list, or a dict of keywords.
        inputs: The reference's inputs. Floating-point tensors give only their shapes and type.
        shapes: "given" tests only the reference's own shapes and arguments.
        cases: How many cases to try. With neither this nor `time`: 3,000 cases or 15 seconds.
        time: When to stop, in seconds or as in "10m". Shrinking a failure may take a fifth more, or 2 seconds.
        seed: The first seed. It is drawn by default.
        passes: Any of "fwd", "bwd_data", "bwd_weights" and "training". By default, those that the kernel has.
        dtypes: PyTorch's types or their names. By default, those of f32, f16 and bf16 that the kernel takes.
        device: By default "cuda" if there is one and the kernel runs there, else "cpu".
        known: A file of accepted findings, which do not fail the test.
        ranks: The numbers of spatial axes. By default they come from the kernel's name, else from trying it.
        transposed: Whether it is a transposed convolution. By default this is found by trying it.
        sizes: Give stride, padding and the like only as a "number", or only as a "tuple".
        same_padding: Whether to give padding="same" and "valid". By default, if its annotation has `str`.
        always_pads: For a layer that pads by itself: "same" as TensorFlow does, or "causal".
        excludes: Conditions that the kernel does not support, such as "layouts" or "kernel[any] != 3".
        only: Conditions that every drawn case meets, such as "groups=8". Shrinking may leave them.
        supports: Keys of an adapter's SUPPORTS, such as {"f32_rounds_to": "f16"} for TF32.
        layers: What `collect` returned. These cases are then run, and none are drawn.
        max_macs: The most multiply-accumulates in one case. For drawn cases, a million by default.
        timeout: The time limit for one case, 60 seconds by default.
        jobs: How many workers to run at once.
        directory: Where failing cases and reports are kept.

    Raises:
        KernelFailure: The kernel gave a wrong result, raised, crashed or hung, or it no longer takes something
            that this test has tested before. It is an AssertionError.
        CannotTest: An argument is wrong, the kernel did not load, or too little could be tested.
    """
    __tracebackhide__ = True
    if "CONVFUZZ_KERNEL" in os.environ:
        raise CannotTest('check was called as its worker imported the kernel; put it under `if __name__ == "__main__"`')
    problem = None if reference is None else _reference.problem_of(reference, init_inputs, inputs)
    if not problem and any(value is not None for value in (init_inputs, inputs, shapes)):
        raise CannotTest("init_inputs, inputs and shapes need a reference")
    pace = "--finish-triage" if time is None else f"--time={time}"
    is_drawn = layers is None and not problem
    if is_drawn and cases is None and time is None:
        cases, time = DEFAULT_CASES, DEFAULT_SECONDS
    if is_drawn and max_macs is None:
        max_macs = DEFAULT_MAX_MACS
    options = target_options(
        passes=passes,
        dtypes=dtypes,
        device=device,
        ranks=ranks,
        op=either(transposed, "transposed", "conv"),
        sizes=sizes,
        same_padding=either(same_padding, "on", "off"),
        always_pads=always_pads,
        excludes=excludes,
        shapes=shapes,
        supports=json.dumps(dict(supports)) if supports else None,
    )
    name = _handover.name_of(kernel)
    caller = sys.modules.get(sys._getframe(1).f_globals.get("__name__", ""))
    identity = _handover.identity_of(kernel) + (_handover.identity_of(problem.Model) if problem else "")
    store = Store(Path(directory).absolute(), name, identity, options)
    with store.locked():
        target = flags(target=_handover.target(kernel, caller, store.directory), timeout=timeout)
        target += [*options, *target_options(path=_handover.project_folders() or None)]
        if problem:
            target.append(_reference.flag(problem, caller, store.directory))
        common = [*target, *flags(known=known), "--max-findings=1", pace]
        question = digest(target, known and Path(known).is_file() and Path(known).read_bytes())

        kept, description = store.kept(), ""
        if kept and not _kept.all_pass(store, question, target, has_known=known is not None):
            run = _command.run([*common, "--jobs=1", *(f"--from={path}" for path in kept)], store.directory / "run")
            description = announce(run, name)
            raise_failure(run, store, question, was_kept=True)
            if not run.read("summary.json").get("complete"):
                kept = []  # They stay, since they may not have run.

        selection = flags(cases=cases, time=time, seed=seed, max_macs=max_macs, jobs=jobs)
        narrowing = [f"--only={condition}" for condition in items(only)]
        if layers is not None:
            layers = list(layers)
            selection.append(listing(layers, store.directory / "layers.jsonl"))
        run, tested = run_with_report([*common, *selection, *narrowing], store)
        description = description or announce(run, name)
        if run.status in (PASSED, FOUND):  # So the kernel loads, and the kept cases no longer fail.
            for path in kept:
                path.unlink()
        raise_failure(run, store, question, was_kept=False)
        if is_drawn and tested.suspects and run.status == PASSED:
            # The drawn cases may have missed what went wrong on a plain layer.
            suspects = listing(tested.suspects, store.directory / "plain-layers.jsonl")
            replayed = _command.run([*common, *narrowing, "--jobs=1", suspects], store.directory / "plain-layers")
            raise_failure(replayed, store, question, was_kept=False)
        memory = Memory(store.tested, digest(options, narrowing, layers, max_macs))
        raise_losses(memory, tested)
        result = result_of(run, description)
        memory.add(tested)
    warn_of_omissions(name, run, tested)
    return result
