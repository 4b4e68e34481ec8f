#!/usr/bin/env bash
# Installs the Python libraries that convfuzz can test into one environment.
#
#   scripts/install-libraries.sh [DIR]      default: ~/.cache/convfuzz/libraries
#   convfuzz targets --python DIR/bin/python
set -euo pipefail

dir=${1:-${XDG_CACHE_HOME:-$HOME/.cache}/convfuzz/libraries}
python=$dir/bin/python

if [ ! -x "$python" ]; then
  # PyPI's Linux wheel of PyTorch pulls in gigabytes of CUDA, so prefer conda-forge's CPU build.
  # Only that way brings oneDNN 3, for examples/onednn.
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create -y -q -p "$dir" --override-channels -c conda-forge python=3.12 pip pytorch-cpu 'onednn=3'
  else
    python3 -m venv "$dir"
  fi
fi

"$python" -c 'import torch' 2>/dev/null || "$python" -m pip install -q torch
"$python" -m pip install -q numpy onnx onnxruntime jax opencv-python-headless
# --no-deps leaves out OpenVINO's telemetry package.
"$python" -m pip install -q --no-deps openvino

echo "Installed. Use: convfuzz targets --python $python"
