"""Prints how many cases a second the script's sampler draws in one process: script_sampler.py SCRIPT."""

import argparse
import contextlib
import io
import random
import runpy
import sys
import time

CASES = 5000

script = runpy.run_path(sys.argv[1])
options = argparse.Namespace(input_type="all", device_type="IpuModel2", partials_type="any")
started = time.perf_counter()
with contextlib.redirect_stdout(io.StringIO()):
    for seed in range(CASES):
        random.seed(seed)
        tiles = script["select_tiles_per_ipu"](False)
        script["make_constrained_params"](tiles, script["max_flops"], script["max_flops_per_tile"], options)
print(CASES / (time.perf_counter() - started))
