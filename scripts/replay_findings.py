#!/usr/bin/env python3
"""Replays each case in fixtures/findings on its library, and prints which still fail.

Flags that it does not know, such as --cpu avx2 or --python EXE, go to `convfuzz replay`. It exits 3 if a library that
was asked for could not be tested, and else 0: a library's bug is no failure of this script.
"""

from __future__ import annotations

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures/findings"
COMPILED = ["onednn", "candle", "burn"]
# What a fixture needs besides its library, by the start of its name.
FLAGS = {
    "litert-": "--timeout 10",
    "torch-fake-": "--target-opt compile=fake",
    "torch-fbgemm-": "--target-opt engine=fbgemm",
    "torch-onednn-": "--target-opt engine=onednn",
}
# What `replay` prints for a named case.
VERDICT = re.compile(r"^(\w+): .*\n((?:.*\n)*?)  layer: (.*)$", re.MULTILINE)


def replay(command: list[str], paths: list[Path]) -> dict[str, str]:
    """The verdict on each fixture, by its name. One worker runs them all."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as cases:
        for path in paths:
            print(json.dumps({"name": path.stem, "case": json.loads(path.read_bytes())}), file=cases, flush=True)
        ran = subprocess.run([*command, cases.name], capture_output=True, encoding="utf-8", check=False)
    verdicts = {path.stem: f"untested  {ran.stderr.strip().splitlines()[-1]}" for path in paths}
    for kind, lines, name in VERDICT.findall(ran.stdout):
        state = {"pass": "passes", "unsupported": "untested"}.get(kind, "FAILS")
        verdicts[name] = f"{state:9} {lines.strip().partition(chr(10))[0][:120]}".rstrip()
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--convfuzz", default="convfuzz", help="the binary")
    parser.add_argument("--workers", type=Path, help="a directory with onednn-worker, candle-worker and burn-worker")
    parser.add_argument("--only", nargs="+", default=[""], metavar="START", help="the starts of fixtures' names")
    arguments, passed_on = parser.parse_known_args()
    groups = defaultdict(list)
    for path in sorted(FIXTURES.glob("*.json")):
        if path.stem.startswith(tuple(arguments.only)):
            flags = " ".join(flags for start, flags in FLAGS.items() if path.stem.startswith(start))
            groups[path.stem.partition("-")[0], flags].append(path)
    if not groups:
        parser.error("no fixture has such a name")
    counts: Counter[str] = Counter()
    for (library, flags), paths in groups.items():
        if library not in COMPILED:
            target = f"--target={library}"
        elif arguments.workers:
            target = f"--worker={shlex.quote(str(arguments.workers.resolve() / f'{library}-worker'))}"
        else:
            print(f"{library} is left out, since it needs --workers")
            continue
        for name, verdict in replay([arguments.convfuzz, "replay", target, *flags.split(), *passed_on], paths).items():
            counts[verdict.split()[0]] += 1
            print(f"{name:36} {verdict}", flush=True)
    print(f"{counts['FAILS']} still fail, {counts['passes']} pass, {counts['untested']} could not be tested")
    return 3 if counts["untested"] else 0


if __name__ == "__main__":
    sys.exit(main())
