#!/usr/bin/env bash
# test-gpu.sh PYTHON [PYTEST ARGUMENT...]: tests the Eaves in $EAVES_BUILD_DIR on a real GPU.
# Nearly all of the time goes to compiling kernels, so the parts run side by side.
set -euo pipefail
python=$1
shift
logs=$EAVES_BUILD_DIR/logs
sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer) || true
pytest=("$python" -m pytest -q -p no:cacheprovider -m "models or not models" "$@")
export EAVES_TEST_GPU=1 PYTHONPATH=$EAVES_BUILD_DIR/python

parts=()
start() {
    local name=$1
    shift
    "$@" >"$logs/$name" 2>&1 &
    parts+=("$!:$name")
}

rm -rf "$logs"
mkdir "$logs"
# The files in which a test or a fixture takes the fixture `gpu`.
for file in $(grep -lE '^def \w+\(.*\bgpu\b' tests/python/test_*.py); do
    start "$(basename "$file" .py)" "${pytest[@]}" "$file"
done
start conformance "$python" tests/python/conformance.py --device cuda --jobs $((($(nproc) + 1) / 2))
for tool in memcheck racecheck; do
    start "$tool" env EAVES_TEST_ALL=0 "${sanitizer:-compute-sanitizer}" --tool "$tool" \
        --error-exitcode 1 "${pytest[@]}" tests/python/test_gpu_{kernels,schedules}.py
done

failed=
for part in "${parts[@]}"; do
    wait "${part%%:*}" || failed+=" ${part#*:}"
    echo "=== ${part#*:} (at ${SECONDS} s; all of it is in $logs/${part#*:})"
    tail -n 12 "$logs/${part#*:}"
done
[ -n "$sanitizer" ] || echo "compute-sanitizer is not installed; it comes with the CUDA toolkit"
echo "=== ${failed:+FAILED:}${failed:-all parts passed}"
[ -z "$failed" ]
