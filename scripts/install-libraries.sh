#!/usr/bin/env bash
# Installs Python libraries that convfuzz can test into one environment.
#
#   scripts/install-libraries.sh [DIR] [LIBRARY[==VERSION]]...
#   convfuzz targets --python DIR/bin/python
#
# DIR is ~/.cache/convfuzz/libraries by default, and with no LIBRARY it installs them all.
# PYTHON_VERSION chooses the Python of a new environment, where conda makes it.
set -euo pipefail

adapters=$(dirname "$0")/../python/convfuzz/adapters
header() { sed -n "s/^# $2: //p" "$adapters/${1%%==*}_adapter.py" 2>/dev/null || true; }
is_library() { [ -n "$(header "$1" package)" ]; }

all=()
for file in "$adapters"/*_adapter.py; do
  name=$(basename "$file" _adapter.py)
  if is_library "$name"; then all+=("$name"); fi
done

dir=${XDG_CACHE_HOME:-$HOME/.cache}/convfuzz/libraries
if [ $# -gt 0 ] && ! is_library "$1" && [[ $# -eq 1 || $1 == */* ]]; then
  dir=$1
  shift
fi
[ $# -gt 0 ] || set -- "${all[@]}"
for library in "$@"; do
  is_library "$library" || { echo "there is no library $library; use any of ${all[*]}" >&2 && exit 2; }
done
python=$dir/bin/python

if [ ! -x "$python" ]; then
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    packages=("python=${PYTHON_VERSION:-3.12}" pip)
    # PyPI's Linux wheel of PyTorch pulls in gigabytes of CUDA, so prefer conda-forge's CPU build.
    # Only that way brings oneDNN 3, for examples/onednn.
    if [[ " $* " =~ \ (torch|keras)\  ]]; then packages+=(pytorch-cpu onednn=3); fi
    "$conda" create -y -q -p "$dir" --override-channels -c conda-forge "${packages[@]}"
  else
    python3 -m venv "$dir"
  fi
fi

whole=() bare=()
for library in "$@"; do
  read -r package flag <<<"$(header "$library" package)"
  read -ra needs <<<"$(header "$library" needs)"
  whole+=("${needs[@]}")
  if [[ $library == *==* ]]; then package+="==${library#*==}"; fi
  # Some packages' own dependencies bring only telemetry and tools.
  if [ "$flag" = --no-deps ]; then bare+=("$package"); else whole+=("$package"); fi
done
"$python" -m pip install -q "${whole[@]}"
if [ ${#bare[@]} -gt 0 ]; then "$python" -m pip install -q --no-deps "${bare[@]}"; fi

echo "Installed. Use: convfuzz targets --python $python"
