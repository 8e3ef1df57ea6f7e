#!/bin/bash
# Builds the library and the C++ tests with sanitizers, and runs the tests on each instruction set
# that both the build and the processor have. It needs Clang and GoogleTest.
#
# `address`, `thread` and `quick` are presets in CMakePresets.json. The default is the first two.
set -euo pipefail
cd "$(dirname "$0")/.."

presets=()
settings=()
runs=true
for word in "$@"; do
  case $word in
    address | thread | quick) presets+=("$word") ;;
    --build-only) runs=false ;;
    -D*) settings+=("$word") ;;
    *) echo "usage: $0 [address] [thread] [quick] [--build-only] [-DNAME=VALUE]..." >&2 && exit 2 ;;
  esac
done
[ ${#presets[@]} -gt 0 ] || presets=(address thread)

# The pool gets workers however few processors there are.
export BRAZEN_THREADS=4 UBSAN_OPTIONS=print_stacktrace=1 TSAN_OPTIONS=halt_on_error=1
for preset in "${presets[@]}"; do
  cmake --preset "$preset" "${settings[@]}" > /dev/null
  cmake --build "build/$preset" --target brazen_tests
  $runs || continue
  tests=build/$preset/brazen_tests
  for isa in portable neon i8mm avx2 avxvnni avx512; do
    # The library's refusal of an instruction set names the variable.
    probe=$(BRAZEN_ISA=$isa "$tests" --gtest_filter=Array.IsLazy 2>&1 || true)
    [[ $isa != portable && $probe == *"[isa] BRAZEN_ISA"* ]] && continue
    echo "With the $preset sanitizer, on $isa:"
    BRAZEN_ISA=$isa "$tests" --gtest_brief=1
  done
  [[ $preset != quick ]] || continue  # The makers differ only in vector kernels.
  for maker in amd intel; do
    echo "With the $preset sanitizer, on the kernels for $maker:"
    BRAZEN_TUNING=$maker "$tests" --gtest_brief=1 --gtest_filter='EveryFormat/*'
  done
done
