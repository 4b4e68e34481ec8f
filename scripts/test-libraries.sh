#!/usr/bin/env bash
# The tests on real libraries and in a real browser. Whatever is missing is an error, never a skip.
#
# Needs scripts/install-libraries.sh and install-oldest.sh to have run, and Debian's g++ and chromium.
# Arguments go to `cargo test`, and leave out the Python package's tests.
# CONVFUZZ_CHROMIUM names another browser binary, and CONVFUZZ_ONEDNN another prefix with oneDNN 3.
set -euo pipefail
cd "$(dirname "$0")/.."

export CONVFUZZ_PYTHON=${CONVFUZZ_PYTHON:-${XDG_CACHE_HOME:-$HOME/.cache}/convfuzz/libraries/bin/python}
if [ ! -x "$CONVFUZZ_PYTHON" ]; then
  echo "there is no $CONVFUZZ_PYTHON; run scripts/install-libraries.sh or set CONVFUZZ_PYTHON" >&2
  exit 1
fi

export CONVFUZZ_OLD_PYTHON=${CONVFUZZ_OLD_PYTHON:-${XDG_CACHE_HOME:-$HOME/.cache}/convfuzz/oldest/bin/python}
if [ ! -x "$CONVFUZZ_OLD_PYTHON" ]; then
  echo "there is no $CONVFUZZ_OLD_PYTHON; run scripts/install-oldest.sh or set CONVFUZZ_OLD_PYTHON" >&2
  exit 1
fi

export CONVFUZZ_WORKERS=$PWD/target/workers
mkdir -p "$CONVFUZZ_WORKERS"
strict=(-O1 -Wall -Wextra -Werror -I scripts)
cc -std=c99 -pedantic "${strict[@]}" examples/c/conv1d.c -o "$CONVFUZZ_WORKERS/conv1d"
examples/onednn/build.sh "${CONVFUZZ_ONEDNN:-$(dirname "$CONVFUZZ_PYTHON")/..}" "$CONVFUZZ_WORKERS/onednn-worker" "${strict[@]}"
cargo build --locked --manifest-path examples/candle/Cargo.toml --target-dir target
cp target/debug/candle-worker "$CONVFUZZ_WORKERS"

cargo test --locked --test libraries "$@"
if [ $# -eq 0 ]; then scripts/test-package.sh; fi
