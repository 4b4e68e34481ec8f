"""Which convolution a user's kernel is: its operation and its ranks."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any

from convfuzz.kernel.call import Kernel
from convfuzz.kernel.module import ANY_TENSOR, PARAMETER, ModuleKernel
from convfuzz.kernel.options import Options, chosen
from convfuzz.kernel.plan import Part, Plan
from convfuzz.kernel.probe import Prober
from convfuzz.kernel.question import Outcome
from convfuzz.worker.loading import BadAdapter


def likely_ops(title: str, options: Options) -> list[str]:
    if "always_pads" in options:
        if options.get("op") == "transposed":
            raise BadAdapter("always_pads is not defined for a transposed convolution")
        return ["conv"]
    if "op" in options:
        return [options["op"]]
    return ["transposed", "conv"] if re.search(r"(?i)transpos|deconv", title) else ["conv", "transposed"]


def likely_ranks(title: str, options: Options) -> list[int]:
    if "ranks" in options:
        return [int(rank) for rank in chosen(options, "ranks", ["1", "2", "3"], {})]
    if named := re.search(r"(?i)(?<!\d)([123])d", title):
        return [int(named[1])]
    return [2, 1, 3]


def guesses(loaded: Any, title: str, variable: str, options: Options) -> Iterator[tuple[ModuleKernel, int]]:
    for holder, op in itertools.product([PARAMETER, ANY_TENSOR], likely_ops(title, options)):
        general = ModuleKernel(loaded, variable, op, options.get("sizes"), options.get("always_pads"))
        for family, rank in itertools.product(general.families(), likely_ranks(title, options)):
            yield dataclasses.replace(general, family=family, holder=holder, parameters={}), rank


def identify_module(
    loaded: Any, title: str, variable: str, options: Options, prober: Prober, dtypes: list[str]
) -> Plan:
    """The shape of its weight rules most guesses out. A call decides, since a tuple's length can give any rank."""
    problems: list[Exception] = []
    fitting = []
    for kernel, rank in guesses(loaded, title, variable, options):
        try:
            kernel.find_parameters(rank)
        except Exception as problem:  # noqa: BLE001 - the first is raised if no guess fits
            problems.append(problem)
            continue
        plan, outcomes = Plan(kernel, [rank], prober.device, options), []
        for dtype in dtypes:
            outcomes.append(prober.ask(kernel, rank, dtype).outcome)
            if outcomes[-1] == Outcome.RIGHT:
                return plan
        if kernel.doubt:
            problems.append(BadAdapter(kernel.doubt))
        else:
            fitting.append((min(outcomes) != Outcome.WRONG, plan))
    if not fitting:
        raise problems[0]
    # It fails on plain layers, which the campaign will show.
    return min(fitting, key=lambda pair: pair[0])[1]


def identify_function(
    loaded: Any, title: str, variable: str, options: Options, prober: Prober, dtypes: list[str]
) -> Plan:
    settings = options.get("sizes"), options.get("always_pads")
    kernels = [Kernel(loaded, variable, op, *settings) for op in likely_ops(title, options)]
    if kernels[0].slot("output_padding"):
        kernels.sort(key=lambda kernel: kernel.op != "transposed")
    ranks = likely_ranks(title, options)
    is_certain = "ranks" in options or len(ranks) == 1
    for kernel, dtype in itertools.product(kernels, dtypes):
        answers = {rank: prober.ask(kernel, rank, dtype) for rank in sorted(ranks)}
        if working := [rank for rank, answer in answers.items() if answer.has_run()]:
            plan = Plan(kernel, sorted(ranks) if is_certain else working, prober.device, options)
            for rank, answer in answers.items():
                why_not = "" if rank in plan.ranks else answer.reason
                plan.probed.append(Part(f"{rank}-D", [f"{rank}-D"], why_not, f"ranks={working}", False))
            return plan
    # It fails on plain layers, which the campaign will show.
    return Plan(kernels[0], sorted(ranks) if is_certain else ranks[:1], prober.device, options)
