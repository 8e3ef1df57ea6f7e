#!/usr/bin/env bash
# Runs the tests on a GPU, with the Python on the path: `run.sh test|sanitize|other-cards PROCESSES`.
set -euo pipefail
cd "$(dirname "$0")/../.."
export BRAZEN_DEVICE=gpu
pytest=(python -m pytest -q)
status=0

case $1 in
  test)
    # The tests of ranks are about the host, but for NCCL's.
    folders=(tests/{cuda,harness,quant,ops,core,transforms,nn,numerics,compat,train,lm,integrations,io,cli})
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
  other-cards)
    # See simulator/disguise.cpp. Whatever it does not define is found in the real driver.
    toolkit=${CUDA_HOME:-/usr/local/cuda} from=tests/cuda/simulator
    export BRAZEN_CUDA_LIBRARIES=$PWD/build/disguise BRAZEN_CACHE_DIR=$PWD/build/disguise/cache
    mkdir -p "$BRAZEN_CUDA_LIBRARIES"
    build=(c++ -std=c++20 -shared -fPIC -I$from -Isrc -isystem "$toolkit/include")
    "${build[@]}" $from/disguise.cpp $from/machine/{base,device}.cpp -Wl,--no-as-needed \
      -L"$toolkit/lib64/stubs" -lcuda -o "$BRAZEN_CUDA_LIBRARIES/libcuda.so.1"
    "${build[@]}" $from/nvrtc.cpp -DBRAZEN_DISGUISED -DBRAZEN_REAL_LIBRARIES="\"$toolkit/lib64\"" \
      -o "$BRAZEN_CUDA_LIBRARIES/libnvrtc.so.13"
    for card in ${CARDS:-75 86 120}; do
      echo "As sm_$card:"
      BRAZEN_SIM_ARCH=$card BRAZEN_SIM_POOLS=$((card != 75)) "${pytest[@]}" -n "$2" \
        -m 'not (alone or no_gpu)' tests/cuda/test_{attention,conv,dense,gemv,gemv_sm90,models,other_cards,quantized_matmul}.py ||
        status=1
    done
    ;;
  *)
    echo "Usage: run.sh test|sanitize|other-cards PROCESSES" >&2
    status=2
    ;;
esac
exit $status
