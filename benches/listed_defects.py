"""Counts the defects of docs/findings.md that a default minute on their library finds.

    python3 benches/listed_defects.py BINARY OUT [LIBRARY]...

A defect counts if its fixture fails here, natively or as AVX2. It is found if a shrunk finding fails in the same
kind of way, and either its trigger covers the fixture or its case meets the defect's trigger in sooner.json. The
interpreter is CONVFUZZ_PYTHON.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TRIGGERS = json.loads((ROOT / "benches/sooner.json").read_text("utf-8"))
LIBRARIES = ["torch", "onnxruntime", "opencv", "openvino", "mnn", "ncnn", "jax", "litert", "tract"]
OPTIONS = {"torch-fake-": "compile=fake", "torch-fbgemm-": "engine=fbgemm", "torch-onednn-": "engine=onednn"}
BINARY, OUT, *CHOSEN = sys.argv[1:]


def convfuzz(*arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True, check=False)


def counted_fixtures(library: str) -> Iterator[Path]:
    not_counted = (ROOT / "docs/findings.md").read_text("utf-8").partition("## Not counted")[2]
    for fixture in sorted(ROOT.glob(f"fixtures/findings/{library}-*.json")):
        if f"`{fixture.stem}`" not in not_counted:
            yield fixture


def way_of_failing(kind: str) -> str:
    """A stray access gives wrong values or a crash, by the heap."""
    return "wrong_result" if kind in ("crash", "nondeterministic") else kind


def how_it_fails(fixture: Path, library: str) -> str | None:
    options = [f"--target-opt={option}" for start, option in OPTIONS.items() if fixture.stem.startswith(start)]
    for cpu in ("native", "avx2"):
        ran = convfuzz("replay", fixture, "--target", library, "--timeout=5s", "--cpu", cpu, *options)
        if ran.returncode == 1 and (verdict := re.search(r"^(\w+): ", ran.stdout, re.MULTILINE)):
            return way_of_failing(verdict[1])
    return None


def meets(case_file: Path, condition: str) -> bool:
    return convfuzz("gen", "--from", case_file, *(["--only", condition] if condition else [])).returncode == 0


def matching_finding(fixture: Path, way: str, run: Path) -> str | None:
    for folder in sorted(run.glob("findings/*")):
        finding = json.loads((folder / "finding.json").read_bytes())["finding"]
        for number, form in enumerate([finding, *finding.get("joined", [])], start=1):
            if not form["is_minimal"] or way_of_failing(form["failure"]["kind"]) != way:
                continue
            case_file = folder / ("case.json" if number == 1 else f"case-{number}.json")
            is_covered = any(meets(fixture, " and ".join(clauses)) for clauses in finding["trigger"])
            if is_covered or (fixture.stem in TRIGGERS and meets(case_file, TRIGGERS[fixture.stem])):
                return folder.name
    return None


def main() -> None:
    matches = []
    for library in CHOSEN or LIBRARIES:
        run = Path(OUT, library)
        if not run.exists():
            convfuzz("run", "--target", library, "--seed=1", "--time=1m", "--out", run)
        for fixture in counted_fixtures(library):
            if way := how_it_fails(fixture, library):
                matches.append(matching_finding(fixture, way, run))
                print(f"{fixture.stem:36} {matches[-1] or 'missed'}", flush=True)
    print(f"{sum(map(bool, matches))} of {len(matches)} found")


if __name__ == "__main__":
    main()
