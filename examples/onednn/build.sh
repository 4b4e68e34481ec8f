#!/bin/sh
# Builds the oneDNN worker: build.sh PREFIX OUTPUT [COMPILER FLAG]...
#
# PREFIX has oneDNN 3 under include/ and lib/, as the environment of scripts/install-libraries.sh does.
set -eu
if [ $# -lt 2 ] || [ ! -f "$1/include/dnnl.hpp" ]; then
  echo "usage: $0 PREFIX OUTPUT, where PREFIX/include has oneDNN 3's dnnl.hpp" >&2
  exit 2
fi
prefix=$(cd "$1" && pwd)
output=$2
shift 2
here=$(dirname "$0")
c++ -O1 -std=c++17 -fopenmp "$@" -I "$here/../../scripts" -isystem "$prefix/include" "$here/worker.cpp" \
  -L "$prefix/lib" -Wl,-rpath,"$prefix/lib" -ldnnl -o "$output"
