"""`python -m convfuzz`: the command, with this interpreter as the default for Python targets."""

import os
import sys

from ._command import find_program

os.environ.setdefault("CONVFUZZ_PYTHON", sys.executable)
os.execv(find_program(), ["convfuzz", *sys.argv[1:]])
