"""A user's function or module class in PyTorch's convention: --target FILE.py:NAME or MODULE:NAME."""

from __future__ import annotations

import os
from pathlib import Path

from convfuzz.kernel.locate import Location
from convfuzz.kernel.options import FORMS
from convfuzz.reference.adapter import against_reference
from convfuzz.worker.loading import BadAdapter
from convfuzz.worker.program import Lines, check_options


def setup(options: dict[str, str]) -> None:
    if "reference" in options:
        globals().update(against_reference(options))
        return
    try:
        check_options(options, FORMS)
    except ValueError as error:
        raise BadAdapter(str(error)) from None
    folders = options["path"].split(",") if options.get("path") else []
    location = Location(os.environ["CONVFUZZ_KERNEL"], Path(os.environ["CONVFUZZ_ROOT"]), folders)
    loaded = location.load()

    # After the kernel's module, which may set variables that PyTorch or Triton read as they load.
    from convfuzz.kernel.planning import make_plan
    from convfuzz.kernel.probe import Prober
    from convfuzz.kernel.program import KernelProgram
    from convfuzz.kernel.report import reported
    from convfuzz.kernel.signature import defining_file
    from convfuzz.pytorch.program import load_autograd

    load_autograd()
    report = os.environ.get("CONVFUZZ_CHECK_REPORT")
    prober = Prober(location.load, Path(report or Path(__file__).parent, "answers.json"))
    plan = make_plan(loaded, location.attribute, location.variable, options, prober)
    program = KernelProgram(plan.kernel)
    program.use(plan.device, int(options.get("threads", "1")))

    def script_lines(beside: Path) -> Lines:
        # convfuzz.check shows what follows the comment.
        return [*location.script_lines(beside), "# The failing call:"]

    globals().update(
        PROGRAM=program,
        run=reported(program.run, plan, Path(report)) if report else program.run,
        script_lines=script_lines,
        OWN_FILE=defining_file(loaded),
        NAME=location.attribute,
        VERSION=f"on torch {program.names['torch'].__version__}",
        DEVICE=plan.device,
        SUPPORTS=plan.supports(),
        DESCRIPTION=plan.description(),
    )
