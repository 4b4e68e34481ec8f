"""A user's function or module class in PyTorch's convention: --target FILE.py:NAME or MODULE:NAME."""

from __future__ import annotations

import os
from pathlib import Path

from convfuzz_locate import Location
from convfuzz_program import Lines, check_options
from convfuzz_worker import BadAdapter

OPTIONS = {
    "device": "NAME",
    "threads": "N",
    "op": "conv|transposed",
    "ranks": "LIST",
    "passes": "LIST",
    "dtypes": "LIST",
    "sizes": "number|tuple",
    "same_padding": "on|off",
    "excludes": "LIST",
    "supports": "JSON",
    "path": "LIST",
}


def setup(options: dict[str, str]) -> None:
    try:
        check_options(options, OPTIONS)
    except ValueError as error:
        raise BadAdapter(str(error)) from None
    folders = options["path"].split(",") if options.get("path") else []
    location = Location(os.environ["CONVFUZZ_KERNEL"], Path(os.environ["CONVFUZZ_ROOT"]), folders)
    loaded = location.load()

    # After the kernel's module, which may set variables that PyTorch or Triton read as they load.
    from convfuzz_plan import make_plan
    from convfuzz_probe import Prober
    from convfuzz_signature import defining_file
    from convfuzz_torch import TorchProgram

    prober = Prober(Path(__file__).with_name("answers.json"))
    plan = make_plan(loaded, location.attribute, location.variable, options, prober)
    program = TorchProgram(plan.kernel.forward)
    program.use(plan.device, int(options.get("threads", "1")))
    program.names[location.variable] = loaded

    def script_lines(beside: Path) -> Lines:
        # convfuzz.check shows what follows the comment.
        return [*location.script_lines(beside), "# The failing call:"]

    globals().update(
        PROGRAM=program,
        run=program.run,
        script_lines=script_lines,
        OWN_FILE=defining_file(loaded),
        NAME=location.attribute,
        VERSION=f"on torch {program.names['torch'].__version__}",
        DEVICE=plan.device,
        SUPPORTS=plan.supports(),
        DESCRIPTION=plan.description(),
    )
