#!/usr/bin/env bash
# Checks PyTorch, JAX and the Triton example on an NVIDIA GPU, in under eight minutes and with no Rust.
#
#   scripts/test-gpu.sh CONVFUZZ [OUT]      a prebuilt binary, and a new directory for the runs
#
# CONVFUZZ_PYTHON, else python3, needs all three with CUDA. It fails if a run cannot test the GPU, or if a
# planted fault is missed. A finding in a library is printed and does not fail it.
set -euo pipefail

convfuzz=$(realpath "${1:?name a convfuzz binary}")
triton_example=$(realpath "$(dirname "$0")/../examples/triton/triton_conv.py")
mkdir "${2:-gpu-runs}"
cd "${2:-gpu-runs}"

sed 's/& (at_w < x_shape\[3\])/\& (at_w < x_shape[3] - 1)/' "$triton_example" >planted.py

# campaign NAME STATUSES FLAG...
campaign() {
  local name=$1 allowed=$2 status=0
  shift 2
  timeout -s INT 220 "$convfuzz" run --seed 1 --time 2m --target-opt device=cuda --out "$name" "$@" \
    >"$name.txt" 2>"$name.log" || status=$?
  if [[ $allowed != *"$status"* ]] || ! grep -q '"device": "cuda"' "$name/run.json"; then
    echo "$name ended with status $status: $(tail -n 3 "$name.log")" >>problems.txt
  fi
}

campaign torch "0 1" --target torch --jobs 4 &
campaign jax "0 1" --target jax --jobs 4 &
campaign triton "0" --target "$triton_example:conv2d" --max-macs 20000 --jobs 2 &
campaign planted "1" --target planted.py:conv2d --max-macs 20000 --jobs 1 --max-findings 1 --finish-triage &
wait
for option in benchmark deterministic tf32; do
  campaign "torch-$option" "0 1" --target torch --target-opt "$option=on" --jobs 2 &
done
campaign torch-no-cudnn "0 1" --target torch --target-opt cudnn=off --jobs 2 &
campaign torch-compile "0 1" --target torch --target-opt compile=on --jobs 4 &
wait

for log in *.log; do
  printf '\n== %s\n' "${log%.log}"
  cat "${log%.log}.txt"
done
if [ -e problems.txt ]; then cat problems.txt >&2 && exit 1; fi
