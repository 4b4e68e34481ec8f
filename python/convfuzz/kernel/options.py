"""The --target-opt settings of a user's kernel."""

from __future__ import annotations

import re

from convfuzz.worker.loading import BadAdapter

Options = dict[str, str]

DTYPE_SPELLINGS = {"float64": "f64", "double": "f64", "float32": "f32", "float": "f32", "fp32": "f32"}
DTYPE_SPELLINGS |= {"float16": "f16", "half": "f16", "fp16": "f16", "bfloat16": "bf16"}
FORMS = {
    "device": "NAME",
    "threads": "N",
    "op": "conv|transposed",
    "ranks": "LIST",
    "passes": "LIST",
    "dtypes": "LIST",
    "sizes": "number|tuple",
    "same_padding": "on|off",
    "always_pads": "same|causal",
    "excludes": "LIST",
    "supports": "JSON",
    "path": "LIST",
}


def listed(options: Options, key: str) -> list[str]:
    """A comma before a number goes on with a condition's values, as in stride=2,3."""
    separator = r",(?!\s*\d)" if key == "excludes" else ","
    return [item.strip() for item in re.split(separator, options.get(key, "")) if item.strip()]


def chosen(options: Options, key: str, known: list[str], spellings: Options) -> list[str]:
    items = [item.removeprefix("torch.") for item in listed(options, key)]
    items = [spellings.get(item, item) for item in items]
    if not items or set(items) - set(known):
        raise BadAdapter(f"cannot use {key}={options[key]}; choose from {', '.join(known)}")
    return items
