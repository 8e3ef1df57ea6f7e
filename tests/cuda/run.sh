#!/usr/bin/env bash
# Runs the tests on a GPU, with the Python on the path: `run.sh test|sanitize PROCESSES`.
set -euo pipefail
cd "$(dirname "$0")/../.."
export BRAZEN_DEVICE=gpu
pytest=(python -m pytest -q)
status=0

case $1 in
  test)
    # The tests of ranks are about the host, but for NCCL's.
    folders=(tests/{cuda,harness,quant,ops,core,transforms,nn,compat,train,lm,io,cli})
    "${pytest[@]}" -n "$2" -m 'not (alone or no_gpu or cpu)' "${folders[@]}" || status=1
    "${pytest[@]}" tests/cuda -m alone || status=1
    "${pytest[@]}" tests/comm/test_nccl.py tests/distributed/test_collectives.py -k nccl || status=1
    ;;
  sanitize)
    for tool in memcheck racecheck; do
      compute-sanitizer --tool $tool --target-processes all --report-api-errors no --error-exitcode 1 \
        "${pytest[@]}" -n "$2" -m sanitize --exact-allocations tests/cuda || status=1
    done
    ;;
  *)
    echo "Usage: run.sh test|sanitize PROCESSES" >&2
    status=2
    ;;
esac
exit $status
