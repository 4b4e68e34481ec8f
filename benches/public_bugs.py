"""Times how long convfuzz takes, with no hint, to find publicly reported bugs in old releases of libraries.

The bugs are in public_bugs.json, and docs/public-bugs.md describes the method. The table goes to standard output.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

DATA = Path(__file__).with_suffix(".json")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "convfuzz" / "public-bugs"


@dataclass
class Environment:
    python: str
    packages: list[str]
    no_deps: bool = False  # It keeps out OpenVINO's telemetry package.


@dataclass
class Bug:
    title: str
    link: str
    # A finding is this bug if it has one of the kinds, its shrunk case meets every clause of `when`, its message
    # holds `message`, and the case passes in the environment `absent_from`.
    kinds: list[str]
    when: list[str]
    message: str = ""
    absent_from: str | None = None
    case: dict[str, Any] | None = None  # The report's convolution, where a case can say it.
    flags: list[str] = field(default_factory=list)  # The variant that this case needs. A campaign is not told.
    seen_first: bool = False  # convfuzz had found it before the report was looked up.


@dataclass
class Release:
    name: str
    target: str
    environment: str
    bugs: list[Bug]
    options: list[str] = field(default_factory=list)


@dataclass
class Finding:
    id: str
    kind: str
    message: str
    case_file: Path
    seconds: float  # Until it was shrunk, or infinity if that was not within the time limit.


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def load() -> tuple[dict[str, Environment], list[Release]]:
    data = json.loads(DATA.read_text(encoding="utf-8"))
    environments = {name: Environment(**entry) for name, entry in data["environments"].items()}
    releases = []
    for entry in data["releases"]:
        bugs = [Bug(**bug) for bug in entry.pop("bugs")]
        releases.append(Release(**entry, bugs=bugs))
    return environments, releases


def install(name: str, environment: Environment) -> Path:
    """Returns the environment's interpreter, after making it if the cache lacks it."""
    directory = CACHE / name
    python = directory / "bin" / "python"
    # It is written last, so an interrupted installation starts again.
    stamp = directory / "installed.txt"
    wanted = f"Python {environment.python}: {' '.join(environment.packages)}"
    if stamp.exists() and stamp.read_text() == wanted:
        return python
    base = shutil.which(f"python{environment.python}")
    if base is None:
        sys.exit(f"{name} needs python{environment.python} on PATH")
    say(f"installing into {directory}: {wanted}")
    flags = ["--quiet", "--disable-pip-version-check", "--only-binary=:all:"]
    if environment.no_deps:
        flags.append("--no-deps")
    create = [base, "-m", "venv", "--clear", str(directory)]
    fill = [str(python), "-m", "pip", "install", *flags, *environment.packages]
    for command in (create, fill):
        if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
            sys.exit(f"could not make {directory}")
    # Some machines tell pip not to. Without bytecode, each start of PyTorch takes three times as long.
    subprocess.run([python, "-m", "compileall", "-qq", "-j0", directory / "lib"], stdout=sys.stderr, check=False)
    stamp.write_text(wanted)
    return python


def forms_of(finding: dict[str, Any]) -> list[dict[str, Any]]:
    return [finding, *finding.get("joined", [])]


def key_of(form: dict[str, Any]) -> str:
    return json.dumps([form["failure"]["kind"], form["failure"]["cases"]])


def watch(process: subprocess.Popen[bytes], directory: Path) -> dict[str, float]:
    """Waits for the campaign, and returns the seconds until each shrunk case was in its directory."""
    times: dict[str, float] = {}
    seen = set()
    started = time.monotonic()
    while process.poll() is None:
        time.sleep(0.25)
        for path in directory.glob("findings/*/finding.json"):
            with contextlib.suppress(FileNotFoundError):  # It may have been joined to another.
                if (stamp := (path, path.stat().st_mtime_ns)) not in seen:
                    seen.add(stamp)
                    for form in forms_of(json.loads(path.read_bytes())["finding"]):
                        if form["is_minimal"]:
                            times.setdefault(key_of(form), time.monotonic() - started)
    return times


