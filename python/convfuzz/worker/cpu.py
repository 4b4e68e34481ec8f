"""Whether this CPU adds pairs of 8-bit products in 16 bits, which is when libraries document that they saturate."""

from __future__ import annotations

import importlib
import os
from pathlib import Path

import numpy as np

CAPS_WITHOUT_VNNI = {"SSE41", "AVX", "AVX2", "AVX512_CORE"}


def is_x86_without_vnni() -> bool:
    # NumPy asks the CPU itself, so it is right under an emulator too. It does not know of AVX-VNNI.
    core = "numpy.core" if np.__version__.startswith("1.") else "numpy._core"
    features = importlib.import_module(f"{core}._multiarray_umath").__cpu_features__
    if not features.get("SSE2"):
        return False
    cpuinfo = Path("/proc/cpuinfo")
    flags = cpuinfo.read_text("ascii", "replace").split() if cpuinfo.exists() else []
    has_avx_vnni = "avx_vnni" in flags and "avx512f" not in flags
    # Each CPU that --cpu names is older than that.
    has_avx_vnni &= "CONVFUZZ_CPU" not in os.environ
    return not (features["AVX512VNNI"] or has_avx_vnni)


def onednn_lacks_vnni() -> bool:
    cap = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA", "")
    return cap.upper() in CAPS_WITHOUT_VNNI or is_x86_without_vnni()
