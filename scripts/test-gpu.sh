#!/usr/bin/env bash
# Checks PyTorch, JAX, ONNX Runtime, a Triton kernel and a module with a reference on an NVIDIA GPU. It needs no Rust.
#
#   scripts/test-gpu.sh CONVFUZZ [OUT] [DEVICE]   a prebuilt binary, a new directory for the runs, and cuda or cpu
#
# CONVFUZZ_PYTHON, else python3, needs those libraries with CUDA. With `cpu` it tests only this script.
# Every run must end with its exact status: 0 for right code on plain layers, and 1 for a planted fault. A status
# of 1 from a library is a false alarm or a bug, so read that finding. Then look for bugs with `convfuzz run`.
set -euo pipefail

convfuzz=$(realpath "${1:?name a convfuzz binary}")
examples=$(realpath "$(dirname "$0")/../examples")
device=${3:-cuda}
case $device in
  cuda) cases=400 provider=CUDAExecutionProvider recorded='"device": "cuda"' ;;
  cpu) cases=8 provider=CPUExecutionProvider recorded='"identity"' ;;
  *) echo "the device is cuda or cpu, not $device" >&2 && exit 2 ;;
esac
mkdir "${2:-gpu-runs}"
cd "${2:-gpu-runs}"

# plant FILE SED_SCRIPT NEW_FILE
plant() {
  sed "$2" "$examples/$1" >"$3"
  if cmp -s "$examples/$1" "$3"; then echo "cannot plant a fault in $1" >&2 && exit 2; fi
}
plant triton/triton_conv.py 's/& (at_w < x_shape\[3\])/\& (at_w < x_shape[3] - 1)/' planted_triton.py
plant reference/submission.py 's/ + self.offset$//' planted_module.py

# campaign NAME STATUS FLAG...
campaign() {
  local name=$1 wanted=$2 status=0
  shift 2
  timeout -s INT 400 "$convfuzz" run --seed 1 --cases "$cases" --time 3m --max-findings 1 --jobs 1 --out "$name" "$@" \
    >"$name.txt" 2>"$name.log" || status=$?
  if [ "$status" -ne "$wanted" ]; then
    echo "$name ended with status $status, not $wanted: $(tail -n 3 "$name.log")" >>problems.txt
  elif ! grep -q "$recorded" "$name/run.json"; then
    echo "$name did not run on $device" >>problems.txt
  elif [ "$wanted" -eq 1 ] && ! grep -q ' wrong_result (new' "$name.txt"; then
    echo "$name failed, but not by its planted fault" >>problems.txt
  fi
}

on=(--target-opt "device=$device")
# What networks are made of. The rest of the space is where libraries have bugs of their own.
plain=(--only 'dtype=f32,f16' --only 'pass=fwd' --max-macs 20M --without 'transposed,layouts,neighbours,auto_pad,special,empty_batch')
torch=(--target torch "${on[@]}" "${plain[@]}")
module=(--reference "$examples/reference/problem.py" "${on[@]}")

campaign torch 0 "${torch[@]}" &
campaign jax 0 --target jax "${on[@]}" "${plain[@]}" &
campaign onnxruntime 0 --target onnxruntime --target-opt "provider=$provider" "${plain[@]}" &
campaign triton 0 --target "$examples/triton/triton_conv.py:conv2d" "${on[@]}" --max-macs 20000 &
campaign planted-triton 1 --target planted_triton.py:conv2d "${on[@]}" --max-macs 20000 &
campaign module 0 --target "$examples/reference/submission.py:ModelNew" "${module[@]}" &
campaign planted-module 1 --target planted_module.py:ModelNew "${module[@]}" &
wait
if [ "$device" = cuda ]; then
  for option in benchmark=on deterministic=on tf32=on cudnn=off compile=on; do
    campaign "torch-$option" 0 "${torch[@]}" --target-opt "$option" &
  done
  wait
fi

for log in *.log; do
  printf '\n== %s\n' "${log%.log}"
  cat "${log%.log}.txt"
done
if [ -e problems.txt ]; then cat problems.txt >&2 && exit 1; fi