@dataclass
class Bench:
    convfuzz: str
    pythons: dict[str, Path]
    time_limit: int
    cases: int | None
    jobs: int
    out: Path

    def call(self, *arguments: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run([self.convfuzz, *arguments], capture_output=True, text=True, check=False)

    def target_flags(self, release: Release, environment: str) -> list[str]:
        options = [f"--target-opt={option}" for option in release.options]
        return ["--target", release.target, "--python", str(self.pythons[environment]), *options]

    def campaign(self, release: Release, seed: int) -> list[Finding]:
        """Returns the findings, the earliest first."""
        directory = self.out / f"{release.name.lower().replace(' ', '-')}-seed-{seed}"
        command = [self.convfuzz, "run", *self.target_flags(release, release.environment)]
        command += [f"--seed={seed}", f"--time={self.time_limit}s", f"--jobs={self.jobs}", f"--out={directory}"]
        command += [f"--cases={self.cases}"] if self.cases else []
        log = directory.with_name(f"{directory.name}.log")
        with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
            shrunk_at = watch(process, directory)
        if process.returncode not in (0, 1):
            sys.exit(f"{' '.join(command)} ended with status {process.returncode}:\n{log.read_text('utf-8')}")
        summary = json.loads((directory / "summary.json").read_text(encoding="utf-8"))
        say(f"{release.name}, seed {seed}: {summary['cases']} cases, {len(summary['findings'])} findings")
        findings = []
        for entry in summary["findings"]:
            folder = directory / "findings" / entry["id"]
            stored = json.loads((folder / "finding.json").read_text(encoding="utf-8"))["finding"]
            for number, form in enumerate(forms_of(stored), start=1):
                failure, seconds = form["failure"], shrunk_at.get(key_of(form), math.inf)
                case_file = folder / ("case.json" if number == 1 else f"case-{number}.json")
                seconds = seconds if seconds <= self.time_limit else math.inf
                findings.append(Finding(entry["id"], failure["kind"], failure["message"], case_file, seconds))
        return sorted(findings, key=lambda finding: finding.seconds)

    def meets(self, case_file: Path, clauses: list[str]) -> bool:
        result = self.call("gen", "--from", case_file, *(f"--only={clause}" for clause in clauses))
        if result.returncode != 0 and "satisfies" not in result.stderr:
            sys.exit(f"cannot test {case_file} for {clauses}: {result.stderr}")
        return result.returncode == 0

    def replay(self, case_file: Path, release: Release, environment: str, *flags: str) -> str:
        result = self.call("replay", case_file, *self.target_flags(release, environment), *flags)
        if result.returncode == 0:
            return "passes"
        if result.returncode == 1:
            return "fails"
        if "supports none" in result.stderr:
            return "excluded"
        sys.exit(f"cannot replay {case_file} in {environment}: {result.stderr}")

    def is_the_bug(self, finding: Finding, bug: Bug, release: Release) -> bool:
        if finding.kind not in bug.kinds or bug.message not in finding.message:
            return False
        if not self.meets(finding.case_file, bug.when):
            return False
        return bug.absent_from is None or self.replay(finding.case_file, release, bug.absent_from) == "passes"

    def first_match(self, bug: Bug, release: Release, findings: list[Finding]) -> Finding | None:
        for finding in findings:
            if self.is_the_bug(finding, bug, release):
                say(f"  {finding.id} is {bug.link}")
                return finding
        return None

    def reported_case(self, bug: Bug, release: Release) -> str:
        """Says what convfuzz makes of the report's own convolution, which tells a blind spot from bad luck."""
        if bug.case is None:
            return "no case"
        case_file = self.out / "reported.json"
        case_file.write_text(json.dumps(bug.case))
        return self.replay(case_file, release, release.environment, *bug.flags)


def describe(bug: Bug) -> str:
    *_, project, _, number = bug.link.split("/")
    mark = " †" if bug.seen_first else ""
    return f"{bug.title} ([{project}#{number}]({bug.link})){mark}"


def parse_arguments(releases: list[Release]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--convfuzz", default="convfuzz", help="the binary (default: the one on PATH)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1], help="each campaign's first seed (default: 1)")
    parser.add_argument("--time", type=int, default=60, help="seconds for each campaign (default: 60)")
    parser.add_argument("--cases", type=int, help="also end each campaign after this many seeds")
    parser.add_argument("--jobs", type=int, default=1, help="cases to run at once (default: 1)")
    parser.add_argument("--releases", nargs="+", metavar="TEXT", help="only releases whose names hold one of these")
    parser.add_argument("--out", type=Path, help="keep the campaigns in this new directory")
    parser.add_argument("--install-only", action="store_true", help="make the environments, and stop")
    arguments = parser.parse_args()
    for text in arguments.releases or []:
        if not any(is_named(release, [text]) for release in releases):
            parser.error(f"no release is like {text!r}; they are {', '.join(release.name for release in releases)}")
    if not arguments.install_only and shutil.which(arguments.convfuzz) is None:
        parser.error(f"cannot run {arguments.convfuzz}; give the binary with --convfuzz")
    if arguments.out and arguments.out.exists():
        parser.error(f"{arguments.out} exists; give --out a new directory")
    return arguments


def is_named(release: Release, texts: list[str]) -> bool:
    return any(text.lower() in release.name.lower() for text in texts)


def print_table(bench: Bench, releases: list[Release], seeds: list[int]) -> None:
    print("| Release | Bug | The report's case |" + "".join(f" Seed {seed} |" for seed in seeds))
    print("|---" * (3 + len(seeds)) + "|")
    found = dict.fromkeys(seeds, 0)
    for release in releases:
        campaigns = {seed: bench.campaign(release, seed) for seed in seeds}
        for bug in release.bugs:
            cells = [release.name, describe(bug), bench.reported_case(bug, release)]
            for seed, findings in campaigns.items():
                finding = bench.first_match(bug, release, findings)
                if finding is None:
                    cells.append("missed")
                elif finding.seconds == math.inf:
                    cells.append("missed (unshrunk)")
                else:
                    cells.append(f"{finding.seconds:.0f} s")
                    found[seed] += 1
            print(f"| {' | '.join(cells)} |", flush=True)
    total = sum(len(release.bugs) for release in releases)
    print("| | Found | |" + "".join(f" {count} of {total} |" for count in found.values()))


def main() -> None:
    environments, releases = load()
    arguments = parse_arguments(releases)
    if arguments.releases:
        releases = [release for release in releases if is_named(release, arguments.releases)]
    needed = {release.environment for release in releases}
    needed |= {bug.absent_from for release in releases for bug in release.bugs if bug.absent_from}
    pythons = {name: install(name, environments[name]) for name in sorted(needed)}
    if arguments.install_only:
        return
    with tempfile.TemporaryDirectory() as scratch:
        out = arguments.out or Path(scratch)
        out.mkdir(parents=True, exist_ok=True)
        bench = Bench(arguments.convfuzz, pythons, arguments.time, arguments.cases, arguments.jobs, out)
        print_table(bench, releases, arguments.seeds)


if __name__ == "__main__":
    main()
