#!/usr/bin/env bash
# Installs the oldest supported PyTorch, ONNX Runtime and OpenCV, for scripts/test-libraries.sh. It needs conda.
set -euo pipefail

dir=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/convfuzz/oldest}
PYTHON_VERSION=3.9 "$(dirname "$0")/install-libraries.sh" "$dir" torch==1.12.1 onnxruntime==1.12.1 opencv==4.7.0.72
# They were built before NumPy 2, and do not say so.
"$dir/bin/python" -m pip install -q 'numpy<2'
