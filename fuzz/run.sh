#!/usr/bin/env bash
# Fuzzes each parser, starting from convfuzz's own output. Needs `cargo install cargo-fuzz`.
#
#   fuzz/run.sh [SECONDS [TARGET]...]
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-600}
targets=("${@:2}")
[ ${#targets[@]} -gt 0 ] || targets=(benchdnn verbose miopen poplibs json rules)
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
  esac
}

for target in "${targets[@]}"; do
  mkdir -p "fuzz/corpus/$target"
  count=0
  samples "$target" | while read -r line; do
    count=$((count + 1))
    printf '%b' "$line" >"fuzz/corpus/$target/sample-$count"
  done
  # The parsers have no unsafe code, and without a sanitizer the stable toolchain will do.
  cargo fuzz run --sanitizer none --debug-assertions --no-cfg-fuzzing "$target" -- \
    -max_total_time="$seconds" -timeout=20 -rss_limit_mb=1000 -max_len=2000
done
