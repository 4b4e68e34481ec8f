#!/usr/bin/env bash
# Builds a manylinux wheel and a source distribution into dist/, and checks them. It publishes nothing.
#
#   scripts/build-release.sh [MATURIN_FLAG...]   --release by default
#
# It needs Rust and python3. zig links against an old glibc, whatever this machine has.
set -euo pipefail
cd "$(dirname "$0")/.."
glibc=2.17
tools=$PWD/target/release-tools
python3 -m venv "$tools"
"$tools/bin/pip" install -q 'maturin>=1.9,<2' ziglang twine auditwheel
export PATH=$tools/bin:$PATH

rm -rf dist
maturin sdist --out dist
maturin build --zig --compatibility "manylinux_${glibc/./_}" --out dist "${@:---release}"
twine check --strict dist/*
auditwheel show dist/*.whl
python scripts/check_wheel.py "$glibc" dist/*.whl
