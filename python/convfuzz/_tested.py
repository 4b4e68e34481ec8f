"""What a check tested, and what an earlier one tested that it did not."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._errors import CannotTest

# Cases are drawn, so a share varies. It has fallen if chance would do that less often than this.
CHANCE = 1e-6
LEAST_FALL = 0.05

# How many cases of a kind ran, and how many were tried.
Count = tuple[int, int]


@dataclass
class Tested:
    """The worker's account of one run. It is empty if no worker got so far."""

    omissions: list[str] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)
    suspects: list[dict[str, Any]] = field(default_factory=list)
    counts: dict[str, Count] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: Path) -> Tested:
        if not (directory / "calls.jsonl").is_file():
            return cls()
        tested = cls(**json.loads((directory / "plan.json").read_text("utf-8")))
        for line in (directory / "calls.jsonl").read_text("utf-8").splitlines():
            has_run, kinds = json.loads(line)
            for kind in kinds:
                ran, tried = tested.counts.get(kind, (0, 0))
                tested.counts[kind] = (ran + has_run, tried + 1)
        return tested


def log_choices(count: int, chosen: int) -> float:
    return math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)


def has_fallen(before: Count, now: Count) -> bool:
    """By Fisher's exact test, on one side."""
    (ran_before, tried_before), (ran_now, tried_now) = before, now
    if ran_now / tried_now > ran_before / tried_before - LEAST_FALL:
        return False
    ran = ran_before + ran_now
    all_ways = log_choices(tried_before + tried_now, ran)
    as_few = range(max(0, ran - tried_before), ran_now + 1)
    ways = (log_choices(tried_now, few) + log_choices(tried_before, ran - few) for few in as_few)
    return sum(math.exp(way - all_ways) for way in ways) < CHANCE


class Memory:
    """All that a test has ever tested. Counts are comparable only for one `selection` of cases."""

    def __init__(self, path: Path, selection: str) -> None:
        self.path = path
        try:
            stored = json.loads(path.read_bytes()) if path.is_file() else {"parts": [], "counts": {}}
            self.keys: set[str] = set(stored["parts"])
            self.all_counts: dict[str, dict[str, Count]] = dict(stored["counts"])
        except (ValueError, KeyError, TypeError) as error:
            raise CannotTest(f"cannot read what was tested from {path} ({error!r}); restore it or delete it") from None
        self.counts = self.all_counts.setdefault(selection, {})

    def losses(self, tested: Tested) -> list[str]:
        groups: dict[tuple[str, str], list[str]] = {}
        for part in tested.parts:
            if part["why_not"] and not part["is_waived"] and self.keys & set(part["keys"]):
                groups.setdefault((part["why_not"], part["argument"]), []).append(part["name"])
        losses = [f"{', '.join(names)} ({why}). If that is meant, pass {how}" for (why, how), names in groups.items()]
        for kind, (ran, tried) in tested.counts.items():
            if kind in self.counts and has_fallen(self.counts[kind], (ran, tried)):
                before = "{} of {}".format(*self.counts[kind])
                losses.append(
                    f"{kind}: it ran {ran} of {tried}, and used to run {before}. If that is meant, pass excludes"
                )
        return losses

    def add(self, tested: Tested) -> None:
        self.keys.update(key for part in tested.parts if not part["why_not"] for key in part["keys"])
        for kind, count in tested.counts.items():
            # The best so far stays, so that small falls cannot add up unseen.
            self.counts[kind] = max(self.counts.get(kind, count), count, key=lambda best: best[0] / (best[1] + 1))
        unfinished = self.path.with_suffix(".new")
        unfinished.write_text(
            json.dumps({"version": 1, "parts": sorted(self.keys), "counts": self.all_counts}), "utf-8"
        )
        unfinished.replace(self.path)
