# libFuzzer targets for the readers. tests/fuzz/run.py builds and runs them. Where they can, they
# take only the sources that reading needs, since the whole library takes many times longer.

option(BRAZEN_FUZZ "Build the fuzzers of the file readers (needs Clang)" OFF)
if(NOT BRAZEN_FUZZ)
  # Never built. It gives clang-tidy their flags.
  file(GLOB fuzzer_sources CONFIGURE_DEPENDS tests/fuzz/*.cpp)
  add_library(fuzzers OBJECT EXCLUDE_FROM_ALL ${fuzzer_sources})
  target_link_libraries(fuzzers PRIVATE brazen_options nlohmann_json::nlohmann_json)
  return()
endif()
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "BRAZEN_FUZZ needs Clang, for libFuzzer.")
endif()

file(GLOB reader_sources CONFIGURE_DEPENDS src/io/*.cpp)
list(FILTER reader_sources INCLUDE REGEX
  "/(gguf|load|npy|safetensors|sink|source|text|zip|zlib)[^/]*$")
file(GLOB_RECURSE support_sources CONFIGURE_DEPENDS src/core/*.cpp)
list(FILTER support_sources EXCLUDE REGEX "/distributed.cpp$")
list(APPEND support_sources
  src/cpu/backend.cpp src/cpu/copy.cpp src/cpu/isa.cpp src/cpu/pool.cpp
  src/cpu/simd/level.cpp src/ops/infer.cpp src/ops/rules.cpp src/quant/format.cpp)

add_library(fuzz_options INTERFACE)
# Clang calls libatomic for an atomic struct whose own alignment is less than its size.
target_link_libraries(fuzz_options INTERFACE
  brazen_options Threads::Threads atomic ${CMAKE_DL_LIBS})
target_compile_options(fuzz_options INTERFACE -O1 -gline-tables-only -ffunction-sections
  -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
# What is never called may name ops that are left out.
target_link_options(fuzz_options INTERFACE -fsanitize=fuzzer,address,undefined -Wl,--gc-sections)

add_library(fuzz_support OBJECT EXCLUDE_FROM_ALL ${support_sources})
target_link_libraries(fuzz_support PUBLIC fuzz_options)
target_compile_definitions(fuzz_support PRIVATE BRAZEN_ISA=portable)
# Only the readers' coverage guides the search.
add_library(fuzz_readers OBJECT EXCLUDE_FROM_ALL ${reader_sources})
target_link_libraries(fuzz_readers PUBLIC fuzz_options PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(fuzz_readers PRIVATE -fsanitize=fuzzer-no-link)

foreach(format safetensors gguf numpy)
  add_executable(fuzz_${format} EXCLUDE_FROM_ALL tests/fuzz/${format}.cpp)
  target_link_libraries(fuzz_${format} PRIVATE fuzz_readers fuzz_support)
endforeach()

add_executable(fuzz_ranks EXCLUDE_FROM_ALL
  tests/fuzz/ranks.cpp src/comm/bootstrap/environment.cpp src/comm/bootstrap/socket.cpp src/io/text.cpp)
target_link_libraries(fuzz_ranks PRIVATE fuzz_options nlohmann_json::nlohmann_json)
target_compile_options(fuzz_ranks PRIVATE -fsanitize=fuzzer-no-link)

# An imported function may reach any kernel, so this one runs the library that the sanitizers' tests
# do. Branches guide the search there, and in the reader its comparisons do too.
if(BRAZEN_SANITIZE)
  target_compile_options(brazen_baseline PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table)
  set_source_files_properties(src/transforms/function_file.cpp
    PROPERTIES COMPILE_OPTIONS -fsanitize-coverage=trace-cmp SKIP_PRECOMPILE_HEADERS ON)
  add_executable(fuzz_function EXCLUDE_FROM_ALL tests/fuzz/function.cpp)
  target_link_libraries(fuzz_function PRIVATE brazen fuzz_options)
endif()
