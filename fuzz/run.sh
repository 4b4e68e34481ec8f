#!/usr/bin/env bash
# Fuzzes each parser, starting from convfuzz's own output. Needs `cargo install --locked cargo-fuzz`, and jq.
#
#   fuzz/run.sh [SECONDS [TARGET]...]
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || targets=(benchdnn verbose miopen poplibs json rules onnx tflite trace cudnn miopen_test)
convfuzz=${CONVFUZZ:-convfuzz}

draw() { "$convfuzz" gen --seed 1 --cases 30 "$@"; }

# One input to a line, less the prefix that the target adds.
samples() {
  case $1 in
    benchdnn) draw --format benchdnn && cat fixtures/import/shapes.txt ;;
    verbose) sed 's/.*_verbose,//' fixtures/import/verbose.log ;;
    miopen) draw --format miopen | sed 's/.*MIOpenDriver //' ;;
    poplibs) draw --format poplibs && draw --format poplibs --binary conv --json ;;
    json) draw | cut -c 2- ;;
    rules) cat fuzz/rules.txt ;;
    trace) jq -c '.traceEvents[]' fixtures/import/trace.json ;;
    cudnn) awk '{ printf "%s\\n", $0 } /^i! Time/ { print "" } END { print "" }' fixtures/import/cudnn.log ;;
    miopen_test) echo '--half --cmode trans --pmode same --group-count 2 --input 1 4 6 7 --weights 4 3 2 2' \
      '--pads_strides_dilations 1 0 2 2 1 1 --trans_output_pads 1 0 --in_layout NHWC' ;;
  esac
}

for target in "${targets[@]}"; do
  mkdir -p "fuzz/corpus/$target"
  case $target in onnx | tflite) cp fixtures/import/*."$target" "fuzz/corpus/$target" ;; esac
  count=0
  samples "$target" | while read -r line; do
    count=$((count + 1))
    printf '%b' "$line" >"fuzz/corpus/$target/sample-$count"
  done
  # Only a verified read of a flatbuffer is unsafe code, and without a sanitizer the stable toolchain will do.
  cargo fuzz run --sanitizer none --debug-assertions --no-cfg-fuzzing "$target" -- \
    -max_total_time="$seconds" -timeout=20 -rss_limit_mb=1000 -max_len=5000
done
