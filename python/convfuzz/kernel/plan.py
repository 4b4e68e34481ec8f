"""What is tested of a user's kernel, and what is left out."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from convfuzz.kernel.call import OWN_PADDING, Kernel
from convfuzz.kernel.module import Family, ModuleKernel
from convfuzz.kernel.options import Options, listed
from convfuzz.kernel.program import EXTRAS
from convfuzz.kernel.signature import PER_AXIS
from convfuzz.pytorch.program import EXCLUDES, LAYOUT_FEATURES, ONLY_PADDING_MODE, PADDING_MODES
from convfuzz.worker.program import Case

CASE_KEYS = {"kernel_size": "kernel", "padding": "pad_lower"}
# What each field of a Family rules out, in words and as a condition.
FAMILY_LIMITS = [
    ("kernels over 1", "kernel"),
    ("several input channels in a group", "in_channels"),
    ("a change in the number of channels", "in_channels != out_channels"),
]
NO_BIAS_GRADIENT = "training and bias"


class Part(NamedTuple):
    """Something that could be tested. `convfuzz.check` remembers it by its keys."""

    name: str
    keys: list[str]
    # Empty if it is tested.
    why_not: str
    # The argument of `check` that leaves it out, and whether the user gave one.
    argument: str
    is_waived: bool


@dataclass
class Plan:
    kernel: Kernel
    ranks: list[int]
    device: str
    options: Options
    dtypes: list[str] = field(default_factory=list)
    passes: list[str] = field(default_factory=list)
    # Those that its padding_mode takes.
    pads: list[str] = field(default_factory=list)
    # Conditions that the kernel was found not to take.
    gaps: list[str] = field(default_factory=list)
    # What was decided by calling it.
    probed: list[Part] = field(default_factory=list)
    # The plain layers on which it did something wrong.
    suspects: list[Case] = field(default_factory=list)

    def excluded(self) -> list[str]:
        return listed(self.options, "excludes")

    def excludable(self, name: str, condition: str, why_not: str, *wider_conditions: str) -> Part:
        is_waived = bool({condition, *wider_conditions} & set(self.excluded()))
        return Part(name, [name], why_not, f"excludes=[{condition!r}]", is_waived)

    def offered_features(self) -> list[str]:
        sizes = ["stride", *([] if self.kernel.always_pads else ["padding"]), "dilation", "groups"]
        return ["bias", *sizes, *(["output_padding"] if self.kernel.op == "transposed" else [])]

    def takes_same_padding(self) -> bool:
        padding = self.kernel.slot("padding")
        if padding is None or self.kernel.op == "transposed":
            return False
        if "same_padding" in self.options:
            return self.options["same_padding"] == "on"
        return padding.takes_words()

    def features(self) -> list[str]:
        features = [feature for feature in self.offered_features() if self.kernel.has(feature)]
        if self.kernel.always_pads or self.takes_same_padding():
            features.append("auto_pad")
        if self.kernel.always_pads == "causal":
            features.append("causal")
        if self.pads:
            features.append("padding_mode")
        # A kernel for contiguous operands can still meet one at an offset.
        features += ["offset"] if "layouts" in self.excluded() else LAYOUT_FEATURES
        if isinstance(self.kernel, ModuleKernel):
            features.append("dynamic_sizes")
        return [feature for feature in features if feature not in self.excluded()]

    def family(self) -> Family:
        return self.kernel.family if isinstance(self.kernel, ModuleKernel) else Family()

    def supports(self) -> dict[str, Any]:
        features = self.features()
        limits = [condition for (_, condition), is_fixed in zip(FAMILY_LIMITS, self.family()) if is_fixed]
        excludes = [[condition] for condition in [*self.gaps, *limits, *self.excluded()]]
        if self.kernel.always_pads:
            excludes.append([f"not {OWN_PADDING[self.kernel.always_pads]}"])
        elif "auto_pad" in features:
            excludes += EXCLUDES
        if "padding_mode" in features:
            features[features.index("padding_mode")] = "neighbours"
            excludes += [ONLY_PADDING_MODE, *([pad] for pad in PADDING_MODES if pad not in self.pads)]
        if self.kernel.op == "transposed":
            features.append("transposed")
            excludes.append(["conv"])
        for role in self.size_roles():
            if self.form_of(role) == "number":
                key = CASE_KEYS.get(role, role)
                excludes.append([f"{key}[any] != {key}[0]"])
                if role == "padding" and self.pads:
                    excludes.append(["pre_pad_lower[any] != pre_pad_lower[0]"])
        supports = {"ranks": self.ranks, "passes": self.passes, "dtypes": self.dtypes, "typed_results": True}
        supports |= {"features": features, "excludes": excludes, "extras": EXTRAS}
        return supports | json.loads(self.options.get("supports", "{}"))

    def size_roles(self) -> list[str]:
        return [role for role in PER_AXIS if self.kernel.has(role)]

    def form_of(self, role: str) -> str | None:
        slot = self.kernel.slot(role)
        return slot.form() if slot else None

    def parts(self) -> list[Part]:
        parts = list(self.probed)
        for feature in self.offered_features():
            parts.append(self.excludable(feature, feature, "" if self.kernel.has(feature) else "not in its signature"))
        for (name, condition), is_fixed in zip(FAMILY_LIMITS, self.family()):
            parts.append(self.excludable(name, condition, "its constructor fixes that" if is_fixed else ""))
        for role in self.size_roles():
            for form, other in [("number", "tuple"), ("tuple", "number")]:
                name, why_not = f"{role} as a {form}", f"it takes a {other}" if self.form_of(role) == other else ""
                is_waived = "sizes" in self.options or role in self.excluded()
                parts.append(Part(name, [name], why_not, f"sizes={other!r}", is_waived))
        return parts

    def unusual_parts(self) -> list[Part]:
        """Most kernels lack these, so only losing one is worth a word."""
        is_waived = bool(
            {"same_padding", "always_pads"} & self.options.keys() or {"auto_pad", "padding"} & {*self.excluded()}
        )
        why_not = "" if self.takes_same_padding() else "its annotation has no str"
        parts = [Part("padding='same'", ["padding='same'"], why_not, "same_padding=False", is_waived)]
        if not self.kernel.has("padding_mode"):
            parts += [self.pad_part(pad, "not in its signature") for pad in PADDING_MODES]
        for op in ("conv", "transposed"):
            why_not = "" if op == self.kernel.op else "it no longer runs as one"
            parts.append(Part(f"op {op}", [op], why_not, f"transposed={op == 'conv'}", "op" in self.options))
        return parts

    def pad_part(self, pad: str, why_not: str) -> Part:
        return self.excludable(f"padding_mode={PADDING_MODES[pad]!r}", pad, why_not, "padding_mode", "padding")

    def omissions(self) -> list[str]:
        """What the user did not ask to leave out, each with the reason."""
        groups: dict[str, list[str]] = {}
        for part in self.parts():
            if part.why_not and not part.is_waived:
                groups.setdefault(part.why_not, []).append(part.name)
        return [f"{', '.join(names)} ({why_not})" for why_not, names in groups.items()]

    def description(self) -> str:
        ranks = " and ".join(f"{rank}-D" for rank in self.ranks)
        kind = "transposed convolution" if self.kernel.op == "transposed" else "convolution"
        lines = [
            f"testing a {ranks} {kind} on {self.device}",
            f"  passes:   {', '.join(self.passes)}",
            f"  types:    {', '.join(self.dtypes)}",
            f"  features: {', '.join(self.features()) or 'none'}",
        ]
        omissions = self.omissions()
        if self.excluded():
            omissions.append(f"{', '.join(self.excluded())} (excluded)")
        return "\n".join([*lines, *(f"  left out: {omission}" for omission in omissions)])
