cmake_minimum_required(VERSION 3.22)
project(brazen VERSION 0.1.0 LANGUAGES CXX)

option(BRAZEN_PYTHON "Build the Python module" OFF)
option(BRAZEN_TESTS "Build the C++ tests and examples" OFF)
set(BRAZEN_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
# Only the vector kernels repay -O3; they ask for it themselves.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # It caches nothing that uses a precompiled header without these.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  # Clang would refuse a cached one once a system header had been installed again.
  add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
endif()
# Targets with many files precompile these, which are half of a small file's compile time.
set(common_headers <algorithm> <array> <atomic> <bit> <cmath> <complex> <cstring> <functional> <map>
  <memory> <mutex> <optional> <span> <stdexcept> <string> <variant> <vector>)

add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi)
if(BRAZEN_SANITIZE)
  add_compile_options(-fsanitize=${BRAZEN_SANITIZE} -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=${BRAZEN_SANITIZE})
endif()

include(cmake/library.cmake)
if(BRAZEN_PYTHON)
  include(cmake/python.cmake)
endif()
if(BRAZEN_TESTS)
  include(cmake/tests.cmake)
  include(cmake/emulation.cmake)
endif()
include(cmake/fuzz.cmake)
include(cmake/install.cmake)
