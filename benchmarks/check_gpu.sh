#!/usr/bin/env bash
# Checks and times the project on a GPU machine with no network. Each step logs as it runs, and a
# step that fails does not stop the later ones.
#
#   benchmarks/check_gpu.sh OUTPUT_DIRECTORY [tests] [kernels] [main_job] [peers]
set -uo pipefail
mkdir -p "${1:?Usage: check_gpu.sh OUTPUT_DIRECTORY [STEP...]}"
output_directory=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
export PYTHONUNBUFFERED=1 XLA_PYTHON_CLIENT_PREALLOCATE=false

run_tests() {
  FAILURE_LOG="$output_directory/failures.log" python3 -m pytest -v --tb=short --durations=20 \
    -n "$(($(nproc) < 14 ? $(nproc) : 14))" --dist=worksteal
}

run_kernels() {
  python3 -m benchmarks.kernels --out="$output_directory/kernels.json"
}

run_main_job() {
  time python3 -m imwm_jax run --task=two_room --out="$output_directory/two_room"
}

run_peers() {
  python3 -m benchmarks.compare --suites=accelerator --skip=looped,sharded --together \
    --out="$output_directory/peers"
}

(($#)) || set -- tests kernels main_job peers
exit_status=0
for step in "$@"; do
  "run_$step" 2>&1 | tee "$output_directory/$step.log" || exit_status=1
done
exit $exit_status
