#!/usr/bin/env bash
# Builds the wheel, installs it into a fresh environment, and tests it there with no Rust on PATH.
#
# scripts/test-libraries.sh runs this. PyTorch comes from CONVFUZZ_PYTHON. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
repository=$PWD
libraries=${CONVFUZZ_PYTHON:?set CONVFUZZ_PYTHON to an interpreter that has PyTorch}
dir=$(mktemp -d)
trap 'rm -rf "$dir"' EXIT
export XDG_STATE_HOME=$dir/state

"$libraries" -m venv "$dir/venv"
python=$dir/venv/bin/python
site='import sysconfig; print(sysconfig.get_path("purelib"))'
"$libraries" -c "$site" >"$("$python" -c "$site")/libraries.pth"

# A debug build reuses what the tests compiled.
"$python" -m pip wheel -q --no-deps --wheel-dir "$dir" --config-settings build-args='--profile dev' .
"$python" -m pip install -q "$dir"/convfuzz-*.whl pytest pytest-xdist triton

mkdir "$dir/empty"
cd "$dir/empty"
cp "$repository"/examples/python/{my_kernels,test_my_kernels}.py .
# The test is the README's.
[[ $(<"$repository/README.md") == *"$(<test_my_kernels.py)"* ]] || { echo "README.md lacks the example" >&2 && exit 1; }
as_user() { env -u CONVFUZZ_PYTHON -u PYTHONPATH PATH=/usr/bin:/bin PYTHONDONTWRITEBYTECODE=1 "$@"; }
as_user "$dir/venv/bin/convfuzz" run --target my_kernels.py:conv2d --seed 1 --cases 100
as_user "$dir/venv/bin/pytest" -q -s test_my_kernels.py
as_user "$dir/venv/bin/pytest" -q -p no:cacheprovider -n 2 "$repository/python/tests" "$@"
