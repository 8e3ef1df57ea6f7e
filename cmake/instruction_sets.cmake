# The levels that src/cpu/simd is compiled for. src/cpu/isa.cpp says what each extends. A level has:
#
#   _lanes    the floats in a vector
#   _flags    the compiler's options
#   _macros   the features that kernels can test for, if any
#   _products a level that comes with it, and overrides only some quantized products
#
# The latter kind has a `_base`, whose vectors and decoders it uses, and compiles only the
# `_kernels` of src/cpu/simd/quant.

set(portable_lanes 4)
set(portable_flags -O3)
set(avx2_lanes 8)
set(avx2_features -mavx2 -mfma -mf16c -mbmi2)
set(avx2_flags -O3 ${avx2_features} -mtune=skylake)
set(avx2_products avxvnni)
set(avxvnni_base avx2)
set(avxvnni_macros BRAZEN_VNNI)
set(avxvnni_flags ${avx2_flags} -mavxvnni)
set(avxvnni_kernels int8_gemv int8_gemv_rowwise int8_gemm)
set(avx512_lanes 16)
set(avx512_macros BRAZEN_VNNI)
set(avx512_flags -O3 ${avx2_features} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni
  -mtune=icelake-server -mprefer-vector-width=512)
set(neon_lanes 4)
set(neon_macros BRAZEN_NEON)
set(neon_flags -O3 -march=armv8.2-a+dotprod)
set(neon_products i8mm)
set(i8mm_base neon)
set(i8mm_macros ${neon_macros} BRAZEN_I8MM)
set(i8mm_flags -O3 -march=armv8.2-a+dotprod+i8mm)
set(i8mm_kernels int8_gemm_i8mm)

set(native_instruction_sets "")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(native_instruction_sets avx2 avx512)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  set(native_instruction_sets neon)
endif()
set(BRAZEN_INSTRUCTION_SETS "${native_instruction_sets}" CACHE STRING
  "The levels to build beside the portable one")
foreach(name ${BRAZEN_INSTRUCTION_SETS})
  if(NOT name IN_LIST native_instruction_sets AND NOT name STREQUAL portable)
    message(FATAL_ERROR "BRAZEN_INSTRUCTION_SETS names '${name}', but the levels for "
      "${CMAKE_SYSTEM_PROCESSOR} are: portable;${native_instruction_sets}")
  endif()
endforeach()

# Compiles level `name` as an object library, with the flags that follow.
function(add_instruction_set target name)
  set(sources ${simd_sources})
  set(base ${name})
  if(${name}_base)
    set(base ${${name}_base})
    list(JOIN ${name}_kernels "|" kernels)
    list(FILTER sources INCLUDE REGEX "/simd/(level|quant/(${kernels}))[.]cpp")
  endif()
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE brazen_options)
  target_compile_definitions(${target} PRIVATE BRAZEN_LEVEL=${name} BRAZEN_ISA=${base}
    BRAZEN_LANES=${${base}_lanes} ${${name}_macros})
  # GCC 12 warns about the undefined vectors in its own AVX-512 headers.
  target_compile_options(${target} PRIVATE -fno-trapping-math ${ARGN}
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  if(NOT ${name}_base)  # So few files would not repay it.
    target_precompile_headers(${target} PRIVATE ${common_headers})
  endif()
endfunction()
