#!/usr/bin/env bash
# Runs the GPU's tests with the Python on the path. docs/development.md describes the modes.
#   run.sh test|sanitize|memcheck|racecheck|simulate|other-cards PROCESSES
set -euo pipefail
cd "$(dirname "$0")/../.."
export BRAZEN_DEVICE=gpu
pytest=(python -m pytest -q)
status=0

case $1 in
  test)
    # The tests of ranks are about the host, but for NCCL's.
    folders=(tests/{cuda,harness,quant,ops,core,patterns,transforms,nn,numerics,compat,train,lm,integrations,engine,io,cli})
    "${pytest[@]}" -n "$2" -m 'not (alone or no_gpu or cpu)' "${folders[@]}" || status=1
    "${pytest[@]}" tests/cuda -m alone || status=1
    "${pytest[@]}" tests/comm/test_nccl.py tests/distributed/test_collectives.py -k nccl || status=1
    ;;
  sanitize | memcheck | racecheck)
    # Everything is slow under the tools. So they import only the files that they need, and find
    # the kernels compiled.
    marked=("${pytest[@]}" -n "$2" --dist worksteal -m sanitize $(grep -rl 'mark\.sanitize' tests/cuda --include='*.py'))
    "${marked[@]}" || status=1
    checked=(compute-sanitizer --target-processes all --report-api-errors no --error-exitcode 1)
    [[ $1 == racecheck ]] || "${checked[@]}" --tool memcheck "${marked[@]}" --durations 5 --exact-allocations || status=1
    [[ $1 == memcheck ]] || "${checked[@]}" --tool racecheck "${marked[@]}" --durations 5 || status=1
    ;;
  simulate)
    # The cache starts empty, so that it shows which kernels were launched.
    BRAZEN_CACHE_DIR=$(mktemp -d)
    trap 'rm -r "$BRAZEN_CACHE_DIR"' EXIT
    export BRAZEN_CACHE_DIR BRAZEN_CUDA_LIBRARIES=${BRAZEN_SIMULATOR:-$PWD/build/wheel/simulator}
    pytest+=(-n "$2" --dist worksteal -p no:schemathesis)
    pytest+=(-p no:cacheprovider)  # It holds the list for test-skipped.
    for card in ${CARDS:-90 75 86 120}; do
      echo "As sm_$card:"
      # One of them has enough multiprocessors to split a small product many ways.
      BRAZEN_SIM_ARCH=$card BRAZEN_SIM_POOLS=$((card != 75)) BRAZEN_SIM_PROCESSORS=$((card == 86 ? 20 : 4)) \
        "${pytest[@]}" --exact-allocations -m 'sanitize and not large' tests/cuda || status=1
    done
    # Some kernels serve only one of the cards.
    [[ -n ${CARDS-} ]] || python tests/cuda/simulator/unreached.py "$BRAZEN_CACHE_DIR" || status=1
    echo "The runtime and whole models:"
    "${pytest[@]}" -m 'not (large or alone or no_gpu)' tests/cuda/{runtime,test_models.py} || status=1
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
    echo "Usage: run.sh test|sanitize|memcheck|racecheck|simulate|other-cards PROCESSES" >&2
    status=2
    ;;
esac
exit $status
